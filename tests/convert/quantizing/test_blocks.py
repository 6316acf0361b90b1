"""The encoder alone. The `gguf` package decodes its blocks."""

import gguf
import numpy as np
import pytest
from convert.quantizing.cases import bell

from stoker.devices.cpu.kernels.quantizing.encoder import Encoder, block_values
from stoker.devices.cpu.kernels.quantizing.layouts import SCHEMES
from stoker.devices.cpu.targets import available_targets, choose_target
from stoker.files.tensors import TYPES_BY_NAME

WEIGHTS = bell("weights", 37, 512).astype(np.float32)
IMPORTANCE = np.where(np.arange(512) % 29 == 0, 300, 1).astype(np.float32)


def encoded(weights, kind, importance=None, target=None, threads=1):
    block_bytes = TYPES_BY_NAME[kind].nbytes(block_values(kind))
    encoder = Encoder(target or choose_target(), threads)
    return encoder.encode(weights.view(np.uint8), "F32", kind, block_bytes, importance)[0]


def round_trip(weights, kind, importance=None):
    return gguf.dequantize(encoded(weights, kind, importance), gguf.GGMLQuantizationType[kind])


def awkward_rows():
    ramp, spike = np.linspace(0, 1, 512), np.arange(512) % 32 == 5
    rows = [ramp * 0, ramp * 0 + 1, ramp * 0 - 1, ramp + 1, -ramp - 1, spike * 1.0, spike * -1.0]
    rows += [WEIGHTS[0] / np.abs(WEIGHTS[0]).max() * 65504, WEIGHTS[1] * 1e-9, ramp * 1e-42]
    return np.array(rows, np.float32)


@pytest.mark.parametrize("kind", SCHEMES)
@pytest.mark.parametrize("importance", [None, IMPORTANCE * 0, IMPORTANCE * 1e30])
def test_flat_one_sided_huge_and_tiny_rows_stay_within_a_step(kind, importance):
    rows = awkward_rows()
    step = 2 * np.abs(rows).max(axis=1) / (len(SCHEMES[kind].grid.codes) - 1)
    assert (np.abs(round_trip(rows, kind, importance) - rows).max(axis=1) <= 1.5 * step + 1e-7).all()


@pytest.mark.parametrize("kind", [kind for kind in SCHEMES if kind != "Q8_0"])
def test_important_columns_get_less_error(kind):
    plain, weighed = ((round_trip(WEIGHTS, kind, given) - WEIGHTS) ** 2 for given in (None, IMPORTANCE))
    assert (weighed @ IMPORTANCE).sum() < 0.6 * (plain @ IMPORTANCE).sum()


@pytest.mark.parametrize("kind", [*SCHEMES, "F16", "BF16"])
def test_bytes_depend_on_neither_target_threads_nor_neighbours(kind):
    rows = np.concatenate([WEIGHTS, awkward_rows()])
    expected = encoded(rows, kind, IMPORTANCE)
    for target in available_targets():
        assert np.array_equal(encoded(rows[3:], kind, IMPORTANCE, target, threads=3), expected[3:])


@pytest.mark.parametrize("kind", ["F16", "BF16"])
def test_floats_round_to_nearest_even(kind):
    ties = (np.arange(512, dtype=np.uint32) << 12 | 0x3F000000).view(np.float32)
    rows = np.concatenate([WEIGHTS / 3, awkward_rows(), [ties]])
    expected = gguf.quantize(rows, gguf.GGMLQuantizationType[kind]).view(np.uint8)
    assert np.array_equal(encoded(rows, kind), expected)
