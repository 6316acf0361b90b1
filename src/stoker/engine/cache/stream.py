"""One sequence of tokens as the model has seen it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Self

from stoker.engine.cache.states import LayerState
from stoker.models.device import Bytes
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.rewind(0)

    def sizes(self) -> dict[int, int]:
        """The bytes of each piece of memory that it holds, by an identity that its forks share."""
        return {
            id(page): page.memory.nbytes for state in self.states.values() for page in state.held.values()
        }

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
        twin = Stream(states, self.length, home=self.home)
        twin.rewind(length)
        return twin

    def dump(self) -> Iterator[Bytes]:
        for state in self.states.values():
            yield from state.dump(self.length)

    def load(self, length: int, fill: Callable[[Bytes], None]) -> None:
        for state in self.states.values():
            state.load(length, fill)
        self.length = length
