"""How a matmul's input is encoded: blocks of int8 with one scale, or of plain floats.

Encoded inputs lie block by block, and within a block token by token, so a matmul reads one stream.
"""

from dataclasses import dataclass
from functools import reduce

from stoker.jit.builder import Builder
from stoker.jit.targets.base import LANES
from stoker.jit.types import F32, I8, I16, I32, Layout
from stoker.jit.values import Pointer, Record, Value, fold_lanes, maximum, where
from stoker.kernels.functions import nearest_integer

SMALLEST_PEAK = 1e-30  # a block below this encodes as zeros: the inverse of its scale could overflow


@dataclass(frozen=True)
class Encoding:
    name: str
    values: int
    layout: Layout


FLOATS = Encoding("floats", 32, Layout(values=F32[32]))
# The sums of the codes let a matmul use unsigned weights and take their offset off afterwards.
INT8_BY_32 = Encoding("int8x32", 32, Layout(codes=I8[32], d=F32, sum=I32))
INT8_BY_256 = Encoding("int8x256", 256, Layout(codes=I8[256], d=F32, sums32=I16[8], sums16=I16[16]))


def encode_block(k: Builder, encoding: Encoding, floats: Pointer, block: Record) -> None:
    if encoding is FLOATS:
        block["values"][0] = floats.load(0, encoding.values)
        return
    starts = range(0, encoding.values, LANES)
    # Compared as integers, NaN is the largest magnitude, so it reaches the scale and then the logits.
    magnitudes = (floats.cast(I32).load(start, LANES) & 0x7FFFFFFF for start in starts)
    peak = fold_lanes(reduce(maximum, magnitudes), maximum).view(F32)
    block["d"][0] = peak / 127
    inverse = where(peak > SMALLEST_PEAK, 127 / peak, 0)
    with k.loop(0, encoding.values // 32) as run:
        codes = nearest_integer(floats.load(run * 32, 32) * inverse)[1]
        block["codes"][run * 32] = codes.to(I8)
        low, high = (fold_lanes(half, Value.__add__) for half in codes.halves())
        if encoding is INT8_BY_32:
            block["sum"][0] = low + high
        else:
            block["sums32"][run] = (low + high).to(I16)
            block["sums16"][2 * run], block["sums16"][2 * run + 1] = low.to(I16), high.to(I16)
