"""Generation with a model that is larger than the memory, against a native llama.cpp.

    systemd-run --user --scope -p MemoryMax=1500M python benchmarks/oversized.py LLAMA_BIN_FOLDER MODEL.gguf

Both programs run under that one cap, and each run starts with none of the model in the system's cache. Stoker
has its defaults. llama.cpp maps the file and does not repack it, for that would take memory. Run it on Linux,
with nothing else running.
"""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path

from measuring import STOKER, alternate, row, run, spread
from peers import LlamaCpp, Setting, Work

from stoker.system.cores import default_threads


def forget(*paths):
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def compare(options, home):
    work = Work(options.model, options.threads, options.prompt, options.generate)
    counts = ["-t", work.threads, "-p", work.prompt, "-n", work.generation, "-r", 2]

    def ours():
        command = [*STOKER, "bench", "-m", work.model, *counts, "--no-limits", "--json"]
        report = json.loads(run(command, STOKER_HOME=home)[0])
        forget(work.model, *Path(home).rglob("*.panels"))
        return {test: report[test]["samples"][-1] for test in ("prompt", "generation")}

    def theirs():
        speeds = LlamaCpp(options.llama_bin).speeds(work, Setting(repack=False, huge=False))
        forget(work.model)
        return speeds

    ours()  # writes the repacked weights
    results = alternate(options.rounds, ours, theirs)
    row("Test", "Stoker", "llama.cpp", "Ratio")
    for test in ("prompt", "generation"):
        speeds = [[result[test] for result in side] for side in results]
        ratios = [a / b for a, b in zip(*speeds, strict=True)]
        row(test, *(f"{statistics.median(side):.2f}" for side in speeds), spread(ratios, "x"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("llama_bin", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--prompt", type=int, default=64, help="tokens to read")
    parser.add_argument("--generate", type=int, default=8, help="tokens to generate")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.model.parent) as home:  # on the same disk
        compare(options, home)


if __name__ == "__main__":
    main()
