"""IQ4_NL, IQ4_XS and MXFP4: four bits choose among sixteen unevenly spaced values."""

import operator
from functools import reduce

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.types import F32, U8, U16, U32, Layout
from stoker.devices.cpu.jit.values import Record, Value, where
from stoker.devices.cpu.kernels.formats.base import lanes_of
from stoker.devices.cpu.kernels.formats.bits import bit_field, signed_sixes
from stoker.devices.cpu.kernels.formats.small_blocks import Q4
from stoker.devices.cpu.kernels.matmul.inputs import PAIRS_BY_32, PAIRS_BY_256


class IQ4NL(Q4):
    name = "IQ4_NL"
    encoding = PAIRS_BY_32
    largest, zero = None, 0
    table = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


class IQ4XS(IQ4NL):
    name = "IQ4_XS"
    # Run r has its scale's nibble at bit 4 * r of `fours`, and the top two bits at bit 2 * r of `tops`.
    layout = Layout(d=U16, tops=U16, fours=U32, nibbles=U32[32])
    encoding = PAIRS_BY_256
    signed_scales = True

    def rearrange(self, k: Builder, block: Record) -> None:
        """A panel has each part of run r's scale where `scales` finds it in byte r % 4."""
        fours, tops = lanes_of(block, "fours"), lanes_of(block, "tops")
        moved = ((fours >> 4 * run & 15) << run % 4 * 8 + run // 4 * 4 for run in range(8))
        block["fours"][0] = reduce(operator.or_, moved)
        moved = ((tops >> 2 * run & 3) << (0, 8, 4, 12)[run % 4] + run // 4 * 2 for run in range(8))
        block["tops"][0] = reduce(operator.or_, moved)

    def codes(self, block: Record, step: int) -> Value:
        run, place = divmod(step, 8)
        return bit_field(lanes_of(block, "nibbles", run * 4 + place % 4), place // 4 * 4, 4)

    def scales(self, block: Record, word: int) -> Value:
        tops = lanes_of(block, "tops").to(U32)
        low = bit_field(lanes_of(block, "fours"), word * 4, 4)
        return signed_sixes(low, bit_field(tops | tops << 12, word * 2, 2, to_bit=4))


class MXFP4(Q4):
    name = "MXFP4"
    layout = Layout(d=U8, nibbles=U32[4])
    largest, zero = 24, 12
    table = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)  # the four-bit floats, doubled

    def factor(self, k: Builder, stored: Value) -> Value:
        """2 ** (stored - 128). The two smallest are subnormal."""
        exponent = stored.to(U32)
        return where(exponent > 1, exponent - 1 << 23, exponent + 1 << 21).view(F32)
