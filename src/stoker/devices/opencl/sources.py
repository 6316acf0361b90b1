"""Each program's text: a file of kernels, after the numbers and functions that it shares with the CPU."""

from collections.abc import Callable
from functools import cache, partial
from importlib.resources import files

from stoker.devices.cpu.jit.types import U8
from stoker.devices.cpu.jit.values import Pointer, Value
from stoker.devices.cpu.kernels import functions, rowwise
from stoker.devices.cpu.kernels.formats.base import Format, lanes_of
from stoker.devices.cpu.kernels.formats.floats import Float32
from stoker.devices.cpu.kernels.formats.integer import IntegerFormat
from stoker.devices.opencl.lanes import Lane, function, literal
from stoker.models.parts import Activation, ClampedSwiglu

_START = """#pragma OPENCL FP_CONTRACT OFF
static float half_to_float(ushort bits) { return vload_half(0, (private const half *)&bits); }
"""
_SHARED: dict[str, Callable[[Value], Value]] = {
    "exp": functions.exp,
    "tanh": functions.tanh,
    "silu": functions.silu,
    "sigmoid": functions.sigmoid,
    "softplus": functions.softplus,
    "nearest": lambda x: functions.nearest_integer(x)[1],
}
DOTS = {
    "NVIDIA": '__asm__("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(total) : "r"(a), "r"(b)); return total;',
    "cl_khr_integer_dot_product": "return total + dot_4x8packed_ss_int(a, b);",
    # By the chip, since a compiler may crash on one that it lacks.
    r"gfx1[12]\d\d": "return __builtin_amdgcn_sudot4(true, a, true, b, total, false);",
    r"gfx(906|908|90a|94\d|101[12]|103\d)": "return __builtin_amdgcn_sdot4(a, b, total, false);",
    "cl_arm_integer_dot_product_accumulate_int8": "return arm_dot_acc(as_char4(a), as_char4(b), total);",
    "": "int4 x = convert_int4(as_char4(a)) * convert_int4(as_char4(b));"
    "return total + x.x + x.y + x.z + x.w;",
}
"""Dot products of four signed bytes, the best first, by a pattern of the vendor, name or extensions."""


@cache
def source(file: str, *pieces: str, **numbers: float) -> str:
    """It lacks only `dot_bytes`, which depends on the device."""
    defines = [
        f"#define {name} {literal(number) if isinstance(number, float) else int(number)}\n"
        for name, number in numbers.items()
    ]
    return "".join([_shared(), *defines, *pieces, _text(file)])


def with_dot(text: str, dot: str) -> str:
    return f"{_START}static int dot_bytes(uint a, uint b, int total) {{ {dot} }}\n{text}"


def all_text() -> str:
    names = sorted(
        file.name for file in (files(__package__) / "kernels").iterdir() if file.name[-3:] == ".cl"
    )
    return "".join([_START, *DOTS.values(), _shared(), *(_text(name[:-3]) for name in names)])


@cache
def gated(activation: Activation | ClampedSwiglu) -> str:
    form = activation if isinstance(activation, ClampedSwiglu) else functions.ACTIVATIONS[activation]
    return function("gated", partial(rowwise.gated, form), "gate", "up")


@cache
def decoder(format: Format) -> str:
    """`decode` gives one row's part of a panel's block. Its codes are signed bytes, or `ZERO` too high."""
    lane, columns = Lane(), format.encoding.values
    k, block = lane.builder, Pointer(lane, U8, "block").record(format.packed)
    numbers = {"IS_FLOAT": 1, "WORDS": columns, "RUNS": 1, "HAS_MINS": 0, "ZERO": 0, "SIGNED_SCALES": 0}
    fields, table = {"d": "0", "dmin": "0", "scales[0]": "1", "mins[0]": "1"}, ""
    if isinstance(format, Float32):
        for column in range(columns):
            fields[f"words[{column}]"] = f"as_uint({format.widen(k, lanes_of(block, 'values', column)).name})"
    else:
        assert isinstance(format, IntegerFormat)
        numbers |= {"IS_FLOAT": 0, "WORDS": columns // 4, "RUNS": format.runs, "HAS_MINS": format.has_mins}
        numbers |= {"ZERO": 0 if format.table else format.zero, "SIGNED_SCALES": format.signed_scales}
        table = _looking_up(format.table) if format.table else ""
        for step in range(columns // 4):
            fields[f"words[{step}]"] = f"{'look_up' if table else ''}({format.codes(block, step).name})"
        for name in ("d", "dmin") if format.has_mins else ("d",):
            fields[name] = format.factor(k, lanes_of(block, name)).name
        for word in range(format.runs // 4):
            fields[f"scales[{word}]"] = format.scales(block, word).name
            fields[f"mins[{word}]"] = (format.mins if format.has_mins else format.scales)(block, word).name
    lane.statements += [f"w->{field} = {value};" for field, value in fields.items()]
    numbers |= {"BLOCK_BYTES": format.packed.size, "BLOCK_COLUMNS": columns}
    return "".join(
        [
            *(f"#define {name} {int(number)}\n" for name, number in numbers.items()),
            "typedef struct { uint words[WORDS], scales[4], mins[4]; float d, dmin; } Block;\n",
            table,
            lane.function("void decode(global const uchar *block, int lane, Block *w)"),
        ]
    )


def _looking_up(table: tuple[int, ...]) -> str:
    """From four places to their bytes. The table lies in two numbers, and so in registers."""
    low, high = (sum((x & 255) << 8 * i for i, x in enumerate(half)) for half in (table[:8], table[8:]))
    return (
        f"static uint entry(uint x) {{ return (x & 8 ? {high}UL : {low}UL) >> (x & 7) * 8 & 255; }}\n"
        "static uint look_up(uint x) {\n"
        "    return entry(x) | entry(x >> 8) << 8 | entry(x >> 16) << 16 | entry(x >> 24) << 24;\n}\n"
    )


@cache
def _shared() -> str:
    return "".join(function(f"cpu_{name}", write, "x") for name, write in _SHARED.items()) + _text("common")


def _text(file: str) -> str:
    return (files(__package__) / "kernels" / f"{file}.cl").read_text(encoding="utf-8")
