"""Checks on this machine that a generated model gives the bits that it gives everywhere."""

import hashlib
import struct
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stoker.api.model import Model, load
from stoker.convert.synthetic import random_bytes, write_model
from stoker.jit.targets import available_targets

# It changes only with the engine's arithmetic, and so only between releases.
EXPECTED_DIGEST = "acf94114c7aad50e"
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
        path = Path(folder) / "generated.gguf"
        write_model(path)
        for target in available_targets():
            for threads in (1, 2, 3):
                for chunk in (_PROMPT_TOKENS, 7, 1):
                    model = load(path, threads, batch=chunk, target=target.name, progress=False)
                    yield Trial(target.name, threads, chunk, _digest(model))


def _digest(model: Model) -> str:
    """Of every logit of a prompt, and of a sampled reply with its log-probabilities."""
    prompt = random_bytes("prompt", _PROMPT_TOKENS).tolist()
    digest = hashlib.sha256(model.logits(prompt).tobytes())
    reply = model.generate(
        prompt[:20], 24, min_tokens=24, seed=1, logprobs=0, repetition_penalty=1.1, frequency_penalty=0.1
    )
    for choice in reply.logprobs:
        digest.update(struct.pack("<qd", choice.token, choice.logprob))
    return digest.hexdigest()[:16]
