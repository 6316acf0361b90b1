"""What the requests share: strict fields, limits on their texts, and errors that name a field."""

import re
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from stoker.api.retrieval.feeding import Cuts
from stoker.errors import ContextError, InputError
from stoker.server.errors import ApiError

# The whole of a text is tokenized to count its cut, and a query is tokenized with each of its documents.
LONGEST_TEXT, LONGEST_QUERY = 1 << 20, 1 << 16


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    model: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """Many clients write null for what was not set."""
        if isinstance(given, dict):
            return {name: value for name, value in given.items() if value is not None}
        return given


def check_count(field: str, count: int, most: int) -> None:
    if count > most:
        raise ApiError(
            413,
            f"{field} has {count:,} entries, and the limit is {most:,}. Send them in several requests.",
            param=field,
            code="too_many_documents",
        )


def check_length(field: str, text: Sized, most: int = LONGEST_TEXT) -> None:
    if len(text) > most:
        unit = "characters" if isinstance(text, str) else "tokens"
        raise ApiError(
            413,
            f"{field} has {len(text):,} {unit}, and the limit is {most:,}. Split it.",
            param=field,
            code="text_too_long",
        )


def check_texts(field: str, texts: Sequence[Sized], most: int) -> None:
    check_count(field, len(texts), most)
    for index, text in enumerate(texts):
        check_length(f"{field}[{index}]", text)


@contextmanager
def naming(fields: Mapping[str, str], otherwise: str, *, too_long: int = 400) -> Iterator[None]:
    """The library's errors begin with its own name for an input. `fields` has the request's name for each."""
    try:
        yield
    except InputError as error:
        field, message = otherwise, f"{otherwise}: {error}"
        for name, own in fields.items():
            if found := re.match(rf"{re.escape(name)}(\[\d+\])?", str(error)):
                field = own + (found[1] or "")
                message = field + str(error)[found.end() :]
        if isinstance(error, ContextError):
            message += " Shorten it, or let the request truncate."
            raise ApiError(too_long, message, param=field, code="context_length_exceeded") from None
        raise ApiError(400, message, param=field) from None


def cut_warnings(noun: str, context: int, cuts: Sequence[int]) -> list[str]:
    message = Cuts(noun, context, len(cuts), sum(map(bool, cuts)), sum(cuts)).message
    return [message] if any(cuts) else []
