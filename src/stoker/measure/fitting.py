"""How a model fits an amount of memory: as it is, and in each type that it could have."""

import bisect
import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from stoker.api.memory import Needs, estimate
from stoker.checks import whole_number
from stoker.convert.recipes import FLOAT_TYPES, TYPES, tensor_types
from stoker.devices.placement import Placement, Placer
from stoker.families import describe, restated
from stoker.files.gguf import GGUFFile
from stoker.files.tensors import TensorInfo
from stoker.models.weights import READABLE
from stoker.options import (
    Loading,
)

USUAL_CONTEXT = 4096


@dataclass(frozen=True)
class Fit:
    needs: Needs
    fits: bool
    longest_context: int  # up to what the model was trained for; 0 if not one token fits


@dataclass(frozen=True)
class Fitting:
    path: Path
    memory: int
    context: int
    trained_context: int
    kv_type: str
    as_it_is: Fit
    types: dict[str, Fit]  # from the most exact
    gpu_room: int | None = None
    on_gpu: Placement | None = None  # of the model as it is, if any of it fits

    @property
    def choice(self) -> str | None:
        """The most exact that fits, short of the floats, which gain little on Q8_0 for twice the size."""
        return next((name for name, fit in self.types.items() if fit.fits and name not in FLOAT_TYPES), None)


def fitting(
    file: GGUFFile, memory: int, context: int | None, options: Loading, gpu_room: int | None = None
) -> Fitting:
    """A context of 0 is the model's own. Only the file's header is read."""
    context = None if context is None else whole_number("context", context)
    file, kv_type = restated(file), options.kv_type
    spec = describe(file, context or None, kv_type)
    trained = spec.trained_context
    chosen = min(USUAL_CONTEXT, trained) if context is None else context or trained
    step = options.batch or spec.default_batch(file.size)

    @functools.cache
    def at(length: int) -> Needs:
        return estimate(spec, file.tensors, length, min(step, length))

    def placed(tensors: Mapping[str, TensorInfo]) -> Placement | None:
        if gpu_room is None:
            return None
        placer = Placer(spec, tensors, chosen, min(step, chosen), at(chosen).buffers)
        return placer.best(gpu_room, options.gpu_layers, options.cpu_experts)

    def fit(tensors: Mapping[str, TensorInfo]) -> Fit:
        needs = estimate(spec, tensors, chosen, min(step, chosen))
        if placement := placed(tensors):
            needs = replace(
                needs, weights=placement.left_on_cpu(tensors, spec.parts), state=needs.state - placement.state
            )

        def taken(length: int) -> int:
            moved = placement.state if placement else 0  # a longer context moves layers back to the CPU
            own = replace(at(length), weights=needs.weights, state=max(at(length).state - moved, 0))
            return own.total + own.margin

        longest = bisect.bisect_right(range(1, trained + 1), memory, key=taken)
        return Fit(needs, taken(chosen) <= memory, longest)

    types = {}
    for name in TYPES:
        kinds = tensor_types(file, name)
        if all(kinds[linear.tensor].name in READABLE for linear in spec.linears):
            types[name] = fit({key: replace(info, type=kinds[key]) for key, info in file.tensors.items()})
    return Fitting(
        file.path, memory, chosen, trained, kv_type, fit(file.tensors), types, gpu_room, placed(file.tensors)
    )
