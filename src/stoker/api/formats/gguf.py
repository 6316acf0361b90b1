"""Opening a GGUF model, which runs on Stoker's own kernels."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from stoker.api.formats.opened import Retriever, Writer, check_kind, opened_encoder, with_published_limit
from stoker.api.memory import Needs, estimate, state_budget
from stoker.checks import thread_count
from stoker.devices.cpu.device import Cpu
from stoker.engine.cache.commons import count_weights
from stoker.engine.engine import Engine
from stoker.engine.last_token import LastTokenModel
from stoker.engine.longrope import LongRopeEngine
from stoker.errors import InputError, UnsupportedError, warn
from stoker.families import DECODERS, ENCODERS, describe, describe_encoder, restated
from stoker.families import qwen3_retrieval as qwen3
from stoker.families.pooled import describe_pooled
from stoker.files.gguf import GGUFFile, open_gguf
from stoker.models.decoder import Decoder, DecoderSpec
from stoker.models.encoder import BEST_BATCH, load_encoder
from stoker.models.keys import Keys
from stoker.models.pooled import PooledDecoder
from stoker.models.scaling import longest_short
from stoker.models.sequences import KEYS, Kind, Purpose, purpose_of
from stoker.options import Loading
from stoker.progress import Progress
from stoker.sources.resolving import resolve
from stoker.text.tokenizers.tokenizer import Tokenizer

_DECODER_BUDGET = 2048  # tokens that another caller may have to wait for


@contextmanager
def open_writer(
    source: str | os.PathLike[str], options: Loading, draft: Engine | None, progress: Progress
) -> Iterator[Writer]:
    """Its weights are ready once the block ends."""
    device, kv_type = Cpu.chosen(thread_count(options.threads), options.target), options.kv_type
    file, budget = restated(open_gguf(resolve(source, progress))), options.kv_memory or sys.maxsize
    spec, context, batch, needs = _sized(file, options.context, options.batch, kv_type, budget)
    short, parts = longest_short(Keys(file)) or context, spec.parts
    if short_spec := describe(file, short, kv_type) if short < context else None:
        parts = tuple(dict.fromkeys(parts + short_spec.parts))
        needs = replace(needs, buffers=2 * needs.buffers)
    mapped = options.weight_cache and options.mmap and not options.mlock
    left = state_budget(file.path.name, needs, mapped=mapped)
    budget = options.kv_memory or _share_of(left, needs, draft)
    weight_bytes = needs.buffers + needs.tokenizer + (0 if mapped else needs.weights)
    with device.loading(file, parts, options, progress=progress) as weights:
        decoder = partial(Decoder, weights=weights, device=device, batch=batch)
        engine = (
            LongRopeEngine(decoder(spec), decoder(short_spec), short, context, budget)
            if short_spec
            else Engine(decoder(spec), context, budget)
        )
        yield Writer(file.path, file.metadata, engine, weight_bytes)


def open_retriever(
    source: str | os.PathLike[str], kind: Kind, options: Loading, progress: Progress
) -> Retriever:
    threads = thread_count(options.threads)
    file = restated(open_gguf(resolve(source, progress)))
    metadata, purpose = qwen3.as_published(file.metadata, purpose_of(file.metadata, file.tensors))
    family = metadata.text("general.architecture")
    if family not in DECODERS:
        if purpose.kind != "generation":  # an unknown architecture is better refused by its name
            check_kind(source, purpose, kind)
        encoder = load_encoder(file, describe_encoder(file), Cpu.chosen(threads), progress)
        if metadata.flag(f"{KEYS}.assumed", False):
            warn(
                f"{source} does not say how to pool, so its token vectors are averaged and not normalised. "
                "If it needs another way, add its sentence-transformers files, such as modules.json."
            )
        purpose = with_published_limit(source, metadata, ENCODERS[family].as_published(file, purpose))
        return replace(opened_encoder(encoder, metadata, purpose, file.size), budget=BEST_BATCH)
    check_kind(source, purpose, kind)
    if kind == "rerank" and not qwen3.is_judge(metadata):
        raise UnsupportedError(
            f"{source} is a {family} reranker whose prompt Stoker does not know. If it takes "
            "Qwen3-Reranker's, put Qwen3-Reranker in the name of its file or folder."
        )
    if purpose.pooling != "last":
        raise UnsupportedError(
            f"{source} asks for {purpose.pooling} pooling. Of a {family} model, Stoker takes the last token."
        )
    tokenizer = Tokenizer(metadata)
    return Retriever(
        _load_decoder(file, purpose, tokenizer, threads, progress), tokenizer, purpose, _DECODER_BUDGET
    )


def _load_decoder(
    file: GGUFFile, purpose: Purpose, tokenizer: Tokenizer, threads: int, progress: Progress
) -> LastTokenModel:
    reranks, device = purpose.kind == "rerank", Cpu.chosen(threads)
    answers = qwen3.answers(tokenizer, file.path.name) if reranks else ()
    spec = describe_pooled(file, answers)
    context = spec.decoder.trained_context
    short = longest_short(Keys(file)) or context
    specs = [spec, describe_pooled(file, answers, short)] if short < context else [spec]
    batch = spec.decoder.default_batch(file.size)
    needs = estimate(spec.decoder, file.tensors, batch, batch)
    needs = replace(needs, buffers=len(specs) * needs.buffers)
    budget = state_budget(file.path.name, replace(needs, state=spec.decoder.state_bytes(1, batch)))
    parts = tuple(dict.fromkeys(part for each in specs for part in each.parts))
    with device.loading(file, parts, progress=progress) as weights:
        decoder, *other = (PooledDecoder(each, weights, device, batch=batch) for each in specs)
    engine = (
        LongRopeEngine(decoder, other[0], short, context, budget)
        if other
        else Engine(decoder, context, budget)
    )
    count_weights(decoder, needs.total - needs.program)
    return LastTokenModel(engine, budget, normalise=purpose.normalise and not reranks)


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


def _share_of(left: int, needs: Needs, draft: Engine | None) -> int:
    drafts = draft.state_bytes(1) if draft else 0  # its state grows beside this model's
    return max(left * needs.state // max(needs.state + drafts, 1), needs.state)


def _warn_unless_it_generates(file: GGUFFile) -> None:
    kind = qwen3.as_published(file.metadata, purpose_of(file.metadata, file.tensors))[1].kind
    if kind != "generation":
        instead = "stoker.Reranker" if kind == "rerank" else "stoker.Embedder"
        warn(f"{file.path.name} was not made to write text. It is for {instead}.")
