"""The sampler's exponentials. NumPy's own differ between CPUs."""

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import kernel
from stoker.devices.cpu.jit.types import F32
from stoker.devices.cpu.kernels.functions import exp
from stoker.devices.cpu.targets.base import LANES, Target
from stoker.models.padding import padded_vector


def exponentials(target: Target, values: NDArray[np.float32]) -> NDArray[np.float32]:
    padded = padded_vector(values)
    _exponentials(target).bind(len(padded) // LANES, values=padded).run_here()
    return padded[: len(values)]


@kernel
def _exponentials(k: Builder) -> None:
    values = k.array("values", F32)
    with k.loop(k.begin * LANES, k.end * LANES, LANES) as index:
        values[index] = exp(values.load(index, LANES))
