"""From a model's name and the settings of `stoker.load` to a model that runs."""

import os
import sys
from dataclasses import replace
from functools import partial
from typing import Any

from stoker.api.memory import Needs, estimate, state_budget
from stoker.api.model import Model
from stoker.api.onnx import is_onnx, open_engine, refuse_settings
from stoker.checks import thread_count
from stoker.devices.cpu.device import Cpu
from stoker.engine.cache.commons import count_weights
from stoker.engine.engine import Engine, state_held
from stoker.engine.longrope import LongRopeEngine
from stoker.errors import InputError, warn
from stoker.families import describe
from stoker.families.qwen3_retrieval import as_published
from stoker.files.gguf import GGUFFile, open_gguf
from stoker.models.decoder import Decoder, DecoderSpec
from stoker.models.keys import Keys
from stoker.models.scaling import longest_short
from stoker.models.sequences import purpose_of
from stoker.options import (
    Loading,
    refuse_unknown,
)
from stoker.progress import Progress, reporting
from stoker.sources.defaults import DEFAULT_MODEL
from stoker.sources.resolving import resolve


def load(
    source: str | os.PathLike[str] = DEFAULT_MODEL,
    threads: int | None = None,
    context: int | None = None,
    *,
    progress: Progress | bool = True,
    **more: Any,
) -> Model:
    """Opens a GGUF or ONNX file, a folder, or a hub name such as "org/repo:F16".

    The options are the fields of `stoker.options.Loading`, such as `kv_type` and `draft`.
    """
    refuse_unknown(more, Loading)
    threads = thread_count(threads)
    options = Loading().changed(threads=threads, context=context, **more)
    device, kv_type = Cpu.chosen(threads, options.target), options.kv_type
    budget = options.kv_memory or sys.maxsize
    held = state_held() if options.kv_memory is None else None
    with reporting(progress) as report:
        onnx = is_onnx(source)
        foreign = options.where(lambda option: option.format == ("GGUF" if onnx else "ONNX"))
        refuse_settings(
            {name + "=False" * (value is False): True for name, value in foreign.items()}, onnx=onnx
        )
        if onnx:
            draft = _draft(options, report)
            opened = open_engine(source, options, report)
            model = Model(*opened, options.cache_memory, draft)
            weight_bytes = 4 * opened[2].decoder.weight_count
        else:
            file = open_gguf(resolve(source, report))
            spec, context, batch, needs = _sized(file, options.context, options.batch, kv_type, budget)
            short, parts = longest_short(Keys(file)) or context, spec.parts
            if short_spec := describe(file, short, kv_type) if short < context else None:
                parts = tuple(dict.fromkeys(parts + short_spec.parts))
                needs = replace(needs, buffers=2 * needs.buffers)
            draft = _draft(options, report)
            mapped = options.weight_cache and options.mmap and not options.mlock
            left = state_budget(file.path.name, needs, mapped=mapped)
            budget = _share_of(left, needs, draft) if options.kv_memory is None else budget
            weight_bytes = needs.buffers + needs.tokenizer + (0 if mapped else needs.weights)
            with device.loading(file, parts, options, progress=report) as weights:
                decoder = partial(Decoder, weights=weights, device=device, batch=batch)
                engine = (
                    LongRopeEngine(decoder(spec), decoder(short_spec), short, context, budget)
                    if short_spec
                    else Engine(decoder(spec), context, budget)
                )
                model = Model(file.path, file.metadata, engine, options.cache_memory, draft)
    engine = model._engine
    count_weights(engine, weight_bytes)  # a draft's engine outlives its model
    model._runner.batcher.share.join(held, engine.state_bytes(1), engine.resize)
    if model.context > (trained := model._engine.decoder.spec.trained_context):
        warn(
            f"The context of {model.context} tokens is longer than the {trained} that the model "
            "was trained for. Past those, its answers degrade."
        )
    return model


def _draft(options: Loading, progress: Progress) -> Model | None:
    if options.draft is None or isinstance(options.draft, Model):
        return options.draft
    return load(options.draft, progress=progress, **options.where(lambda option: option.for_draft))


def _sized(
    file: GGUFFile, context: int | None, batch: int | None, kv_type: str, budget: int
) -> tuple[DecoderSpec, int, int, Needs]:
    """The model, its context and batch with defaults filled in, and the memory that it needs to start."""
    spec = describe(file, context, kv_type)
    _warn_unless_it_generates(file)
    least, context = context or 1, context or spec.trained_context
    batch = min(batch or spec.default_batch(file.size), context)
    if budget < (needed := spec.state_bytes(least, batch)):
        what = f"a context of {context}" if least > 1 else "a first page"
        raise InputError(f"kv_memory is {budget:,} bytes, but {what} takes {needed:,}.")
    needs = estimate(spec, file.tensors, context, batch)
    return spec, context, batch, replace(needs, state=spec.state_bytes(1, batch))


def _share_of(left: int, needs: Needs, draft: Model | None) -> int:
    drafts = draft._engine.state_bytes(1) if draft else 0  # its state grows beside this model's
    return max(left * needs.state // max(needs.state + drafts, 1), needs.state)


def _warn_unless_it_generates(file: GGUFFile) -> None:
    kind = as_published(file.metadata, purpose_of(file.metadata, file.tensors))[1].kind
    if kind != "generation":
        instead = "stoker.Reranker" if kind == "rerank" else "stoker.Embedder"
        warn(f"{file.path.name} was not made to write text. It is for {instead}.")
