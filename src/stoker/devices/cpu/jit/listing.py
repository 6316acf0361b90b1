"""The LLVM text of one function, as it is written."""

import itertools
from collections.abc import Sequence


class Listing:
    def __init__(self) -> None:
        self._declarations: dict[str, str] = {}
        self._cells: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def emit(self, line: str) -> None:
        self._lines.append(line)

    def assign(self, instruction: str) -> str:
        name = self.fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return name

    def cell(self, kind: str) -> str:
        """A local variable. Those at the function's start are moved into registers."""
        name = self.fresh("%cell")
        self._cells.append(f"{name} = alloca {kind}")
        return name

    def declare(self, name: str, result: str, parameters: Sequence[str]) -> None:
        self._declarations[name] = f"declare {result} @{name}({', '.join(parameters)})"

    def text(self, signature: str) -> str:
        head = f"define void {signature} nounwind {{"
        return "\n".join([*self._declarations.values(), head, *self._cells, *self._lines, "ret void", "}\n"])
