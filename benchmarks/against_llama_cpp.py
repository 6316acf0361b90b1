"""Stoker against a native llama.cpp on the same files and threads: speed, start-up and peak memory.

    python benchmarks/against_llama_cpp.py LLAMA_BIN_FOLDER MODEL.gguf...

The folder holds `llama-bench` and `llama-completion`. Each test first finds the peer's best settings, and
then alternates the two. Run it on Linux, with nothing else running.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from stoker.files.gguf import open_gguf
from stoker.jit.cores import default_threads
from stoker.models.families import describe

STOKER = [sys.executable, "-m", "stoker"]
PROMPT = "The sky is blue because"
PEER_SPEED_SETTINGS = [
    ["-fa", fa, "--repack", repack] for fa, repack in itertools.product(["on", "off"], "10")
]
PEER_START_SETTINGS = [[], ["--no-repack"]]


def run(command, **environment):
    """The command's output, the seconds until its first byte, and its peak resident bytes."""
    with tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=os.environ | environment,
        )
        first = process.stdout.read(1)
        seconds = time.perf_counter() - started
        output = first + process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status or not output:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read().decode()[-2000:]}")
    return output, seconds, usage.ru_maxrss * 1024


def best(settings, score):
    scores = [[score(setting) for setting in settings] for _ in range(2)]
    return settings[max(range(len(settings)), key=lambda index: max(row[index] for row in scores))]


def alternate(rounds, *contenders):
    """Each contender's results. Whoever goes first changes with each round."""
    results = [[] for _ in contenders]
    for number in range(rounds):
        for index in range(len(contenders))[:: -1 if number % 2 else 1]:
            results[index].append(contenders[index]())
    return results


def spread(values, unit):
    return f"{statistics.median(values):.2f}{unit} ({min(values):.2f} to {max(values):.2f})"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def compare_speed(options, model, test, tokens, peaks):
    counts = ["-p", tokens, "-n", 0] if test == "prompt" else ["-p", 0, "-n", tokens]
    shared = ["-m", model, "-t", options.threads, "-r", 1, *counts]

    def peer(setting):
        output, _, _ = run([options.llama_bin / "llama-bench", *shared, *setting, "-o", "json"])
        return json.loads(output)[0]["avg_ts"]

    def stoker():
        output, _, peak = run([*STOKER, "bench", *shared, "--json"])
        peaks.append((peak, tokens))
        return json.loads(output)[test]["tokens_per_second"]

    setting = best(PEER_SPEED_SETTINGS, peer)
    ours, theirs = alternate(options.rounds, stoker, lambda: peer(setting))
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    medians = [f"{statistics.median(speeds):.1f} tokens/s" for speeds in (ours, theirs)]
    row(model.stem, f"{test}, {tokens} tokens", *medians, spread(ratios, "x"), " ".join(setting))


def compare_start(options, model, peaks):
    shared = ["-m", model, "-t", options.threads, "-c", 512, "-n", 1, "--temp", 0, "-p", PROMPT]

    def peer(setting):
        quick = ["-no-cnv", "--no-display-prompt", "--no-warmup", "-fit", "off"]
        return run([options.llama_bin / "llama-completion", *shared, *quick, *setting])[1]

    def stoker(**environment):
        _, seconds, peak = run([*STOKER, "run", "--raw", *shared], **environment)
        peaks.append((peak, 1))
        return seconds

    def stoker_first_time():
        with tempfile.TemporaryDirectory() as empty:
            return stoker(STOKER_HOME=empty)

    stoker()
    setting = best(PEER_START_SETTINGS, lambda setting: -peer(setting))
    cached, theirs, first = alternate(options.rounds, stoker, lambda: peer(setting), stoker_first_time)
    for name, ours in (("kernels cached", cached), ("first run", first)):
        behind = [a - b for a, b in zip(ours, theirs, strict=True)]
        medians = [f"{statistics.median(seconds):.2f} s" for seconds in (ours, theirs)]
        row(model.stem, f"first token, {name}", *medians, spread(behind, " s behind"), " ".join(setting))


def report_memory(model, peaks):
    file = open_gguf(model)
    spec = describe(file)
    over, peak = max((peak - file.size - spec.state_bytes(tokens, tokens), peak) for peak, tokens in peaks)
    row(model.stem, "peak memory", f"{peak / 1e6:.0f} MB", "", f"file + KV + {over / 1e6:.0f} MB", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("llama_bin", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--prompt", type=int, default=256, help="tokens to read; 0 skips the test")
    parser.add_argument("--generate", type=int, default=64, help="tokens to generate; 0 skips the test")
    options = parser.parse_args()
    row("Model", "Test", "Stoker", "llama.cpp", "Median of the rounds (range)", "llama.cpp's best settings")
    row(*["---"] * 6)
    for model in options.models:
        peaks = []
        for test, tokens in (("prompt", options.prompt), ("generation", options.generate)):
            if tokens:
                compare_speed(options, model, test, tokens, peaks)
        compare_start(options, model, peaks)
        report_memory(model, peaks)


if __name__ == "__main__":
    main()
