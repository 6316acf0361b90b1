"""The engine reaches a device only through `Device`."""

import dataclasses

import numpy as np
from support.processes import python

import stoker
from stoker.devices.cpu.device import Cpu
from stoker.devices.cpu.kernels.formats import FORMATS
from stoker.engine.engine import Advance, Engine
from stoker.models.decoder import Decoder
from stoker.models.weights import READABLE


class FarMemory:
    """Like a graphics card's, it has no address, and only copies of it come and go."""

    def __init__(self, near):
        self._near, self.nbytes = near, near.nbytes
        near.write(lambda content: content.fill(0xFF))

    def copy_from(self, other):
        self._near.copy_from(other._near)

    def read(self):
        return self._near.read().copy()

    def write(self, fill):
        fill(staged := np.empty(self.nbytes, np.uint8))
        self._near.write(lambda content: np.copyto(content, staged))


class FarDevice(Cpu):
    def allocate(self, nbytes):
        return FarMemory(super().allocate(nbytes))

    def page_table(self, pages, page_bytes, first=0):
        return [super().page_table([page._near for page in pages], page_bytes, first)]

    def graph(self, *arguments):
        graph = super().graph(*arguments)
        run = graph.run

        def unwrapped(feed):
            return dataclasses.replace(feed, pages={spec: table for spec, (table,) in feed.pages.items()})

        graph.run = lambda feeds, *more: run([unwrapped(feed) for feed in feeds], *more)
        return graph


def test_state_that_the_host_cannot_address_is_forked_dumped_and_loaded(generated_family):
    model, tokens = stoker.load(generated_family), list(range(100))
    near = model.internals.engine.decoder
    engine = Engine(Decoder(near.spec, near.weights, FarDevice(near.device.target, 1), batch=128), 128)
    stream, loaded = engine.stream(), engine.stream()
    engine.step([Advance(stream, tokens[:70], 0)])
    pages = stream.dump()
    loaded.load(70, lambda page: np.copyto(page, next(pages)))
    for each in (stream.fork(70), loaded, stream):
        (logits,) = engine.step([Advance(each, tokens[70:], 30)])
        assert np.array_equal(logits, model.logits(tokens)[70:])


def test_the_engine_loads_no_kernel():
    program = """
        import sys, stoker.engine.requests.runner, stoker.engine.gatherer, stoker.engine.last_token
        import stoker.engine.pasts, stoker.models.encoder, stoker.models.reading.description
        print([name for name in sys.modules if name.startswith(("llvmlite", "onnx", "stoker.devices"))])
    """
    assert python(program) == "[]\n"


def test_the_cpu_runs_every_type_that_a_file_may_have():
    assert sorted(FORMATS) == sorted(READABLE)
