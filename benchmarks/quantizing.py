"""Stoker's quantizer against llama-quantize: time and peak memory, then size and KL divergence.

    python benchmarks/quantizing.py LLAMA_BIN_FOLDER XQUAD_FOLDER MODEL-F16.gguf OUTPUT_FOLDER

`--parts` picks among: `time`, which alternates the two and leaves their files; `calibrate`, which makes a
third file; and `quality`, which judges the three. The calibration text is the second half of XQuAD's English
articles, and the judged text comes from the first half, in English and Chinese. Run it on Linux, with
nothing else running.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from measuring import STOKER, alternate, row, spread
from support.engine_cases import mean_divergence

import stoker
from stoker.system.cores import default_threads

PARTS = ("time", "calibrate", "quality")
JUDGED_ARTICLES = 24


def articles(folder, language):
    data = json.loads((folder / f"xquad.{language}.json").read_bytes())["data"]
    return ["\n".join(part["context"] for part in article["paragraphs"]) for article in data]


def measured(*command):
    """Seconds, and peak resident megabytes."""
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read().decode()[-2000:]}")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def by_stoker(options, destination, *more):
    arguments = [options.model, destination, options.type, "--force", "-t", options.threads, *more]
    return measured(*STOKER, "quantize", *arguments)


def report_cost(name, results):
    seconds, peaks = zip(*results, strict=True)
    row(name, spread(seconds, " s"), f"{max(peaks):,.0f} MB")


def compare_time(options, files):
    peer = [options.llama_bin / "llama-quantize", options.model, files["llama-quantize"], options.type]
    ours, theirs = alternate(
        options.rounds, lambda: by_stoker(options, files["Stoker"]), lambda: measured(*peer, options.threads)
    )
    report_cost("llama-quantize", theirs)
    report_cost("Stoker", ours)
    row("Stoker / llama-quantize", spread([a[0] / b[0] for a, b in zip(ours, theirs, strict=True)], "x"), "")


def calibrate(options, files):
    text = options.output / "calibration.txt"
    text.write_text("\n".join(articles(options.xquad, "en")[JUDGED_ARTICLES:]), encoding="utf-8")
    report_cost("Stoker, calibrated", [by_stoker(options, files["Stoker, calibrated"], "--calibrate", text)])


def compare_quality(options, files):
    languages = ["zh" if index % 4 == 3 else "en" for index in range(min(options.passages, JUDGED_ARTICLES))]
    base = stoker.load(options.model, options.threads)
    texts = [
        base.tokenizer.encode(articles(options.xquad, language)[index], add_special=True)[: options.tokens]
        for index, language in enumerate(languages)
    ]
    expected = [base.logits(tokens) for tokens in texts]
    del base
    row("File", "Bytes", "KL divergence", "Against llama-quantize's (range of the passages)")
    row(*["---"] * 4)
    theirs = None
    for name, path in files.items():
        model = stoker.load(path, options.threads)
        found = [mean_divergence(e, model.logits(tokens)) for e, tokens in zip(expected, texts, strict=True)]
        theirs = theirs or found
        ratios = [a / b for a, b in zip(found, theirs, strict=True)]
        against = f"{sum(found) / sum(theirs):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        row(name, f"{path.stat().st_size:,}", f"{statistics.mean(found):.4f}", against)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("llama_bin", "xquad", "model", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--type", default="Q4_K_M")
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--passages", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=256)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    files = {
        "llama-quantize": options.output / f"theirs-{options.type}.gguf",
        "Stoker": options.output / f"ours-{options.type}.gguf",
        "Stoker, calibrated": options.output / f"ours-{options.type}-calibrated.gguf",
    }
    if set(options.parts) != {"quality"}:
        row("Quantizer", "Median of the rounds (range)", "Peak memory")
        row(*["---"] * 3)
    if "time" in options.parts:
        compare_time(options, files)
    if "calibrate" in options.parts:
        calibrate(options, files)
    if "quality" in options.parts:
        if missing := [str(path) for path in files.values() if not path.exists()]:
            sys.exit(f"Run the other parts first. Missing: {', '.join(missing)}")
        print()
        compare_quality(options, files)


if __name__ == "__main__":
    main()
