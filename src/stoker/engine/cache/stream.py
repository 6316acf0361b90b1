"""One sequence of tokens as the model has seen it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Self

from stoker.engine.cache.states import LayerState
from stoker.models.device import Bytes, Floats
from stoker.models.state import StateSpec


@dataclass
class Home:
    """Stands for the device that holds some streams' pages."""

    is_lost: bool = False


@dataclass(eq=False)
class Stream:
    """Leaving a `with` block frees its pages."""

    states: dict[StateSpec, LayerState]
    length: int = 0
    expected: int = 0  # a length that it is known to reach
    home: Home = field(default_factory=Home, kw_only=True)
    hidden: Floats | None = field(default=None, kw_only=True)  # of its last step's last tokens
    trail: "Trail | None" = field(default=None, kw_only=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.rewind(0)

    def sizes(self) -> dict[int, int]:
        """The bytes of each piece of memory that it holds, by an identity that its forks share."""
        pages = (page for state in self.states.values() for page in state.held.values())
        own = {id(page): page.memory.nbytes for page in pages}
        return own | self.trail.sizes() if self.trail else own

    def rewind_point(self, length: int) -> int:
        """The most tokens, up to `length`, that all its layers can go back to."""
        length = min(length, self.length)
        while (reached := min(state.rewind_point(length) for state in self.states.values())) < length:
            length = reached
        return length

    def rewind(self, length: int) -> None:
        if length < 0 or self.rewind_point(length) != length:
            raise ValueError(f"a stream of {self.length} tokens cannot go back to {length}")
        self.length = length
        for state in self.states.values():
            state.rewind(length)

    def fork(self, length: int) -> "Stream":
        """A stream of its first tokens, up to a rewind point, that shares their pages."""
        states = {spec: state.fork(length) for spec, state in self.states.items()}
        twin = Stream(states, self.length, home=self.home, trail=self.trail and self.trail.fork(length))
        twin.rewind(length)
        return twin

    def dump(self) -> Iterator[Bytes]:
        for state in self.states.values():
            yield from state.dump(self.length)

    def load(self, length: int, fill: Callable[[Bytes], None]) -> None:
        for state in self.states.values():
            state.load(length, fill)
        self.length = length


@dataclass(eq=False)
class Trail:
    """What a predictor has seen of a stream. It reads each token beside the hidden row of the one before."""

    stream: Stream  # its own, which lacks the tokens whose rows it never got
    rows: Floats  # for the tokens from `reach` on, which it has yet to read
    reach: int = 1

    def sizes(self) -> dict[int, int]:
        return self.stream.sizes() | {id(self.rows): self.rows.nbytes}

    def fork(self, length: int) -> "Trail":
        kept = max(self.stream.length - max(self.reach - length, 0), 0)
        rows = self.rows[: max(length + 1 - self.reach, 0)].copy()
        return Trail(self.stream.fork(kept), rows, max(min(self.reach, length), 1))
