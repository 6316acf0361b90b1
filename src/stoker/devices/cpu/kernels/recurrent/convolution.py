"""Short causal convolutions, each channel by itself. Their state is the last few inputs."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Argument, Call, Kernel, kernel
from stoker.devices.cpu.jit.types import F32, Layout
from stoker.devices.cpu.jit.values import Value, fma, minimum, where
from stoker.devices.cpu.kernels.attention.pages import Runs, Span
from stoker.devices.cpu.kernels.buffers import Rows, require
from stoker.devices.cpu.kernels.functions import silu
from stoker.devices.cpu.targets.base import LANES, Target
from stoker.models.padding import ROW_MULTIPLE, round_up
from stoker.models.state import Convolved

_CHANNELS_A_UNIT = 512
Floats = NDArray[np.float32]


def convolve(
    target: Target,
    shape: Convolved,
    runs: Runs,
    layer: int,
    rows: Rows,
    taps: Floats,
    out: Rows,
    bias: Floats | None = None,
) -> Call:
    """out = silu(convolution(rows) + bias). `taps` is [tap, padded channel], the newest last."""
    require(bias is None or len(bias) == rows.stride, "a padded bias for each channel")
    start = np.zeros(rows.stride, np.float32) if bias is None else bias
    return _bound(_convolve(target, shape), shape, runs, layer, {"rows": rows, "out": out}, taps, bias=start)


def gated_convolve(
    target: Target,
    shape: Convolved,
    runs: Runs,
    layer: int,
    rows: Rows,
    gates: tuple[Rows, Rows],
    taps: Floats,
    out: Rows,
) -> Call:
    """out = gates[1] * convolution(gates[0] * rows)"""
    buffers = {"rows": rows, "inward": gates[0], "outward": gates[1], "out": out}
    return _bound(_gated_convolve(target, shape), shape, runs, layer, buffers, taps)


def _bound(
    code: Kernel,
    shape: Convolved,
    runs: Runs,
    layer: int,
    buffers: dict[str, Rows],
    taps: Floats,
    **more: Argument,
) -> Call:
    stride = round_up(shape.channels, ROW_MULTIPLE)
    for buffer in buffers.values():
        require(buffer.width == shape.channels and buffer.count is runs.tokens, "matching shapes")
    require(shape.taps > 1 and taps.shape == (shape.taps, stride), "taps for each channel")
    more |= {name: buffer.memory for name, buffer in buffers.items()}
    more |= runs.arguments(shape.layer_bytes, layer)
    return code.bind(runs.count, times=-(-stride // _CHANNELS_A_UNIT), scratch=0, taps=taps, **more)


@kernel
def _convolve(k: Builder, shape: Convolved) -> None:
    rows, bias = k.array("rows", F32), k.array("bias", F32)
    _slide(
        k,
        shape,
        lambda index: rows.load(index, LANES),
        lambda total, index, channel: silu(total + bias.load(channel, LANES)),
    )


@kernel
def _gated_convolve(k: Builder, shape: Convolved) -> None:
    rows, inward, outward = (k.array(name, F32) for name in ("rows", "inward", "outward"))
    _slide(
        k,
        shape,
        lambda index: inward.load(index, LANES) * rows.load(index, LANES),
        lambda total, index, channel: outward.load(index, LANES) * total,
    )


def _slide(
    k: Builder,
    shape: Convolved,
    read: Callable[[Value], Value],
    finish: Callable[[Value, Value, Value], Value],
) -> None:
    """Token by token, so that memory is read in order. The history moves along within the page written."""
    taps, out, stride = k.array("taps", F32), k.array("out", F32), round_up(shape.channels, ROW_MULTIPLE)
    ages = [age * stride for age in range(shape.taps - 1)]
    with k.loop(k.begin, k.end) as unit:
        run = Span(k, unit)
        before, history = (run.layer(page, Layout.of(shape.layer))["history"] for page in (0, 1))
        first = run.part * _CHANNELS_A_UNIT
        last = minimum(first + _CHANNELS_A_UNIT, stride)
        with k.loop(first, last, LANES) as channel:
            for age in ages:
                history[channel + age] = where(run.position > 0, before.load(channel + age, LANES), 0)
        with k.loop(run.token, run.token + run.count) as token, k.loop(first, last, LANES) as channel:
            index = token * stride + channel
            inputs = [*(history.load(channel + age, LANES) for age in ages), read(index)]
            total = k.constant(F32[LANES], 0)
            for tap, x in enumerate(inputs):
                total = fma(x, taps.load(channel + tap * stride, LANES), total)
            for age, x in zip(ages, inputs[1:], strict=True):
                history[channel + age] = x
            out[index] = finish(total, index, channel)
