"""The engine for a model of another runtime, whose keys and values are whole arrays in place of pages."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from stoker.engine.cache.stream import Stream
from stoker.engine.engine import Advance, Driven, Engine
from stoker.models.device import Brake, Braked

Pasts = dict[str, NDArray[Any]]


class PastsDecoder(Driven, Protocol):
    def advance(
        self, tokens: Sequence[int], pasts: Pasts, seen: int, outputs: int
    ) -> tuple[NDArray[np.float32], Pasts]:
        """The logits of the last `outputs` tokens, and the pasts of all. `pasts` covers the first `seen`."""


@dataclass(eq=False)
class PastsStream(Stream):
    """Its tokens and arrays are replaced, never changed, so forks share them. Both may run past `length`."""

    tokens: Sequence[int] = ()
    pasts: Pasts = field(default_factory=dict)

    def sizes(self) -> dict[int, int]:
        return {id(past): past.nbytes for past in self.pasts.values()}

    def rewind_point(self, length: int) -> int:
        return min(length, self.length)

    def rewind(self, length: int) -> None:
        super().rewind(length)
        if not length:
            self.tokens, self.pasts = (), {}

    def fork(self, length: int) -> Stream:
        twin = dataclasses.replace(self)
        twin.rewind(length)
        return twin


class PastsEngine(Engine):
    """The streams of a step run one after another, with no padding."""

    decoder: PastsDecoder
    more_room = "Shorten it, or allow more memory."
    saves_state = False

    def stream(self) -> Stream:
        return PastsStream({})

    def compute(self, batch: Sequence[Advance], brake: Brake | None) -> list[NDArray[np.float32]]:
        done = []
        for advance in batch:
            if brake and brake.cell.value:
                raise Braked
            stream = cast(PastsStream, advance.stream)
            tokens = [*stream.tokens[: stream.length], *advance.tokens]
            done.append(
                (stream, tokens, *self.decoder.advance(tokens, stream.pasts, stream.length, advance.outputs))
            )
        for stream, tokens, _, pasts in done:
            stream.tokens, stream.pasts = tokens, pasts
        return [logits for _, _, logits, _ in done]
