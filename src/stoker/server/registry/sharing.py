"""Served names that differ only in their adapter or preset share one copy of the weights, and one batch."""

import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import stoker
from stoker.files.tensors import FileStamp
from stoker.sources.preset import Preset
from stoker.sources.resolving import model_files, preset_of


class _Origin(NamedTuple):
    source: str
    options: dict[str, Any]
    file: tuple[Path, FileStamp | None]
    preset: Preset


_origins: "weakref.WeakKeyDictionary[stoker.Model, _Origin]" = weakref.WeakKeyDictionary()


def load_sharing(source: str, options: dict[str, Any], progress: bool) -> "stoker.Model":
    """As `stoker.load`. Weights are shared only while their file is unchanged, so reloading works.

    The option `sampling` has defaults, which come between the file's and the preset's.
    """
    options = dict(options)
    sampling = options.pop("sampling", None)
    model = _loaded(source, options, progress)
    origin, preset = _origins[model], model.internals.preset
    if sampling:
        model = stoker.Model(
            model.internals.with_preset(replace(preset, settings=sampling | preset.settings))
        )
        _origins[model] = origin
    return model


def _loaded(source: str, options: dict[str, Any], progress: bool) -> "stoker.Model":
    adapter = {name: value for name, value in options.items() if name.startswith("lora")}
    common = {name: value for name, value in options.items() if name not in adapter and value is not None}
    for other, origin in reversed(list(_origins.items())):
        own = other.internals
        # A model of Ollama's may bring an adapter, which only a whole load finds.
        is_wanted = "lora" in adapter or (own.adapter and not own.preset.adapter)
        if is_wanted and origin[:2] == (source, common) and _is_current(origin):
            model: stoker.Model = other.with_lora(adapter.pop("lora", None), **adapter, progress=progress)
            break
        if origin.source != source and origin.options == common and not adapter and not own.adapter:
            preset = preset_of(source)
            is_alike = not preset.adapter and preset.context == origin.preset.context
            if is_alike and (preset.name or origin.preset.name) and _has_file(origin, source):
                model = stoker.Model(own.with_preset(preset))
                origin = origin._replace(source=source, preset=preset)
                break
    else:
        model = stoker.load(source, progress=progress, **options)
        origin = _Origin(source, common, (model.path, _stamp(model.path)), model.internals.preset)
    _origins[model] = origin
    return model


def _is_current(origin: _Origin) -> bool:
    return _has_file(origin, origin.source) and origin.preset == preset_of(origin.source)


def _has_file(origin: _Origin, source: str) -> bool:
    path = model_files(source)[0]
    return origin.file[1] is not None and origin.file == (path, _stamp(path))


def _stamp(path: Path) -> FileStamp | None:
    try:
        return FileStamp.of(path.stat())
    except OSError:
        return None
