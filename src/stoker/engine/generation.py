"""One request, from its prompt's tokens to its reply's."""

import dataclasses
import math
import time
import warnings
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Literal

from stoker.engine.checks import whole_number
from stoker.engine.engine import Advance, Engine
from stoker.engine.sampler import Sampler, TokenLogprob, log_probabilities
from stoker.engine.sampling import MAX_SEED, Sampling
from stoker.errors import ContextError, InputError, StokerWarning

FinishReason = Literal["stop", "length", "cancelled"]


@dataclass(frozen=True)
class Request:
    prompt: Sequence[int]
    sampling: Sampling
    seed: int
    end_tokens: frozenset[int]
    max_tokens: int | None = None
    min_tokens: int = 0
    logprobs: int | None = None  # how many alternatives to report; None reports nothing


@dataclass
class Timings:
    """Seconds spent computing. The first token comes with the prompt, so its time is the prompt's."""

    prompt_seconds: float = 0.0
    generation_seconds: float = 0.0
    generation_steps: int = 0


class Generation:
    """Checks a request at once, and computes it as `steps` is read."""

    def __init__(self, engine: Engine, request: Request) -> None:
        self.request = _checked(engine, request)
        self.cancelled = False  # any thread may set it: no further step is started
        self.timings = Timings()
        self.finish_reason: FinishReason | None = None
        self._engine = engine

    def steps(self) -> Generator[tuple[int, TokenLogprob | None], None, None]:
        """Each token of the reply, without the one that ends it."""
        engine, request, target = self._engine, self.request, self._engine.decoder.target
        room = engine.context - len(request.prompt)
        limit = room if request.max_tokens is None else min(request.max_tokens, room)
        sampler = Sampler(target, request.sampling, request.prompt, request.seed)
        unseen = request.prompt
        with engine.stream() as stream:
            for count in range(limit):
                started = time.perf_counter()
                for start, chunk in engine.chunks(unseen):
                    if self.cancelled:
                        return
                    (rows,) = engine.step([Advance(stream, chunk, int(start + len(chunk) == len(unseen)))])
                logits = rows[0]
                token = sampler.sample(logits, request.end_tokens if count < request.min_tokens else ())
                wanted = request.logprobs
                report = None if wanted is None else log_probabilities(target, logits, token, wanted)
                if count:
                    self.timings.generation_seconds += time.perf_counter() - started
                    self.timings.generation_steps += 1
                else:
                    self.timings.prompt_seconds = time.perf_counter() - started
                if token in request.end_tokens:
                    self.finish_reason = "stop"
                    return
                sampler.accept(token)
                unseen = [token]
                yield token, report
        self.finish_reason = "length"
        if limit != request.max_tokens:
            warnings.warn(
                f"The reply was cut after {limit} tokens: with the prompt's {len(request.prompt)}, "
                f"they fill the context of {engine.context}.",
                StokerWarning,
                stacklevel=2,
            )


def _checked(engine: Engine, request: Request) -> Request:
    vocabulary, length = engine.decoder.vocabulary, len(request.prompt)
    most, alternatives = request.max_tokens, request.logprobs
    request = dataclasses.replace(
        request,
        seed=whole_number("seed", request.seed, 0, MAX_SEED),
        min_tokens=whole_number("min_tokens", request.min_tokens),
        max_tokens=None if most is None else whole_number("max_tokens", most),
        logprobs=None if alternatives is None else whole_number("logprobs", alternatives, 0, vocabulary),
    )
    if request.max_tokens is not None and request.max_tokens < request.min_tokens:
        raise InputError(f"min_tokens ({request.min_tokens}) is more than max_tokens ({request.max_tokens}).")
    for token in request.sampling.logit_bias:
        whole_number("A token id in logit_bias", token, 0, vocabulary - 1)
    banned = {token for token, bias in request.sampling.logit_bias.items() if bias == -math.inf}
    if len(banned | request.end_tokens if request.min_tokens else banned) >= vocabulary:
        raise InputError("logit_bias bans every token that could be chosen.")
    if not length:
        raise InputError("The prompt is empty, and the model has no start token to begin from.")
    engine.check_fits(length, "The prompt")
    needed = max(request.min_tokens, 1)
    if length + needed > engine.context:
        raise ContextError(
            f"The prompt's {length} tokens leave no room for a reply of {needed} "
            f"in the context of {engine.context}. Shorten it, or ask for a larger context."
        )
    return request
