"""What a model needs of memory, and whether there is that much."""

import math
import os
import sys
from collections.abc import Mapping
from dataclasses import replace

from stoker.devices.cpu.arena import Arena
from stoker.engine.cache.commons import weights_held
from stoker.engine.engine import state_held
from stoker.errors import StokerError, warn
from stoker.files.tensors import TensorInfo
from stoker.frozen import frozen
from stoker.models.decoder import DecoderSpec
from stoker.models.parts import Vector
from stoker.system.memory import OVERRIDE, Room, free_memory
from stoker.system.sizes import megabytes, parse_size

# benchmarks/memory.py holds these three against real runs.
_PYTHON_BYTES = 80 * 10**6  # with its packages, before any model
_KERNEL_BYTES = 35 * 10**6  # LLVM at work, the plan of a step, and the chat template
_BYTES_A_TOKEN = 380  # of the vocabulary: its strings, and the tokenizer's tables

_ENCODER_BYTES_A_TOKEN = 4 * 12 * 1024  # about twelve float32 rows, each as wide as a large BERT
_MOST_COUNTED = 8192  # tokens: an ONNX graph may state any limit, and takes buffers only as texts come
_LOGIT_ROWS = 16  # of a step with drafts, and the sampler's copies
# Beside this much state, a byte is left for the estimate's error and for other programs.
_STATE_A_SPARE_BYTE, _MOST_MARGIN = 10, 512 << 20
_HELD_SHARE = 0.75  # of the memory. The rest is for state, and for the weights that pass through


@frozen
class Needs:
    """In bytes, for one request."""

    weights: int
    state: int
    buffers: int
    tokenizer: int
    program: int

    @property
    def total(self) -> int:
        return self.weights + self.state + self.buffers + self.tokenizer + self.program

    @property
    def margin(self) -> int:
        return min(self.state // _STATE_A_SPARE_BYTE, _MOST_MARGIN)


def estimate(spec: DecoderSpec, tensors: Mapping[str, TensorInfo], context: int, batch: int) -> Needs:
    """Of a process that fills the context, `batch` tokens at a time."""
    vectors = sum(4 * math.prod(part.shape) for part in spec.parts if isinstance(part, Vector))
    return Needs(
        weights=Arena(tensors, spec.linears).size + vectors,
        state=spec.state_bytes(context, batch),
        buffers=4 * (min(batch, context) * _floats_a_token(spec) + _LOGIT_ROWS * spec.embedding.rows),
        tokenizer=_BYTES_A_TOKEN * spec.embedding.rows,
        program=_PYTHON_BYTES + _KERNEL_BYTES,
    )


def encoder_bytes(file_bytes: int, vocabulary: int, batch: int) -> int:
    """Its weights, its tokenizer, and the buffers of `batch` tokens."""
    return file_bytes + _BYTES_A_TOKEN * vocabulary + _ENCODER_BYTES_A_TOKEN * min(batch, _MOST_COUNTED)


def _floats_a_token(spec: DecoderSpec) -> int:
    """A buffer for each matrix's output and each width of input, which the layers share."""
    outputs, inputs = set(), set()
    for linear in spec.linears:
        if linear not in (spec.embedding, spec.head, spec.layer_inputs and spec.layer_inputs.table):
            slots = spec.experts_used if linear.experts else 1
            outputs.add((linear.name.rpartition(".")[2], linear.first, linear.rows * slots))
            inputs.add(linear.columns * slots)
    return sum(rows for *_, rows in outputs) + sum(inputs) // 2  # most inputs are bytes, and some floats


def held_of_oversized(needs: Needs) -> int | None:
    """None if its weights fit. Otherwise how much of them is to stay in memory, while the rest is mapped.

    A step reads the weights in a circle, so the system would always drop what is needed next.
    """
    room = _room()
    if room is None or room.is_address_space or _fits(needs, room):
        return None
    return int(max(room.memory - (needs.total - needs.weights), 0) * _HELD_SHARE)


def fits_in_memory(needs: Needs) -> bool:
    return (room := _room()) is None or _fits(needs, room)


def _fits(needs: Needs, room: Room) -> bool:
    installed = room.total if sys.platform == "win32" else room.memory  # Windows pushes other programs aside
    return _least(needs) <= min(installed, room.total)


def _least(needs: Needs) -> int:
    """Only what is sure to be taken, so that no refusal is false. The tokenizer's strings are read."""
    return needs.weights + needs.state + needs.tokenizer // 2


def state_budget(name: str, needs: Needs, *, mapped: int = 0) -> int:
    """The bytes left for state once the model is loaded, given its needs for a single token.

    It refuses a model that cannot fit. `mapped` bytes of weights take none: they are read again as needed.
    """
    room = _room()
    if room is None:
        return sys.maxsize
    weights = needs.weights - mapped * (not room.is_address_space)
    least = _least(replace(needs, weights=weights))
    if least > room.total:
        ways = "Use a smaller type (see stoker inspect --fit)"
        if room.is_address_space:
            ways += ", or raise that limit."
        else:
            ways = "Use a smaller model" if mapped else ways
            ways += f". To try regardless, set {OVERRIDE}={math.ceil((2 * needs.total + _taken()) / 2**30)}G."
        raise StokerError(
            f"{name} needs {megabytes(least)} of memory, but only {megabytes(room.total)} is left of "
            f"{room.bound}.\n{ways}"
        )
    if least > room.memory:
        warn(
            f"{name} needs {megabytes(least)} of memory, but only {megabytes(room.memory)} is free. "
            "The system will swap, which is slow."
        )
    left = room.total - weights - needs.buffers - needs.tokenizer - _KERNEL_BYTES
    return max(left - min(left // (_STATE_A_SPARE_BYTE + 1), _MOST_MARGIN), needs.state)


def spare_memory() -> tuple[int, int]:
    """What a further model may take: with nothing swapped out, and at most."""
    if (room := _room()) is None:
        return sys.maxsize, sys.maxsize
    held = _taken() if sys.platform == "darwin" and not os.environ.get(OVERRIDE) else 0  # its room is fixed
    return room.memory - held, room.total - held


def _taken() -> int:
    """By the models that are loaded. The system knows of that, but a stated amount does not."""
    return weights_held() + state_held()


def _room() -> Room | None:
    if stated := os.environ.get(OVERRIDE):
        left = max(parse_size(stated, OVERRIDE) - _PYTHON_BYTES - _taken(), 0)
        return Room(left, left, f"{OVERRIDE}={stated}")
    return free_memory()
