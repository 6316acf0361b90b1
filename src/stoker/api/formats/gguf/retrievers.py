"""Opening a GGUF model that embeds, reranks or classifies."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from stoker.api.devices import Offer, Retreating, find_gpu
from stoker.api.formats.opened import Retriever, check_kind, opened_encoder, with_published_limit
from stoker.api.memory import encoder_bytes, estimate, state_budget
from stoker.checks import thread_count
from stoker.devices.cpu.device import Cpu
from stoker.devices.placement import USUAL_CONTEXT, Placement, Placer
from stoker.engine.cache.commons import count_weights
from stoker.engine.last_token import LastTokenModel
from stoker.engine.longrope import engine_of
from stoker.errors import DeviceError, UnsupportedError, warn
from stoker.families import DECODERS, ENCODERS, describe_encoder, restated
from stoker.families.pooled import describe_pooled
from stoker.families.qwens import qwen3_retrieval as qwen3
from stoker.files.gguf import GGUFFile, open_gguf
from stoker.models.device import Device
from stoker.models.encoder import BEST_BATCH, load_encoder
from stoker.models.pooled import PooledDecoder
from stoker.models.reading.keys import Keys
from stoker.models.reading.scaling import longest_short
from stoker.models.sequences import KEYS, Kind, Purpose, SequenceModel, purpose_of
from stoker.options import Loading
from stoker.progress import Progress, silent
from stoker.sources.resolving import resolve
from stoker.text.tokenizers.tokenizer import Tokenizer

_DECODER_BUDGET = 2048  # tokens that another caller may have to wait for


def open_retriever(
    source: str | os.PathLike[str], kind: Kind, options: Loading, progress: Progress
) -> Retriever:
    cpu = Cpu.chosen(thread_count(options.threads))
    offer = find_gpu(cpu, options, progress)
    file = restated(open_gguf(resolve(source, progress)))
    metadata, purpose = qwen3.as_published(file.metadata, purpose_of(file.metadata, file.tensors))
    family = metadata.text("general.architecture")
    if family not in DECODERS:
        if purpose.kind != "generation":  # an unknown architecture is better refused by its name
            check_kind(source, purpose, kind)
        encoder = _on_either(partial(_load_encoder, file, cpu), offer, progress)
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
    decoder = _on_either(partial(_load_decoder, file, purpose, tokenizer, cpu), offer, progress)
    return Retriever(decoder, tokenizer, purpose, _DECODER_BUDGET)


def _on_either(
    load: Callable[[Offer | None, Progress], SequenceModel], offer: Offer | None, progress: Progress
) -> SequenceModel:
    if offer:
        try:
            return Retreating(load(offer, progress), offer, partial(load, None, silent))
        except DeviceError as error:
            offer.give_up(error)
    return load(None, progress)


def _load_encoder(file: GGUFFile, cpu: Cpu, offer: Offer | None, progress: Progress) -> SequenceModel:
    spec = describe_encoder(file)
    if not offer:
        return load_encoder(file, spec, cpu, progress)
    nbytes = encoder_bytes(file.size, 0, max(spec.longest, BEST_BATCH))
    placement = offer.for_encoder(file.path.name, Placement.whole(spec.parts, nbytes, spec.embeddings.words))
    return load_encoder(file, spec, offer.device(placement), progress)


def _load_decoder(
    file: GGUFFile, purpose: Purpose, tokenizer: Tokenizer, cpu: Cpu, offer: Offer | None, progress: Progress
) -> LastTokenModel:
    reranks = purpose.kind == "rerank"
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
    device: Device = cpu
    if offer:
        placer = Placer(
            spec.decoder, file.tensors, min(context, USUAL_CONTEXT), batch, needs.buffers, spec.answers
        )
        if placement := offer.for_decoder(file.path.name, placer, Loading()):
            device, budget = offer.device(placement), min(budget, offer.state_room(placement))
    with device.loading(file, parts, progress=progress) as weights:
        decoders = [PooledDecoder(each, weights, device, batch=batch) for each in specs]
    engine = engine_of(decoders, short, context, budget)
    count_weights(decoders[0], needs.total - needs.program)
    return LastTokenModel(engine, budget, normalise=purpose.normalise and not reranks)
