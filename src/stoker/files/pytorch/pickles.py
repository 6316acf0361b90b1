"""What a PyTorch checkpoint's pickle describes, found without running it.

`pickle` calls whatever a file names, and a restricted Unpickler still lets it take any time and memory. Here
its instructions are only read: a name stays a name, and a call becomes a record of its arguments.
"""

import itertools
import pickletools
from dataclasses import dataclass
from typing import Any, BinaryIO

MAX_INSTRUCTIONS = 2_000_000  # a tensor takes about 30
_VALUES = {
    *("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE"),
    *("BINSTRING", "SHORT_BINSTRING"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(frozen=True, eq=False)
class Name:
    """Of a class or a function, with its module."""

    text: str


@dataclass(frozen=True, eq=False)
class Call:
    name: str
    arguments: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Outside:
    """What a pickle calls a persistent id: here a storage, whose bytes lie elsewhere."""

    reference: Any


def read_pickle(file: BinaryIO) -> Any:
    """One pickle, from a file in memory. A bad one raises ValueError, LookupError or the like."""
    machine = _Machine()
    for opcode, argument, _ in itertools.islice(pickletools.genops(file), MAX_INSTRUCTIONS):
        if opcode.name == "STOP":
            return machine.stack.pop()
        machine.step(opcode.name, argument)
    raise ValueError(f"it has more than {MAX_INSTRUCTIONS:,} instructions")


class _Machine:
    """No step walks, hashes or prints a nested value, which a few bytes can make of any size."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def step(self, name: str, argument: Any) -> None:
        stack = self.stack
        match name:
            case "PROTO" | "FRAME":
                pass
            case "MARK":
                self._marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "BUILD":  # attributes, such as the versions of a state_dict's modules
                stack.pop()
            case "APPEND" | "APPENDS":
                items = self._taken(1 if name == "APPEND" else None)
                list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self._taken(2 if name == "SETITEM" else None)
                if not all(isinstance(key, str) for key in items[::2]):
                    raise ValueError("it has a key that is no name")
                dict.update(stack[-1], zip(items[::2], items[1::2], strict=True))
            case _:
                stack.append(self._made(name, argument))

    def _made(self, name: str, argument: Any) -> Any:
        if name in _VALUES:
            return argument
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        match name:
            case "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "EMPTY_DICT" | "EMPTY_LIST":
                return {} if name == "EMPTY_DICT" else []
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                return self._taken(_TUPLES.get(name))
            case "GLOBAL" | "STACK_GLOBAL":
                return Name(
                    ".".join(part[:80] for part in (argument.split(" ") if argument else self._taken(2)))
                )
            case "BINPERSID":
                return Outside(self.stack.pop())
            case "REDUCE":
                match self._taken(2):
                    case (Name("collections.OrderedDict"), ()):
                        return {}
                    case (Name(function), tuple(arguments)):
                        return Call(function, arguments)
        raise ValueError(f"it uses {name} as no checkpoint of plain tensors does")

    def _taken(self, count: int | None) -> tuple[Any, ...]:
        """From the stack: that many, or all since the last mark."""
        first = self._marks.pop() if count is None else len(self.stack) - count
        if not 0 <= first <= len(self.stack):
            raise ValueError("it takes more values than it has")
        items = tuple(self.stack[first:])
        del self.stack[first:]
        return items
