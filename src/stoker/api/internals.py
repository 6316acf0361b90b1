"""What lies behind a `Model`, for chats, libraries, measurements and batch jobs."""

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from stoker.api.asker import Asker
from stoker.api.eyes import Eyes
from stoker.api.formats.opened import Writer
from stoker.api.guessing import differing_tokens
from stoker.api.tokenizer import Tokenizer
from stoker.engine.drafts import DraftModel
from stoker.engine.engine import Engine
from stoker.engine.prompt import Prompt
from stoker.engine.requests.batcher import Batcher
from stoker.engine.requests.runner import Runner
from stoker.errors import InputError, ModelFileError, TemplateError, UnsupportedError
from stoker.files.metadata import Metadata
from stoker.models.decoder import DecoderSpec
from stoker.models.device import Bytes, Whereabouts
from stoker.models.lora import Adapter
from stoker.options import Loading, Replying
from stoker.progress import Progress
from stoker.sources.preset import Preset
from stoker.text.infill import Infill

if TYPE_CHECKING:
    from stoker.families.vision.base import Vision
    from stoker.text.templates.prompter import Prompter
    from stoker.text.templates.template import ChatTemplate


class Internals:
    def __init__(
        self,
        opened: Writer,
        preset: Preset,
        options: Loading,
        draft: "Internals | None",
        towers: Callable[[], Iterable["Vision"]],
    ) -> None:
        path, metadata, engine = opened.path, opened.metadata, opened.engine
        self.path = path
        self.name = preset.name or path.name
        self.preset = preset
        self.metadata = metadata
        self.adapter: Adapter | None = None
        self._own_metadata = metadata
        self.tokenizer = Tokenizer(metadata)
        tokens, embeddings = self.tokenizer.size, engine.decoder.vocabulary
        if tokens != embeddings:
            raise ModelFileError(f"{path.name} has {tokens} tokens, but embeddings for {embeddings}.")
        self.engine = engine
        if draft:
            _check_same_tokens(self, draft)

        def drafting(found: Engine | None) -> DraftModel | None:
            return DraftModel(found, engine, min(options.cache_memory, 1)) if found else None

        batcher = Batcher(engine, options.cache_memory, drafting(draft.engine) if draft else opened.head)
        if find := opened.find_draft:
            batcher.find_draft = lambda: drafting(find())
        self.runner = Runner(batcher)
        self.eyes = Eyes(self.name, towers, engine, self.tokenizer, options.image_tokens)
        self.asker = Asker(self.tokenizer, self.runner, Replying().changed(**preset.settings), self.eyes)

    @property
    def whereabouts(self) -> Whereabouts:
        return self.engine.decoder.device.whereabouts

    @property
    def hardware(self) -> str:
        """What runs where, for a status line."""
        threads, offloaded = self.engine.decoder.threads, self.whereabouts.offloaded
        return (
            f"{offloaded}; " * bool(offloaded)
            + f"{self.engine.target_name}, {threads} thread{'s' * (threads > 1)}"
        )

    def adapted(self, options: Loading, progress: Progress) -> "Internals":
        """With the adapter of `options`, if any, in place of its own. The two share weights and steps."""
        from stoker.api.adapters import open_adapter
        from stoker.families.adapters.fitting import Base

        twin, decoder, metadata = copy.copy(self), self.engine.decoder, self._own_metadata
        templates: dict[str, object]
        if options.lora is None:
            adapter, templates = None, {}
        elif isinstance(decoder.spec, DecoderSpec):
            base = Base(self.path, metadata, decoder.spec)
            adapter, templates = open_adapter(options, base, decoder.device, progress)
        else:
            raise UnsupportedError("An ONNX model cannot take a LoRA adapter. Use the model's GGUF file.")
        twin.adapter, twin.asker = adapter, self.asker.adapted(adapter)
        kept = {
            key: value for key, value in metadata.items() if not key.startswith("tokenizer.chat_template")
        }
        twin.metadata = Metadata(kept | templates, metadata.origin) if templates else metadata
        for name in ("prompter", "template"):
            vars(twin).pop(name, None)
        return twin

    def with_preset(self, preset: Preset) -> "Internals":
        """In place of its own, but for the adapter and the context. The two share weights and steps."""
        twin = copy.copy(self)
        twin.preset, twin.name = preset, preset.name or self.path.name
        twin.asker = self.asker.with_defaults(Replying().changed(**preset.settings))
        for name in ("prompter", "template"):
            vars(twin).pop(name, None)
        return twin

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
            raise TemplateError(f"{self.lack_of_template()}. It can only continue raw text.")
        return Prompter(self.template, self.preset.conversation, self.eyes)

    @cached_property
    def template(self) -> "ChatTemplate | None":
        from stoker.text.templates.ollama.choosing import chosen_template

        preset = self.preset
        return chosen_template(
            self.metadata, self.tokenizer, preset.go_template, preset.renderer, preset.is_template_given
        )

    @cached_property
    def infill(self) -> Infill:
        return Infill(self.metadata, self.tokenizer, self.name)

    def lack_of_template(self) -> str:
        """The start of a sentence."""
        if renderer := self.preset.renderer:
            return f"{self.name} has no chat template, and none is known for the renderer {renderer!r:.40}"
        if self.name.startswith("sha256-"):
            return f"{self.name} has no chat template, unless you call it by its name in Ollama"
        return f"{self.name} has no chat template"


def _check_same_tokens(model: Internals, draft: Internals) -> None:
    if different := differing_tokens(model.metadata, draft.metadata):
        raise InputError(
            f"{draft.name} cannot draft for {model.name}: {different:,} of their tokens differ. "
            "Use a smaller model of the same family."
        )
