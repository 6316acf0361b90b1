"""Where a step's time goes: each kernel's share, the matmuls against the machine's limits, and Python.

    python benchmarks/profile_step.py MODEL.gguf [--tokens 512] [--depth 0]

Run it with nothing else running.
"""

import argparse
import itertools
import statistics
import time
from collections import Counter
from unittest import mock

from measuring import row, spread

import stoker
from stoker.devices.cpu.jit.pool import Plan
from stoker.engine.engine import Advance


def timed(plan, threads):
    started = time.perf_counter()
    plan.run(threads)
    return time.perf_counter() - started


def profile(model, tokens, depth, rounds):
    """Replays a step's plan: once whole, and once for each kernel with only that kernel's calls."""
    engine, decoder = model.internals.engine, model.internals.engine.decoder
    phases, count = decoder.graph.phases, min(tokens, decoder.batch)
    ids = [token * 7919 % decoder.vocabulary for token in range(depth + count)]
    names = {call.name for phase in phases for call in phase}
    plans = {
        name: Plan([[call for call in phase if call.name == name] for phase in phases]) for name in names
    }
    seconds, shares = {name: [] for name in names}, []
    gauge, work = decoder.limits()["generation" if count == 1 else "prompt"]
    with engine.stream() as stream:
        for _, chunk in engine.chunks(ids[:depth]):
            engine.step([Advance(stream, chunk, 0)])
        engine.step([Advance(stream, ids[depth:], 1)])
        for _ in range(rounds):
            for name, plan in plans.items():
                seconds[name].append(
                    statistics.median(timed(plan, model.threads) for _ in range(1 + 8 // count))
                )
            matmuls = sum(seconds[name][-1] for name in names if name.endswith("matmul"))
            shares.append(work * count / matmuls / gauge())
    medians = Counter({name: statistics.median(samples) for name, samples in seconds.items()})
    parts = ", ".join(f"{name} {spent / medians.total():.1%}" for name, spent in medians.most_common(5))
    row(f"{count} tokens", f"{medians.total() * 1e3:.1f} ms", parts, spread([100 * s for s in shares], "%"))


def python_share(model):
    """The time between the native calls of one stream's steps, with the default sampling."""
    run, spans, tokens = Plan.run, [], 512

    def watched(*arguments, **named):
        started = time.perf_counter()
        run(*arguments, **named)
        spans.append((started, time.perf_counter()))

    with mock.patch.object(Plan, "run", watched):
        list(model.generate([1], tokens, min_tokens=tokens, seed=0, speculate=False, cache=False))
    gaps = sum(after[0] - before[1] for before, after in itertools.pairwise(spans))
    share = gaps / (spans[-1][1] - spans[0][0])
    print(f"Python between calls: {gaps / tokens * 1e6:.0f} microseconds a token, {share:.1%} of the time")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--depth", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    model = stoker.load(options.model, progress=False)
    row("Step", "Time", "Kernels", "Matmuls against the limit")
    for tokens in (options.tokens, 1):
        profile(model, tokens, options.depth, options.rounds)
    python_share(model)


if __name__ == "__main__":
    main()
