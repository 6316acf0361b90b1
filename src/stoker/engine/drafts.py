"""Guesses that another model makes. A guess changes only the speed."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from stoker.engine.cache.prefixes import PrefixCache
from stoker.engine.cache.stream import Stream
from stoker.engine.engine import Advance, Engine
from stoker.engine.prompt import Prompt, common_length
from stoker.engine.sampler import Sampler
from stoker.engine.speculation import Odds, Pace
from stoker.errors import ModelFileError
from stoker.models.device import LEFT_OUT, Floats

_PATIENCE = 16  # steps, after which a guesser that does not pay is tried again
_FEW = 2  # tokens, which take a draft model no longer than one
# A short reply cannot repay the reading of a long prompt, so a draft reads so many, and more for each token.
_READ_AT_ONCE, _READ_A_TOKEN = 512, 32


class Drafts(ABC):
    """One reply's guesses. Drawn with the reply's random numbers, more are right."""

    def __init__(self, odds: Odds, sampler: Sampler) -> None:
        self._odds, self._sampler = odds, sampler
        self._guesses: list[int] = []
        self._doubts: list[float] = []
        self._known = 0  # the tokens before the guesses
        self._checked, self._time, self._idle = 0, 0.0, 0

    @property
    def chance(self) -> float:
        return self._odds.mean

    def propose(self, stream: Stream, tokens: Sequence[int], most: int, pace: Pace) -> list[int]:
        """It guesses for as long as it is sure enough, and keeps a last doubtful guess to itself."""
        odds = self._odds
        self._score(tokens)
        self._idle += 1
        wanted = odds.pays_to_guess(1, pace.cost) or self._idle > _PATIENCE
        if not wanted or most < 1 or (most := self._prepare(stream, tokens, most)) < 1:
            return []
        if self._idle > _PATIENCE and not odds.is_lost:
            odds.cost *= 0.8  # it may have been timed in a bad spell
        reached, self._known, self._checked, self._idle = 1.0, len(tokens), 0, 0
        while wanted and len(self._guesses) < most and self._guess(stream, tokens, pace):
            reached *= odds.chance(self._doubts[-1])
            if not odds.pays_to_check(reached, pace.cost):
                break
            self._checked += 1
            wanted = odds.pays_to_guess(reached, pace.cost)
        self._time = 1 + len(self._guesses) * odds.cost + self._checked * pace.cost
        return self._guesses[: self._checked]

    def notice(self, logits: Floats) -> None:  # noqa: B027 - only some need it
        """The model draws a token from these."""

    def observe(self, stream: Stream, tokens: Sequence[int]) -> None:  # noqa: B027 - only some need it
        """The model's stream has taken a step, and has not yet gone back from wrong guesses."""

    def close(self, tokens: Sequence[int]) -> None:
        self._score(tokens)

    @abstractmethod
    def _prepare(self, stream: Stream, tokens: Sequence[int], most: int) -> int:
        """How many guesses it can make now."""

    @abstractmethod
    def _logits(self, stream: Stream, tokens: Sequence[int]) -> tuple[Floats, int] | None:
        """Of the token after the tokens and the guesses, and how many tokens it read for that."""

    def _guess(self, stream: Stream, tokens: Sequence[int], pace: Pace) -> bool:
        odds, started = self._odds, time.perf_counter()
        if (found := self._logits(stream, tokens)) is None:
            return False
        if (drawn := self._sampler.guess(found[0], len(self._guesses))) is None:
            raise ModelFileError("It computed NaN or infinity, so its weights are damaged.")
        self._guesses.append(drawn[0])
        self._doubts.append(drawn[1])
        if pace.single and found[1] <= _FEW:
            odds.cost += (min((time.perf_counter() - started) / pace.single, 2 * odds.cost) - odds.cost) * 0.1
        return True

    def _score(self, tokens: Sequence[int]) -> int:
        """Forgets the last guesses, and gives how many were right."""
        right = common_length(self._guesses, tokens[self._known : self._known + len(self._guesses)])
        for place in range(min(right + 1, len(self._guesses), len(tokens) - self._known)):
            self._odds.record(self._doubts[place], place < right)
        if self._guesses:
            self._odds.record_round(1 + min(right, self._checked), self._time)
        self._guesses, self._doubts = [], []
        return right


