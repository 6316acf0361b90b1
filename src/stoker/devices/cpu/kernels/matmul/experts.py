"""A mixture of experts: choosing each token's experts, multiplying by them, and mixing their results.

A slot is one token's turn at one expert. Slots are sorted by expert, so that each expert is read once.
"""

import operator

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder, Variable
from stoker.devices.cpu.jit.kernel import Call, Extent, kernel
from stoker.devices.cpu.jit.types import BOOL, F32, I32, I64, U8, Layout
from stoker.devices.cpu.jit.values import fma, fold_lanes, maximum, minimum, where
from stoker.devices.cpu.kernels.buffers import Encoded, Rows, require
from stoker.devices.cpu.kernels.formats.base import Format
from stoker.devices.cpu.kernels.functions import exp, sigmoid
from stoker.devices.cpu.kernels.matmul.loops import Results, multiply, scratch_bytes
from stoker.devices.cpu.kernels.matmul.panels import Matrix
from stoker.devices.cpu.targets.base import LANES, Target

GROUP = Layout(expert=I64, first_slot=I64, slots=I64)
LEAST_TOTAL = 1e-20  # as transformers adds to a sum of sigmoids


class Routing:
    """Where a step's tokens go. `choose` and then `sort` fill it, its extents too."""

    def __init__(self, tokens: Extent, experts: int, used: int) -> None:
        require(1 <= used <= experts, "some of the experts")
        self.tokens, self.experts, self.used = tokens, experts, used
        self.slots, self.group_count = Extent(tokens.capacity * used), Extent(experts)
        # [token, rank]
        self.chosen, self.slot_of = np.zeros((2, tokens.capacity, used), np.int64)
        self.weights = np.zeros((tokens.capacity, used), np.float32)
        self.token_of = np.zeros(self.slots.capacity, np.int64)
        self.groups = np.zeros((experts, len(GROUP.fields)), np.int64)  # of the experts in use


def choose(
    target: Target,
    scores: Rows,
    scales: NDArray[np.float32],
    routing: Routing,
    *,
    renormalize: bool,
    biases: NDArray[np.float32] | None = None,
) -> Call:
    """The best experts, ties to the lower, weighed by their softmax times their scale.

    With `biases`, the best by sigmoid plus bias, weighed by their sigmoid times their scale.
    """
    require(biases is None or len(biases) >= routing.experts, "a bias for each expert")
    require(scores.count is routing.tokens and scores.width == routing.experts, "matching shapes")
    require(len(scales) >= routing.experts, "a scale for each expert")
    return _choose(target).bind(
        routing.tokens,
        scratch=4 * routing.experts,
        biases=biases,
        scores=scores.memory,
        stride=scores.stride,
        experts=routing.experts,
        used=routing.used,
        scales=scales,
        renormalize=int(renormalize),
        chosen=routing.chosen,
        weights=routing.weights,
    )


def sort(target: Target, routing: Routing) -> Call:
    return _sort(target).bind(
        1,
        scratch=8 * routing.experts,
        tokens=routing.tokens,
        experts=routing.experts,
        used=routing.used,
        chosen=routing.chosen,
        slot_of=routing.slot_of,
        token_of=routing.token_of,
        groups=routing.groups,
        group_count=routing.group_count,
        slots=routing.slots,
    )


def spread(target: Target, inputs: Encoded, routing: Routing, out: Encoded) -> Call:
    """Copies each token's input to its slots."""
    require(inputs.count is routing.tokens and out.count is routing.slots, "matching rows")
    require((inputs.width, inputs.encoding) == (out.width, out.encoding), "matching shapes")
    return _spread(target, inputs.encoding.layout.size).bind(
        routing.slots,
        inputs=inputs.memory,
        tokens=routing.tokens,
        blocks=inputs.blocks,
        token_of=routing.token_of,
        slots=routing.slots,
        out=out.memory,
    )


