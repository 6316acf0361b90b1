"""Checks on this machine that generated models give the bits that they give everywhere."""

import hashlib
import itertools
import os
import struct
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stoker.api.devices import find_gpu, gpus
from stoker.api.loading import load
from stoker.api.model import Model
from stoker.devices.cpu.device import Cpu
from stoker.devices.cpu.targets import available_targets, choose_target
from stoker.devices.cpu.targets.base import Target
from stoker.devices.placement import Placement
from stoker.errors import DeviceError, warn
from stoker.families import describe_encoder
from stoker.files.gguf import open_gguf
from stoker.measure.synthetic import GENERATED_FAMILIES, random_bytes, write_model
from stoker.measure.synthetic_encoder import write_encoder
from stoker.models.device import EXPECTED_DIGEST
from stoker.models.encoder import load_encoder
from stoker.models.sequences import Item, SequenceModel
from stoker.options import KV_TYPES, Loading
from stoker.progress import silent

_PROMPT_TOKENS = 270  # into the second of attention's stretches
_TEXT_TOKENS = (1, 5, 17, 40, 70)


@dataclass(frozen=True)
class Trial:
    target: str
    threads: int
    chunk: int  # tokens a step
    digest: str

    @property
    def passed(self) -> bool:
        return self.digest == EXPECTED_DIGEST


def trials() -> Iterator[Trial]:
    with tempfile.TemporaryDirectory(prefix="stoker-selftest-") as name:
        write_models(folder := Path(name))
        for target, threads, chunk in itertools.product(
            available_targets(), (1, 2, 3), (_PROMPT_TOKENS, 7, 1)
        ):
            # Or the portable target would pass in the name of one that failed its first check.
            usable = choose_target(target.name) == target
            yield Trial(
                target.name, threads, chunk, digest(folder, target, threads, chunk) if usable else "unusable"
            )
        yield from _gpu_trials(folder)


def _gpu_trials(folder: Path) -> Iterator[Trial]:
    """Whole, in tiles and a few tokens at a time; and with only its last layer."""
    try:
        found = [] if os.environ.get("STOKER_DEVICE") == "cpu" else gpus()
    except DeviceError:
        return
    for gpu, (chunk, layers) in itertools.product(found, ((_PROMPT_TOKENS, None), (5, None), (40, 1))):
        try:
            result = digest(folder, choose_target(), 1, chunk, gpu.label, layers)
        except DeviceError as error:
            warn(str(error))
            result = "unusable"
        yield Trial(gpu.label, 1, chunk, result)


def write_models(folder: Path) -> None:
    for family in GENERATED_FAMILIES:
        write_model(folder / f"{family}.gguf", family=family)
    write_encoder(folder / "embedder.gguf", reranks=False)
    write_encoder(folder / "reranker.gguf", reranks=True)


def digest(
    folder: Path, target: Target, threads: int, chunk: int, device: str = "cpu", layers: int | None = None
) -> str:
    """Of what the models in a folder compute."""
    results = hashlib.sha256()
    for family, kv_type in zip(GENERATED_FAMILIES, itertools.cycle(KV_TYPES)):
        path = folder / f"{family}.gguf"
        model = load(
            path,
            threads,
            batch=chunk,
            kv_type=kv_type,
            target=target.name,
            device=device,
            gpu_layers=layers,
            progress=False,
        )
        results.update(_results(model))
    for name in ("embedder", "reranker"):
        file = open_gguf(folder / f"{name}.gguf")
        spec, cpu = describe_encoder(file), Cpu(target, threads)
        offer = find_gpu(cpu, Loading(device=device), silent)
        placement = Placement.whole(spec.parts, file.size, spec.embeddings.words)
        encoder = load_encoder(file, spec, offer.device(placement) if offer else cpu)
        results.update(_encoded(encoder, chunk))
    return results.hexdigest()[:16]


def _results(model: Model) -> bytes:
    """Every logit of a prompt, and a sampled reply with its log-probabilities."""
    prompt = random_bytes("prompt", _PROMPT_TOKENS).tolist()
    reply = model.generate(
        prompt[:20], 24, min_tokens=24, seed=1, logprobs=0, repetition_penalty=1.1, frequency_penalty=0.1
    )
    choices = (struct.pack("<qd", choice.token, choice.logprob) for choice in reply.logprobs)
    return b"".join([*choices, model.logits(prompt).tobytes()])


def _encoded(encoder: SequenceModel, at_once: int) -> bytes:
    items = [
        Item(random_bytes(f"text of {n}", n).tolist(), [2 * place // n for place in range(n)])
        for n in _TEXT_TOKENS
    ]
    return b"".join(encoder.run(items[i : i + at_once]).tobytes() for i in range(0, len(items), at_once))
