"""Turns messages into a model's prompt, with the chat template that its file carries."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import jinja2

from stoker.errors import StokerError, TemplateError, warn
from stoker.files.metadata import Metadata
from stoker.text.quoting import PromptTokenizer
from stoker.text.templates.conversation import Conversation
from stoker.text.templates.glm_turns import as_glm_reads
from stoker.text.templates.jinja import authorship
from stoker.text.templates.jinja.budget import BUDGET, Budget, LimitError
from stoker.text.templates.jinja.sandbox import compile_template
from stoker.text.templates.listed_calls import with_listed_calls
from stoker.text.tokenizers.tokenizer import Tokenizer, check_text
from stoker.text.tools.dialects.glm import Glm

_KEY = "tokenizer.chat_template"
_MAX_CAUSE = 300


class ChatTemplate:
    """The source is not trusted: it runs in a sandbox, within limits. Threads may share one."""

    def __init__(self, source: str, tokenizer: Tokenizer, *, tool_source: str | None = None) -> None:
        """Some models have a second template, `tool_source`, for conversations with tools."""
        check_text(source, "A chat template")
        self.source = source
        self.tool_source = tool_source or source
        self._tokenizer = PromptTokenizer(tokenizer)
        self.marker_tokens = self._tokenizer.marker_tokens
        self._for_tools = ChatTemplate(tool_source, tokenizer) if tool_source else None
        with _failures("cannot be read"):
            self._template = compile_template(source)
        named = {
            "bos": tokenizer.bos,
            "eos": tokenizer.eos,
            "unk": tokenizer.unknown,
            "pad": tokenizer.padding,
        }
        self._token_names = {
            f"{name}_token": authorship.written(tokenizer.piece(token).decode(errors="replace"))
            for name, token in named.items()
            if token is not None
        }

    @classmethod
    def from_metadata(cls, metadata: Metadata, tokenizer: Tokenizer) -> Self | None:
        source = metadata.text(_KEY, "")
        return cls(source, tokenizer, tool_source=metadata.text(f"{_KEY}.tool_use", "")) if source else None

    def render(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        add_generation_prompt: bool = True,
        **variables: Any,
    ) -> str:
        """The prompt as text, for showing. Only `encode` can tell a quoted marker from a real one."""
        return authorship.plain(self.write(self.read(messages, tools, variables), add_generation_prompt))

    def encode(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        add_generation_prompt: bool = True,
        **variables: Any,
    ) -> list[int]:
        """The prompt's tokens. Only the template's own text becomes control tokens and markers."""
        return self.tokens_of(self.write(self.read(messages, tools, variables), add_generation_prompt))

    def read(self, messages: object, tools: object, variables: Mapping[str, object]) -> Conversation:
        conversation = Conversation(messages, tools, variables)
        for message in conversation.messages:
            if (
                message["role"] == "assistant"
                and self._tokenizer.visible
                and isinstance(text := message.get("content"), str)
            ):
                message["content"] = authorship.with_shadow(text, self._tokenizer.own_markers(text))
        return conversation

    def tokens_of(self, text: str, is_start: bool = True) -> list[int]:
        """Of what `write` gave."""
        tokens = self._tokenizer.encode_mixed(authorship.plain(text), authorship.shadow(text))
        return self._tokenizer.with_bos(tokens) if is_start else tokens

    def write(self, conversation: Conversation, add_generation_prompt: bool, *, warns: bool = True) -> str:
        """The prompt, as a string that knows which of its characters are the template's."""
        if conversation.tools is not None and self._for_tools:
            return self._for_tools.write(conversation, add_generation_prompt, warns=warns)
        if Glm().suits(self.source):
            conversation = as_glm_reads(conversation, self.source)
        conversation = with_listed_calls(conversation, self.source)
        for name in conversation.optional_parts() if warns else ():
            if name not in self.source:
                warn(f"The chat template has no place for {name}, so the model will not see that.")
        messages = conversation.messages
        if "['text']" in self.source and "string" not in self.source:  # it reads only lists of parts
            messages = [each | {"content": _as_parts(each.get("content", ""))} for each in messages]
        values = {
            **self._token_names,
            "documents": None,
            **conversation.variables,
            "tools": conversation.tools,
            "add_generation_prompt": bool(add_generation_prompt),
        }
        previous = BUDGET.set(Budget(conversation.size, len(messages)))
        try:
            try:
                return self._run({**values, "messages": messages})
            except TemplateError as error:
                if isinstance(error, LimitError) or all("content" in message for message in messages):
                    raise
            # A tool call has no content, and many templates take only a string there.
            return self._run({**values, "messages": [{"content": "", **message} for message in messages]})
        finally:
            BUDGET.reset(previous)

    def _run(self, values: dict[str, Any]) -> str:
        with _failures("fails on these messages"):
            return self._template.render(values)


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


@contextmanager
def _failures(what: str) -> Iterator[None]:
    """A template is a program, so it can raise anything."""
    try:
        yield
    except StokerError:
        raise
    except (RecursionError, MemoryError) as error:  # Python's parser reports deep nesting as either.
        raise LimitError("it is nested too deeply") from error
    except jinja2.TemplateSyntaxError as error:
        cause = f"line {error.lineno}: {error.message}"
        raise TemplateError(f"The chat template {what}: {cause[:_MAX_CAUSE]}") from error
    except Exception as error:
        raise TemplateError(f"The chat template {what}: {str(error)[:_MAX_CAUSE]}") from error
