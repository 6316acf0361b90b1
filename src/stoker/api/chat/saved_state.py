"""A conversation's KV state: what is worth saving, and whether a saved one is this model's."""

import zlib
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from io import BufferedReader
from typing import Any

import numpy as np

import stoker
from stoker.api.chat.prompts import Prompts
from stoker.api.chat.saved_file import IncomingState, OutgoingState
from stoker.api.chat.turns import Turn
from stoker.api.internals import Internals
from stoker.engine.prompt import Prompt
from stoker.errors import StokerError, warn
from stoker.models import device
from stoker.models.device import Bytes
from stoker.options import Sampling
from stoker.text.templates.pictures import start_of
from stoker.text.turn import Layout

_MOST_TOPPED_UP = 1024  # tokens that a save computes, or as many as the cache already has


class _DamageError(Exception):
    pass


def state_to_save(prompts: Prompts, turns: Sequence[Turn]) -> OutgoingState | None:
    model, tokens = prompts.model, _next_start(prompts, turns)
    if not model.engine.saves_state:
        message = f"A model's state in {model.engine.target_name} cannot be saved, so only the messages are."
        warn(message)
        return None
    if not tokens or not model.runner.batcher.cache.limit or prompts.settings.get("cache") is False:
        return None
    length, pages = model.dump_state(model.asker.prompt(tokens))
    # A window or a recurrence goes on only from a snapshot, and the last may lie before the last reply.
    if 0 < len(tokens) - length <= max(length, _MOST_TOPPED_UP) and len(tokens) < prompts.context:
        with suppress(StokerError):  # the messages must be saved regardless
            list(model.asker.ask(tokens, 1, Sampling(temperature=0), {}, Layout()))
        length, pages = model.dump_state(model.asker.prompt(tokens))
    return (
        OutgoingState(_label(model, model.asker.prompt(start_of(tokens, length))), pages) if length else None
    )


def restore_state(prompts: Prompts, turns: Sequence[Turn], state: IncomingState) -> str | None:
    """Gives the state to the model's prefix cache, or says why not."""
    model, length = prompts.model, state.label.get("length")
    if not model.engine.saves_state:
        return f"A model in {model.engine.target_name} cannot use a saved state"
    if type(length) is not int or length < 1 or (extent := state.extent()) is None:
        return "The saved state is damaged or cut short"
    prompt = model.asker.prompt(start_of(_next_start(prompts, turns), length))
    ours = _label(model, prompt)
    for key, origin in (
        ("arithmetic", "by another release of Stoker"),
        ("kv_type", "with another KV type"),
        ("rope", "with another model, or for a context with other RoPE factors"),
        ("model", "with another model"),
        ("adapter", "with another LoRA adapter or scale"),
        ("tokens", "for another prompt (its template, tools or date differ, or more turns fit now)"),
    ):
        if state.label.get(key) != ours.get(key):
            return f"The saved state was made {origin}"
    if length != len(prompt) or length > prompts.context:
        return f"The saved state has {length} tokens, and does not fit {model.engine.capacity_name}"
    try:
        with ThreadPoolExecutor(1) as checker:
            model.load_state(prompt, _PageReader(state.file, *extent, checker).fill)
    except _DamageError:
        return "The saved state is damaged"
    return None


class _PageReader:
    """Reads straight into a page while another thread checks the one before. The last `fill` judges all."""

    def __init__(self, file: BufferedReader, size: int, checksum: int, checker: ThreadPoolExecutor) -> None:
        self._file, self._left, self._expected, self._checker = file, size, checksum, checker
        self._checksum: Future[int] = checker.submit(int)

    def fill(self, page: Bytes) -> None:
        if self._file.readinto(page.data) != page.nbytes:
            raise _DamageError
        self._left -= page.nbytes
        self._checksum = self._checker.submit(zlib.crc32, page.data, self._checksum.result())
        if self._left <= 0 and self._checksum.result() != self._expected:
            raise _DamageError


def _next_start(prompts: Prompts, turns: Sequence[Turn]) -> list[int]:
    try:
        return prompts.next_start(turns) if turns else []
    except StokerError:  # the next reply will say so
        return []


def _label(model: Internals, prompt: Prompt) -> dict[str, Any]:
    metadata = (
        repr((key, value.tolist() if isinstance(value, np.ndarray) else value))
        for key, value in sorted(model.metadata.items())
        if not key.startswith(("tokenizer.", "split."))  # the label has the tokens themselves
    )
    return {
        "length": len(prompt),
        "tokens": prompt.digest(),
        **({"adapter": prompt.adapter} if prompt.adapter else {}),
        "arithmetic": f"{stoker.__version__} {device.EXPECTED_DIGEST}",
        **model.engine.state_label("".join(metadata).encode()),
    }
