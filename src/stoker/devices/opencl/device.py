"""A GPU's side of `Device`. The CPU samples, looks tokens up, and runs the layers that do not fit."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from stoker.devices.cpu.device import Cpu
from stoker.devices.opencl import limits
from stoker.devices.opencl.driver import Gpu
from stoker.devices.opencl.encoder_graph import GpuEncoderGraph
from stoker.devices.opencl.pages import Slabs
from stoker.devices.opencl.split import SplitGraph
from stoker.devices.opencl.weights import SplitWeights, loading_weights
from stoker.devices.placement import Placement
from stoker.files.gguf import GGUFFile
from stoker.models.device import Device, Draw, EncoderGraph, Floats, Graph, Ids, Paging, Whereabouts
from stoker.models.lora import Adapter, LowRank
from stoker.models.parts import Linear, Vector
from stoker.models.state import StateSpec
from stoker.models.weights import Weights
from stoker.options import Loading, Sampling
from stoker.progress import Progress, silent

_USUAL = Loading()


class Offload:
    """For one model."""

    def __init__(self, cpu: Cpu, gpu: Gpu, placement: Placement) -> None:
        self.cpu, self.gpu, self.placement = cpu, gpu, placement
        self.name, self.threads = cpu.name, cpu.threads
        self.whereabouts = Whereabouts(gpu.label, f"{placement} on {gpu}", placement.nbytes, placement.share)
        self._slabs = {
            state: Slabs(cpu, gpu, layers * state.heads.layer_bytes, placement.pages[state])
            for state, layers in placement.states.items()
        }

    def loading(
        self,
        file: GGUFFile,
        parts: Sequence[Linear | Vector],
        options: Loading = _USUAL,
        *,
        progress: Progress = silent,
    ) -> AbstractContextManager[Weights]:
        return loading_weights(self.cpu, self.gpu, self.placement, file, parts, options, progress)

    def beside(self, parts: Sequence[Linear | Vector], nbytes: int) -> Device:
        return (
            Offload(self.cpu, self.gpu, Placement.whole(parts, nbytes))
            if nbytes <= self.gpu.room // 2
            else self.cpu
        )

    def adapter(self, changes: Iterable[LowRank]) -> Adapter:
        return self.cpu.adapter(changes)

    def fingerprint(self, matrices: Sequence[Any]) -> bytes:
        return self.cpu.fingerprint(matrices)

    def graph(self, weights: Weights, batch: int, state_layers: Mapping[StateSpec, int]) -> Graph:
        assert isinstance(weights, SplitWeights)
        return SplitGraph(self.cpu, self.gpu, weights, batch, state_layers, self._slabs)

    def encoder_graph(
        self, weights: Weights, batch: int, longest: int, is_tower: bool = False
    ) -> EncoderGraph:
        assert isinstance(weights, SplitWeights)
        return GpuEncoderGraph(self.cpu, self.gpu, weights, batch, longest, is_tower)

    def paging(self, state: StateSpec) -> Paging:
        return self._slabs.get(state, self.cpu)

    def drawer(self, sampling: Sampling) -> Draw:
        return self.cpu.drawer(sampling)

    def race(self, ids: Ids, weights: Floats, key: int) -> int:
        return self.cpu.race(ids, weights, key)

    def exponentials(self, values: Floats) -> Floats:
        return self.cpu.exponentials(values)

    def read_gauge(self, matrices: Sequence[Any]) -> Callable[[], float]:
        return partial(limits.read_bandwidth, self.gpu)

    def multiply_add_rate(self) -> float:
        return limits.multiply_add_rate(self.gpu)
