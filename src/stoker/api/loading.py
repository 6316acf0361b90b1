"""From a model's name and the settings of `stoker.load` to a model that runs."""

import os
import sys
from dataclasses import replace
from functools import partial
from typing import Any

from stoker.api.memory import Needs, estimate, state_budget
from stoker.api.model import Model
from stoker.api.onnx import is_onnx, open_engine, refuse_settings
from stoker.checks import thread_count, whole_number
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
from stoker.models.state import KV_TYPES
from stoker.progress import Progress, reporting
from stoker.sources.defaults import DEFAULT_MODEL
from stoker.sources.resolving import resolve

MAX_BATCH = 8192
DEFAULT_CACHE_MEMORY = 1 << 30


def load(
    source: str | os.PathLike[str] = DEFAULT_MODEL,
    threads: int | None = None,
    context: int | None = None,
    *,
    batch: int | None = None,
    kv_type: str = "F16",
    kv_memory: int | None = None,
    cache_memory: int = DEFAULT_CACHE_MEMORY,
    draft: str | os.PathLike[str] | Model | None = None,
    mmap: bool = True,
    mlock: bool = False,
    weight_cache: bool = False,
    target: str | None = None,
    optimization: str | None = None,
    provider: str | None = None,
    progress: Progress | bool = True,
) -> Model:
    """Opens a GGUF or ONNX file, a folder, or a hub name such as "org/repo:F16".

    `context` is the most tokens of a prompt and its reply, by default what the model was trained for;
    memory is taken only as tokens come. `batch` is the most tokens of one step. `kv_type` "Q8_0" halves
    the memory of keys and values. `kv_memory` is the most bytes of those for all requests together, by
    default what the system has left, shared with the other models of the process. `cache_memory` is the
    most of it that finished requests keep.
    `draft` is a small model with the same tokens, whose guesses make replies come sooner.
    `optimization` and `provider` are ONNX Runtime's, for an ONNX model.
    """
    threads, kv_type = thread_count(threads), known_kv_type(kv_type)
    device = Cpu.chosen(threads, target)
    context = None if context is None else whole_number("context", context, 1)
    batch = None if batch is None else whole_number("batch", batch, 1, MAX_BATCH)
    budget = sys.maxsize if kv_memory is None else whole_number("kv_memory", kv_memory, 1, sys.maxsize)
    cache_memory = whole_number("cache_memory", cache_memory, 0, sys.maxsize)
    held = state_held() if kv_memory is None else None
    ours: dict[str, Any] = {"mlock": mlock, "weight_cache": weight_cache, "target": target}
    with reporting(progress) as report:
        if is_onnx(source):
            refuse_settings({"kv_type": kv_type != "F16", "mmap=False": not mmap} | ours, onnx=True)
            draft = _loaded(draft, threads, progress=report)
            opened = open_engine(source, threads, context, batch, budget, optimization, provider, report)
            model, weight_bytes = Model(*opened, cache_memory, draft), 4 * opened[2].decoder.weight_count
        else:
            refuse_settings({"optimization": optimization, "provider": provider}, onnx=False)
            file = open_gguf(resolve(source, report))
            spec, context, batch, needs = _sized(file, context, batch, kv_type, budget)
            short, parts = longest_short(Keys(file)) or context, spec.parts
            if short_spec := describe(file, short, kv_type) if short < context else None:
                parts = tuple(dict.fromkeys(parts + short_spec.parts))
                needs = replace(needs, buffers=2 * needs.buffers)
            draft = _loaded(draft, threads, mmap=mmap, **ours, progress=report)
            mapped = weight_cache and mmap and not mlock
            left = state_budget(file.path.name, needs, mapped=mapped)
            budget = _share_of(left, needs, draft) if kv_memory is None else budget
            weight_bytes = needs.buffers + needs.tokenizer + (0 if mapped else needs.weights)
            with device.loading(
                file, parts, mmap=mmap, mlock=mlock, cache=weight_cache, progress=report
            ) as weights:
                decoder = partial(Decoder, weights=weights, device=device, batch=batch)
                engine = (
                    LongRopeEngine(decoder(spec), decoder(short_spec), short, context, budget)
                    if short_spec
                    else Engine(decoder(spec), context, budget)
                )
                model = Model(file.path, file.metadata, engine, cache_memory, draft)
    engine = model._engine
    count_weights(engine, weight_bytes)  # a draft's engine outlives its model
    model._runner.batcher.share.join(held, engine.state_bytes(1), engine.resize)
    if model.context > (trained := model._engine.decoder.spec.trained_context):
        warn(
            f"The context of {model.context} tokens is longer than the {trained} that the model "
            "was trained for. Past those, its answers degrade."
        )
    return model


def _loaded(draft: str | os.PathLike[str] | Model | None, threads: int, **settings: Any) -> Model | None:
    return draft if draft is None or isinstance(draft, Model) else load(draft, threads, **settings)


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


def known_kv_type(name: object) -> str:
    if not isinstance(name, str) or name.upper() not in KV_TYPES:
        raise InputError(f"kv_type must be {' or '.join(KV_TYPES)}, not {name!r}.")
    return name.upper()
