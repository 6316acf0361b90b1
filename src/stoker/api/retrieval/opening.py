"""From a model's name to an embedder or a reranker that runs: an encoder, a decoder or an ONNX graph."""

import os
import re
from dataclasses import dataclass, replace

from stoker.api.memory import encoder_bytes, estimate, state_budget
from stoker.api.onnx import is_onnx, open_onnx, refuse_settings
from stoker.checks import thread_count, whole_number
from stoker.devices.cpu.device import Cpu
from stoker.engine.cache.commons import count_weights
from stoker.engine.last_token import LastTokenModel
from stoker.errors import InputError, UnsupportedError, warn
from stoker.families import DECODERS, describe_encoder
from stoker.families import qwen3_retrieval as qwen3
from stoker.families.pooled import describe_pooled
from stoker.files.gguf import GGUFFile, open_gguf
from stoker.files.metadata import Metadata
from stoker.models.encoder import load_encoder
from stoker.models.pooled import PooledDecoder
from stoker.models.sequences import KEYS, Kind, Purpose, SequenceModel, purpose_of
from stoker.progress import Progress, reporting
from stoker.sources.onnx_files import find
from stoker.sources.resolving import resolve
from stoker.text.tokenizers.tokenizer import Tokenizer

_DECODER_BUDGET = 2048  # tokens that another caller may have to wait for
_PUBLISHED_LIMITS = {"all-minilm-l6-v2": 256, "paraphrase-multilingual-minilm-l12-v2": 128}
_WHAT: dict[Kind, tuple[str, str]] = {
    "embedding": ("an embedding model", "stoker.Embedder or stoker embed"),
    "rerank": ("a reranker", "stoker.Reranker or stoker rerank"),
    "generation": ("a model that writes text", "stoker.load or stoker run"),
}


@dataclass(frozen=True)
class Opened:
    model: SequenceModel
    tokenizer: Tokenizer
    purpose: Purpose
    budget: int  # the tokens of a batch
    context: int = 0


def open_model(
    source: str | os.PathLike[str],
    kind: Kind,
    threads: int | None,
    context: int | None,
    provider: str | None,
    optimization: str | None,
    progress: Progress | bool,
) -> Opened:
    threads = thread_count(threads)
    context = None if context is None else whole_number("context", context, 1)
    with reporting(progress) as report:
        if is_onnx(source):
            model, metadata = open_onnx(
                source, threads=threads, optimization=optimization, provider=provider, progress=report
            )
            purpose = _with_published_limit(source, metadata, purpose_of(metadata))
            _check_kind(source, purpose, kind)
            opened = _encoder(model, metadata, purpose, find(source, report).nbytes())
        else:
            refuse_settings({"provider": provider, "optimization": optimization}, onnx=False)
            opened = _open_gguf(source, kind, threads, report)
    longest = opened.model.longest
    if context is not None and context > longest:
        raise InputError(f"The context is {context:,} tokens, but {source} takes at most {longest:,}.")
    return replace(opened, context=context or min(opened.purpose.limit or longest, longest))


def _open_gguf(source: str | os.PathLike[str], kind: Kind, threads: int, progress: Progress) -> Opened:
    file = open_gguf(resolve(source, progress))
    metadata, purpose = qwen3.as_published(file.metadata, purpose_of(file.metadata, file.tensors))
    family = metadata.text("general.architecture")
    if family not in DECODERS:
        if purpose.kind != "generation":  # an unknown architecture is better refused by its name
            _check_kind(source, purpose, kind)
        encoder = load_encoder(file, describe_encoder(file), Cpu.chosen(threads), progress)
        if metadata.flag(f"{KEYS}.assumed", False):
            warn(
                f"{source} does not say how to pool, so its token vectors are averaged and not normalised. "
                "If it needs another way, add its sentence-transformers files, such as modules.json."
            )
        purpose = _with_published_limit(source, metadata, purpose)
        return _encoder(encoder, metadata, purpose, file.size)
    _check_kind(source, purpose, kind)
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
    return Opened(
        _load_decoder(file, purpose, tokenizer, threads, progress), tokenizer, purpose, _DECODER_BUDGET
    )


def _encoder(model: SequenceModel, metadata: Metadata, purpose: Purpose, file_bytes: int) -> Opened:
    tokenizer = Tokenizer(metadata)
    count_weights(model, encoder_bytes(file_bytes, tokenizer.size, model.token_budget))
    return Opened(model, tokenizer, purpose, model.token_budget)


def _with_published_limit(source: str | os.PathLike[str], metadata: Metadata, purpose: Purpose) -> Purpose:
    """Copies that were made without the sentence-transformers files keep only the count of positions."""
    if f"{KEYS}.kind" in metadata and not metadata.flag(f"{KEYS}.assumed", False):
        return purpose
    name = re.sub(r"[\W_]+", "-", f"{source} {metadata.get('general.name', '')}").lower()
    limits = [limit for known, limit in _PUBLISHED_LIMITS.items() if known in name]
    return replace(purpose, limit=limits[0]) if limits else purpose


def _load_decoder(
    file: GGUFFile, purpose: Purpose, tokenizer: Tokenizer, threads: int, progress: Progress
) -> LastTokenModel:
    reranks, device = purpose.kind == "rerank", Cpu.chosen(threads)
    spec = describe_pooled(file, qwen3.answers(tokenizer, file.path.name) if reranks else ())
    batch = spec.decoder.default_batch(file.size)
    needs = estimate(spec.decoder, file.tensors, batch, batch)
    budget = state_budget(file.path.name, replace(needs, state=spec.decoder.state_bytes(1, batch)))
    with device.loading(file, spec.parts, progress=progress) as weights:
        decoder = PooledDecoder(spec, weights, device, batch=batch)
    count_weights(decoder, needs.total - needs.program)
    return LastTokenModel(decoder, budget, normalise=purpose.normalise and not reranks)


def _check_kind(source: str | os.PathLike[str], purpose: Purpose, wanted: Kind) -> None:
    if purpose.kind != wanted:
        what, way = _WHAT[purpose.kind]
        raise UnsupportedError(f"{source} is {what}, not {_WHAT[wanted][0]}. Use it with {way}.")
