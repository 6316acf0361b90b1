"""The engine for an ONNX graph, whose keys and values are whole arrays in place of pages."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np
from numpy.typing import NDArray

from stoker.engine.engine import Advance, Engine
from stoker.engine.pages import Page
from stoker.engine.stream import Stream
from stoker.jit.pool import Brake, Braked
from stoker.models.onnx.decoder import OnnxDecoder
from stoker.models.onnx.inputs import Pasts


@dataclass(eq=False)
class PastsStream(Stream):
    """Its tokens and arrays are replaced, never changed, so forks share them. Both may run past `length`."""

    tokens: Sequence[int] = ()
    pasts: Pasts = field(default_factory=dict)

    def pages(self) -> Iterator[Page]:
        return map(Page, self.pasts.values())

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

    decoder: OnnxDecoder
    more_room = "Shorten it, or allow more memory."

    @property
    def target_name(self) -> str:
        return f"ONNX Runtime {self.decoder.provider}"

    def stream(self) -> Stream:
        return PastsStream({})

    def _compute(self, batch: Sequence[Advance], brake: Brake | None) -> list[NDArray[np.float32]]:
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
