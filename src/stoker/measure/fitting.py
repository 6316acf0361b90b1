"""How a model fits an amount of memory: as it is, and in each type that it could have."""

import bisect
import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from stoker.api.memory import Needs, estimate
from stoker.checks import whole_number
from stoker.convert.recipes import FLOAT_TYPES, TYPES, tensor_types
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

    @property
    def choice(self) -> str | None:
        """The most exact that fits, short of the floats, which gain little on Q8_0 for twice the size."""
        return next((name for name, fit in self.types.items() if fit.fits and name not in FLOAT_TYPES), None)


def fitting(file: GGUFFile, memory: int, context: int | None, options: Loading) -> Fitting:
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

    def fit(tensors: Mapping[str, TensorInfo]) -> Fit:
        needs = estimate(spec, tensors, chosen, min(step, chosen))

        def taken(length: int) -> int:
            return replace(at(length), weights=needs.weights).total + at(length).margin

        longest = bisect.bisect_right(range(1, trained + 1), memory, key=taken)
        return Fit(needs, taken(chosen) <= memory, longest)

    types = {}
    for name in TYPES:
        kinds = tensor_types(file, name)
        if all(kinds[linear.tensor].name in READABLE for linear in spec.linears):
            types[name] = fit({key: replace(info, type=kinds[key]) for key, info in file.tensors.items()})
    return Fitting(file.path, memory, chosen, trained, kv_type, fit(file.tensors), types)
