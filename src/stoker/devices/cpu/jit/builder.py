"""The statements of the vector language: parameters, variables, loops and branches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from stoker.devices.cpu.jit.listing import Listing
from stoker.devices.cpu.jit.types import F32, F64, I32, I64, U8, Type
from stoker.devices.cpu.jit.values import Pointer, Value, constant
from stoker.devices.cpu.targets.base import Target


class Variable:
    """A value that changes across loops and branches."""

    def __init__(self, initial: Value) -> None:
        listing = initial.listing
        self._lanes = initial.type.lanes
        self._cell = Pointer(listing, initial.type.scalar, listing.cell(str(initial.type)))
        self.value = initial

    @property
    def value(self) -> Value:
        return self._cell.load(0, self._lanes)

    @value.setter
    def value(self, value: Value) -> None:
        if value.type.lanes != self._lanes:
            raise TypeError(f"{value.type} stored in a variable of {self._lanes} lanes")
        self._cell[0] = value


class Builder:
    """Writes one kernel: `void kernel(i64 *arguments, i64 begin, i64 end, u8 *scratch)`.

    A kernel does the units of work from `begin` to `end`; `scratch` belongs to its thread.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.listing = Listing()
        self.parameters: list[str] = []
        self.begin = Value(self.listing, I64, "%begin")
        self.end = Value(self.listing, I64, "%end")
        self.scratch = Pointer(self.listing, U8, "%scratch")

    def source(self, symbol: str) -> str:
        return self.listing.text(f"@{symbol}(ptr %arguments, i64 %begin, i64 %end, ptr %scratch)")

    def integer(self, name: str) -> Value:
        self.parameters.append(name)
        return Pointer(self.listing, I64, "%arguments")[len(self.parameters) - 1]

    def number(self, name: str) -> Value:
        return self.integer(name).view(F64).to(F32)

    def array(self, name: str, element: Type) -> Pointer:
        return self.integer(name).pointer_to(element)

    def extent(self, name: str) -> Value:
        """A count that changes from one run to the next."""
        return self.array(name, I64)[0]

    def constant(self, kind: Type, numbers: float | Sequence[float]) -> Value:
        return constant(self.listing, kind, numbers)

    def variable(self, kind: Type, initial: float = 0) -> Variable:
        return Variable(self.constant(kind, initial))

    def cells(self, kind: Type, count: int = 1) -> Pointer:
        """Room on the stack. Where every index into it is a constant, it becomes registers."""
        return Pointer(self.listing, kind.scalar, self.listing.cell(f"[{count} x {kind}]"))

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """An endless loop. Gives a function that leaves it if a condition holds."""
        top, after = self.listing.fresh("repeat"), self.listing.fresh("after")

        def leave_if(condition: Value) -> None:
            stay = self.listing.fresh("stay")
            self.listing.emit(f"br {condition}, label %{after}, label %{stay}\n{stay}:")

        self.listing.emit(f"br label %{top}\n{top}:")
        yield leave_if
        self.listing.emit(f"br label %{top}\n{after}:")

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """Like `for index in range(start, stop, step)`."""
        index = Variable(start) if isinstance(start, Value) else self.variable(I64, start)
        with self.when(index.value < stop), self.repeat() as leave_if:
            current = index.value
            yield current
            index.value = current + step
            leave_if(index.value >= stop)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then, after = self.listing.fresh("then"), self.listing.fresh("after")
        self.listing.emit(f"br {condition}, label %{then}, label %{after}\n{then}:")
        yield
        self.listing.emit(f"br label %{after}\n{after}:")

    def call(self, address: Value, *operands: Value | Pointer) -> Value:
        """Calls the C function at an address. Its result, if it has one, is read as an int32."""
        return address.derive(I32, f"call i32 {address.pointer_to(U8).name}({', '.join(map(str, operands))})")
