"""A loaded model, and asking it for text and logits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stoker.api.asker import Asker
from stoker.api.reply import Reply
from stoker.api.statistics import Statistics, statistics_of
from stoker.api.tokenizer import Tokenizer
from stoker.checks import token_ids
from stoker.engine.engine import Engine
from stoker.engine.model_defaults import model_defaults
from stoker.engine.prompt import Prompt
from stoker.engine.requests.batcher import Batcher
from stoker.engine.requests.runner import Runner
from stoker.engine.speculation import DraftModel
from stoker.errors import InputError, ModelFileError, TemplateError
from stoker.files.metadata import Metadata
from stoker.models.device import Bytes
from stoker.text.turn import Layout

if TYPE_CHECKING:
    from stoker.api.chat.chat import Chat
    from stoker.text.templates.prompter import Prompter
    from stoker.text.templates.template import ChatTemplate

TokenIds = Sequence[int] | NDArray[np.integer]


class Model:
    """A loaded model: see `stoker.load`. Threads may share one; their requests are batched."""

    def __init__(
        self, path: Path, metadata: Metadata, engine: Engine, cache_memory: int, draft: "Model | None"
    ) -> None:
        self.path = path
        self.metadata = metadata
        self.tokenizer = Tokenizer(metadata)
        tokens, embeddings = self.tokenizer.size, engine.decoder.vocabulary
        if tokens != embeddings:
            raise ModelFileError(f"{path.name} has {tokens} tokens, but embeddings for {embeddings}.")
        self.defaults = model_defaults(metadata)
        self._engine = engine
        if draft:
            _check_same_tokens(self, draft)
        drafts = DraftModel(draft._engine, engine, min(cache_memory, 1)) if draft else None
        self._runner = Runner(Batcher(engine, cache_memory, drafts))
        self._asker = Asker(self.tokenizer, self._runner)

    @property
    def context(self) -> int:
        return self._engine.context

    @property
    def threads(self) -> int:
        return self._engine.decoder.threads

    @property
    def target(self) -> str:
        return self._engine.target_name

    @property
    def has_chat_template(self) -> bool:
        return self._template is not None

    def statistics(self) -> Statistics:
        """Its requests and their memory, now. Any thread may ask, and it waits for nothing."""
        return statistics_of(self._runner.batcher)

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
        return self._asker.ask(
            token_ids(prompt, self.tokenizer.size), max_tokens, self.defaults, settings, Layout()
        )

    def respond(
        self,
        messages: Sequence[Mapping[str, Any]],
        max_tokens: int | None = None,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] = "auto",
        parallel_tool_calls: bool = True,
        variables: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Reply:
        """The assistant's next turn, for messages in OpenAI's shape. `variables` go to the template."""
        prompt, layout = self._prompter.turn(
            messages, tools, tool_choice, parallel_tool_calls, variables or {}
        )
        taken = [call.get("id") for message in messages for call in message.get("tool_calls") or ()]
        return self._asker.ask(prompt, max_tokens, self.defaults, settings, layout, taken)

    def chat(self, system: str | None = None, **options: Any) -> "Chat":
        """A conversation that keeps its history."""
        from stoker.api.chat.chat import Chat

        return Chat(self, system=system, **options)

    def logits(self, tokens: TokenIds) -> NDArray[np.float32]:
        """Float32, one row a token: the scores of whatever follows it."""
        tokens = token_ids(tokens, self.tokenizer.size)
        self._make_room(len(tokens))
        return self._engine.logits(tokens)

    def chat_prompt(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        add_generation_prompt: bool = True,
        **variables: Any,
    ) -> list[int]:
        """The messages in the model's chat template, as token ids: the prompt that `respond` continues."""
        return self._prompter.encode(messages, tools, variables, opens=add_generation_prompt)[0]

    def _dump_state(self, prompt: Prompt) -> tuple[int, Iterator[Bytes]]:
        """For how many of the first tokens the prefix cache has state, and that state's pages."""
        self._runner.settle()
        stream = self._runner.batcher.cache.find(prompt).stream
        return (stream.length, stream.dump()) if stream else (0, iter(()))

    def _load_state(self, prompt: Prompt, fill: Callable[[Bytes], None]) -> None:
        """Gives the prefix cache this prompt's state. `fill` writes each dumped page, or raises."""
        self._make_room(len(prompt))
        stream = self._engine.stream()
        stream.load(len(prompt), fill)
        self._runner.batcher.cache.add(prompt, stream)

    def _make_room(self, length: int) -> None:
        self._engine.check_fits(length)
        self._runner.batcher.make_room(length)

    @cached_property
    def _prompter(self) -> "Prompter":
        from stoker.text.templates.prompter import Prompter

        if self._template is None:
            raise TemplateError(f"{self.path.name} has no chat template. It can only continue raw text.")
        return Prompter(self._template)

    @cached_property
    def _template(self) -> "ChatTemplate | None":
        from stoker.text.templates.template import ChatTemplate

        return ChatTemplate.from_metadata(self.metadata, self.tokenizer)


def _check_same_tokens(model: Model, draft: Model) -> None:
    """Sizes of one family may differ in the padding at the end."""
    ours, theirs = (each.metadata.texts("tokenizer.ggml.tokens") for each in (model, draft))
    different = sum(a != b for a, b in zip(ours, theirs, strict=False)) + abs(len(ours) - len(theirs))
    if different > len(ours) // 100:
        raise InputError(
            f"{draft.path.name} cannot draft for {model.path.name}: {different:,} of their tokens differ. "
            "Use a smaller model of the same family."
        )
