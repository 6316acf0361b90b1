"""How each peer is asked for a speed, and the settings among which its best is sought."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from measuring import run

STREAMS, STREAM_TOKENS = 8, 32
# Stoker asks for huge pages, and so may the peers, through glibc's malloc.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


@dataclass(frozen=True)
class Work:
    model: Path
    threads: int
    prompt: int = 0
    generation: int = 0
    depth: int = 0
    streams: int = 0


@dataclass(frozen=True)
class Setting:
    attention: bool = True  # flash attention
    repack: bool = True
    huge: bool = True
    shared_kv: bool = False  # llama.cpp's one buffer for all streams

    def __str__(self):
        return " ".join(name for name, chosen in vars(self).items() if chosen) or "none"


class Peer:
    """`speeds` gives tokens a second for each of "prompt", "generation" and "streams" that the work has."""

    def __init__(self, folder):
        self.folder = folder

    def switches(self, work):
        return ["repack", "attention", "huge"]

    def output(self, program, work, setting, *flags):
        command = [self.folder / program, "-m", work.model.resolve(), "-t", work.threads, *flags]
        environment = HUGE_PAGES if setting.huge else {}
        return run(command, join_errors=program != "llama-bench", **environment)[0].decode(errors="replace")

    def bench(self, work, setting, *flags):
        """The second run counts. The first takes fresh memory, which some programs do before they time."""
        counts = ["-p", work.prompt, "-n", work.generation, "-r", 2, "-o", "json"]
        output = self.output("llama-bench", work, setting, *counts, *flags)
        results = json.loads(output[output.index("[\n") :])
        return {"prompt" if each["n_prompt"] else "generation": each["samples_ts"][-1] for each in results}

    def streams(self, work, setting, *flags):
        counts = ["-npp", STREAM_TOKENS, "-ntg", STREAM_TOKENS, "-npl", work.streams, "-c", 2048]
        (cells,) = table(self.output("llama-batched-bench", work, setting, *counts, *flags))
        return {"streams": cells[7]}


class LlamaCpp(Peer):
    name = "llama.cpp"

    def switches(self, work):
        return super().switches(work) + ["shared_kv"] * bool(work.streams)

    def speeds(self, work, setting):
        attention = ["-fa", "on" if setting.attention else "off"]
        if work.streams:
            flags = ["--no-repack"] * (not setting.repack) + ["-kvu"] * setting.shared_kv
            return self.streams(work, setting, *attention, *flags, *["-lm", "none"] * setting.huge)
        flags = [
            "--repack",
            int(setting.repack),
            "-d",
            work.depth,
            "--no-warmup",
            *["-lm", "none"] * setting.huge,
        ]
        return self.bench(work, setting, *attention, *flags)


class IkLlamaCpp(Peer):
    name = "ik_llama.cpp"

    def speeds(self, work, setting):
        flags = ["-fa", "on" if setting.attention else "off"]
        flags += ["-rtr"] * setting.repack + ["--no-mmap"] * setting.huge
        if work.streams:
            return self.streams(work, setting, *flags)
        if work.depth:  # its llama-bench reads no prompt at a depth
            counts = ["-c", work.depth + work.prompt, "-ub", work.prompt, "-n", work.generation]
            counts += ["--sweep-stride", work.depth // work.prompt]
            rows = table(self.output("llama-sweep-bench", work, setting, *counts, *flags))
            cells = next(cells for cells in rows if cells[2] == work.depth)
            return {"prompt": cells[4], "generation": cells[6]}
        flags = [
            "-fa",
            int(setting.attention),
            "-rtr",
            int(setting.repack),
            "-mmp",
            int(not setting.huge),
            "-w",
            0,
        ]
        return self.bench(work, setting, *flags)


def table(output):
    """The rows of numbers in a Markdown table."""
    lines = re.findall(r"^\|([\d.| ]+)\|$", output, re.MULTILINE)
    return [[float(cell) for cell in line.split("|")] for line in lines]