def expert_matmul(
    target: Target,
    matrix: Matrix,
    inputs: Encoded,
    routing: Routing,
    out: Rows,
    bias: NDArray[np.float32] | None = None,
) -> Call:
    """Each slot's input times its expert's matrix, plus its expert's bias."""
    require(bias is None or len(bias) == routing.experts * out.stride, "a padded bias for each expert")
    require(inputs.encoding is matrix.format.encoding, "inputs in the format's encoding")
    require((inputs.width, out.width) == (matrix.columns, matrix.rows), "matching shapes")
    require(inputs.count is out.count is routing.slots and matrix.stack == routing.experts, "these experts")
    panels = len(matrix.panels) // matrix.stack
    return _expert_matmul(target, matrix.format).bind(
        routing.group_count,
        times=panels,
        scratch=scratch_bytes(matrix, routing.tokens),
        panels=matrix.panels,
        each=panels,
        blocks=matrix.blocks,
        groups=routing.groups,
        inputs=inputs.memory,
        slots=routing.slots,
        out=out.memory,
        stride=out.stride,
        bias=bias,
    )


def mix(
    target: Target, results: Rows, routing: Routing, shared: tuple[Rows, Rows] | None, out: Rows, *, add: bool
) -> Call:
    """out = the weighed sum of a token's slots, and of a shared expert's result by its gate's sigmoid."""
    require(results.count is routing.slots and out.count is routing.tokens, "matching rows")
    require(results.width == out.width, "matching shapes")
    if shared:
        require(shared[0].width == out.width and shared[0].count is shared[1].count is out.count, "a gate")
    return _mix(target).bind(
        routing.tokens,
        results=results.memory,
        stride=out.stride,
        width=out.width,
        used=routing.used,
        slot_of=routing.slot_of,
        weights=routing.weights,
        shared=shared[0].memory if shared else None,
        gates=shared[1].memory if shared else None,
        gate_stride=shared[1].stride if shared else 0,
        out=out.memory,
        add=int(add),
    )


@kernel
def _choose(k: Builder) -> None:
    scores, stride = k.array("scores", F32), k.integer("stride")
    experts, used = k.integer("experts"), k.integer("used")
    scales, renormalize = k.array("scales", F32), k.integer("renormalize")
    all_chosen, all_weights = k.array("chosen", I64), k.array("weights", F32)
    biases, merits = k.array("biases", F32), k.scratch.cast(F32)
    with k.loop(k.begin, k.end) as token:
        row, chosen, weights = scores + token * stride, all_chosen + token * used, all_weights + token * used
        # An insertion sort, which leaves distinct experts whatever the scores are.
        with k.loop(0, experts) as expert:
            merits[expert] = row[expert]
            with k.when(biases.address() > 0):
                merits[expert] = sigmoid(row[expert]) + biases[expert]
            rank = Variable(minimum(expert, used))
            with k.repeat() as leave_if:
                leave_if(rank.value.equals(0))
                leave_if(~(merits[expert] > merits[chosen[rank.value - 1]]))
                with k.when(rank.value < used):
                    chosen[rank.value] = chosen[rank.value - 1]
                rank.value -= 1
            with k.when(rank.value < used):
                chosen[rank.value] = expert
        peak, sums, kept = row[chosen[0]], k.variable(F32[LANES]), k.variable(F32)
        with k.loop(0, experts, LANES) as first:
            present = k.constant(I32, range(LANES)) < (experts - first).to(I32)
            sums.value += where(present, exp(row.load(first, LANES) - peak), 0)
        everyone = fold_lanes(sums.value, operator.add)
        with k.loop(0, used) as place:
            weights[place] = exp(row[chosen[place]] - peak)
            kept.value += weights[place]
        # NaN in a score that was passed over must still be reported.
        total = where(renormalize > 0, kept.value + (everyone - everyone), everyone)
        with k.loop(0, used) as place:
            weights[place] = weights[place] / total * scales[chosen[place]]
        with k.when(biases.address() > 0):
            fault, kept.value = k.variable(F32), k.constant(F32, 0)
            with k.loop(0, experts) as expert:
                fault.value += row[expert] - row[expert]
            with k.loop(0, used) as place:
                weights[place] = sigmoid(row[chosen[place]])
                kept.value += weights[place]
            total = where(renormalize > 0, kept.value + LEAST_TOTAL, 1) + fault.value
            with k.loop(0, used) as place:
                weights[place] = weights[place] / total * scales[chosen[place]]


