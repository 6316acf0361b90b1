"""Stoker against native builds of llama.cpp and ik_llama.cpp, on the same files and threads.

    python benchmarks/speed.py LLAMA_BIN_FOLDER IK_BIN_FOLDER MODEL.gguf... [--depth N | --streams]

The folders hold `llama-bench` and `llama-batched-bench`, and the second `llama-sweep-bench`. For each test
the script finds each peer's best settings, and then alternates the three programs. `--save` appends the
rounds to a file, from which `chart.py` draws. Run it on Linux, with nothing else running. Give `-` as
the second folder for a family that ik_llama.cpp lacks. With several `--threads`, the settings are found for
the first count.
"""

import argparse
import dataclasses
import functools
import json
import random
import statistics
from pathlib import Path

from measuring import STOKER, alternate, row, run, spread
from peers import STREAM_TOKENS, STREAMS, IkLlamaCpp, LlamaCpp, Setting, Work

import stoker
from stoker.system.cores import default_threads


def best_settings(peer, work, tests):
    """For each test. Each switch is flipped once, on a smaller piece of the same work."""
    small = dataclasses.replace(
        work, prompt=min(work.prompt, 128), generation=min(work.generation, 16), depth=min(work.depth, 1024)
    )
    trial = functools.cache(lambda setting: peer.speeds(small, setting))
    chosen = {}
    for test in tests:
        best = Setting()
        for switch in peer.switches(work):
            other = dataclasses.replace(best, **{switch: not getattr(best, switch)})
            best = max(best, other, key=lambda setting, test=test: trial(setting)[test])
        chosen[test] = best
    return chosen


def peer_speeds(peer, work, settings):
    if len(set(settings.values())) == 1:
        return peer.speeds(work, next(iter(settings.values())))
    if work.depth:
        return {test: peer.speeds(work, setting)[test] for test, setting in settings.items()}
    alone = {"prompt": {"generation": 0}, "generation": {"prompt": 0}}
    return {
        test: peer.speeds(dataclasses.replace(work, **alone[test]), setting)[test]
        for test, setting in settings.items()
    }


def our_speeds(work, tests):
    """And each test's share of the machine's limit, as "<test> share"."""
    counts = ["-p", work.prompt, "-n", work.generation, "-d", work.depth, "-r", 2]
    report = json.loads(run([*STOKER, "bench", "-m", work.model, "-t", work.threads, *counts, "--json"])[0])
    speeds = {test: report[test]["samples"][-1] for test in tests}  # as for the peers
    return speeds | {f"{test} share": report[test]["share_of_limit"] for test in tests}


def our_streams(model, rng):
    """Timed from when all prompts are read, as the peers time it."""
    count = STREAM_TOKENS + 1  # the peers take a step for each new token, and our first comes with the prompt
    prompts = [rng.choices(range(100, model.tokenizer.size), k=STREAM_TOKENS) for _ in range(STREAMS)]
    replies = [
        model.generate(each, count, min_tokens=count, speculate=False, cache=False) for each in prompts
    ]
    return {"streams": STREAMS * STREAM_TOKENS / max(reply.timings.generation_seconds for reply in replies)}


def compare(work, peers, options, known_settings):
    tests = [test for test in ("prompt", "generation", "streams") if getattr(work, test)]
    if work.streams:
        model = stoker.load(work.model, work.threads, progress=False)
        ours = functools.partial(our_streams, model, random.Random(0))
    else:
        ours = functools.partial(our_speeds, work, tests)
    settings = known_settings or [best_settings(peer, work, tests) for peer in peers]
    contenders = [
        functools.partial(peer_speeds, peer, work, best) for peer, best in zip(peers, settings, strict=True)
    ]
    results = alternate(options.rounds, ours, *contenders)
    for test in tests:
        mine, *theirs = speeds = [[result[test] for result in side] for side in results]
        ratios = [spread([a / b for a, b in zip(mine, side, strict=True)], "x") for side in theirs]
        shares = [100 * result[f"{test} share"] for result in results[0] if f"{test} share" in result]
        name = f"{test}, {getattr(work, test)}" + f" at depth {work.depth}" * bool(work.depth)
        name += f", {work.threads} threads" * (len(options.threads) > 1)
        medians = [f"{statistics.median(side):.1f}" for side in speeds]
        chosen = "; ".join(str(setting[test]) for setting in settings)
        row(work.model.stem, name, *medians, *ratios, spread(shares, "%") if shares else "", chosen)
        if options.save:
            rounds = dict(zip(["Stoker", *(peer.name for peer in peers)], speeds, strict=True))
            with options.save.open("a") as file:
                print(json.dumps({"model": work.model.stem, "test": name, "rounds": rounds}), file=file)
    return settings


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("llama_bin", type=Path)
    parser.add_argument("ik_bin", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, nargs="+", default=[default_threads()])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--prompt", type=int, default=512, help="tokens to read")
    parser.add_argument("--generate", type=int, default=32, help="tokens to generate")
    parser.add_argument("--depth", type=int, default=0, help="tokens already in the context")
    parser.add_argument("--streams", action="store_true", help=f"generate {STREAMS} streams at once instead")
    parser.add_argument("--save", type=Path)
    options = parser.parse_args()
    peers = [LlamaCpp(options.llama_bin), *[IkLlamaCpp(options.ik_bin)] * (options.ik_bin != Path("-"))]
    names = [peer.name for peer in peers]
    row("Model", "Test", "Stoker", *names, *(f"Against {name}" for name in names), "Of the limit", "Settings")
    row(*["---"] * (5 + 2 * len(peers)))
    for model in options.models:
        settings = None
        for threads in options.threads:
            if options.streams:
                work = Work(model, threads, streams=STREAMS)
            else:
                work = Work(model, threads, options.prompt, options.generate, options.depth)
            settings = compare(work, peers, options, settings)


if __name__ == "__main__":
    main()
