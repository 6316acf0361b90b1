"""A GPU's first use: whether it gives the CPU's bits, and whether it is faster. Verdicts are kept."""

import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from stoker.devices.cpu.device import Cpu
from stoker.devices.cpu.jit import cache
from stoker.devices.cpu.kernels.formats import FORMATS
from stoker.devices.cpu.kernels.matmul.panels import Matrix, panel_shape
from stoker.devices.opencl import limits, sources
from stoker.devices.opencl.device import Offload
from stoker.devices.opencl.driver import Gpu
from stoker.devices.opencl.timeline import ITEMS, Timeline
from stoker.devices.opencl.weights import GpuMatrix, SplitWeights
from stoker.devices.placement import Placement
from stoker.errors import DeviceError
from stoker.models.blocks.attention import Attention
from stoker.models.blocks.base import Block
from stoker.models.blocks.feed_forward import FeedForward
from stoker.models.decoder import Decoder, DecoderSpec
from stoker.models.device import EXPECTED_DIGEST, Device, Feed, Floats
from stoker.models.parts import Linear, Norm, Vector
from stoker.models.rope import Pairs, Rope
from stoker.models.state import Heads, KeysAndValues
from stoker.models.weights import Weights

_OPERATIONS = ("products and sums", "fma", "division", "square roots", "halves", "the dot product of bytes")
_TOKENS = 70  # into a second page
_USUAL_PROMPT, _USUAL_REPLY = 512, 256  # tokens, which weigh the two speeds


@functools.cache
def fault(cpu: Cpu, gpu: Gpu) -> str:
    """Why it cannot be used, as a sentence. Empty if it can."""
    try:
        return _arithmetic_fault(gpu) or _remembered(gpu, "bits", lambda: _model_fault(cpu, gpu))
    except DeviceError as error:
        return str(error)


def speed_up(cpu: Cpu, gpu: Gpu) -> float:
    """Of a usual request to a generated model of 1.7B's width, over the CPU's speed."""

    def measured() -> str:
        near, far = (
            limits.seconds(lambda step=step: step(_TOKENS, 0)) * _USUAL_PROMPT / _TOKENS  # type: ignore[misc]
            + limits.seconds(lambda step=step: step(1, _TOKENS)) * _USUAL_REPLY  # type: ignore[misc]
            for step in _steps(cpu, gpu, width=2048, layers=6)
        )
        return str(near / far)

    return float(_remembered(gpu, f"speed beside {cpu}", measured))


def _remembered(gpu: Gpu, what: str, find: Callable[[], str]) -> str:
    identity = (EXPECTED_DIGEST, gpu.name, gpu.driver, gpu.dots[0], what, sources.all_text())
    key = f"verdict_opencl_{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}"
    if (verdict := cache.read(key)) is None:
        cache.write(key, verdict := find().encode())
    return verdict.decode()


def _arithmetic_fault(gpu: Gpu) -> str:
    """It also leaves the device with the first dot product that works there."""
    while True:
        try:
            wrong = _mistakes(gpu)
        except DeviceError:
            if len(gpu.dots) == 1:
                raise
        else:
            if wrong != [_OPERATIONS[-1]] or len(gpu.dots) == 1:
                return f"{gpu} does not give the CPU's bits in {', '.join(wrong)}." if wrong else ""
        gpu.dots.pop(0)


