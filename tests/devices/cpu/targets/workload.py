"""Work that meets every kernel and format, as digests that every target must give alike."""

import hashlib
import itertools
from unittest import mock

import gguf
import numpy as np
from devices.cpu.kernels import test_chosen_rows
from devices.cpu.kernels.test_low_rank import adapted
from devices.cpu.kernels.test_mamba import recurrences
from devices.cpu.kernels.test_matmul import loaded, looked_up, multiply

import stoker
from stoker.devices.cpu.device import Cpu
from stoker.devices.cpu.jit.kernel import Extent, Kernel
from stoker.devices.cpu.jit.pool import Plan
from stoker.devices.cpu.kernels import encoder_rows, limits, residual
from stoker.devices.cpu.kernels.buffers import Rows
from stoker.devices.cpu.kernels.checksum import checksum
from stoker.devices.cpu.kernels.drawing import Drawer, race
from stoker.devices.cpu.kernels.formats import FORMATS
from stoker.devices.cpu.kernels.matmul.inputs import FLOATS
from stoker.devices.cpu.kernels.quantizing.encoder import Encoder
from stoker.devices.cpu.kernels.quantizing.layouts import SCHEMES
from stoker.devices.cpu.targets.base import Reading
from stoker.devices.cpu.targets.probe import Probe
from stoker.engine.requests import job
from stoker.families import describe_encoder
from stoker.files.gguf import open_gguf
from stoker.library.search.scanning import dot_products
from stoker.measure.synthetic import GENERATED_FAMILIES, random_bytes, random_matrix
from stoker.models.encoder import load_encoder
from stoker.models.rope import Pairs
from stoker.models.sequences import Item
from stoker.options import (
    KV_TYPES,
    Sampling,
)

THREADS = 3
TOKENS = 11  # whole tiles of every target, and some left over


def digest(*arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def floats(seed, rows, columns):
    return random_matrix(seed, "F32", rows, columns).view(np.float32)


def known_answers(target):
    probe = Probe(target)
    given, found = np.frombuffer(probe.given, np.uint8), np.zeros(probe.found_bytes, np.uint8)
    Kernel("probe", probe.builder).bind(1, given=given, found=found).run_here()
    return probe.mistakes(found.tobytes())


def products(target, name):
    """Random rows and rows of one byte, by random inputs and the largest ones."""
    format = FORMATS[name]
    stored = random_matrix("workload", name, 40, 2 * format.encoding.values)
    if format.encoding is not FLOATS:
        blocks, offsets = stored.reshape(40, 2, -1), format.layout.offsets
        codes = np.ones(format.layout.size, bool)
        for field in offsets.keys() & {"d", "dmin"}:
            codes[offsets[field] :][: format.layout.fields[field].size] = False
        codes[-1] &= name != "IQ1_M"  # which holds the exponent of its `d`
        blocks[:6, :, codes] = np.uint8([0x00, 0xFF, 0x80, 0x7F, 0x88, 0x77])[:, None, None]
    matrix, _ = loaded(target, name, stored)
    inputs = floats("inputs", TOKENS, matrix.columns) * 16
    inputs[0], inputs[1], inputs[-1] = 1, -1, -1
    results = [multiply(target, matrix, some, THREADS) for some in (inputs, inputs[:1], inputs[2:3])]
    assert all(np.isfinite(result).all() and result.any() for result in results)
    return digest(*results, looked_up(target, matrix, np.arange(40)))


def chosen(target):
    stored = random_matrix("chosen", "Q6_K", test_chosen_rows.ROWS, test_chosen_rows.COLUMNS)
    inputs = floats("inputs", test_chosen_rows.TOKENS, test_chosen_rows.COLUMNS)
    product, out = test_chosen_rows.product_of(target, "Q6_K", stored, inputs, None)
    product.choose(np.array([0, 4, 9]), len(inputs))
    Plan([[product.call]]).run(THREADS)
    return digest(out.values)


def quantized(target, kind):
    weights = floats("weights", 16, 256) * np.float32([[0], [1e-30], [1e5], *[[1]] * 13])
    block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][1] if kind in SCHEMES else 64
    importance = abs(floats("importance", 1, 256)[0]) * 16
    return digest(
        Encoder(target, THREADS).encode(weights.view(np.uint8), "F32", kind, block_bytes, importance)[0]
    )


