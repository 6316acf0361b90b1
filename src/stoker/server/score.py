"""Vectors, scores and tokens in any protocol: limits on texts, errors that name a field, and long answers."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json
from starlette.responses import Response

from stoker.api.retrieval.feeding import Cuts
from stoker.errors import ContextError, InputError
from stoker.server.errors import ApiError
from stoker.server.fields import Fields
from stoker.server.work import Call

if TYPE_CHECKING:
    from stoker import Reranker, Scored

# The whole of a text is tokenized to count its cut, and a query is tokenized with each of its documents.
LONGEST_TEXT, LONGEST_QUERY = 1 << 20, 1 << 16
_ENTRIES = 128


class Body(Fields):
    model: str | None = None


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


def score(
    reranker: "Reranker",
    query: str,
    texts: Sequence[str],
    field: str,
    instruction: str | None,
    *,
    truncate: bool,
    too_long: int = 400,
) -> list["Scored"]:
    """In the texts' order. `field` is their name in the request, and `too_long` the status of a refusal."""
    with naming({"The query": "query"}, "instruction"):
        results = reranker.stream(
            query, texts, instruction=instruction, too_long="cut" if truncate else "refuse"
        )
    with naming({"documents": field}, "query", too_long=too_long):
        return list(results)


def shortened(vector: NDArray[np.float32], width: int) -> NDArray[np.float32]:
    """Its first values, at length 1. An exact sum gives the same bits on any CPU."""
    wide = vector[:width].astype(np.float64)
    return (wide / (math.sqrt(math.fsum((wide * wide).tolist())) or 1)).astype(np.float32)


async def respond(call: Call, answer: Callable[[], object]) -> Response:
    """The answer is made and written off the event loop."""
    content = await call.run(lambda: b"".join(_pieces(answer())))
    return Response(content, media_type="application/json")


def _pieces(value: object) -> Iterator[bytes]:
    """A long list is written a part at a time, for meanwhile no other thread can run Python."""
    if isinstance(value, dict) and value:
        for place, (key, entry) in enumerate(value.items()):
            yield (b"," if place else b"{") + to_json(key) + b":"
            yield from _pieces(entry)
        yield b"}"
    elif isinstance(value, list) and value:
        for start in range(0, len(value), _ENTRIES):
            yield (b"," if start else b"[") + to_json(value[start : start + _ENTRIES])[1:-1]
        yield b"]"
    else:
        yield to_json(value)
