"""A question's dot product with every vector. Exact, and at 100,000 vectors too quick to need a graph."""

import operator

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import kernel
from stoker.devices.cpu.jit.types import I8, I16, I32
from stoker.devices.cpu.jit.values import fold_lanes
from stoker.devices.cpu.targets import choose_target
from stoker.devices.cpu.targets.base import LANES

_STEP = 2 * LANES


@kernel
def _scan(k: Builder) -> None:
    vectors, question, products = k.array("vectors", I8), k.array("question", I16), k.array("products", I32)
    width = k.integer("width")
    with k.loop(k.begin, k.end) as row:
        total = k.variable(I32[LANES])
        with k.loop(0, width, _STEP) as place:
            values = vectors.load(row * width + place, _STEP).to(I16).view(I32)
            total.value = total.value + k.target.dot_pairs(values, question.load(place, _STEP).view(I32))
        products[row] = fold_lanes(total.value, operator.add)


def dot_products(
    vectors: NDArray[np.int8], question: NDArray[np.int8], target: str | None = None
) -> NDArray[np.int32]:
    count, width = vectors.shape
    if width % _STEP or vectors.dtype != np.int8:
        raise ValueError(f"{vectors.dtype} vectors of {width} cannot be scanned")
    padded, products = np.zeros(width, np.int16), np.empty(count, np.int32)
    padded[: len(question)] = question
    _scan(choose_target(target)).bind(
        count, vectors=vectors, question=padded, products=products, width=width
    ).run_here()
    return products
