"""Measures a model's speed through the same calls that users make."""

import random
import statistics
from dataclasses import dataclass

from stoker.api.model import Model
from stoker.engine.checks import whole_number
from stoker.errors import ContextError


@dataclass(frozen=True)
class Speed:
    test: str
    tokens: int
    samples: list[float]  # tokens a second

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


def measure(model: Model, prompt_tokens: int, new_tokens: int, repetitions: int) -> list[Speed]:
    """Reading a prompt of random tokens, and generating from an empty context. A count of 0 skips one."""
    whole_number("The prompt's length", prompt_tokens)
    whole_number("The number of new tokens", new_tokens)
    whole_number("The number of repetitions", repetitions, 1)
    needed = max(prompt_tokens + 1, new_tokens + 2)
    if needed > model.context:
        raise ContextError(f"The benchmark needs a context of {needed} tokens, but it is {model.context}.")
    prompt = random.Random(0).choices(range(model.tokenizer.size), k=max(prompt_tokens, 1))

    def read() -> float:
        return prompt_tokens / model.generate(prompt, 1, temperature=0, cache=False).timings.prompt_seconds

    def write(count: int) -> float:
        timings = model.generate(
            prompt[:1], count + 1, min_tokens=count + 1, seed=0, speculate=False, cache=False
        ).timings
        return count / timings.generation_seconds

    write(1)  # the first step takes the buffers' memory and starts the threads
    speeds = []
    if prompt_tokens:
        speeds.append(Speed("prompt", prompt_tokens, [read() for _ in range(repetitions)]))
    if new_tokens:
        speeds.append(Speed("generation", new_tokens, [write(new_tokens) for _ in range(repetitions)]))
    return speeds
