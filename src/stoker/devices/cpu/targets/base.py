"""The portable target, which defines what every other target must compute."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from stoker.devices.cpu.jit.machine import Machine
from stoker.devices.cpu.jit.types import F32, I16, I32, U8, U16, U32
from stoker.devices.cpu.jit.values import Pointer, Value, constant, minimum, where
from stoker.frozen import frozen

LANES = 16
"""The logical width of every kernel. LLVM spreads a vector over as many registers as it takes."""


@frozen
class Run:
    """Weight codes that share a scale. A lane is a row, and a step gives it four one-byte codes."""

    steps: int
    codes: Callable[[int], Value]  # step -> U32[LANES]
    largest: int | None  # of unsigned codes, at most 127 but for `prefers_unsigned`; None for signed bytes
    scale: Value | None = None  # I32[LANES], the same int16 in both halves of a lane


@frozen
class Reading:
    """How a core gets the most from memory, for weights that it reads once."""

    streams: int = 4  # places, far apart, that it reads from in turn
    lead: int = 1024  # bytes: what is asked for later than this comes too late
    burst: int = 1024  # bytes: asking one stream for more than this at a time leaves the others idle
    keeps: bool = True  # whether they stay in the caches


# By LLVM's name for the CPU. Only timed ones are here: on others, bypassing the caches can be slow.
_READING = {"znver5": Reading(streams=2, lead=4096, burst=0, keeps=False)}


@frozen
class Target:
    """Plain lane-wise arithmetic, correct on any CPU that LLVM knows."""

    machine: Machine
    name: ClassVar[str] = "portable"
    requires: ClassVar[tuple[str, ...]] = ()
    registers: ClassVar[int] = 8  # how many logical vectors they hold
    tile_tokens: ClassVar[int] = 2  # how many tokens' sums a matmul keeps in registers
    held_tokens: ClassVar[int] = 0  # how many, if their float totals stay there too. 0 if too few
    tile_panels: ClassVar[int] = 1  # of how many panels: all dot products take vectors that wide too
    prefers_unsigned: ClassVar[bool] = False  # and takes codes past 127, if two products fit an int16
    takes_any_unsigned: ClassVar[bool] = False  # even if they do not, but then no signed codes
    gains_by_chains: ClassVar[bool] = False  # see `formats/chains.py`. With narrower tiles they were slower

    @property
    def reading(self) -> Reading:
        return _READING.get(self.machine.cpu, Reading())

    @property
    def has_spare_adders(self) -> bool:
        """Whether adding small integers costs nothing beside dot products at their full rate."""
        return False

    def dot(self, run: Run, inputs: Sequence[Pointer]) -> list[Value]:
        """For each input, I32[LANES]: exactly its dot product with each row's codes, times the scale.

        An input is an int8 array, addressed as words of four. Only codes of four bits ever meet -128.
        """
        totals: list[Value] = []
        for step in range(run.steps):
            even, odd = _bytes_as_shorts(run.codes(step).view(U16 if run.largest else I16))
            for index, words in enumerate(inputs):
                x_even, x_odd = _bytes_as_shorts(words[step].splat(LANES).view(I16))
                low, high = _shorts_as_words(even * x_even + odd * x_odd)  # 2 * 128 * 127 fits an int16
                if step:
                    totals[index] += low + high
                else:
                    totals.append(low + high)
        # This makes LLVM finish a run before the next. It otherwise spills more than Windows allows.
        for total in totals:
            total.pin()
        return totals if run.scale is None else [total * (run.scale >> 16) for total in totals]

    def dot_pairs(self, left: Value, right: Value) -> Value:
        """I32[LANES]: the dot product of the two int16 that each lane of each operand holds."""
        (a, b), (c, d) = _shorts_as_words(left), _shorts_as_words(right)
        return a * c + b * d

    def add_dot_pairs(self, total: Value, left: Value, right: Value) -> Value:
        """`total` plus `dot_pairs`, as one link of a long chain."""
        return total + self.dot_pairs(left, right)

    def add_dot_fours(self, total: Value, unsigned: Value, signed: Value) -> Value:
        """`total` plus the dot product of each lane's four bytes. It is quick where `takes_any_unsigned`."""
        for a, b in zip(
            _bytes_as_shorts(unsigned.view(U16)), _bytes_as_shorts(signed.view(I16)), strict=True
        ):
            total += self.dot_pairs(a.view(I32), b.view(I32))
        return total

    def scale_shorts(self, shorts: Value, fractions: Value) -> Value:
        """I16[2 * LANES]: shorts * fractions / 32768, halves rounded up. No fraction is -32768."""
        return (shorts.to(I32) * fractions.to(I32) + 0x4000 >> 15).to(I16)

    def look_up(self, table: Sequence[int], places: Value) -> Value:
        """U32[LANES] with each byte replaced by the byte at that place in a table of at most sixteen."""
        indices = places.view(U8)
        choices = [constant(places.listing, indices.type, entry) for entry in table]
        for bit in range((len(table) - 1).bit_length()):
            clear = (indices & 1 << bit).equals(0)
            pairs = [choices[first : first + 2] for first in range(0, len(choices), 2)]
            choices = [where(clear, pair[0], pair[-1]) for pair in pairs]
        return choices[0].view(U32)

    def gather(self, array: Pointer, indices: Value) -> Value:
        """The array's element at each lane's index."""
        found = constant(array.listing, array.element[LANES], 0)
        for lane in range(LANES):
            found = found.derive(found.type, f"insertelement {found}, {array[indices[lane]]}, i32 {lane}")
        return found

    def half_to_float(self, halves: Value) -> Value:
        """U16 bits to F32, in integer code: without F16C, LLVM would call a library."""
        bits = halves.to(U32)
        magnitude = bits & 0x7FFF
        normal = (magnitude << 13) + (112 << 23)
        subnormal = (magnitude.view(I32).to(F32) * (1 / (1 << 24))).view(U32)
        finite = where(magnitude < 0x0400, subnormal, normal)
        return (where(magnitude < 0x7C00, finite, normal + (112 << 23)) | (bits & 0x8000) << 16).view(F32)

    def float_to_half(self, floats: Value) -> Value:
        """F32 to U16 bits, ties to even."""
        bits = floats.view(U32)
        magnitude = bits & 0x7FFFFFFF
        normal = (magnitude - (112 << 23) + 0x0FFF + (magnitude >> 13 & 1)) >> 13
        # Beside 0.5, a float's last place is worth that of a subnormal half.
        subnormal = (magnitude.view(F32) + 0.5).view(U32) - (126 << 23)
        number = where(magnitude < 113 << 23, subnormal, minimum(normal, 0x7C00))
        return (where(magnitude <= 0x7F800000, number, 0x7E00) | bits >> 16 & 0x8000).to(U16)


def _bytes_as_shorts(pairs: Value) -> tuple[Value, Value]:
    return (pairs << 8 >> 8).view(I16), (pairs >> 8).view(I16)


def _shorts_as_words(pairs: Value) -> tuple[Value, Value]:
    words = pairs.view(I32)
    return words << 16 >> 16, words >> 16
