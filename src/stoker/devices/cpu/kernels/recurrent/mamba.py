"""Mamba-2's selective scan. Each channel has a state of its own, and those of one head decay alike."""

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder, Variable
from stoker.devices.cpu.jit.kernel import Call, kernel
from stoker.devices.cpu.jit.types import F32, Layout
from stoker.devices.cpu.jit.values import Value, fma, where
from stoker.devices.cpu.kernels.attention.pages import Runs, Span
from stoker.devices.cpu.kernels.buffers import Rows, require
from stoker.devices.cpu.kernels.functions import exp, silu, softplus
from stoker.devices.cpu.targets.base import LANES, Target
from stoker.models.padding import ROW_MULTIPLE, round_up
from stoker.models.state import MambaHeads

_TOKENS_A_PASS = 4  # share a load and a store of the state. Any number gives the same bits
FORGOTTEN = -50.0  # the logarithm of a decay that counts as 0: it would make denormals, which are slow
Floats = NDArray[np.float32]


def discretize(target: Target, steps: Rows, rates: Floats, biases: Floats, decays: Rows) -> Call:
    """For each token and head: steps = softplus(steps + bias);  decays = exp(rate * steps)"""
    require(steps.count is decays.count and steps.width == decays.width, "matching shapes")
    require(len(rates) == len(biases) == steps.stride, "a padded rate and bias for each head")
    return _discretize(target).bind(
        steps.count,
        steps=steps.memory,
        stride=steps.stride,
        width=steps.width,
        rates=rates,
        biases=biases,
        decays=decays.memory,
    )


def scan(
    target: Target,
    heads: MambaHeads,
    runs: Runs,
    layer: int,
    rows: Rows,
    timing: tuple[Rows, Rows],
    skips: Floats,
    gate: Rows,
    out: Rows,
) -> Call:
    """With rows (x, B, C) and timing (steps, decays), for each head and token:

    S = decay * S + outer(B, step * x);  out = (C @ S + skip * x) * silu(gate)
    """
    widths = (heads.channels, heads.count, heads.count, heads.width, heads.width)
    for buffer, width in zip((rows, *timing, gate, out), widths, strict=True):
        require(buffer.width == width and buffer.count is runs.tokens, "matching shapes")
    require(len(skips) >= heads.count, "a skip for each head")
    return _scan(target, heads).bind(
        runs.count,
        times=heads.width // heads.strip,
        scratch=0,
        rows=rows.memory,
        steps=timing[0].memory,
        decays=timing[1].memory,
        skips=skips,
        gate=gate.memory,
        out=out.memory,
        **runs.arguments(heads.layer_bytes, layer),
    )


@kernel
def _discretize(k: Builder) -> None:
    steps, rates, biases, decays = (k.array(name, F32) for name in ("steps", "rates", "biases", "decays"))
    stride, width = k.integer("stride"), k.integer("width")
    with k.loop(k.begin, k.end) as token, k.loop(0, width, LANES) as head:
        index = token * stride + head
        step = softplus(steps.load(index, LANES) + biases.load(head, LANES))
        logarithm = step * rates.load(head, LANES)
        steps[index], decays[index] = step, where(~(logarithm < FORGOTTEN), exp(logarithm), 0)


@kernel
def _scan(k: Builder, heads: MambaHeads) -> None:
    rows, steps, decays, skips, gate, out = (
        k.array(name, F32) for name in ("rows", "steps", "decays", "skips", "gate", "out")
    )
    stride, head_stride, out_stride = (
        round_up(width, ROW_MULTIPLE) for width in (heads.channels, heads.count, heads.width)
    )
    size, strip = heads.state_size, heads.strip
    with k.loop(k.begin, k.end) as unit:
        run = Span(k, unit)
        column = run.part * strip
        head = column // heads.size
        before, state = (
            run.layer(page, Layout.of(heads.layer))["matrices"] + column * size for page in (0, 1)
        )
        # The first pass carries the state over to its new page, so generation goes through it only once.
        source, token, stop = Variable(before.address()), Variable(run.token), run.token + run.count
        with k.when(run.position.equals(0)):
            with k.loop(0, size * strip, strip) as index:
                state[index] = k.constant(F32[strip], 0)
            source.value = state.address()

        def advance(tokens: list[Value]) -> None:
            earlier, starts = source.value.pointer_to(F32), [rows + t * stride for t in tokens]
            inputs = [
                row.load(column, strip) * steps[t * head_stride + head]
                for row, t in zip(starts, tokens, strict=True)
            ]
            kept = [decays[t * head_stride + head].splat(strip) for t in tokens]
            answers = [k.variable(F32[strip]) for _ in tokens]
            with k.loop(0, size) as dimension:
                value = earlier.load(dimension * strip, strip)
                for row, x, decay, answer in zip(starts, inputs, kept, answers, strict=True):
                    value = fma(x, row[dimension + heads.width], value * decay)
                    answer.value = fma(value, row[dimension + (heads.width + size)], answer.value)
                state[dimension * strip] = value
            for row, t, answer in zip(starts, tokens, answers, strict=True):
                index = t * out_stride + column
                result = fma(row.load(column, strip), skips[head], answer.value)
                out[index] = result * silu(gate.load(index, strip))
            source.value = state.address()

        for count in (_TOKENS_A_PASS, 1):
            with k.repeat() as leave_if:
                first = token.value
                leave_if(first + count > stop)
                advance([first + place for place in range(count)])
                token.value = first + count
