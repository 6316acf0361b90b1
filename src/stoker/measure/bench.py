"""Measures a model's speed through the same calls that users make."""

import itertools
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from stoker.api.model import Model
from stoker.checks import whole_number
from stoker.errors import ContextError
from stoker.models.decoder import Limit

_TURN_SECONDS, _TURNS = 0.1, 5  # of generating, and how many there are for each repetition


@dataclass(frozen=True)
class Speed:
    test: str
    tokens: int
    samples: list[float]  # tokens a second
    work: int = 0  # how much a token takes: multiply-adds in a prompt, and bytes in generation
    limits: Sequence[float] = ()  # the machine's rate around each sample, if that was measured
    brief: "Speed | None" = None  # shorter samples, if only those took turns with the limit

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def share(self) -> float:
        """Of the limit, sample by sample."""
        return statistics.median(x * self.work / y for x, y in zip(self.samples, self.limits, strict=True))


def measure(
    model: Model, prompt_tokens: int, new_tokens: int, repetitions: int, depth: int = 0, limits: bool = False
) -> list[Speed]:
    """Reading random tokens, and generating, each after `depth` others. A count of 0 skips one."""
    whole_number("The prompt's length", prompt_tokens)
    whole_number("The number of new tokens", new_tokens)
    whole_number("The number of repetitions", repetitions, 1)
    needed = whole_number("The depth", depth) + max(prompt_tokens + 1, new_tokens + 2)
    if needed > model.context:
        raise ContextError(f"The benchmark needs a context of {needed} tokens, but it is {model.context}.")
    rng, vocabulary = random.Random(0), range(model.tokenizer.size)
    earlier = rng.choices(vocabulary, k=depth)

    def read() -> float:
        prompt = earlier + rng.choices(vocabulary, k=prompt_tokens)
        reply = model.generate(prompt, 1, temperature=0, cache=bool(depth))
        return (len(prompt) - reply.usage.cached_tokens) / reply.timings.prompt_seconds

    def write(count: int) -> float:
        prompt = [*earlier, rng.choice(vocabulary)]
        reply = model.generate(
            prompt, count + 1, min_tokens=count + 1, seed=0, speculate=False, cache=bool(depth)
        )
        return count / reply.timings.generation_seconds

    if depth:
        list(model.generate(earlier, 1))
    write(1)  # the first step takes the buffers' memory and starts the threads
    bounds = model.internals.engine.decoder.limits() if limits else {}
    speeds = []
    if prompt_tokens:
        speeds.append(sampled("prompt", prompt_tokens, read, repetitions, bounds.get("prompt")))
    if new_tokens:
        speed = sampled("generation", new_tokens, partial(write, new_tokens), repetitions)
        if limit := bounds.get("generation"):
            # Memory's speed drifts within a reply, so short ones take turns with the plain read.
            count = min(max(round(speed.median * _TURN_SECONDS), 2), new_tokens)
            turns = sampled(speed.test, count, partial(write, count), _TURNS * repetitions, limit)
            speed = replace(speed, brief=turns)
        speeds.append(speed)
    return speeds


def sampled(
    test: str, tokens: int, run: Callable[[], float], count: int, limit: Limit | None = None
) -> Speed:
    """A sample's limit is the mean of those just before it and just after."""
    if not limit:
        return Speed(test, tokens, [run() for _ in range(count)])
    gauge, work = limit
    samples, rates = [], [gauge()]
    for _ in range(count):
        samples.append(run())
        rates.append(gauge())
    return Speed(test, tokens, samples, work, list(map(statistics.fmean, itertools.pairwise(rates))))
