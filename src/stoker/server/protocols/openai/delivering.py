"""Gives one of OpenAI's answers over HTTP, whole or as a stream."""

import json
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from fastapi import Response

from stoker.server.http.streaming import EventStream, sse
from stoker.server.protocols.openai.answers import Answer, Occasion
from stoker.server.protocols.openai.sampling import Sampled
from stoker.server.work import Call

_Request = TypeVar("_Request", bound=Sampled)
_Answer = TypeVar("_Answer", bound=Answer)


async def begin(
    call: Call, body: object, shape: type[_Request], kind: Callable[[_Request, Occasion], _Answer]
) -> tuple[_Request, _Answer]:
    """Refuses what it can before a stream starts. A long history takes long to check, so a thread does it."""

    def work() -> tuple[_Request, _Answer]:
        request = shape.model_validate(body)
        lease, most = call.hold("chat", request.model), call.service.limits.choices
        now = int(time.time())
        occasion = Occasion(lease.model, lease.name, call.id, now, most, call.watch, lambda: call.ended)
        return request, kind(request, occasion)

    return await call.run(work)


async def whole(call: Call, answer: Answer) -> Response:
    return Response(await call.run(lambda: json.dumps(answer.whole())), media_type="application/json")


def chunked(call: Call, answer: Answer) -> Response:
    def events() -> Iterator[bytes]:
        yield from map(sse, answer.events())
        yield sse("[DONE]")

    return EventStream(call, events())
