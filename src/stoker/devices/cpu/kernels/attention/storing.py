"""How one key-value head's part of a KV page is stored: as F16, or as Q8_0's codes and scales.

Keys are [dimension, position] and values [position, dimension], so no sum crosses lanes.
"""

from collections.abc import Callable
from functools import cache

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.types import F32, I8, I32, U16, Layout
from stoker.devices.cpu.jit.values import Pointer, Record, Value, fold_lanes, maximum, minimum, where
from stoker.devices.cpu.kernels.functions import nearest_integer
from stoker.devices.cpu.targets.base import LANES
from stoker.models.state import PAGE_TOKENS, Heads

LARGEST_HALF = 65504.0
Decode = Callable[[Value], Value]


class HalfTile:
    def __init__(self, heads: Heads) -> None:
        self.size, self.padded_size, self.layout = heads.size, heads.padded_size, Layout.of(heads.tile)
        self.block = heads.block  # the dimensions that one `key_decoder` serves

    def can_load(self, lanes: int) -> bool:
        return True

    def store_key(self, k: Builder, tile: Record, slot: Value, key: Pointer) -> None:
        """`key` has the padded size, and is overwritten."""
        halves = key.cast(U16)
        with k.loop(0, self.padded_size, LANES) as dimension:
            halves[dimension] = k.target.float_to_half(_saturated(key.load(dimension, LANES)))
        with k.loop(0, self.size) as dimension:
            tile["keys"][dimension * PAGE_TOKENS + slot] = halves[dimension]

    def store_value(self, k: Builder, tile: Record, slot: Value, value: Pointer) -> None:
        with k.loop(0, self.padded_size, LANES) as dimension:
            halves = k.target.float_to_half(_saturated(value.load(dimension, LANES)))
            tile["values"][slot * self.padded_size + dimension] = halves

    def key_decoder(self, k: Builder, tile: Record, dimension: Value, slot: Value, lanes: int) -> Decode:
        """For `lanes` positions from `slot`, in the block that holds `dimension`."""
        return k.target.half_to_float

    def value_decoder(self, k: Builder, tile: Record, slot: Value, dimension: Value, lanes: int) -> Decode:
        """For `lanes` dimensions of one position."""
        return k.target.half_to_float


class ByteTile(HalfTile):
    def can_load(self, lanes: int) -> bool:
        return lanes <= self.block or lanes % self.block == 0

    def store_key(self, k: Builder, tile: Record, slot: Value, key: Pointer) -> None:
        codes = key.cast(I8)
        with k.loop(0, self.padded_size, self.block) as first:
            scale = tile["key_scales"] + (first // self.block * PAGE_TOKENS + slot)
            codes[first], scale[0] = _quantized(k, key.load(first, self.block))
        with k.loop(0, self.size) as dimension:
            tile["keys"][dimension * PAGE_TOKENS + slot] = codes[dimension]

    def store_value(self, k: Builder, tile: Record, slot: Value, value: Pointer) -> None:
        with k.loop(0, self.padded_size, self.block) as first:
            index = slot * self.padded_size + first
            codes, scale = _quantized(k, value.load(first, self.block))
            tile["values"][index], tile["value_scales"][index // self.block] = codes, scale

    def key_decoder(self, k: Builder, tile: Record, dimension: Value, slot: Value, lanes: int) -> Decode:
        halves = tile["key_scales"].load(dimension // self.block * PAGE_TOKENS + slot, lanes)
        scales = k.target.half_to_float(halves)
        return lambda codes: codes.to(F32) * scales

    def value_decoder(self, k: Builder, tile: Record, slot: Value, dimension: Value, lanes: int) -> Decode:
        first = (slot * self.padded_size + dimension) // self.block
        scales = k.target.half_to_float(tile["value_scales"].load(first, -(-lanes // self.block)))
        return lambda codes: codes.to(F32) * scales.pick(lane // self.block for lane in range(lanes))


@cache
def tile_of(heads: Heads) -> HalfTile:
    return {"F16": HalfTile, "Q8_0": ByteTile}[heads.kv_type](heads)


def _saturated(floats: Value) -> Value:
    limit = floats.paired_with(LARGEST_HALF)[1]
    return minimum(limit, maximum(-limit, floats))  # in this order, NaN stays NaN


def _quantized(k: Builder, floats: Value) -> tuple[Value, Value]:
    floats = _saturated(floats)
    peak = fold_lanes(floats.view(I32) & 0x7FFFFFFF, maximum).view(F32)  # NaN is the largest
    codes = nearest_integer(floats * where(peak > 1e-30, 127 / peak, 0))[1]
    return codes.to(I8), k.target.float_to_half((peak / 127).splat(1))
