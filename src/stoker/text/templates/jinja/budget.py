"""The time and memory that one rendering of a chat template may take."""

import sys
import time
from collections.abc import ItemsView, KeysView, ValuesView
from contextvars import ContextVar
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from stoker.errors import TemplateError

# A value's size is the characters of its text plus ITEM_SIZE for each item, counted as often as it
# appears: roughly what printing or comparing it would take.
ITEM_SIZE = 16
BASE_SIZE = 2_000_000
SIZE_PER_INPUT = 8
BYTES_PER_SIZE = 32
BASE_SECONDS = 2.0
SECONDS_PER_MESSAGE = 0.01
SECONDS_PER_INPUT = 2e-6
MAX_DEPTH = 64
MAX_INTEGER_BITS = 128
SLOT_BYTES = 64  # What one variable or attribute takes.

_ENTRY_BYTES = 250
_CONTAINERS = (list, tuple, dict, set, KeysView, ValuesView, ItemsView)
T = TypeVar("T")


class LimitError(TemplateError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The chat template was stopped: {cause}.")


class _Entry(NamedTuple):
    value: object  # Held, so that its id stays its own.
    size: int
    depth: int
    memory: int


class Budget:
    """Every value that a template makes is admitted here, so each step starts from bounded operands."""

    def __init__(self, input_size: int = 0, messages: int = 0) -> None:
        self.max_size = BASE_SIZE + SIZE_PER_INPUT * input_size
        self.call_depth = 0
        self.fetched: int | None = None  # What the running filter has read from attributes, if one runs.
        self._seconds = BASE_SECONDS + SECONDS_PER_MESSAGE * messages + SECONDS_PER_INPUT * input_size
        self._cpu_deadline = time.thread_time() + self._seconds
        self._next_look = time.monotonic() + self._seconds
        self._ledger: dict[int, _Entry] = {}
        self._memory = 0
        self._max_memory = BYTES_PER_SIZE * self.max_size
        self._next_sweep = self._max_memory // 8

    def tick(self) -> None:
        # The limit is on CPU time, so that a busy machine fails no template; the wall clock is cheaper.
        if time.monotonic() > self._next_look:
            left = self._cpu_deadline - time.thread_time()
            if left <= 0:
                raise LimitError(f"it ran for more than {self._seconds:.1f} s")
            self._next_look = time.monotonic() + left

    def expect(self, size: int) -> None:
        """Refuse a value before it is made."""
        if size > self.max_size:
            raise LimitError(f"it makes a value of more than {self.max_size:,} characters")

    def admit(self, value: T) -> T:
        self.tick()
        if isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
            raise LimitError(f"it makes a number of more than {MAX_INTEGER_BITS} bits")
        if isinstance(value, str):
            self.expect(len(value))
            if id(value) not in self._ledger:
                self._record(_Entry(value, len(value), 0, 2 * sys.getsizeof(value)))  # With its shadow.
        else:
            self.size(value)
        return value

    def hold(self, value: T, memory: int) -> T:
        """Count the memory of an object whose contents cannot be measured, for as long as it lives."""
        self._record(_Entry(value, len(repr(value)), 0, memory))
        return value

    def spend(self, memory: int) -> None:
        """Count memory whose end cannot be seen."""
        self._memory += memory
        if self._memory > self._next_sweep:
            self._forget_unused()
            if self._memory > self._max_memory:
                raise LimitError(f"it holds more than {self._max_memory // 10**6} MB")
            self._next_sweep = self._memory + self._max_memory // 8

    def size(self, value: object) -> int:
        return self._measure(value)[0]

    def _measure(self, value: Any) -> tuple[int, int]:
        if isinstance(value, str):
            return len(value), 0
        if entry := self._ledger.get(id(value)):
            return entry.size, entry.depth
        if value is None or isinstance(value, int | float):
            return 0, 0
        if not isinstance(value, _CONTAINERS):
            return len(repr(value)), 0
        self.tick()
        size, depth = 0, 0
        for item in chain(value, value.values()) if isinstance(value, dict) else value:
            item_size, item_depth = self._measure(item)
            size += ITEM_SIZE + item_size
            if item_depth > depth:
                depth = item_depth
            if size > self.max_size:
                break
        self.expect(size)
        if depth >= MAX_DEPTH:
            raise LimitError(f"it nests values more than {MAX_DEPTH} deep")
        self._record(_Entry(value, size, depth + 1, sys.getsizeof(value) + 32 * len(value)))
        return size, depth + 1

    def _record(self, entry: _Entry) -> None:
        self._ledger[id(entry.value)] = entry
        self.spend(_ENTRY_BYTES + entry.memory)

    def _forget_unused(self) -> None:
        """Real templates append to one string thousands of times, so only live values can be counted."""
        probe = _Entry(object(), 0, 0, 0)
        only_ours = sys.getrefcount(probe.value)
        for key in reversed(list(self._ledger)):  # Newest first, so that a list frees its items in time.
            entry = self._ledger[key]
            if sys.getrefcount(entry.value) <= only_ours:
                self._memory -= _ENTRY_BYTES + entry.memory
                del self._ledger[key]


BUDGET: ContextVar[Budget] = ContextVar("template_budget")
