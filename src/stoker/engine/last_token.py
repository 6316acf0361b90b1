"""Whole sequences through a decoder, for the row of each one's last token."""

import math
from collections import deque
from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from stoker.engine.cache.stream import Stream
from stoker.engine.engine import Advance, Engine
from stoker.engine.prompt import common_length
from stoker.models.pooled import PooledDecoder
from stoker.models.sequences import Item

_MOST_STREAMS = 16  # of a step: each holds a page, however short it is
_LEAST_SHARED = 16  # tokens, to be worth a step of their own


class LastTokenModel:
    """A `SequenceModel`. An item longer than a step takes several."""

    def __init__(self, engine: Engine, budget: int, *, normalise: bool) -> None:
        """The engine runs a `PooledDecoder`. `budget` is the most bytes of state."""
        decoder = cast(PooledDecoder, engine.decoder)
        self.longest = self.token_budget = engine.context
        self.width = decoder.width
        self._engine, self._normalise = engine, normalise
        spare = budget - self._engine.state_bytes(1)
        self._streams = max(1, min(_MOST_STREAMS, spare // self._engine.state_bytes(2 * decoder.batch)))

    def run(self, items: Sequence[Item]) -> NDArray[np.float32]:
        rows = np.empty((len(items), self.width), np.float32)
        for item in items:
            self._engine.check_fits(len(item.ids))
        with self._engine.stream() as start:
            for _, chunk in self._engine.chunks(_shared_start(items)):
                self._engine.step([Advance(start, chunk, 0)])
            self._finish(items, start, rows)
        if self._normalise:
            for row, exact in zip(rows, rows.astype(np.float64), strict=True):
                row[:] = exact / max(math.sqrt(math.fsum((exact * exact).tolist())), 1e-12)
        return rows

    def _finish(self, items: Sequence[Item], start: Stream, rows: NDArray[np.float32]) -> None:
        waiting = deque(range(len(items)))
        unfinished: Stream | None = None  # of the first that waits
        while waiting:
            room = self._engine.decoder.batch
            batch: dict[int, Advance] = {}
            while waiting and room and len(batch) < self._streams:
                stream, ids = unfinished or start.fork(start.length), items[waiting[0]].ids
                tokens = ids[stream.length : stream.length + room]
                ends = stream.length + len(tokens) == len(ids)
                batch[waiting[0]] = Advance(stream, tokens, int(ends))
                room, unfinished = room - len(tokens), None if ends else stream
                if ends:
                    waiting.popleft()
            for place, output in zip(batch, self._engine.step(list(batch.values())), strict=True):
                rows[place : place + len(output)] = output


def _shared_start(items: Sequence[Item]) -> Sequence[int]:
    """A prompt and a query are computed once. Each item keeps a token of its own, to give its row."""
    if len(items) < 2:
        return ()
    first = items[0].ids
    length = min(min(common_length(first, item.ids), len(item.ids) - 1) for item in items)
    return first[:length] if length >= _LEAST_SHARED else ()