def _mistakes(gpu: Gpu) -> list[str]:
    given = _numbers("probe", 4 * ITEMS * 3).reshape(-1, 3)
    given[:ITEMS] *= np.array([2.0**-128, 1, 2.0**-128], np.float32)  # denormals
    given[ITEMS : 2 * ITEMS, 0] *= np.float32(2.0**-16)  # those of halves
    a, b, c = given.T.copy()
    fused = [_nearest(Fraction(x) * Fraction(y) + Fraction(z)) for x, y, z in given.tolist()]
    dots = (a.view(np.int8).astype(np.int32) * b.view(np.int8)).reshape(-1, 4).sum(1) + np.arange(len(a))
    with np.errstate(under="ignore"):
        expected = [
            a * b + c,
            np.array(fused, np.float32),
            a / b,
            np.sqrt(abs(a)),
            a.astype(np.float16).astype(np.float32),
        ]
    answers = np.stack([*(np.asarray(each).view(np.int32) for each in expected), dots], axis=1)
    timeline, results, found = (
        Timeline(gpu),
        gpu.allocate(4 * answers.size),
        np.empty(answers.shape, np.int32),
    )
    timeline.launch(sources.source("limits"), "probe", lambda: len(given) // ITEMS, given, results)
    timeline.run()
    gpu.read(results, found)
    return [name for name, wrong in zip(_OPERATIONS, (found != answers).any(axis=0), strict=True) if wrong]


def _nearest(exact: Fraction) -> float:
    """The float32, rounded once."""
    unit = Fraction(2) ** max(math.frexp(exact)[1] - 24, -149)
    return float(round(exact / unit) * unit)


def _model_fault(cpu: Cpu, gpu: Gpu) -> str:
    near, far = (step(_TOKENS, 0).tobytes() + step(1, _TOKENS).tobytes() for step in _steps(cpu, gpu, 256, 1))
    return "" if near == far else f"{gpu} does not give the CPU's bits for a generated model."


def _steps(cpu: Cpu, gpu: Gpu, width: int, layers: int) -> Sequence[Callable[[int, int], Floats]]:
    """On each device, a function from a count of tokens and their position to the last one's logits."""
    spec = _spec(width, layers)
    ones = {"norm": np.ones(width, np.float32)}
    host = Weights({linear: _matrix(linear) for linear in spec.linears}, ones)
    far = {x: GpuMatrix(gpu, m.format, m.shape, 1, gpu.holding(m.panels)) for x, m in host.matrices.items()}
    placement = Placement(frozenset(far), states=spec.state_layers, pages=dict.fromkeys(spec.state_layers, 2))
    return _stepper(spec, host, cpu), _stepper(
        spec, SplitWeights(far, ones, host), Offload(cpu, gpu, placement)
    )


def _stepper(spec: DecoderSpec, weights: Weights, device: Device) -> Callable[[int, int], Floats]:
    decoder, ((state, layers),) = Decoder(spec, weights, device, batch=_TOKENS), spec.state_layers.items()
    paging, size = device.paging(state), layers * state.heads.layer_bytes
    pages = [paging.allocate(size) for _ in range(2)]

    def step(count: int, position: int) -> Floats:
        tables = {state: paging.page_table(pages, size)}
        return decoder.step([Feed(range(position, position + count), position, tables, 1)])

    return step


def _spec(width: int, layers: int) -> DecoderSpec:
    norm, memory = Norm(Vector("norm", (width,)), 1e-5), KeysAndValues(Heads(width // 256, 4, 64))
    blocks = []
    for layer in range(layers):
        shapes = [(width, width), *[(width // 4, width)] * 2, (width, width), *[(4 * width, width)] * 2]
        query, key, value, output, gate, up, down = (
            Linear(f"{layer}.{number}", *shape) for number, shape in enumerate([*shapes, (width, 4 * width)])
        )
        attention = Attention(query, key, value, output, memory, Rope(Pairs(32, neighbours=True)), 0.125)
        blocks += [Block(norm, attention), Block(norm, FeedForward(gate, up, down))]
    table = Linear("table", 256, width)
    return DecoderSpec(table, tuple(blocks), norm, table, 2 * _TOKENS)


def _matrix(linear: Linear) -> Matrix:
    """Of random codes. Every panel is the same but for a shift, which is quick to make."""
    format = FORMATS["Q4_K"]
    shape = panel_shape(format, linear.rows, linear.columns)
    some = np.frombuffer(hashlib.shake_128(linear.name.encode()).digest(65537), np.uint8)
    panels = np.resize(some, shape)
    for name, factor in (("d", 1e-4), ("dmin", 7.5e-4)):
        panels[..., format.packed.offsets[name] :][..., :32] = np.full(16, factor, np.float16).view(np.uint8)
    return Matrix(format, linear.rows, linear.columns, panels)


def _numbers(seed: str, count: int) -> Floats:
    """From -2 to 2, with all their bits in use."""
    words = np.frombuffer(hashlib.shake_128(seed.encode()).digest(4 * count), "<i4")
    return np.asarray(words / 2**30, np.float32)
