"""Rows are padded with zeros on every device, so that sums run over the same fixed widths."""

import numpy as np
from numpy.typing import NDArray

ROW_MULTIPLE = 32


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def padded_vector(values: NDArray[np.float32]) -> NDArray[np.float32]:
    padded = np.zeros(round_up(len(values), ROW_MULTIPLE), np.float32)
    padded[: len(values)] = values
    return padded
