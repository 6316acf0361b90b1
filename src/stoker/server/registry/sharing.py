"""Served names that differ only in their LoRA adapter share one copy of the weights, and one batch."""

import weakref
from pathlib import Path
from typing import Any, NamedTuple

import stoker
from stoker.files.tensors import FileStamp
from stoker.sources.preset import Preset
from stoker.sources.resolving import model_files, preset_of


class _Origin(NamedTuple):
    source: str
    options: dict[str, Any]
    stamp: FileStamp | None


_origins: "weakref.WeakKeyDictionary[stoker.Model, _Origin]" = weakref.WeakKeyDictionary()


def load_sharing(source: str, options: dict[str, Any], progress: bool) -> "stoker.Model":
    """As `stoker.load`. Weights are shared only while their file is unchanged, so reloading works."""
    adapter = {name: value for name, value in options.items() if name.startswith("lora")}
    common = {name: value for name, value in options.items() if name not in adapter and value is not None}
    for other, origin in reversed(list(_origins.items())):
        own = other.internals
        # A model of Ollama's may bring an adapter, which only a whole load finds.
        is_wanted = "lora" in adapter or (own.adapter and not own.preset.adapter)
        if is_wanted and origin[:2] == (source, common) and _is_current(origin, own.preset):
            model: stoker.Model = other.with_lora(adapter.pop("lora", None), **adapter, progress=progress)
            break
    else:
        model = stoker.load(source, progress=progress, **options)
        origin = _Origin(source, common, _stamp(model.path))
    _origins[model] = origin
    return model


def _is_current(origin: _Origin, preset: Preset) -> bool:
    stamp = _stamp(model_files(origin.source)[0])
    return stamp is not None and stamp == origin.stamp and preset == preset_of(origin.source)


def _stamp(path: Path) -> FileStamp | None:
    try:
        return FileStamp.of(path.stat())
    except OSError:
        return None
