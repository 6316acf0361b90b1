"""From a model's name and the settings of `stoker.load` to a model that runs."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stoker.api.formats import format_of
from stoker.api.guessing import named_head
from stoker.api.internals import Internals
from stoker.api.model import Model
from stoker.engine.cache.commons import count_weights
from stoker.engine.engine import state_held
from stoker.errors import warn
from stoker.options import Loading, refuse_unknown
from stoker.progress import Progress, reporting
from stoker.sources.default_model import default_model
from stoker.sources.hub.names import Remote
from stoker.sources.location import Local, locate
from stoker.sources.preset import Preset
from stoker.sources.resolving import by_its_name, preset_of, read_metadata

if TYPE_CHECKING:
    from stoker.families.vision.base import Vision


def load(
    source: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    context: int | None = None,
    *,
    progress: Progress | bool = True,
    **more: Any,
) -> Model:
    """Opens a GGUF or ONNX file, a folder, a hub name such as "org/repo:F16", or a model of Ollama's.

    With no source it opens the default model or, if that cannot be fetched, the best chat model on disk.

    The options are the fields of `stoker.options.Loading`, such as `kv_type` and `draft`.
    """
    refuse_unknown(more, Loading)
    options = Loading().changed(threads=threads, context=context, **more)
    held = state_held() if options.kv_memory is None else None
    with reporting(progress) as report, ExitStack() as naming:
        source = default_model(report) if source is None else source
        naming.enter_context(by_its_name(source))
        preset = preset_of(source)
        options = _with_preset(options, source, preset)
        opener, draft = format_of(source, options), _draft(options, report)
        with opener.open_writer(source, options, draft.engine if draft else None, report) as opened:
            engine = opened.engine
            towers = partial(
                _towers, locate(source), opened.path.absolute(), options.mmproj or preset.projector, progress
            )
            model = Model(Internals(opened, preset, options, draft, towers))
        if options.mmproj is not None:
            model.internals.eyes.vision()  # a wrong one is refused now
        if options.lora is not None:
            model = Model(model.internals.adapted(options, report))
    count_weights(engine, opened.weight_bytes)  # a draft's engine outlives its model
    model.internals.runner.batcher.share.join(held, engine.state_bytes(1), engine.resize, opened.spare_bytes)
    if model.context > (trained := engine.decoder.spec.trained_context):
        warn(
            f"The context of {model.context} tokens is longer than the {trained} that the model "
            "was trained for. Past those, its answers degrade."
        )
    return model


def _towers(
    location: Local | Remote, model: Path, mmproj: Any, progress: Progress | bool
) -> Iterator["Vision"]:
    from stoker.sources import vision

    with reporting(progress) as report:
        found = [vision.from_projector(mmproj)] if mmproj else vision.candidates(location, model, report)
        yield from found


def _with_preset(options: Loading, source: str | os.PathLike[str], preset: Preset) -> Loading:
    if options.lora is None and preset.adapter:  # its maker chose it for this base, whatever their names
        options = options.changed(lora=preset.adapter, lora_any_base=True)
    if options.context is None and preset.context:
        metadata = read_metadata(source)
        key = f"{metadata.text('general.architecture')}.context_length"
        options = options.changed(context=min(preset.context, metadata.integer(key, preset.context, low=1)))
    return options


def _draft(options: Loading, progress: Progress) -> Internals | None:
    draft = options.draft
    if draft is None or named_head(draft, progress):
        return None
    if not isinstance(draft, Model):
        draft = load(draft, progress=progress, **options.where(lambda option: option.for_draft))
    return draft.internals
