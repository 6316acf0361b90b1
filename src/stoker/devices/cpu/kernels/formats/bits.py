"""Small codes within bytes. A word is four bytes: the same place in four neighbouring columns."""

from collections.abc import Sequence

from stoker.devices.cpu.jit.types import U8, U32
from stoker.devices.cpu.jit.values import Pointer, Value
from stoker.devices.cpu.targets.base import LANES


def bit_field(words: Value, first_bit: int, bits: int, to_bit: int = 0) -> Value:
    """The same few bits of every byte, moved within that byte."""
    shift = first_bit - to_bit
    moved = words >> shift if shift > 0 else words << -shift if shift else words
    return moved & ((1 << bits) - 1 << to_bit) * 0x01010101


def signed_sixes(low_fours: Value, top_twos: Value) -> Value:
    """Six-bit scales, which are stored 32 too high, as signed bytes."""
    return ((low_fours | top_twos).view(U8) - 32).view(U32)


def store_threes(words: Pointer, steps: Sequence[Value]) -> None:
    """Eight steps of three-bit codes in three words: six lie whole, and two share the bits left over."""
    spare = (steps[6], steps[7], bit_field(steps[6], 2, 1) | bit_field(steps[7], 2, 1, to_bit=1))
    for word in range(3):
        whole = steps[2 * word] | steps[2 * word + 1] << 3
        words[word * LANES] = whole | bit_field(spare[word], 0, 2, to_bit=6)


def load_threes(words: Pointer, step: int) -> Value:
    """One step from what `store_threes` wrote, group after group."""
    group, place = divmod(step, 8)

    def word(index: int) -> Value:
        return words.load((3 * group + index) * LANES, LANES)

    if place < 6:
        return bit_field(word(place // 2), place % 2 * 3, 3)
    return bit_field(word(place - 6), 6, 2) | bit_field(word(2), place, 1, to_bit=2)


def store_sixes(words: Pointer, steps: Sequence[Value]) -> None:
    """Four steps of six-bit codes in three words: three lie whole, and the fourth in the bits left over.

    Those bits are chosen so that `_overlaid` gives the fourth, which spares masking each word for it.
    """
    rest = steps[3] ^ _overlaid(steps[:3])
    for word in range(3):
        words[word * LANES] = steps[word] | bit_field(rest, 4 - 2 * word, 2, to_bit=6)


def load_sixes(words: Pointer, step: int) -> Value:
    """One step from what `store_sixes` wrote, group after group."""
    group, place = divmod(step, 4)
    three = [words.load((3 * group + word) * LANES, LANES) for word in range(3)]
    return bit_field(three[place] if place < 3 else _overlaid(three), 0, 6)


def _overlaid(three: Sequence[Value]) -> Value:
    return three[0] >> 2 ^ three[1] >> 4 ^ three[2] >> 6
