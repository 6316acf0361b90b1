"""Loading a model, and asking it for text and logits."""

import os
import secrets
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stoker.api.reply import Reply
from stoker.api.tokenizer import Tokenizer
from stoker.convert.source import DEFAULT_MODEL, resolve
from stoker.engine.checks import token_ids, whole_number
from stoker.engine.engine import Engine
from stoker.engine.generation import Generation, Request
from stoker.engine.sampling import model_defaults
from stoker.errors import InputError, ModelFileError, StokerWarning, TemplateError, UnsupportedError
from stoker.files.gguf import GGUFFile, open_gguf
from stoker.jit.cores import default_threads
from stoker.jit.targets import choose_target
from stoker.jit.worker import MAX_THREADS
from stoker.kernels.tiles import TILES
from stoker.models.decoder import Decoder
from stoker.models.families import describe
from stoker.models.weights import loading_weights
from stoker.progress import Progress, progress_bar, silent
from stoker.text.stream import TextStream

if TYPE_CHECKING:
    from stoker.text.template import ChatTemplate

MAX_BATCH = 8192
TokenIds = Sequence[int] | NDArray[np.integer]


class Model:
    """A loaded model: see `stoker.load`. Threads may share one; their steps take turns."""

    def __init__(self, file: GGUFFile, engine: Engine) -> None:
        self.path = file.path
        self.metadata = file.metadata
        self.tokenizer = Tokenizer(file.metadata)
        tokens, embeddings = self.tokenizer.size, engine.decoder.vocabulary
        if tokens != embeddings:
            raise ModelFileError(f"{file.path.name} has {tokens} tokens, but embeddings for {embeddings}.")
        self.defaults = model_defaults(file.metadata)
        self._engine = engine

    @property
    def context(self) -> int:
        return self._engine.context

    @property
    def threads(self) -> int:
        return self._engine.decoder.threads

    @property
    def target(self) -> str:
        return self._engine.decoder.target.name

    @property
    def has_chat_template(self) -> bool:
        return self._template is not None

    def generate(
        self,
        prompt: str | TokenIds,
        max_tokens: int | None = None,
        *,
        min_tokens: int = 0,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        repetition_window: int | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        logit_bias: Mapping[int, float] | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        logprobs: int | None = None,
        parse_special: bool = True,
        speculate: bool = False,
    ) -> Reply:
        """Continues a text or token ids, with no chat template. A setting left at None is the model's."""
        if speculate:
            raise UnsupportedError("Stoker has no speculative decoding. Pass speculate=False.")
        sampling = self.defaults.changed(
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
            repetition_window=repetition_window,
            presence_penalty=presence_penalty,
            frequency_penalty=frequency_penalty,
            logit_bias=logit_bias,
        )
        if isinstance(prompt, str):
            prompt = self.tokenizer.encode(prompt, add_special=True, parse_special=parse_special)
        tokens = token_ids(prompt, self.tokenizer.size)
        request = Request(
            tokens,
            sampling,
            seed=secrets.randbits(32) if seed is None else seed,
            end_tokens=self.tokenizer.end_tokens,
            max_tokens=max_tokens,
            min_tokens=min_tokens,
            logprobs=logprobs,
        )
        return Reply(
            Generation(self._engine, request), TextStream(self.tokenizer, () if stop is None else stop)
        )

    def logits(self, tokens: TokenIds) -> NDArray[np.float32]:
        """Float32, one row a token: the scores of whatever follows it."""
        return self._engine.logits(token_ids(tokens, self.tokenizer.size))

    def chat_prompt(self, messages: Sequence[Mapping[str, Any]], **variables: Any) -> list[int]:
        """The messages in the model's chat template, as token ids for `generate`."""
        if self._template is None:
            raise TemplateError(f"{self.path.name} has no chat template. It can only continue raw text.")
        if "system" in variables:  # every template holds that word, but as a role
            raise InputError("Give the system prompt as a first message with the role 'system'.")
        return self._template.encode(messages, **variables)

    @cached_property
    def _template(self) -> "ChatTemplate | None":
        from stoker.text.template import ChatTemplate

        return ChatTemplate.from_metadata(self.metadata, self.tokenizer)


def load(
    source: str | os.PathLike[str] = DEFAULT_MODEL,
    threads: int | None = None,
    context: int | None = None,
    *,
    batch: int | None = None,
    kv_type: str = "F16",
    mmap: bool = True,
    mlock: bool = False,
    weight_cache: bool = False,
    target: str | None = None,
    progress: Progress | bool = True,
) -> Model:
    """Opens a GGUF file, a folder, or a hub name such as "org/repo:F16".

    `context` is the most tokens of a prompt and its reply, by default what the model was trained for;
    memory is taken only as tokens come. `batch` is the most tokens of one step. `kv_type` "Q8_0" halves
    the memory of keys and values.
    """
    threads = default_threads() if threads is None else whole_number("threads", threads, 1, MAX_THREADS)
    context = None if context is None else whole_number("context", context, 1)
    batch = None if batch is None else whole_number("batch", batch, 1, MAX_BATCH)
    if not isinstance(kv_type, str) or kv_type.upper() not in TILES:
        raise InputError(f"kv_type must be {' or '.join(TILES)}, not {kv_type!r}.")
    chosen = choose_target(target)
    with progress_bar() if progress is True else nullcontext(progress or silent) as report:
        file = open_gguf(resolve(source, report))
        spec = describe(file, context, kv_type.upper())
        context, batch = context or spec.trained_context, batch or spec.default_batch(file.size)
        with loading_weights(
            file, spec.parts, chosen, threads, mmap=mmap, mlock=mlock, cache=weight_cache, progress=report
        ) as weights:
            decoder = Decoder(spec, weights, chosen, threads=threads, batch=min(batch, context))
            model = Model(file, Engine(decoder, context))
    if context > spec.trained_context:
        warnings.warn(
            f"The context of {context} tokens is longer than the {spec.trained_context} that the model "
            "was trained for. Past those, its answers degrade.",
            StokerWarning,
            stacklevel=2,
        )
    return model