class Guesser(Protocol):
    """What a model's replies share of it."""

    odds: Odds

    def drafts(self, sampler: Sampler, prompt: Prompt) -> Drafts: ...

    def forget_after_fork(self) -> None: ...


class DraftModel:
    """A smaller model with the same tokens, and its own prefix cache."""

    def __init__(self, engine: Engine, served: Engine, cache_bytes: int) -> None:
        self.engine = engine
        self.cache = PrefixCache(cache_bytes)
        self.odds = Odds(engine.decoder.weight_count / served.decoder.weight_count)
        self.vocabulary = served.decoder.vocabulary

    def drafts(self, sampler: Sampler, prompt: Prompt) -> Drafts:
        return _ModelDrafts(self, sampler, prompt)

    def forget_after_fork(self) -> None:
        self.cache = PrefixCache(self.cache.limit)


class _ModelDrafts(Drafts):
    def __init__(self, model: DraftModel, sampler: Sampler, prompt: Prompt) -> None:
        super().__init__(model.odds, sampler)
        self._model, self._engine, self._prompt = model, model.engine, prompt
        self._stream = model.engine.stream()
        self._start = (
            model.engine.stream()
        )  # as it was before the guesses: a recurrence cannot go back so far
        # The served model may have more tokens.
        self._padded = np.full(model.vocabulary, LEFT_OUT, np.float32)

    def close(self, tokens: Sequence[int]) -> None:
        super().close(tokens)
        self._model.cache.add(self._prompt.with_ids(tokens), self._stream)

    def _prepare(self, stream: Stream, tokens: Sequence[int], most: int) -> int:
        engine, seen = self._engine, self._stream.length
        unseen, made = list(tokens[seen : seen + engine.decoder.batch]), len(tokens) - len(self._prompt)
        is_worth_it = len(tokens) - seen <= _READ_AT_ONCE + _READ_A_TOKEN * made
        if len(tokens) >= engine.capacity or max(unseen) >= engine.decoder.vocabulary or not is_worth_it:
            return 0
        if seen + len(unseen) < len(tokens):  # a long prompt is caught up with over several steps
            engine.step([Advance(self._stream, unseen, 0)])
            return 0
        return min(most, engine.capacity - len(tokens))

    def _logits(self, stream: Stream, tokens: Sequence[int]) -> tuple[Floats, int] | None:
        own, unseen = self._stream, self._guesses[-1:] or list(tokens[self._stream.length :])
        if max(unseen) >= self._engine.decoder.vocabulary:
            return None
        (rows,) = self._engine.step([Advance(own, unseen, 1)])
        self._padded[: rows.shape[1]] = rows[0, : len(self._padded)]
        if not self._guesses:
            self._start = own.fork(own.length)
        return self._padded, len(unseen)

    def _score(self, tokens: Sequence[int]) -> int:
        """It leaves the stream without the guesses that were wrong, and short of at least the last token."""
        has_guessed, right = bool(self._guesses), super()._score(tokens)
        if has_guessed:
            # If their step was braked, no token has come since, and even the start is one too far.
            length = min(self._known + right, len(tokens) - 1)
            self._stream = max(self._stream, self._start, key=lambda stream: stream.rewind_point(length))
            self._stream.rewind(self._stream.rewind_point(length))
            self._start = self._engine.stream()
        elif not self._stream.length:
            self._stream = self._model.cache.find(self._prompt.with_ids(tokens[:-1])).stream or self._stream
        return right
