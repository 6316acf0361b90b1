"""Checks on this machine that generated models give the bits that they give everywhere."""

import hashlib
import itertools
import struct
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stoker.api.loading import load
from stoker.api.model import Model
from stoker.convert.synthetic import GENERATED_FAMILIES, random_bytes, write_model
from stoker.jit.targets import available_targets
from stoker.kernels.tiles import TILES

# It changes only with the engine's arithmetic, and so only between releases.
EXPECTED_DIGEST = "7b80500b6046c2ca"
_PROMPT_TOKENS = 150  # over three KV pages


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
    with tempfile.TemporaryDirectory(prefix="stoker-selftest-") as folder:
        paths = {family: Path(folder) / f"{family}.gguf" for family in GENERATED_FAMILIES}
        for family, path in paths.items():
            write_model(path, family=family)
        for target, threads, chunk in itertools.product(
            available_targets(), (1, 2, 3), (_PROMPT_TOKENS, 7, 1)
        ):
            digest = hashlib.sha256()
            for path, kv_type in zip(paths.values(), itertools.cycle(TILES)):
                model = load(path, threads, batch=chunk, kv_type=kv_type, target=target.name, progress=False)
                digest.update(_results(model))
            yield Trial(target.name, threads, chunk, digest.hexdigest()[:16])


def _results(model: Model) -> bytes:
    """Every logit of a prompt, and a sampled reply with its log-probabilities."""
    prompt = random_bytes("prompt", _PROMPT_TOKENS).tolist()
    reply = model.generate(
        prompt[:20], 24, min_tokens=24, seed=1, logprobs=0, repetition_penalty=1.1, frequency_penalty=0.1
    )
    choices = (struct.pack("<qd", choice.token, choice.logprob) for choice in reply.logprobs)
    return b"".join([*choices, model.logits(prompt).tobytes()])