@kernel
def _sort(k: Builder) -> None:
    experts, used = k.integer("experts"), k.integer("used")
    chosen, slot_of, token_of = (k.array(name, I64) for name in ("chosen", "slot_of", "token_of"))
    groups, slots = k.array("groups", U8).record(GROUP), k.extent("tokens") * used
    tally = k.scratch.cast(I64)  # each expert's count, and then its next slot
    with k.loop(0, experts) as expert:
        tally[expert] = 0
    with k.loop(0, slots) as index:
        tally[chosen[index]] += 1
    first, count = k.variable(I64), k.variable(I64)
    with k.loop(0, experts) as expert, k.when(tally[expert] > 0):
        group = groups + count.value
        group["expert"][0], group["first_slot"][0], group["slots"][0] = expert, first.value, tally[expert]
        tally[expert], first.value = first.value, first.value + tally[expert]
        count.value += 1
    with k.loop(0, slots) as index:
        slot = tally[chosen[index]]
        tally[chosen[index]], slot_of[index], token_of[slot] = slot + 1, slot, index // used
    k.array("group_count", I64)[0], k.array("slots", I64)[0] = count.value, slots


@kernel
def _spread(k: Builder, block_bytes: int) -> None:
    inputs, tokens, blocks = k.array("inputs", I32), k.extent("tokens"), k.integer("blocks")
    token_of, slots, out = k.array("token_of", I64), k.extent("slots"), k.array("out", I32)
    words = block_bytes // 4
    with k.loop(k.begin, k.end) as slot, k.loop(0, blocks) as block:
        out[(block * slots + slot) * words] = inputs.load((block * tokens + token_of[slot]) * words, words)


@kernel
def _expert_matmul(k: Builder, format: Format) -> None:
    panels, each, blocks = k.array("panels", U8).record(format.packed), k.integer("each"), k.integer("blocks")
    groups, slots = k.array("groups", U8).record(GROUP), k.extent("slots")
    inputs = k.array("inputs", U8).record(format.encoding.layout)
    out, stride, bias = k.array("out", F32), k.integer("stride"), k.array("bias", F32)
    with k.loop(k.begin // each, (k.end + each - 1) // each) as index:
        expert, first, count = ((groups + index)[field][0] for field in GROUP.fields)
        results = Results(
            out + first * stride, stride, bias + expert * stride, bias.address() > 0, k.constant(BOOL, 0)
        )
        span = maximum(k.begin - index * each, 0), minimum(k.end - index * each, each)
        matrix = panels + expert * each * blocks
        multiply(k, format, matrix, (each, blocks), span, inputs + first, slots, count, results)


@kernel
def _mix(k: Builder) -> None:
    results, stride, used = k.array("results", F32), k.integer("stride"), k.integer("used")
    slot_of, weights = k.array("slot_of", I64), k.array("weights", F32)
    shared, gates, gate_stride = k.array("shared", F32), k.array("gates", F32), k.integer("gate_stride")
    out, add = k.array("out", F32), k.integer("add")
    with k.loop(k.begin, k.end) as token:
        gate = k.variable(F32)
        with k.when(shared.address() > 0):
            gate.value = sigmoid(gates[token * gate_stride])
        with k.loop(0, k.integer("width"), LANES) as column:
            index, total = token * stride + column, k.variable(F32[LANES])
            with k.loop(token * used, (token + 1) * used) as turn:
                result = results.load(slot_of[turn] * stride + column, LANES)
                total.value = fma(result, weights[turn], total.value)
            with k.when(shared.address() > 0):
                total.value = fma(shared.load(index, LANES), gate.value, total.value)
            out[index] = where(add > 0, out.load(index, LANES) + total.value, total.value)
