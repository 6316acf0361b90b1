"""Guesses from a model's own head, which goes on from the hidden rows of the model's last step."""

from collections.abc import Sequence

import numpy as np

from stoker.engine.cache.pages import PagePool
from stoker.engine.cache.states import new_state
from stoker.engine.cache.stream import Stream, Trail
from stoker.engine.drafts import Drafts
from stoker.engine.prompt import Prompt
from stoker.engine.sampler import Sampler
from stoker.engine.shortlist import Coverage, Shortlist
from stoker.engine.speculation import Odds
from stoker.models.device import Device, Floats, Ids
from stoker.models.predictor import BATCH, Predictor


class Head:
    """Only the model's thread uses it."""

    def __init__(self, predictor: Predictor, device: Device) -> None:
        self.predictor, self.coverage = predictor, Coverage(predictor.scoring_cost)
        self.odds = Odds(predictor.layers_cost + self.coverage.share * predictor.scoring_cost)
        state = predictor.spec.state
        self.pools = {state: PagePool(device.paging(state), state.heads.layer_bytes)} if state else {}

    def drafts(self, sampler: Sampler, prompt: Prompt) -> Drafts:
        return (_Trailing if self.pools else _Borrowing)(self, sampler)

    def forget_after_fork(self) -> None:
        """It holds no lock."""


class _HeadDrafts(Drafts):
    def __init__(self, head: Head, sampler: Sampler) -> None:
        super().__init__(head.odds, sampler)
        self._pools, self._step = head.pools, head.predictor.step
        self._row = np.empty((0, 0), np.float32)  # from which the next guess goes on
        self._shortlist = Shortlist(head.coverage, head.predictor.vocabulary)
        self._bands: Ids | None = None

    def notice(self, logits: Floats) -> None:
        self._shortlist.logits = logits

    def _scored(self, tokens: Sequence[int]) -> Ids | None:
        """The same bands for all guesses of a round."""
        if not self._guesses:
            self._bands = self._shortlist.bands(tokens)
        return self._bands


class _Borrowing(_HeadDrafts):
    """It reads the model's keys and values, and makes all its guesses at one position."""

    _place = -1  # of the token whose row it has

    def observe(self, stream: Stream, tokens: Sequence[int]) -> None:
        first, rows = _settled_rows(stream, tokens)
        if len(rows):
            self._place, self._row = first + len(rows) - 1, rows[-1:]

    def _prepare(self, stream: Stream, tokens: Sequence[int], most: int) -> int:
        is_ready, self._place = self._place + 2 == stream.length + 1 == len(tokens), -1
        return most * is_ready

    def _logits(self, stream: Stream, tokens: Sequence[int]) -> tuple[Floats, int]:
        pages, last = (
            {spec: state.pages for spec, state in stream.states.items()},
            (self._guesses or tokens)[-1],
        )
        logits, self._row = self._step([last], self._row, stream.length, pages, self._scored(tokens))
        return logits[0], 1


class _Trailing(_HeadDrafts):
    """It has keys and values of its own. They hang on the model's stream, so the prefix cache keeps them."""

    def observe(self, stream: Stream, tokens: Sequence[int]) -> None:
        first, rows = _settled_rows(stream, tokens)
        if not stream.trail:
            states = {spec: new_state(spec, pool) for spec, pool in self._pools.items()}
            stream.trail = Trail(Stream(states), rows[:0])
        trail = stream.trail
        if first >= trail.reach + len(trail.rows):  # those between were computed for another request
            self._read(trail, tokens, len(trail.rows))
            trail.reach = first + 1
        trail.rows = np.concatenate([trail.rows, rows[trail.reach + len(trail.rows) - 1 - first :]])
        self._read(trail, tokens, max(len(trail.rows) - 1, 0) // BATCH * BATCH)

    def _prepare(self, stream: Stream, tokens: Sequence[int], most: int) -> int:
        trail = stream.trail
        return most if trail and len(trail.rows) and trail.reach + len(trail.rows) == len(tokens) else 0

    def _logits(self, stream: Stream, tokens: Sequence[int]) -> tuple[Floats, int]:
        trail = stream.trail
        assert trail
        if self._guesses:  # their slots lie past its stream's length, where the true tokens will come
            unseen, rows, ahead = self._guesses[-1:], self._row, len(self._guesses) - 1
        else:
            unseen, rows, ahead = list(tokens[trail.reach :]), trail.rows, 0
        logits, self._row = self._advance(trail.stream, unseen, rows, ahead, self._scored(tokens))
        if not self._guesses:
            _move(trail, len(unseen))
        return logits[0], len(unseen)

    def _read(self, trail: Trail, tokens: Sequence[int], count: int) -> None:
        for size in (min(count - start, BATCH) for start in range(0, count, BATCH)):
            unseen = tokens[trail.reach : trail.reach + size]
            self._advance(trail.stream, unseen, trail.rows[:size], 0, None)
            _move(trail, size)

    def _advance(
        self, own: Stream, tokens: Sequence[int], rows: Floats, ahead: int, bands: Ids | None
    ) -> tuple[Floats, Floats]:
        start = own.length + ahead
        for state in own.states.values():
            state.reserve(start, start + len(tokens))
        pages = {spec: state.pages for spec, state in own.states.items()}
        return self._step(tokens, rows, start, pages, bands)


def _move(trail: Trail, count: int) -> None:
    trail.stream.length += count
    trail.reach, trail.rows = trail.reach + count, trail.rows[count:]


def _settled_rows(stream: Stream, tokens: Sequence[int]) -> tuple[int, Floats]:
    """The last step's rows of the tokens that stay, and the position of the first."""
    assert stream.hidden is not None
    first = stream.length - len(stream.hidden)
    return first, stream.hidden[: max(len(tokens) - 1 - first, 0)]