def others(target):
    rows = Rows(Extent(64), 256)
    rows.values[:] = floats("rows", 64, 256)
    Plan([[residual.soft_cap(target, rows, 0.03)]] * 9).run(THREADS, long=True)  # led by a thread of its own
    residual.clamp(target, rows, -0.01, 0.02, clamped := Rows(rows.count, 256)).run_here()
    pairs, angles = Pairs(32, neighbours=False), Rows(rows.count, 65)
    angles.values[:] = floats("angles", 64, 65)
    encoder_rows.prepare_heads(target, rows, 64, (floats("norm", 1, 64)[0], 1e-6), (pairs, angles)).run_here()
    gains = abs(floats("gains", 1, 256)[0])
    energies = [
        Encoder(target, THREADS).energies(random_matrix("rows", kind, 20, 256), kind, gains)
        for kind in ("F32", "F16", "BF16")
    ]
    results = digest(rows.values, clamped.values, *energies)
    return results + checksum(target, THREADS, [random_bytes("sum", 99_999)]).hex()


def drawn(target):
    drawer, scores = Drawer(target, Sampling(0.8, 40, 0.95, 0.01)), floats("scores", 1, 999)[0] * 64
    ids, weights = np.arange(999), np.abs(scores)
    return [
        [*drawer.draw(scores, [int(scores.argmax())], key), race(target, ids, weights, key)]
        for key in range(20)
    ]


def scanned(target):
    vectors = random_bytes("vectors", 5 * 64).view(np.int8).reshape(5, 64)
    return dot_products(vectors, vectors[0], target.name).tolist()


def measured(target):
    memory = random_bytes("memory", 4 * limits.STRETCH_WORDS).view(np.uint32)
    read, products = np.zeros(1, np.uint32), np.zeros(1, np.int32)
    call, count = limits.multiply_add(target, products)
    Plan([[limits.read(target, memory, Reading(), read), call]]).run(THREADS)
    return [int(read[0]), int(products[0]) / count]  # the count follows the target's tile


def arithmetic(target):
    """All that a target's own methods take part in."""
    return {"mistakes": known_answers(target)} | {name: products(target, name) for name in FORMATS}


def steps(target, models):
    """A few tokens through each of the selftest's models."""
    found = {}
    for family, kv_type in zip(GENERATED_FAMILIES, itertools.cycle(KV_TYPES)):
        model = stoker.load(
            models / f"{family}.gguf", THREADS, kv_type=kv_type, target=target.name, progress=False
        )
        reply = model.generate([5, 90, 33, 201, 7], 3, min_tokens=3, seed=1, logprobs=0)
        found[family] = [[choice.token, choice.logprob] for choice in reply.logprobs]
    for name in ("embedder", "reranker"):
        file = open_gguf(models / f"{name}.gguf")
        encoder = load_encoder(file, describe_encoder(file), Cpu(target, THREADS))
        found[name] = digest(encoder.run([Item([3], [0]), Item([9, 250, 17], [0, 1, 1])]))
    return found


def long_context(target, models):
    """So long that threads share one token's attention."""
    model = stoker.load(models / "llama.gguf", THREADS, target=target.name, progress=False)
    reply = model.generate(random_bytes("prompt", 270).tolist(), 3, min_tokens=3, seed=1, logprobs=0)
    return [choice.logprob for choice in reply.logprobs]


def strode(target, models):
    """Several steps in one native call, however slow they are."""
    model = stoker.load(models / "llama.gguf", THREADS, target=target.name, progress=False)
    with mock.patch.object(job, "_STRIDE_SECONDS", 1e6):
        return model.generate([5, 90, 33], 8, min_tokens=8, seed=1, speculate=False).tokens


def everything(target, models):
    return {
        **steps(target, models),
        "strode": strode(target, models),
        **arithmetic(target),
        **{f"to {kind}": quantized(target, kind) for kind in (*SCHEMES, "F16", "BF16")},
        "adapted": digest(*(adapted(target, name, THREADS)[0] for name in ("F16", "Q8_0", "Q4_K"))),
        "recurrences": digest(*recurrences(target, THREADS)),
        "chosen": chosen(target),
        "others": others(target),
        "drawn": drawn(target),
        "scanned": scanned(target),
        "limits": measured(target),
    }
