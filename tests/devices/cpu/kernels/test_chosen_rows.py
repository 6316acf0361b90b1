import gguf
import numpy as np
import pytest
from devices.cpu.kernels import reference

from stoker.devices.cpu.jit.kernel import Extent
from stoker.devices.cpu.jit.memory import allocate
from stoker.devices.cpu.jit.pool import Plan
from stoker.devices.cpu.kernels.buffers import Encoded, Rows
from stoker.devices.cpu.kernels.chosen_rows import ChosenRows
from stoker.devices.cpu.kernels.formats import FORMATS
from stoker.devices.cpu.kernels.matmul.loops import matmul
from stoker.devices.cpu.kernels.matmul.panels import Matrix, panel_shape, repack
from stoker.devices.cpu.kernels.rowwise import encode
from stoker.devices.cpu.targets import available_targets
from stoker.measure.synthetic import random_matrix
from stoker.models.padding import padded_vector

ROWS, COLUMNS, TOKENS = 150, 512, 2  # ten panels, of which the last is not full


def product_of(target, name, stored, inputs, bias):
    format, count = FORMATS[name], Extent(TOKENS)
    panels = allocate(panel_shape(format, ROWS, COLUMNS), np.uint8)
    repack(target, format, stored, panels).run_here()
    rows, encoded, out = Rows(count, COLUMNS), Encoded(count, COLUMNS, format.encoding), Rows(count, ROWS)
    rows.values[:] = inputs
    encode(target, rows, encoded).run_here()
    matrix = Matrix(format, ROWS, COLUMNS, panels)
    matmul(target, matrix, encoded, out, bias=bias).run_here()
    return ChosenRows(target, matrix, encoded, out, bias), out


@pytest.mark.parametrize("name", ["F16", "Q8_0", "Q4_K", "Q6_K", "IQ4_XS"])
def test_the_chosen_rows_have_the_whole_matmuls_bits_and_the_others_are_lowest(name):
    rng, stored = np.random.default_rng(0), random_matrix("chosen", name, ROWS, COLUMNS)
    inputs, bias = rng.standard_normal((TOKENS, COLUMNS), np.float32), rng.standard_normal(ROWS, np.float32)
    weights = gguf.dequantize(stored, gguf.GGMLQuantizationType[name])
    whole = reference.matmul(weights, inputs, FORMATS[name].encoding) + bias
    for target in available_targets():
        product, out = product_of(target, name, stored, inputs, padded_vector(bias))
        np.testing.assert_allclose(bits := out.values.copy(), whole, rtol=0, atol=1e-4)
        for threads, panels in enumerate([range(10), [0, 3, 4, 8, 9], [7]], 1):
            product.choose(np.array(panels), TOKENS)
            Plan([[product.call]]).run(threads)
            expected = np.where(np.isin(np.arange(ROWS) // 16, panels), bits, np.finfo(np.float32).min)
            np.testing.assert_array_equal(out.values, expected)


@pytest.mark.parametrize("panels", [[], [-1], [10], [0] * 11])
def test_panels_that_the_matrix_lacks_are_refused(panels):
    stored = random_matrix("chosen", "Q8_0", ROWS, COLUMNS)
    product, _ = product_of(available_targets()[0], "Q8_0", stored, 0, None)
    with pytest.raises(ValueError, match="needs panels"):
        product.choose(np.array(panels, np.int64), 1)
