"""Opening a GGUF model that writes text."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial

from stoker.api.devices import Offer, find_gpu
from stoker.api.formats.opened import Writer
from stoker.api.guessing import drafts_on_disk, find_head
from stoker.api.memory import Needs, estimate, fits_in_memory, held_of_oversized, spare_memory, state_budget
from stoker.checks import thread_count
from stoker.devices.cpu.arena import Arena
from stoker.devices.cpu.device import Cpu
from stoker.devices.cpu.weight_cache import has_room
from stoker.devices.cpu.weights import partly_held, those_that_fit
from stoker.devices.placement import USUAL_CONTEXT, Placement, placer_of
from stoker.engine.cache.commons import count_weights
from stoker.engine.engine import Engine
from stoker.engine.heads import Head
from stoker.engine.longrope import engine_of
from stoker.errors import DeviceError, InputError, StokerError, warn
from stoker.families import describe, restated
from stoker.families.qwens import qwen3_retrieval as qwen3
from stoker.files.gguf import GGUFFile, open_gguf
from stoker.files.metadata import Metadata
from stoker.models.decoder import Decoder, DecoderSpec, Shown
from stoker.models.device import Device
from stoker.models.predictor import Predictor
from stoker.models.reading.keys import Keys
from stoker.models.reading.scaling import longest_short
from stoker.models.sequences import purpose_of
from stoker.models.weights import Weights
from stoker.options import Loading
from stoker.progress import Progress, silent
from stoker.sources.resolving import resolve
from stoker.system import storage
from stoker.system.sizes import megabytes


@contextmanager
def open_writer(
    source: str | os.PathLike[str], options: Loading, draft: Engine | None, progress: Progress
) -> Iterator[Writer]:
    """Its weights are ready once the block ends."""
    cpu = Cpu.chosen(thread_count(options.threads), options.target)
    offer = find_gpu(cpu, options, progress)
    model = _Generative(open_gguf(resolve(source, progress)), options, draft)
    if offer and (writer := model.offloaded(offer, progress)):
        yield writer
    else:
        with model.on_cpu(cpu, progress) as writer:
            yield writer


class _Generative:
    def __init__(self, stored: GGUFFile, options: Loading, draft: Engine | None) -> None:
        self._stored, file = stored, restated(stored)
        self._file, self._options, self._draft_bytes = file, options, draft.state_bytes(1) if draft else 0
        budget, kv_type = options.kv_memory or sys.maxsize, options.kv_type
        spec, self._context, self._batch, needs = _sized(
            file, options.context, options.batch, kv_type, budget
        )
        self._short = longest_short(Keys(file)) or self._context
        self._specs = [spec, describe(file, self._short, kv_type)] if self._short < self._context else [spec]
        self._parts = tuple(dict.fromkeys(part for each in self._specs for part in each.parts))
        self._needs = replace(needs, buffers=len(self._specs) * needs.buffers)

    @contextmanager
    def on_cpu(self, cpu: Cpu, progress: Progress) -> Iterator[Writer]:
        file, spec, needs = self._file, self._specs[0], self._needs
        options, held = self._mapping(needs)
        may_have_head = held is None and not self._specs[1:]
        head = find_head(file, self._stored, spec, options, progress) if may_have_head else None
        if head:
            size = Arena(head.file.tensors, head.spec.linears).size
            # Unasked, it takes at most a quarter of the memory that is left, like a draft.
            if options.draft is not None or fits_in_memory(replace(needs, weights=needs.weights + 4 * size)):
                needs = replace(needs, weights=needs.weights + size)
            else:
                head = None
        with ExitStack() as loading:
            if held is None:
                budget, weight_bytes = self._room(needs, options)
                weights = loading.enter_context(cpu.loading(file, self._parts, options, progress=progress))
            else:
                weights = loading.enter_context(cpu.loading(file, self._parts, options, progress=progress))
                sizes = those_that_fit(weights, (x for x in spec.multiplied if not x.experts), held)
                budget, weight_bytes = self._room(needs, options, sum(sizes.values()))  # before they take it
                weights = partly_held(weights, sizes)
            decoders = self._decoders(weights, cpu, head.spec.needs if head else None)
            guesser, find = None, None
            if head:
                own = loading.enter_context(
                    cpu.loading(head.file, head.spec.parts, Loading(mmap=options.mmap))
                )
                guesser = Head(Predictor(head.spec, head.ready(own), decoders[0]), cpu)
                if not options.kv_memory:
                    budget = max(int(budget * (1 - head.spec.share_of_state(spec))), needs.state)
            elif options.draft is None:
                find = partial(_draft_on_disk, file.metadata, decoders[0].step_bytes, cpu)
            engine = engine_of(decoders, self._short, self._context, budget)
            yield Writer(file.path, file.metadata, engine, weight_bytes, head=guesser, find_draft=find)

    def offloaded(self, offer: Offer, progress: Progress) -> Writer | None:
        """None if it is to run on the CPU after all."""
        placer = placer_of(self._specs[0], self._file, self._options, self._needs.buffers)
        try:
            if placement := offer.for_decoder(self._file.path.name, placer, self._options):
                return self._on_gpu(offer, placement, progress)
        except DeviceError as error:
            offer.give_up(error)
        return None

    def _on_gpu(self, offer: Offer, placement: Placement, progress: Progress) -> Writer:
        file, needs = self._file, self._needs
        if not offer.gpu.shares_memory:
            needs = replace(needs, weights=placement.left_on_cpu(file.tensors, self._parts))
        options, _ = self._mapping(needs)
        left, weight_bytes = self._room(needs, options)
        device = offer.device(placement)
        with device.loading(file, self._parts, options, progress=progress) as weights:
            decoders = self._decoders(weights, device)
        budget, share = left, placement.share_of_state(self._specs[0])
        if share and not self._options.kv_memory:
            left = left if offer.gpu.shares_memory else int(left / max(1 - share, 0.01))
            budget = max(min(left, int(offer.state_room(placement) / share)), needs.state)
        engine = engine_of(decoders, self._short, self._context, budget)
        if budget < left:
            engine.more_room = "Shorten it, or ask for that context (-c), which leaves it room on the GPU."
        if not offer.is_named:
            engine.understudy = partial(self._understudy, offer)
        return Writer(file.path, file.metadata, engine, weight_bytes, max(left - budget, 0))

    def _understudy(self, offer: Offer, error: DeviceError) -> Engine:
        offer.give_up(error)
        with self.on_cpu(offer.cpu, silent) as writer:
            return writer.engine

    def _decoders(self, weights: Weights, device: Device, shows: Shown | None = None) -> list[Decoder]:
        return [Decoder(spec, weights, device, batch=self._batch, shows=shows) for spec in self._specs]

    def _mapping(self, needs: Needs) -> tuple[Loading, int | None]:
        """Its options, and for weights that outgrow the memory, how many of their bytes may stay in it."""
        options, name = self._options, self._file.path.name
        held = held_of_oversized(needs) if options.mmap and not options.mlock else None
        if held is None or options.weight_cache:
            return options, held
        if not has_room(self._file, needs.weights):
            return options, None
        warn(
            f"{name} is larger than the memory that is left, so it is read from the disk as it runs, which "
            f"is slow. It takes {megabytes(needs.weights)} more in {storage.home()}."
        )
        return options.changed(weight_cache=True), held

    def _room(self, needs: Needs, options: Loading, held: int = 0) -> tuple[int, int]:
        """The bytes that its state may take of the system's memory, and those that the rest takes."""
        is_mapped = options.weight_cache and options.mmap and not options.mlock
        mapped = needs.weights - held if is_mapped else 0
        left = state_budget(self._file.path.name, needs, mapped=mapped)
        # A draft's state grows beside this model's.
        own = max(left * needs.state // max(needs.state + self._draft_bytes, 1), needs.state)
        return options.kv_memory or own, needs.buffers + needs.tokenizer + needs.weights - mapped


def _draft_on_disk(model: Metadata, step_bytes: int, cpu: Cpu) -> Engine | None:
    """Loads one, if it takes at most a quarter of the memory that is left."""
    with suppress(StokerError, OSError):
        for file in drafts_on_disk(model, step_bytes):
            context = min(Keys(file).size("context_length"), USUAL_CONTEXT)
            spec, _, batch, needs = _sized(file, context, None, "F16", sys.maxsize)
            nbytes = needs.weights + needs.buffers + spec.state_bytes(context, batch)
            if 4 * nbytes <= spare_memory()[0] and not longest_short(Keys(file)):
                with cpu.loading(file, spec.parts) as weights:
                    engine = Engine(Decoder(spec, weights, cpu, batch=batch), context)
                count_weights(engine, nbytes)
                return engine
    return None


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


def _warn_unless_it_generates(file: GGUFFile) -> None:
    kind = qwen3.as_published(file.metadata, purpose_of(file.metadata, file.tensors))[1].kind
    if kind != "generation":
        instead = "stoker.Reranker" if kind == "rerank" else "stoker.Embedder"
        warn(f"{file.path.name} was not made to write text. It is for {instead}.")
