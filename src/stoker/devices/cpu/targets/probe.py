"""One kernel that uses every method of a target on extreme values, and what NumPy says that it must give."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.types import F32, I16, I32, U8, U16, U32, Type
from stoker.devices.cpu.jit.values import Pointer, Value, fma
from stoker.devices.cpu.targets.base import LANES, Run, Target


class Probe:
    """The kernel reads `given` and writes `found`, one result after another."""

    def __init__(self, target: Target) -> None:
        self.builder = Builder(target)
        self.given = b""
        self.found_bytes = 0
        self._answers: list[tuple[str, int, bytes]] = []
        self._given, self._found = self.builder.array("given", U8), self.builder.array("found", U8)
        for ask in (_ask_dots, _ask_shorts, _ask_tables, _ask_floats):
            ask(self, target)

    def mistakes(self, found: bytes) -> list[str]:
        """The operations whose results are wrong."""
        return sorted({name for name, start, answer in self._answers if not found.startswith(answer, start)})

    def array(self, values: NDArray[Any], element: Type) -> Pointer:
        """In memory, so that LLVM cannot work the result out by itself."""
        start = len(self.given)
        self.given += values.tobytes()
        return (self._given + start).cast(element)

    def vector(self, values: NDArray[Any], element: Type) -> Value:
        return self.array(values, element).load(0, values.nbytes // element.size)

    def expect(self, name: str, result: Value, answer: NDArray[Any]) -> None:
        (self._found + self.found_bytes).cast(result.type.scalar)[0] = result
        self._answers.append((name, self.found_bytes, answer.tobytes()))
        self.found_bytes += result.type.size


def _numbers(seed: str, least: int, most: int, *shape: int) -> NDArray[np.int64]:
    """The first row is all `most`, the second all `least`, and the others are mixed."""
    words = np.frombuffer(hashlib.shake_128(seed.encode()).digest(4 * int(np.prod(shape))), np.uint32)
    numbers = words.astype(np.int64).reshape(shape) % (most - least + 1) + least
    numbers[0], numbers[1] = most, least
    return numbers


def _ask_dots(probe: Probe, target: Target) -> None:
    def ask(steps: int, largest: int | None, tokens: int, scaled: bool, lanes: int = LANES) -> None:
        codes = _numbers("codes", 0 if largest else -128, largest or 127, lanes, steps, 4)
        fitting = 32767 // (2 * (largest or 128))  # two products then fit an int16
        most = 127 if target.takes_any_unsigned else min(fitting, 127)
        inputs = _numbers("inputs", -most - (largest == 15), most, tokens, steps, 4)
        scales = _numbers("scales", -128, 127, lanes)
        words = probe.array(codes.swapaxes(0, 1).astype(np.int8), U32)
        scale = probe.vector(scales.repeat(2).astype(np.int16), I32) if scaled else None
        run = Run(steps, lambda step: words.load(step * lanes, lanes), largest, scale)
        totals = target.dot(run, [probe.array(row.astype(np.int8), U32) for row in inputs])
        for total, row in zip(totals, inputs, strict=True):
            sums = (codes * row).sum((1, 2))
            probe.expect("dot", total, (sums * scales if scaled else sums).astype(np.int32))

    ask(8, 15, max(target.tile_tokens, 3), True, LANES * target.tile_panels)
    whole_bytes = 255 if target.takes_any_unsigned else None
    ask(8, whole_bytes, 3, False)
    ask(4, whole_bytes, 3, True)
    ask(4, 127, 3, False)
    if target.prefers_unsigned:
        ask(4, 240, 3, True)
    a, b = _numbers("unsigned", 0, 255, LANES, 4), _numbers("signed", -128, 127, LANES, 4)[::-1]
    start = _numbers("start", -9999, 9999, LANES)
    factors = (probe.vector(fours.astype(np.int8), U32) for fours in (a, b))
    total = target.add_dot_fours(probe.vector(start.astype(np.int32), I32), *factors)
    probe.expect("add_dot_fours", total, (start + (a * b).sum(1)).astype(np.int32))


def _ask_shorts(probe: Probe, target: Target) -> None:
    a, b = _numbers("left", -32768, 32767, LANES, 2), _numbers("right", -32767, 32767, LANES, 2)
    a[2], b[2] = (1, -1), (16384, 16384)  # halves, which round up
    start, sums = _numbers("start", -9999, 9999, LANES), (a * b).sum(1)
    left, right = (probe.vector(shorts.astype(np.int16), I32) for shorts in (a, b))
    probe.expect("dot_pairs", target.dot_pairs(left, right), sums.astype(np.int32))
    total = target.add_dot_pairs(probe.vector(start.astype(np.int32), I32), left, right)
    probe.expect("add_dot_pairs", total, (start + sums).astype(np.int32))
    scaled = target.scale_shorts(left.view(I16), right.view(I16))
    probe.expect("scale_shorts", scaled, ((a * b + 16384) // 32768).astype(np.int16))


def _ask_tables(probe: Probe, target: Target) -> None:
    for size in (3, 16):
        table, places = _numbers("table", -128, 127, size), _numbers("places", 0, size - 1, 4 * LANES)
        found = target.look_up(table.tolist(), probe.vector(places.astype(np.uint8), U32))
        probe.expect("look_up", found, table[places].astype(np.int8))
    words, places = _numbers("words", 0, 1 << 31, 40).astype(np.uint32), _numbers("places", 0, 39, LANES)
    found = target.gather(probe.array(words, U32), probe.vector(places.astype(np.uint32), U32))
    probe.expect("gather", found, words[places])


def _ask_floats(probe: Probe, target: Target) -> None:
    bits = np.array([0, 1, 0x03FF, 0x0400, 0x3555, 0x3C01, 0x7BFF, 0x7C00], np.uint16)
    halves = np.concatenate([bits, bits | 0x8000]).view(np.float16)
    probe.expect("half_to_float", target.half_to_float(probe.vector(halves, U16)), halves.astype(np.float32))
    # Ties, subnormals, and each side of the largest half.
    sizes = np.array([0, 1 / 2**25, 3 / 2**25, 1e-5, 1 + 1 / 2**11, 1 + 3 / 2**11, 65519, 65520], np.float32)
    floats = np.concatenate([sizes, -sizes])
    with np.errstate(over="ignore", under="ignore"):
        probe.expect(
            "float_to_half", target.float_to_half(probe.vector(floats, F32)), floats.astype(np.float16)
        )
    # The product alone is a tie, so rounding twice, even through a double, loses the last place.
    factor, term = (probe.vector(np.full(LANES, x, np.float32), F32) for x in (1 + 1 / 2**12, 1 / 2**70))
    probe.expect("fma", fma(factor, factor, term), np.full(LANES, 1 + 1 / 2**11 + 1 / 2**23, np.float32))
