"""Measures a model's speed through the same calls that users make."""

import random
import statistics
from dataclasses import dataclass

from stoker.api.model import Model
from stoker.checks import whole_number
from stoker.errors import ContextError


@dataclass(frozen=True)
class Speed:
    test: str
    tokens: int
    samples: list[float]  # tokens a second

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


@dataclass(frozen=True)
class Limit:
    """What bounds a test: the machine's rate, and how much of that one token takes."""

    rate: float
    per_token: int


def measure(
    model: Model, prompt_tokens: int, new_tokens: int, repetitions: int, depth: int = 0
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
    speeds = []
    if prompt_tokens:
        speeds.append(Speed("prompt", prompt_tokens, [read() for _ in range(repetitions)]))
    if new_tokens:
        speeds.append(Speed("generation", new_tokens, [write(new_tokens) for _ in range(repetitions)]))
    return speeds


def limits(model: Model) -> dict[str, Limit]:
    """Multiply-adds for a prompt and bytes for generation, of the weights alone. Empty if unknown."""
    return {name: Limit(*limit) for name, limit in model.internals.engine.decoder.limits().items()}
