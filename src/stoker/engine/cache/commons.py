"""The memory that the models of one process share. It handles only numbers, and takes no lock."""

import math
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from functools import partial

_UNREAD_SECONDS = 1  # until then, a reply's reader may only be behind


def count_weights(owner: object, nbytes: int) -> None:
    """They come out of the other models' budgets for as long as `owner` lives."""
    key = object()
    _weights[key] = nbytes
    weakref.finalize(owner, _give_back, key).atexit = False
    _settle_all()


def weights_held() -> int:
    """By models of every kind, with what else they need for as long as they are loaded."""
    return sum(_weights.copy().values())


class Share:
    """One model's part. Alone it may use its whole budget, and beside others what they leave of that."""

    def __init__(self, budget: int, shrink: Callable[[int], int]) -> None:
        """`shrink` cuts the model's prefix cache down to some bytes, and gives those that it keeps."""
        self.shrink = shrink
        self.waited_for_since = math.inf  # when the oldest request came, of those that someone is reading
        self._taken = 0
        self._active_at = -math.inf
        self._measured = self._granted = budget
        self._resize: Callable[[int], None] | None = None
        self._weights_then = self._held_then = self._least = 0
        self._most = sys.maxsize

    def join(self, held: int | None, least: int, resize: Callable[[int], None], spare: int = 0) -> None:
        """`held` is the others' state when the budget was measured, or None if the user chose the budget.

        A measured one follows the weights that come and go, down to `least`. `resize` is told of that.
        `spare` is how much more the system had, if a GPU set the budget.
        """
        if held is not None:
            self._weights_then, self._held_then, self._least = weights_held(), held, least
            self._resize = resize
            if spare:
                self._most, self._measured = self._measured, self._measured + spare
        key = object()
        _shares[key] = weakref.ref(self, partial(_shares.pop, key))

    @property
    def taken(self) -> int:
        """By its running requests."""
        return self._taken

    @taken.setter
    def taken(self, nbytes: int) -> None:
        self._taken, self._active_at = nbytes, time.monotonic()
        self.settle()

    @property
    def room(self) -> int:
        """For its running requests, now."""
        return min(self._budget(), self._left())

    def settle(self) -> None:
        """Running requests keep the length that they were promised."""
        budget = self._budget()
        if self._resize and budget != self._granted and (budget > self._granted or not self._taken):
            self._granted = budget
            self._resize(budget)

    def gives_way(self) -> bool:
        """Whether another model has an older request. The oldest never waits, so all get their turn."""
        return any(other.waited_for_since < self.waited_for_since for other in self._others())

    def awaits_others(self) -> bool:
        """Whether one is about to give way. One whose replies nobody reads takes no step, and never will."""
        return any(other.is_read() and other.taken > max(other.room, 0) for other in self._others())

    def shrink_caches(self, free: int) -> None:
        """`free` is what is left of `room`. Its own cache comes first."""
        left = self._left() - self.room + free - self.shrink(free)
        for other in self._others():
            left -= other.shrink(max(left, 0))

    def is_read(self) -> bool:
        return self.waited_for_since < math.inf or time.monotonic() - self._active_at < _UNREAD_SECONDS

    def _budget(self) -> int:
        return min(self._in_system(), self._most)

    def _in_system(self) -> int:
        if not self._resize:
            return self._measured
        return max(self._measured + self._weights_then - weights_held(), self._least)

    def _left(self) -> int:
        ceiling = self._in_system() + self._held_then if self._resize else sys.maxsize
        return ceiling - sum(other.taken for other in self._others())

    def _others(self) -> Iterator["Share"]:
        return (share for share in _living() if share is not self)


# Any thread changes these, and so does a garbage collection: read a copy.
_shares: dict[object, weakref.ref[Share]] = {}
_weights: dict[object, int] = {}


def _living() -> Iterator[Share]:
    return (share for each in _shares.copy().values() if (share := each()))


def _give_back(key: object) -> None:
    _weights.pop(key, None)
    _settle_all()


def _settle_all() -> None:
    for share in _living():
        share.settle()
