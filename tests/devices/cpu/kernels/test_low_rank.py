import inspect

import gguf
import numpy as np
import pytest
from devices.cpu.kernels import reference
from devices.cpu.kernels.test_matmul import TARGETS, loaded

from stoker.devices.cpu.adapters import loaded_adapter
from stoker.devices.cpu.graph import CpuGraph
from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.compiler import compile_object
from stoker.devices.cpu.jit.machine import Machine
from stoker.devices.cpu.jit.symbols import undefined_symbols
from stoker.devices.cpu.kernels.formats import FORMATS
from stoker.devices.cpu.kernels.matmul.inputs import INT8_BY_256
from stoker.devices.cpu.kernels.matmul.low_rank import _down, _up
from stoker.devices.cpu.targets.base import Target
from stoker.measure.synthetic import random_matrix
from stoker.models.device import Feed
from stoker.models.lora import LowRank, Site
from stoker.models.parts import Linear
from stoker.models.weights import Weights

VOCABULARY, ROWS = 50, 300
# An adapter's ranks at the lookup and at the product, and then for each sequence its adapter and its length.
RANKS = {"small": (0, 3), "wide": (17, 40), "table": (8, 0)}
BATCH = [("small", 1), (None, 2), ("wide", 43), ("wide", 1), ("table", 9), ("small", 11)]


def floats(seed, rows, columns):
    return random_matrix(seed, "F32", rows, columns).view(np.float32) * 16


def low_rank(site, rank):
    """Its ranks differ in size by far more than 16 bits, in opposite ways in its two halves."""
    sizes = np.float32([[1e-4, 1, 1e4][each % 3] for each in range(rank)])
    down, up = floats("down", rank, site.inputs), floats("up", site.outputs, rank)
    return LowRank(site, down * sizes[:, None], up / sizes, -0.25)


def looking_up_and_multiplying(target, name, threads):
    """A function that runs feeds, with the graph's two sites and their weights."""
    columns = 77 if name == "F16" else 512
    table, linear = Linear("table", VOCABULARY, columns), Linear("linear", ROWS, columns)
    stored = {table: ("F32", floats("table", VOCABULARY, columns).view(np.uint8))}
    stored[linear] = name, random_matrix("linear", name, ROWS, columns)
    matrices = {part: loaded(target, *each)[0] for part, each in stored.items()}
    graph = CpuGraph(target, threads, Weights(matrices, {}), 80, {})
    rows, out = graph.rows("in", graph.tokens, columns), graph.rows("out", graph.tokens, ROWS)
    graph.embed(table, rows)
    graph.project(graph.normed(None, rows), (linear, out))
    graph.finish(out)

    def run(feeds):
        ids = [token for feed in feeds for token in feed.tokens]
        results = graph.run(feeds, ids, [0] * len(ids), [], False, None)
        assert not rows.memory[:, columns:].any()
        assert not out.memory[:, ROWS:].any()
        return np.hstack([rows.values, results])

    weights = [gguf.dequantize(data, gguf.GGMLQuantizationType[kind]) for kind, data in stored.values()]
    return run, (Site(table, looked_up=True), Site(linear)), weights


def adapted(target, name, threads):
    """The batch's results, those of each of its sequences alone, and what they follow from."""
    run, sites, weights = looking_up_and_multiplying(target, name, threads)
    changes = {
        key: [low_rank(*x) for x in zip(sites, ranks, strict=True) if x[1]] for key, ranks in RANKS.items()
    }
    adapters = {key: loaded_adapter(each) for key, each in changes.items()}
    feeds = [
        Feed([(7 * place + count) % VOCABULARY for place in range(count)], 0, {}, 0, adapters.get(key))
        for key, count in BATCH
    ]
    alone = np.concatenate([run([feed]) for feed in feeds])
    given = [
        (token, changes.get(key, []))
        for (key, _), feed in zip(BATCH, feeds, strict=True)
        for token in feed.tokens
    ]
    return run(feeds), alone, given, weights


@pytest.mark.parametrize("name", ["F16", "Q8_0", "Q4_K", "IQ4_NL"])
def test_each_token_gets_its_own_adapter_and_the_same_bits_every_way(name):
    results = set()
    for place, target in enumerate(TARGETS):
        together, alone, given, (table, matrix) = adapted(target, name, 1 + 2 * (place == 0))
        results |= {together.tobytes(), alone.tobytes()}
    assert len(results) == 1
    for row, (token, changes) in zip(together, given, strict=True):
        merged = {True: table.T.astype(float), False: matrix.astype(float)}
        for change in changes:
            merged[change.site.looked_up] += change.scale * change.up.astype(float) @ change.down
        looked_up, product = np.split(row, [table.shape[1]])
        assert abs(looked_up - merged[True][:, token]).max() < 2e-4 * abs(looked_up).max()
        expected = reference.matmul(merged[False], looked_up[None], FORMATS[name].encoding)
        assert abs(product - expected).max() < 3e-4 * abs(product).max()


@pytest.mark.parametrize("name", ["F16", "Q8_0"])
def test_the_largest_sums_do_not_wrap_and_an_overflow_shows(name):
    run, (_, site), (rows, _) = looking_up_and_multiplying(TARGETS[0], name, 1)
    signs = np.tile(np.sign(rows[3]), (16, 1))
    base = run([Feed([3], 0, {}, 0)])[0, -ROWS:]

    def change(scale):
        adapter = loaded_adapter([LowRank(site, signs, np.ones((ROWS, 16), np.float32), scale)])
        return run([Feed([3], 0, {}, 0, adapter)])[0, -ROWS:] - base

    np.testing.assert_allclose(change(1), 16 * abs(rows[3]).sum(), rtol=2e-3)
    assert not np.isfinite(change(3e38)).any()


@pytest.mark.parametrize(("kernel", "variant"), [(_down, [INT8_BY_256]), (_up, [])])
def test_the_frames_need_no_stack_probe_on_windows(kernel, variant):
    machine = Machine("x86_64-pc-windows-msvc-elf", "x86-64", "")
    inspect.unwrap(kernel)(builder := Builder(Target(machine)), *variant)
    assert "__chkstk" not in undefined_symbols(compile_object(builder.source("kernel"), machine))
