"""Asking for memory before it is needed, a little at each step of other work: one burst would stall."""

from collections.abc import Sequence
from dataclasses import dataclass

from stoker.devices.cpu.jit.values import Pointer, Record, Value

LINE = 64
NEAREST = 1024  # bytes: what is asked for later than this comes too late


@dataclass(frozen=True)
class Ahead:
    """So many bytes from each of some places, which take turns line by line."""

    places: Sequence[Pointer]
    size: int

    def halves(self) -> tuple["Ahead", "Ahead"]:
        half = self.size // (2 * LINE) * LINE
        return Ahead(self.places, half), Ahead([place + half for place in self.places], self.size - half)

    def fetch(self, part: Value | int, parts: int) -> None:
        lines = -(-self.size // LINE)
        if isinstance(part, Value):
            each = -(-lines // parts)
            Ahead([place + part * (each * LINE) for place in self.places], each * LINE).fetch(0, 1)
            return
        count = lines * len(self.places)
        for turn in range(count * part // parts, count * (part + 1) // parts):
            line, place = divmod(turn, len(self.places))
            (self.places[place] + line * LINE).prefetch()


def following(block: Record) -> Ahead:
    """A block's worth of what lies after it."""
    return Ahead([block.start + max(block.layout.size, NEAREST)], block.layout.size)
