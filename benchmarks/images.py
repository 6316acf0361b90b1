"""The time from an image to the first token, against llama.cpp's `llama-mtmd-cli` on the same files.

    python benchmarks/images.py LLAMA_BIN_FOLDER IMAGE MODEL.gguf MMPROJ.gguf

Each program is a new process, so the time includes its start and its loading. Run nothing else.
"""

import argparse
import statistics
import time
from pathlib import Path

from measuring import STOKER, alternate, row, run, spread

from stoker.system.cores import default_threads

PEER_SETTINGS = [["-fa", "on"], ["-fa", "off"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("llama_bin", "image", "model", "mmproj"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    shared = ["-m", given.model, "--mmproj", given.mmproj, "--image", given.image, "-t", given.threads]
    shared += ["-c", 4096, "-n", 1, "--temp", 0, "-p", "What does it say?"]

    def seconds(*command):
        """Of the whole run, for the peer prints a blank line before it begins."""
        started = time.perf_counter()
        run([*command, *shared])
        return time.perf_counter() - started

    def peer(setting):
        return seconds(given.llama_bin / "llama-mtmd-cli", "--no-warmup", *setting)

    seconds(*STOKER, "run")  # which compiles the kernels
    setting = min(PEER_SETTINGS, key=peer)
    ours, theirs = alternate(given.rounds, lambda: seconds(*STOKER, "run"), lambda: peer(setting))
    medians = [f"{statistics.median(each):.1f} s" for each in (ours, theirs)]
    ratios = [b / a for a, b in zip(ours, theirs, strict=True)]
    row(given.mmproj.stem, *medians, spread(ratios, "x"), " ".join(setting))


if __name__ == "__main__":
    main()
