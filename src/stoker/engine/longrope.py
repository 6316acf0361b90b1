"""The engine for LongRoPE, which has one set of factors for short sequences and one for long ones.

As in transformers, a sequence that outgrows the short factors is computed again from its start. Each token's
logits still follow only from the tokens up to it, so chunks, guesses and the prefix cache change no bit.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import NDArray

from stoker.engine.cache.stream import Stream
from stoker.engine.engine import Advance, Engine
from stoker.models.decoder import Decoder
from stoker.models.device import Brake, Bytes
from stoker.models.lora import Adapter


class Factors(IntEnum):
    NEITHER = 0  # a change from one to the other was interrupted
    SHORT = 1
    LONG = 2


@dataclass(eq=False)
class LongRopeStream(Stream):
    tokens: Sequence[int] = ()  # replaced, never changed. They may run past `length`
    factors: Factors = Factors.NEITHER  # that its pages were computed with

    def fork(self, length: int) -> Stream:
        return replace(self, states=super().fork(length).states, length=length, expected=0)

    def dump(self) -> Iterator[Bytes]:
        yield np.array([self.factors, *self.tokens[: self.length]], "<i4").view(np.uint8)
        for page in super().dump():  # an unwritten page may hold what another sequence left
            yield np.zeros_like(page) if self.factors is Factors.NEITHER else page

    def load(self, length: int, fill: Callable[[Bytes], None]) -> None:
        numbers = np.zeros(1 + length, "<i4")
        fill(numbers.view(np.uint8))
        super().load(length, fill)
        self.factors, self.tokens = Factors(numbers[0]), numbers[1:].tolist()


class LongRopeEngine(Engine):
    def __init__(self, long: Decoder, short: Decoder, longest_short: int, context: int, budget: int) -> None:
        """The decoders share their weights."""
        super().__init__(long, context, budget)
        self._short, self._longest_short = Engine(short, longest_short), longest_short

    def stream(self) -> LongRopeStream:
        return LongRopeStream(super().stream().states, home=self.home)

    def take_over(self, other: Engine) -> None:
        super().take_over(other)
        self._short = cast(LongRopeEngine, other)._short  # noqa: SLF001 - one class

    def compute(self, batch: Sequence[Advance], brake: Brake | None) -> list[NDArray[np.float32]]:
        parts = [self._parts(advance) for advance in batch]
        rows: dict[Stream, list[NDArray[np.float32]]] = {advance.stream: [] for advance in batch}
        for factors, compute in ((Factors.SHORT, self._short.compute), (Factors.LONG, super().compute)):
            if advances := [each[factors] for each in parts if factors in each]:
                for advance in advances:
                    if (stream := cast(LongRopeStream, advance.stream)).factors is not factors:
                        self._compute_again(stream, advance.adapter, partial(compute, brake=brake))
                        stream.factors = factors
                for advance, logits in zip(advances, compute(advances, brake), strict=True):
                    rows[advance.stream].append(logits)
        for advance in batch:
            stream = cast(LongRopeStream, advance.stream)
            stream.tokens = [*stream.tokens[: stream.length], *advance.tokens]
        return [np.concatenate(each) for each in rows.values()]

    def _parts(self, advance: Advance) -> dict[Factors, Advance]:
        """Two, if it wants logits from both sides of the change."""
        stream, limit = cast(LongRopeStream, advance.stream), self._longest_short
        beyond = stream.length + len(advance.tokens) - limit
        if stream.expected > limit or beyond >= max(advance.outputs, 1):
            return {Factors.LONG: advance}
        if beyond <= 0:
            return {Factors.SHORT: advance}
        return {
            Factors.SHORT: Advance(
                stream, advance.tokens[:-beyond], advance.outputs - beyond, advance.adapter
            ),
            Factors.LONG: replace(advance, outputs=beyond),
        }

    def _compute_again(
        self, stream: LongRopeStream, adapter: Adapter | None, compute: Callable[[list[Advance]], object]
    ) -> None:
        """Its old pages go first, so that it never holds both."""
        again = super().stream()
        stream.states, stream.factors = again.states, Factors.NEITHER
        for _, chunk in self.chunks(stream.tokens[: stream.length]):
            compute([Advance(again, chunk, 0, adapter)])
            again.length += len(chunk)


def engine_of(decoders: Sequence[Decoder], short: int, context: int, budget: int) -> Engine:
    """A second decoder is LongRoPE's for sequences of up to `short` tokens."""
    if decoders[1:]:
        return LongRopeEngine(decoders[0], decoders[1], short, context, budget)
    return Engine(decoders[0], context, budget)
