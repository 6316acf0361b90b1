"""`stoker inspect --fit` against the peak memory of a real `stoker run` that fills the context."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

STOKER = [sys.executable, "-m", "stoker"]
SENTENCE = "The stoker keeps the fire even, and watches the gauge on the long climb out of the valley. "
ROOM_FOR_REPLY = 60  # with the chat template's tokens, and less than a KV page


def prompt_of(model, tokens):
    """Made in another process: on Linux a child's peak starts from its parent's."""
    program = (
        "import sys, stoker; t = stoker.Tokenizer.load(sys.argv[1]); n = int(sys.argv[3]); "
        "print(t.decode(t.encode(sys.argv[2] * n)[:n]))"
    )
    return subprocess.check_output([sys.executable, "-c", program, model, SENTENCE, str(tokens)])


def measured(model, context, flags):
    prompt = prompt_of(model, context - ROOM_FOR_REPLY)
    command = [*STOKER, "run", "-m", model, *flags, "-f", "-", "-n", "8", "--min-tokens", "8"]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    process.stdin.write(prompt)
    process.stdin.close()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"stoker run failed on {model}.")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("-c", "--contexts", type=int, nargs="+", default=[512, 4096])
    parser.add_argument("--kv-type", default="F16")
    arguments = parser.parse_args()
    print("| Model | Context | Estimate | Measured | Error |\n| --- | --- | --- | --- | --- |")
    for model in arguments.models:
        for context in arguments.contexts:
            flags = ["-c", str(context), "--kv-type", arguments.kv_type]
            report = subprocess.check_output([*STOKER, "inspect", model, "--fit", "1T", *flags, "--json"])
            estimate, peak = json.loads(report)["bytes"]["total"], measured(model, context, flags)
            sizes = f"{estimate / 1e6:,.0f} MB | {peak / 1e6:,.0f} MB"
            print(f"| {Path(model).stem} | {context} | {sizes} | {estimate / peak - 1:+.1%} |", flush=True)


if __name__ == "__main__":
    main()
