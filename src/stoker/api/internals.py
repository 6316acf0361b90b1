"""What lies behind a `Model`, for chats, libraries, measurements and batch jobs."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from stoker.api.asker import Asker
from stoker.api.tokenizer import Tokenizer
from stoker.engine.engine import Engine
from stoker.engine.prompt import Prompt
from stoker.engine.requests.batcher import Batcher
from stoker.engine.requests.runner import Runner
from stoker.engine.speculation import DraftModel
from stoker.errors import InputError, ModelFileError, TemplateError
from stoker.files.metadata import Metadata
from stoker.models.device import Bytes

if TYPE_CHECKING:
    from stoker.text.templates.prompter import Prompter
    from stoker.text.templates.template import ChatTemplate


class Internals:
    def __init__(
        self, path: Path, metadata: Metadata, engine: Engine, cache_memory: int, draft: "Internals | None"
    ) -> None:
        self.path = path
        self.metadata = metadata
        self.tokenizer = Tokenizer(metadata)
        tokens, embeddings = self.tokenizer.size, engine.decoder.vocabulary
        if tokens != embeddings:
            raise ModelFileError(f"{path.name} has {tokens} tokens, but embeddings for {embeddings}.")
        self.engine = engine
        if draft:
            _check_same_tokens(self, draft)
        drafts = DraftModel(draft.engine, engine, min(cache_memory, 1)) if draft else None
        self.runner = Runner(Batcher(engine, cache_memory, drafts))
        self.asker = Asker(self.tokenizer, self.runner)

    def dump_state(self, prompt: Prompt) -> tuple[int, Iterator[Bytes]]:
        """For how many of the first tokens the prefix cache has state, and that state's pages."""
        self.runner.settle()
        stream = self.runner.batcher.cache.find(prompt).stream
        return (stream.length, stream.dump()) if stream else (0, iter(()))

    def load_state(self, prompt: Prompt, fill: Callable[[Bytes], None]) -> None:
        """Gives the prefix cache this prompt's state. `fill` writes each dumped page, or raises."""
        self.make_room(len(prompt))
        stream = self.engine.stream()
        stream.load(len(prompt), fill)
        self.runner.batcher.cache.add(prompt, stream)

    def make_room(self, length: int) -> None:
        self.engine.check_fits(length)
        self.runner.batcher.make_room(length)

    @cached_property
    def prompter(self) -> "Prompter":
        from stoker.text.templates.prompter import Prompter

        if self.template is None:
            raise TemplateError(f"{self.path.name} has no chat template. It can only continue raw text.")
        return Prompter(self.template)

    @cached_property
    def template(self) -> "ChatTemplate | None":
        from stoker.text.templates.template import ChatTemplate

        return ChatTemplate.from_metadata(self.metadata, self.tokenizer)


def _check_same_tokens(model: Internals, draft: Internals) -> None:
    """Sizes of one family may differ in the padding at the end."""
    ours, theirs = (each.metadata.texts("tokenizer.ggml.tokens") for each in (model, draft))
    different = sum(a != b for a, b in zip(ours, theirs, strict=False)) + abs(len(ours) - len(theirs))
    if different > len(ours) // 100:
        raise InputError(
            f"{draft.path.name} cannot draft for {model.path.name}: {different:,} of their tokens differ. "
            "Use a smaller model of the same family."
        )
