"""A caller's inputs on their way through a model: checked, cut to fit, and batched a piece at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Literal, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

from stoker.api.formats.opened import Retriever
from stoker.cancel import Cancelled, stop_if_cancelled
from stoker.engine.engine import Engine
from stoker.engine.gatherer import Gatherer
from stoker.errors import ContextError, InputError, warn
from stoker.models.sequences import Item
from stoker.text.pairs import Framed

TooLong = Literal["warn", "cut", "refuse"]
Row = NDArray[np.float32]
T = TypeVar("T")

# What is read ahead of the results.
_PIECE_BATCHES, _PIECE_INPUTS, _PIECE_CHARACTERS = 8, 1024, 1 << 22


@dataclass
class Cuts:
    """How many inputs did not fit."""

    noun: str
    context: int
    seen: int = 0
    inputs: int = 0
    tokens: int = 0

    def add(self, cut: int) -> None:
        self.seen, self.inputs, self.tokens = self.seen + 1, self.inputs + (cut > 0), self.tokens + cut

    @property
    def message(self) -> str:
        return (
            f"{self.inputs:,} of {self.seen:,} {self.noun} did not fit the context of {self.context:,} "
            f"tokens, so {self.tokens:,} tokens were cut off."
        )

    def warn(self) -> None:
        if self.inputs:
            warn(self.message)


def too_long_message(what: str, tokens: int, cut: int) -> str:
    return f"{what} takes {tokens + cut:,} tokens, but the context holds {tokens:,}."


class Feeder:
    def __init__(self, opened: Retriever, noun: str) -> None:
        """`noun` is what the inputs are called."""
        self._noun, self._context, self._piece_tokens = noun, opened.context, _PIECE_BATCHES * opened.budget
        # A model may reuse its buffer, and a row that a caller keeps must not hold a whole batch.
        self._gatherer: Gatherer[Item, Row] = Gatherer(
            lambda items: [row.copy() for row in opened.model.run(items)],
            lambda item: len(item.ids),
            opened.budget,
        )

    def rows(
        self, inputs: Iterable[T], frame: Callable[[T, str], Framed], too_long: TooLong
    ) -> Iterator[tuple[T, Framed, Row]]:
        """`frame` gets an input and its name. The arguments are checked now, and the inputs as they come."""
        if too_long not in get_args(TooLong):
            raise InputError(f"too_long must be 'warn', 'cut' or 'refuse', not {too_long!r}.")
        if isinstance(inputs, str):
            raise InputError(f"{self._noun} should be a list, not one string. Put it in brackets.")
        is_table = hasattr(inputs, "columns")  # it would give the names of those
        if isinstance(inputs, bytes | Mapping | Set) or is_table or not isinstance(inputs, Iterable):
            raise InputError(f"{self._noun} should be a list or an iterator, not {type(inputs).__name__}.")
        return self._rows(inputs, frame, too_long)

    def _rows(
        self, inputs: Iterable[T], frame: Callable[[T, str], Framed], too_long: TooLong
    ) -> Iterator[tuple[T, Framed, Row]]:
        cuts = Cuts(self._noun, self._context)
        try:
            for piece in self._pieces(inputs, frame, refuse=too_long == "refuse"):
                rows = self._compute([framed for _, framed in piece])
                for (given, framed), row in zip(piece, rows, strict=True):
                    cuts.add(framed.cut)
                    yield given, framed, row
        finally:
            if too_long == "warn":
                cuts.warn()

    def _pieces(
        self, inputs: Iterable[T], frame: Callable[[T, str], Framed], *, refuse: bool
    ) -> Iterator[list[tuple[T, Framed]]]:
        """Those before a bad input are given before its error."""
        piece: list[tuple[T, Framed]] = []
        tokens = characters = 0
        try:
            for index, given in enumerate(inputs):
                stop_if_cancelled()
                framed = frame(given, name := f"{self._noun}[{index}]")
                if refuse and framed.cut:
                    raise ContextError(too_long_message(name, len(framed.ids), framed.cut))
                if not framed.ids:
                    raise InputError(f"{name} is empty, and this model adds no token of its own.")
                piece.append((given, framed))
                tokens += len(framed.ids)
                characters += len(given) if isinstance(given, str) else framed.cut
                if (
                    tokens >= self._piece_tokens
                    or len(piece) >= _PIECE_INPUTS
                    or characters > _PIECE_CHARACTERS
                ):
                    yield piece
                    piece, tokens, characters = [], 0, 0
        except Cancelled:
            raise
        except Exception:
            yield piece
            raise
        yield piece

    def _compute(self, piece: list[Framed]) -> list[Row]:
        # With the shortest first, batches fill their budget of tokens more closely.
        order = sorted(range(len(piece)), key=lambda place: len(piece[place].ids))
        rows = self._gatherer.map(Item(piece[place].ids, piece[place].types) for place in order)
        Engine.finite(np.asarray(rows))
        placed = dict(zip(order, rows, strict=True))
        return [placed[place] for place in range(len(piece))]
