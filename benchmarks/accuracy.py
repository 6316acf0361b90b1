"""Mean KL divergence from transformers in float32, of Stoker and of llama.cpp on the same GGUF files.

    python benchmarks/accuracy.py HUB_NAME XQUAD_FOLDER MODEL.gguf...

Needs torch, transformers and llama-cpp-python. The text is XQuAD's paragraphs, English and Chinese.
"""

import argparse
import json
import sys
from pathlib import Path

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tools")]

import numpy as np
import oracles
from support.engine_cases import mean_divergence

import stoker


def passages(tokenizer, folder, count, length):
    """The start of each of the first articles. Every fourth is in Chinese."""
    articles = {
        code: json.loads((folder / f"xquad.{code}.json").read_bytes())["data"] for code in ("en", "zh")
    }
    for index in range(count):
        paragraphs = articles["zh" if index % 4 == 3 else "en"][index]["paragraphs"]
        yield tokenizer.encode("\n".join(part["context"] for part in paragraphs), add_special=True)[:length]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("original")
    parser.add_argument("xquad", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--passages", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=256)
    options = parser.parse_args()
    texts = list(
        passages(stoker.Tokenizer.load(options.models[0]), options.xquad, options.passages, options.tokens)
    )
    original = oracles.transformers_model(options.original)
    expected = [oracles.transformers_logits(original, tokens) for tokens in texts]
    del original

    def divergence(logits):
        return np.mean(
            [mean_divergence(e, logits(tokens)) for e, tokens in zip(expected, texts, strict=True)]
        )

    def compare(path):
        peer = oracles.llama_cpp_model(path, options.tokens)
        theirs = divergence(lambda tokens: oracles.llama_cpp_logits(peer, tokens))
        ours = divergence(stoker.load(path).logits)
        print(f"| {path.stem} | {ours:.3g} | {theirs:.3g} | {ours / theirs:.2f} |", flush=True)

    print("| Model | Stoker | llama.cpp | Ratio |\n| --- | --- | --- | --- |")
    for path in options.models:
        compare(path)


if __name__ == "__main__":
    main()
