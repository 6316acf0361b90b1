"""A loaded model, and asking it for text and logits."""

import gc
import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from stoker.api.functions import Tool, described
from stoker.api.internals import Internals
from stoker.api.reply import Reply
from stoker.checks import token_ids
from stoker.engine.model_defaults import model_defaults
from stoker.errors import InputError
from stoker.options import Loading
from stoker.progress import Progress, reporting
from stoker.text.turn import Layout

if TYPE_CHECKING:
    from stoker.api.chat.chat import Chat

TokenIds = Sequence[int] | NDArray[np.integer]


@dataclass(frozen=True)
class Statistics:
    running: int
    """Replies that are in its steps."""
    waiting: int
    """Replies that wait for the next step, for a place or for memory."""
    steps: Mapping[int, int]
    """For each number of replies, how many steps had that many, since the model was loaded."""
    kv_bytes: int
    """Taken by the running replies."""
    cache_bytes: int
    """Kept by the prefix cache, which gives way to replies."""
    kv_limit: int
    """The most that `kv_bytes` may reach, given what the other models of the process take now."""


class Model:
    """A loaded model: see `stoker.load`. Threads may share one; their requests are batched."""

    def __init__(self, internals: Internals) -> None:
        self.path = internals.path
        self.metadata = internals.metadata
        self.tokenizer = internals.tokenizer
        self.defaults = model_defaults(self.metadata).changed(**internals.preset.settings)
        self._internals: Internals | None = internals
        self._replies: set[weakref.ref[Reply]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels its replies and frees its memory, but for weights that another model shares."""
        if (internals := self._internals) is None:
            return
        self._internals = None
        for reference in self._replies.copy():
            if (reply := reference()) is not None:
                reply.close()
        internals.runner.settle()
        del internals
        gc.collect()

    @property
    def internals(self) -> Internals:
        """For Stoker's own packages. It is no part of the API, and any release may change it."""
        if self._internals is None:
            raise InputError("This model is closed. Load it again.")
        return self._internals

    @property
    def context(self) -> int:
        return self.internals.engine.context

    @property
    def threads(self) -> int:
        return self.internals.engine.decoder.threads

    @property
    def target(self) -> str:
        return self.internals.engine.target_name

    @property
    def device(self) -> str:
        """Either "cpu", or the GPU that runs some or all of it, such as "opencl:0"."""
        return self.internals.whereabouts.device

    @property
    def has_chat_template(self) -> bool:
        return self.internals.template is not None

    def with_lora(
        self,
        lora: str | os.PathLike[str] | None,
        lora_scale: float | None = None,
        *,
        lora_any_base: bool = False,
        progress: Progress | bool = True,
    ) -> "Model":
        """Another model, with only this LoRA adapter, or with none. The two share weights and batches."""
        options = Loading().changed(lora=lora, lora_scale=lora_scale, lora_any_base=lora_any_base)
        with reporting(progress) as report:
            return Model(self.internals.adapted(options, report))

    def statistics(self) -> Statistics:
        """Its requests and their memory, now. Any thread may ask, and it waits for nothing."""
        batcher = self.internals.runner.batcher
        scheduler, share = batcher.scheduler, batcher.share
        waiting = len(scheduler.waiting) + len(batcher.arrivals)
        steps = dict.copy(batcher.steps)
        return Statistics(
            len(scheduler.running), waiting, steps, share.taken, batcher.cache.nbytes, max(share.room, 0)
        )

    def generate(
        self,
        prompt: str | TokenIds,
        max_tokens: int | None = None,
        *,
        parse_special: bool = True,
        **settings: Any,
    ) -> Reply:
        """Continues a text or token ids, with no chat template. A setting left at None is the model's."""
        if isinstance(prompt, str):
            prompt = self.tokenizer.encode(prompt, add_special=True, parse_special=parse_special)
        tokens = token_ids(prompt, self.tokenizer.size)
        return self._kept(self.internals.asker.ask(tokens, max_tokens, self.defaults, settings, Layout()))

    def _kept(self, reply: Reply) -> Reply:
        self._replies.add(weakref.ref(reply, self._replies.discard))
        return reply

    def respond(
        self,
        messages: Sequence[Mapping[str, Any]],
        max_tokens: int | None = None,
        *,
        tools: Sequence[Tool] | None = None,
        tool_choice: str | Mapping[str, Any] = "auto",
        parallel_tool_calls: bool = True,
        variables: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Reply:
        """The assistant's next turn, for messages in OpenAI's shape. `variables` go to the template.

        A tool may be a function, which its annotations and its docstring describe.
        """
        prompt, layout = self.internals.prompter.turn(
            messages, described(tools), tool_choice, parallel_tool_calls, variables or {}
        )
        taken = [call.get("id") for message in messages for call in message.get("tool_calls") or ()]
        return self._kept(
            self.internals.asker.ask(prompt, max_tokens, self.defaults, settings, layout, taken)
        )

    def chat(self, system: str | None = None, **options: Any) -> "Chat":
        """A conversation that keeps its history."""
        from stoker.api.chat.chat import Chat

        return Chat(self, system=system, **options)

    def logits(self, tokens: TokenIds) -> NDArray[np.float32]:
        """Float32, one row a token: the scores of whatever follows it."""
        tokens = token_ids(tokens, self.tokenizer.size)
        self.internals.make_room(len(tokens))
        return self.internals.engine.logits(tokens, self.internals.adapter)

    def chat_prompt(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        tools: Sequence[Tool] | None = None,
        add_generation_prompt: bool = True,
        **variables: Any,
    ) -> list[int]:
        """The messages in the model's chat template, as token ids: the prompt that `respond` continues."""
        return self.internals.prompter.encode(
            messages, described(tools), variables, opens=add_generation_prompt
        )[0]
