"""Images among a message's parts: carried past the template as marks, and then made into tokens."""

import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from stoker.errors import InputError, TemplateError
from stoker.text.templates.jinja import authorship

MOST_IMAGES = 256
_KINDS = ("image_url", "image", "input_image")


class Laid(NamedTuple):
    """An image in a prompt. A text goes before each run of tokens, and one after the last."""

    texts: Sequence[str]
    runs: Sequence[tuple[list[int], Any]]  # its placeholders, and what stands for their embeddings
    trims_text: bool
    joins_role: bool


class Reader(Protocol):
    def lay(self, image: object) -> Laid: ...


class Illustrated(list[int]):
    """A prompt's tokens, and where each of its images' runs starts."""

    def __init__(self, tokens: Sequence[int] = (), runs: Sequence[tuple[int, Any]] = ()) -> None:
        super().__init__(tokens)
        self.runs = list(runs)


def start_of(tokens: list[int], length: int) -> list[int]:
    return Illustrated(tokens[:length], tokens.runs) if isinstance(tokens, Illustrated) else tokens[:length]


def image_in(part: object) -> object:
    """None unless the part is one, in OpenAI's shapes or in that of transformers."""
    if not isinstance(part, Mapping) or part.get("type") not in _KINDS:
        return None
    given = next((part[key] for key in ("image_url", "image", "url") if part.get(key) is not None), "")
    return given.get("url") or "" if isinstance(given, Mapping) else given


def words_of(message: Mapping[str, Any]) -> str:
    """Its text, without its images."""
    content = message.get("content") or ""
    return (
        content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)
    )


class Pictures:
    """Of one prompt."""

    def __init__(self, reader: Reader | None) -> None:
        self._reader, self._mark = reader, secrets.token_hex(16)
        self._laid: list[Laid] = []

    def marked(self, messages: object) -> object:
        """Whatever is no list of messages is left for the template to refuse."""
        return list(map(self._marked, messages)) if isinstance(messages, list | tuple) else messages

    def tokens(self, prompt: str, encode: Callable[[str, bool], list[int]]) -> list[int]:
        """`encode` is told whether its text begins the prompt."""
        if not self._laid:
            return encode(prompt, True)
        marks = list(re.finditer(rf"!{self._mark}(\d+)!", prompt))
        if sorted(int(mark[1]) for mark in marks) != list(range(len(self._laid))):
            raise TemplateError("With these messages, the chat template leaves out an image, or repeats one.")
        tokens, waiting, position = Illustrated(), list[str](), 0
        for mark in marks:
            laid, stop = self._laid[int(mark[1])], mark.start()
            stop -= laid.joins_role and authorship.shadow(prompt).endswith(": ", position, stop)
            waiting.append(authorship.between(prompt, position, stop))
            for text, (placeholders, view) in zip(laid.texts, laid.runs, strict=False):
                tokens += encode(authorship.join([*waiting, authorship.written(text)]), not tokens)
                tokens.runs.append((len(tokens), view))
                tokens += placeholders
                waiting = []
            waiting, position = [authorship.written(laid.texts[-1])], mark.end()
        tokens += encode(
            authorship.join([*waiting, authorship.between(prompt, position, len(prompt))]), False
        )
        return tokens

    def _marked(self, message: object) -> object:
        parts = message.get("content") if isinstance(message, Mapping) else None
        if not isinstance(message, Mapping) or not isinstance(parts, list | tuple):
            return message
        images = [image_in(part) for part in parts]
        if all(image is None for image in images):
            return message
        marks = [None if image is None else self._take(image) for image in images]
        pieces = []
        for place, (part, mark) in enumerate(zip(parts, marks, strict=True)):
            text = part.get("text") if isinstance(part, Mapping) else None
            if mark:
                pieces.append(mark)
            elif isinstance(text, str):
                gap = "\n" * bool(place and not marks[place - 1])
                pieces.append(gap + (text.strip() if self._laid[-1].trims_text else text))
            else:
                raise InputError("A message has a part that is neither text nor an image.")
        return {**message, "content": "".join(pieces)}

    def _take(self, image: object) -> str:
        if self._reader is None:
            raise InputError("A message has an image, and the model reads only text.")
        if len(self._laid) == MOST_IMAGES:
            raise InputError(f"The messages have more than {MOST_IMAGES} images.")
        self._laid.append(self._reader.lay(image))
        return f"!{self._mark}{len(self._laid) - 1}!"
