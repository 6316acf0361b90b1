"""The time to a first token against a native llama.cpp, and Stoker's peak memory.

    python benchmarks/start.py LLAMA_BIN_FOLDER MODEL.gguf...

The folder holds `llama-completion`. Run it on Linux, with nothing else running.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from measuring import STOKER, alternate, best, row, run, spread

from stoker.families import describe
from stoker.files.gguf import open_gguf
from stoker.system.cores import default_threads

PROMPT = "The sky is blue because"
PEER_START_SETTINGS = [[], ["--no-repack"]]
TOKENS = 256  # of the prompt in the run that shows the peak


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
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    row("Model", "Test", "Stoker", "llama.cpp", "Median of the rounds (range)", "llama.cpp's best settings")
    row(*["---"] * 6)
    for model in options.models:
        bench = ["bench", "-m", model, "-t", options.threads, "-p", TOKENS, "-n", 8, "-r", 1, "--no-limits"]
        peaks = [(run([*STOKER, *bench])[2], TOKENS)]
        compare_start(options, model, peaks)
        report_memory(model, peaks)


if __name__ == "__main__":
    main()
