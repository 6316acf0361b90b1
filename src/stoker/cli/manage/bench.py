"""`stoker bench`: measure a model's speed."""

import json
from statistics import median
from typing import Annotated

from typer import Option

import stoker
from stoker.cli.flags import common
from stoker.cli.flags.groups import (
    Given,
    flags_of,
)
from stoker.cli.output.display import inert
from stoker.options import (
    Loading,
)

_UNITS = {
    "prompt": ("G multiply-adds/s", "a bare loop of them"),
    "generation": ("GB/s of weights", "a plain read"),
}


def command(
    name: common.ModelArgument = None,
    model: common.ChatModelOption = None,
    prompt_tokens: Annotated[int, Option("-p", "--n-prompt", help="Tokens to read; 0 skips it.")] = 512,
    new_tokens: Annotated[int, Option("-n", "--n-gen", help="Tokens to generate; 0 skips it.")] = 128,
    repetitions: Annotated[int, Option("-r", "--repetitions", help="Runs of each test.")] = 3,
    depth: Annotated[int, Option("-d", "--n-depth", help="Tokens already in the context.")] = 0,
    no_limits: Annotated[
        bool, Option("--no-limits", help="Do not measure the machine's own limits.")
    ] = False,
    as_json: common.JsonOption = False,
    *,
    loading: Annotated[Given, flags_of(Loading, without=["draft"])],
) -> None:
    """Measure how fast a model reads a prompt and generates, sampling included."""
    from stoker.measure.bench import measure

    model = common.one_model(name, model)
    loaded = stoker.load(model, **loading)
    speeds = measure(loaded, prompt_tokens, new_tokens, repetitions, depth, not no_limits)
    paired = {speed.test: each for speed in speeds if (each := speed.brief or speed).limits}
    if as_json:
        results = {
            speed.test: {"tokens": speed.tokens, "tokens_per_second": speed.median, "samples": speed.samples}
            for speed in speeds
        }
        for test, turns in paired.items():
            results[test] |= {"limit_per_second": median(turns.limits), "work_per_token": turns.work}
            results[test] |= {"share_of_limit": turns.share, "tokens_beside_limit": turns.tokens}
        setting = {
            "model": str(loaded.path),
            "device": loaded.device,
            "target": loaded.target,
            "threads": loaded.threads,
            "depth": depth,
        }
        print(json.dumps(setting | results))
        return
    print(f"{inert(loaded.internals.name)}, target {loaded.target}, threads {loaded.threads}, depth {depth}")
    if offloaded := loaded.internals.whereabouts.offloaded:
        print(f"With {inert(offloaded)}." + " The limits are those of that device." * bool(paired))
    for speed in speeds:
        spread = f"{min(speed.samples):.1f} to {max(speed.samples):.1f}"
        print(f"{speed.test:10} {speed.tokens:6} tokens {speed.median:9.1f} tokens/s  ({spread})")
        if speed.test in paired:
            turns, (unit, what) = paired[speed.test], _UNITS[speed.test]
            share = f"{turns.share:.0%} of {what}, {median(turns.limits) / 1e9:.1f}"
            print(f"{'':10} {turns.tokens:6} tokens {turns.median * turns.work / 1e9:9.1f} {unit}: {share}")
