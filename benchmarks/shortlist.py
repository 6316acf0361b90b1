"""How often the next token is outside the part of the vocabulary that a head would score.

    python benchmarks/shortlist.py MODEL.gguf XQUAD_FOLDER

The model reads the start of each article as if it were writing it, after a prompt of 20 tokens. It needs no
head. Nothing is timed.
"""

import argparse
import json
from pathlib import Path

from measuring import row

import stoker
from stoker.engine.shortlist import Coverage, Shortlist
from stoker.models.device import BAND

SHARES = (1 / 8, 1 / 4, 1 / 2)
PROMPT, LENGTH, ROUND = 20, 200, 3  # tokens


class Fixed(Coverage):
    share = 1

    def __init__(self, share=1):
        super().__init__(0)
        self.share = share


def misses(tokens, logits, share):
    """For each token, whether it is outside the shortlist, and whether it is outside as many first ids."""
    shortlist, vocabulary = Shortlist(Fixed(share), logits.shape[1]), logits.shape[1]
    for known in range(PROMPT + 1, len(tokens), ROUND):
        shortlist.logits = logits[known - 2]  # from which the last known token was drawn
        bands = shortlist.bands(tokens[:known])
        yield from ((x // BAND not in bands, x >= share * vocabulary) for x in tokens[known:][:ROUND])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("xquad", type=Path)
    options = parser.parse_args()
    model = stoker.load(options.model, progress=False)
    row("Text", "Share scored", "Outside the shortlist", "Outside as many first ids")
    for language in ("en", "zh"):
        articles = json.loads((options.xquad / f"xquad.{language}.json").read_text("utf-8"))["data"]
        outcomes = {share: [] for share in SHARES}
        for article in articles[1::3]:  # the constants were chosen on others
            text = "\n".join(paragraph["context"] for paragraph in article["paragraphs"])
            tokens = model.tokenizer.encode(text)[:LENGTH]
            logits = model.logits(tokens)
            for share, found in outcomes.items():
                found += misses(tokens, logits, share)
        for share, found in outcomes.items():
            row(language, share, *(f"{sum(column) / len(found):.1%}" for column in zip(*found, strict=True)))


if __name__ == "__main__":
    main()
