"""Asking for memory before it is needed, a little at each step of other work: one burst would stall."""

from collections.abc import Sequence
from dataclasses import replace

from stoker.devices.cpu.jit.types import U8
from stoker.devices.cpu.jit.values import Pointer, Record, Value
from stoker.devices.cpu.targets.base import Reading
from stoker.frozen import frozen

LINE = 64


@frozen
class Ahead:
    """So many bytes from each of some places, which take turns line by line."""

    places: Sequence[Pointer]
    size: int
    keep: bool = True

    def halves(self) -> tuple["Ahead", "Ahead"]:
        half = self.size // (2 * LINE) * LINE
        return replace(self, size=half), Ahead([at + half for at in self.places], self.size - half, self.keep)

    def fetch(self, part: Value | int, parts: int) -> None:
        lines = -(-self.size // LINE)
        if isinstance(part, Value):
            each = -(-lines // parts) * LINE
            Ahead([place + part * each for place in self.places], each, self.keep).fetch(0, 1)
            return
        count = lines * len(self.places)
        for turn in range(count * part // parts, count * (part + 1) // parts):
            line, place = divmod(turn, len(self.places))
            (self.places[place] + line * LINE).prefetch(keep=self.keep)


NOTHING = Ahead([], 0)


def fetch(place: Pointer, count: int) -> None:
    """So many elements, all at once."""
    Ahead([place.cast(U8)], count * place.element.size).fetch(0, 1)


def following(blocks: Sequence[Record], reading: Reading) -> Ahead:
    """A block's worth of what lies after each."""
    size = blocks[0].layout.size
    return Ahead([block.start + max(size, reading.lead) for block in blocks], size, reading.keeps)


def in_turn(blocks: Sequence[Record], turn: Value, reading: Reading) -> Ahead:
    """While one of these blocks is used, its share of what lies after them all."""
    whole = following(blocks, reading)
    share = whole.size // len(blocks)
    return Ahead([place + turn * share for place in whole.places], share, whole.keep)
