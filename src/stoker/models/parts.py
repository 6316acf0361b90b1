"""The frozen pieces that blocks are described with. Each names its tensors and their shapes."""

import decimal
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

Shapes = Iterator[tuple[str, tuple[int, ...]]]
_TAU = Decimal("6.283185307179586476925286766559005768")


@dataclass(frozen=True)
class Linear:
    name: str
    rows: int
    columns: int
    bias: bool = False

    def shapes(self) -> Shapes:
        yield f"{self.name}.weight", (self.rows, self.columns)
        if self.bias:
            yield f"{self.name}.bias", (self.rows,)


@dataclass(frozen=True)
class Norm:
    name: str
    width: int
    epsilon: float

    def shapes(self) -> Shapes:
        yield f"{self.name}.weight", (self.width,)


@dataclass(frozen=True)
class Rope:
    """Rotates the first `rotated` of a head's `size` dimensions, in neighbouring pairs."""

    size: int
    rotated: int
    base: float
    slowdown: float = 1.0  # linear scaling
    slowdowns: str | None = None  # a tensor of one more for each pair: Llama 3's scaling

    def shapes(self) -> Shapes:
        if self.slowdowns:
            yield self.slowdowns, (self.rotated // 2,)

    def turns(self, slowdowns: NDArray[np.float32] | None) -> NDArray[np.float64]:
        """Each pair's angle for one position. `decimal`, unlike libm, is the same everywhere."""
        turns = np.zeros(self.size // 2)
        with decimal.localcontext(decimal.Context(prec=34, rounding=decimal.ROUND_HALF_EVEN)):
            ratio = (Decimal(self.base).ln() * -2 / self.rotated).exp()
            angle = 1 / (_TAU * Decimal(self.slowdown))
            for pair in range(self.rotated // 2):
                turns[pair] = float(angle if slowdowns is None else angle / Decimal(float(slowdowns[pair])))
                angle *= ratio
        return turns
