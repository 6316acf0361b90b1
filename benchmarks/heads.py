"""What a model's own head costs, on a model of Qwen3.5-4B's shape and vocabulary with random weights.

    python benchmarks/heads.py FOLDER [--threads N]

The model takes 3 GB in the folder, and is written on the first run. Its head is always wrong, so this shows
what a head costs and not what it gains. Run it with nothing else running.
"""

import argparse
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from generated import SHAPES, write
from measuring import alternate, row, spread
from shortlist import Fixed

import stoker
from stoker.engine.engine import Advance
from stoker.engine.prompt import Prompt
from stoker.engine.requests.job import Job
from stoker.engine.sampler import Sampler
from stoker.engine.speculation import Odds, Pace
from stoker.options import Sampling

VOCABULARY, LAYERS = 248320, 32
SHARES = {"all": 1, "half": 1 / 2, "a quarter": 1 / 4, "an eighth": 1 / 8}


class Once(Odds):
    """It always makes one guess."""

    def pays_to_guess(self, reached, cost):
        return True


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def costs(model, prompt, rounds):
    """A guess is timed with the choice of its tokens, and after a step, which has emptied the caches."""
    engine, head = model.internals.engine, model.internals.runner.batcher._draft
    learning = head.odds, head.coverage
    head.odds, head.coverage = Once(0), Fixed()
    stream, tokens, rng = engine.stream(), list(prompt), np.random.default_rng(0)
    drafts = head.drafts(Sampler(engine.decoder.device, Sampling(), prompt, 0), Prompt(prompt))

    def guess(share):
        ((logits,),) = engine.step([Advance(stream, tokens[stream.length :], 1)])
        tokens.append(int(rng.integers(VOCABULARY)))
        drafts.notice(logits)
        drafts.observe(stream, tokens)
        head.coverage.share = share
        return seconds(partial(drafts.propose, stream, tokens, 1, Pace()))

    def check(guesses):
        taken = seconds(partial(engine.step, [Advance(stream, tokens[-1:] * (1 + guesses), 1 + guesses)]))
        stream.rewind(len(tokens) - 1)
        return taken

    guess(1)
    work = {f"A guess that scores {name} of the tokens": partial(guess, x) for name, x in SHARES.items()}
    work |= {f"A step that checks {count}": partial(check, count) for count in (1, 2, 3)}
    plain, *others = alternate(rounds, partial(check, 0), *work.values())
    row("A plain step", f"{statistics.median(plain) * 1000:.1f} ms")
    for name, times in zip(work, others, strict=True):
        row(name, spread([100 * a / b for a, b in zip(times, plain, strict=True)], "%"))
    head.odds, head.coverage = learning


def wrong_head(model, prompt, count, rounds):
    """The head's own time is also summed directly, since two replies differ by more than that."""
    spent = []

    def timed(method):
        def wrapper(*arguments):
            started, result = time.perf_counter(), method(*arguments)
            spent.append(time.perf_counter() - started)
            return result

        return wrapper

    def answer(speculate):
        spent.clear()
        reply = model.generate(prompt, count, min_tokens=count, seed=0, speculate=speculate, cache=False)
        return tuple(reply.tokens), reply.timings, sum(spent)

    Job.draft, Job.observe = timed(Job.draft), timed(Job.observe)
    on, off = alternate(rounds, partial(answer, True), partial(answer, False))
    if len({tokens for tokens, *_ in on + off}) > 1:
        sys.exit("Speculation changed a reply.")
    for number, ((_, a, own), (_, b, _)) in enumerate(zip(on, off, strict=True), 1):
        row(
            f"Reply {number} of {count} tokens, {a.accepted_tokens} right of {a.drafted_tokens} checked",
            f"{100 * a.generation_seconds / b.generation_seconds:.1f}%; "
            f"{own / a.generation_seconds:.1%} of it was the head's",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--tokens", type=int, default=64, help="of a reply")
    parser.add_argument("--replies", type=int, default=3, help="pairs, with the head and without")
    parser.add_argument("--rounds", type=int, default=9, help="of the steps and guesses")
    options = parser.parse_args()
    path, (family, shape) = options.folder / "qwen3.5-head.gguf", SHAPES["qwen3.5"]
    if not path.exists():
        partial_path = path.with_suffix(".part")
        write(
            partial_path, family, shape | {"block_count": LAYERS + 1, "nextn_predict_layers": 1}, VOCABULARY
        )
        partial_path.rename(path)
    model = stoker.load(path, threads=options.threads, progress=False)
    prompt = np.random.default_rng(1).integers(VOCABULARY, size=16).tolist()
    row("Work", "Time, of a plain step's or reply's")
    costs(model, prompt, options.rounds)
    wrong_head(model, prompt, options.tokens, options.replies)


if __name__ == "__main__":
    main()
