"""How a matmul's input is encoded: blocks of int8 with one scale, or of plain floats.

Encoded inputs lie block by block, and within a block token by token, so a matmul reads one stream.
"""

from collections.abc import Iterable
from functools import reduce

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.types import F32, I8, I16, I32, Layout
from stoker.devices.cpu.jit.values import Pointer, Record, Value, fold_lanes, maximum, minimum, where
from stoker.devices.cpu.kernels.functions import nearest_integer
from stoker.devices.cpu.targets.base import LANES
from stoker.frozen import frozen

SMALLEST_PEAK = 1e-30  # a block below this encodes as zeros: the inverse of its scale could overflow
PAIR_SUM = 135
LOWEST, HIGHEST = -128, 112  # of lopsided codes, which stay bytes when a weight of four bits is added


@frozen
class Encoding:
    name: str
    values: int
    layout: Layout
    bounds_pairs: bool = False  # whether the codes of columns 2i and 2i + 1 add up to at most `PAIR_SUM` + 1
    is_lopsided: bool = False


FLOATS = Encoding("floats", 32, Layout(values=F32[32]))
# The sums of the codes let a matmul use unsigned weights and take their offset off afterwards.
INT8_BY_32 = Encoding("int8x32", 32, Layout(codes=I8[32], d=F32, sum=I32))
# `is_heavy` and `starts` belong to `formats/chains.py`.
INT8_BY_256 = Encoding(
    "int8x256", 256, Layout(codes=I8[256], d=F32, is_heavy=I32, sums32=I16[8], sums16=I16[16])
)
_BY_THIRTY_TWOS = {"codes": I8[256], "d": F32, "sums32": I16[8], "starts": I32[8]}
# The scale's sign puts the peak at the low end. Most blocks of a model have an outlier, and so lose nothing.
LOPSIDED = Encoding("lopsided", 256, Layout(**_BY_THIRTY_TWOS, is_heavy=I32), is_lopsided=True)
# For weights of up to 240, whose two products then fit an int16. The scale grows by about a quarter in
# an even block, and not at all beside an outlier.
PAIRS_BY_32 = Encoding("pairs32", 32, INT8_BY_32.layout, bounds_pairs=True)
PAIRS_BY_256 = Encoding("pairs256", 256, Layout(**_BY_THIRTY_TWOS), bounds_pairs=True)


def encode_block(k: Builder, encoding: Encoding, floats: Pointer, block: Record) -> None:
    if encoding is FLOATS:
        block["values"][0] = floats.load(0, encoding.values)
        return
    vectors = [floats.load(start, LANES) for start in range(0, encoding.values, LANES)]
    peak, code = _lopsided_peak(k, vectors) if encoding.is_lopsided else (_peak(encoding, vectors), 127)
    block["d"][0] = peak / code
    inverse = where(peak > SMALLEST_PEAK, code / peak, 0)
    with k.loop(0, encoding.values // 32) as run:
        codes = nearest_integer(floats.load(run * 32, 32) * inverse)[1]
        block["codes"][run * 32] = codes.to(I8)
        low, high = (fold_lanes(half, Value.__add__) for half in codes.halves())
        if encoding.values == 32:
            block["sum"][0] = low + high
        else:
            block["sums32"][run] = (low + high).to(I16)
        if "sums16" in encoding.layout.fields:
            block["sums16"][2 * run], block["sums16"][2 * run + 1] = low.to(I16), high.to(I16)


def _peak(encoding: Encoding, vectors: list[Value]) -> Value:
    if encoding.bounds_pairs:
        vectors = vectors + [(x + x.pick(n ^ 1 for n in range(LANES))) * (127 / PAIR_SUM) for x in vectors]
    return _largest(x.view(I32) & 0x7FFFFFFF for x in vectors).view(F32)


def _lopsided_peak(k: Builder, vectors: list[Value]) -> tuple[Value, Value]:
    """The magnitude that sets the scale, and the code that it gets."""
    above, below = (maximum(_largest(x.view(I32) ^ sign for x in vectors), 0) for sign in (0, 1 << 31))
    widened = minimum(above, below).view(F32) * (-LOWEST / HIGHEST)
    peak = maximum(maximum(above, below), widened.view(I32))
    return peak.view(F32), where(above > below, k.constant(F32, LOWEST), -LOWEST)


def _largest(bits: Iterable[Value]) -> Value:
    """Compared as integers, NaN is the largest magnitude, so it reaches the scale and then the logits."""
    return fold_lanes(reduce(maximum, bits), maximum)
