"""How long a vocabulary takes to open, and how fast it encodes.

    python benchmarks/vocabulary.py MODEL.gguf [MODEL.gguf ...] [--text FILE] [--runs 5]

Opening is timed in a new process, from before `import stoker` to the end of the first `encode`.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

CHILD = """
import json, sys, time
wall, cpu = time.perf_counter(), time.process_time()
import stoker
tokenizer = stoker.Tokenizer.load(sys.argv[1])
tokenizer.encode("Why is the sky blue?")
result = {"size": tokenizer.size, "wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
if sys.argv[2:]:
    with open(sys.argv[2], encoding="utf-8-sig") as file:
        text = file.read()
    cpu = time.process_time()
    count = len(tokenizer.encode(text))
    result["rate"] = count / max(time.process_time() - cpu, 1e-9)
print(json.dumps(result))
"""


def measure(model: Path, text: Path | None) -> dict[str, float]:
    command = [sys.executable, "-c", CHILD, model, *([text] if text else [])]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--text", type=Path, help="a UTF-8 file to encode after opening")
    parser.add_argument("--runs", type=int, default=5, help="the median of this many is shown")
    options = parser.parse_args()
    print("| File | Tokens | Opens in, s | CPU time, s | Encodes, tokens/s |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for model in options.models:
        measure(model, None)  # The first use fills the system's file cache.
        runs = [measure(model, options.text) for _ in range(options.runs)]
        median = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        rate = f"{median['rate']:,.0f}" if options.text else ""
        print(
            f"| {model.name} | {median['size']:,.0f} | {median['wall']:.2f} | {median['cpu']:.2f} | {rate} |"
        )


if __name__ == "__main__":
    main()
