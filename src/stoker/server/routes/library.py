"""Searching the library, asking it, and its documents."""

import dataclasses
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, ClassVar
from urllib.parse import unquote_to_bytes

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from stoker.library.ask.answer import Answer, CitationDelta, as_json
from stoker.library.database import LibraryLost
from stoker.server.errors import ApiError
from stoker.server.fields import Fields
from stoker.server.http.streaming import SSE, EventStream, sse
from stoker.server.protocols.sampling import Limit, Sampled
from stoker.server.shelf import Shelf
from stoker.server.work import Calling
from stoker.text.events import ReasoningDelta, TextDelta

Text = Annotated[str, Field(min_length=1, max_length=10_000, pattern=r"\S")]
_FILE = {"required": True, "content": {"application/octet-stream": {"schema": {"type": "string"}}}}


class SearchRequest(Fields):
    query: Text
    k: int = Field(5, ge=1, le=100)


class Exchange(Fields):
    question: Text
    answer: str


class AskRequest(Sampled):
    """The temperature is 0 unless it is given."""

    limits = ("max_tokens",)
    refused: ClassVar = {
        **Sampled.refused,
        **dict.fromkeys(("grammar", "json_schema"), "An answer with citations takes none. Leave it out"),
    }

    question: Text
    k: int = Field(5, ge=1, le=100, description="The most passages to read.")
    history: list[Exchange] = Field(
        [], description="The earlier questions, if this one may follow from them."
    )
    max_tokens: Limit | None = None


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    config = app.state.service.config
    if config.library is None:
        yield
        return
    app.state.shelf = shelf = Shelf(
        config.library, config.threads, config.limits.queue, config.encoder_device
    )
    with shelf.library:
        yield


async def _shelf(request: Request, call: Calling) -> AsyncIterator[Shelf]:
    shelf: Shelf | None = getattr(request.app.state, "shelf", None)
    if shelf is None:
        raise ApiError(404, "This server has no library. Start it with --library FILE.", code="no_library")
    shelf.admit(call)
    try:
        yield shelf
    except LibraryLost as error:
        raise ApiError(503, str(error), code="library_lost") from None


async def _name(name: str, request: Request) -> str:
    """The server decodes all bytes that are not UTF-8 to one character, which would make two names one."""
    try:
        unquote_to_bytes(request.scope.get("raw_path") or b"").decode()
    except UnicodeDecodeError:
        raise ApiError(
            400, "The name is not UTF-8. Percent-encode it as that: ü is %C3%BC.", param="name"
        ) from None
    return name


Name = Annotated[str, Depends(_name)]
Shelved = Annotated[Shelf, Depends(_shelf)]
router = APIRouter(tags=["Documents"], lifespan=_lifespan)
STREAMS = {"/v1/ask": SSE._replace(error=lambda body: sse({"type": "error"} | body))}


@router.post("/v1/search")
async def search(body: SearchRequest, call: Calling, shelf: Shelved) -> dict[str, Any]:
    """The passages that best match a query."""
    passages = await call.run(shelf.library.search, body.query, body.k)
    return {"results": [dataclasses.asdict(passage) for passage in passages]}


@router.post("/v1/ask")
async def ask(body: AskRequest, call: Calling, shelf: Shelved) -> Response:
    """An answer from the documents, with citations."""
    lease = await call.lease("chat", body.model)
    history = [(each.question, each.answer) for each in body.history]
    settings = body.settings(lease.model) | {"k": body.k}

    def start() -> Answer:
        answer = shelf.library.ask(body.question, lease.model, history=history, **settings)
        call.watch(answer)
        return answer

    answer = await call.run(start)
    if body.stream:
        return EventStream(call, _events(answer, lease.name))
    return JSONResponse({"model": lease.name, **await call.run(as_json, answer)})


def _events(answer: Answer, model: str) -> Iterator[bytes]:
    yield sse({"type": "passages", "passages": [dataclasses.asdict(each) for each in answer.passages]})
    cited = set()
    for event in answer.events():
        if isinstance(event, CitationDelta) and event.citation not in cited:
            cited.add(event.citation)
            yield sse({"type": "citation", "citation": dataclasses.asdict(event.citation)})
        if isinstance(event, TextDelta | ReasoningDelta):
            yield sse({"type": "text" if isinstance(event, TextDelta) else "reasoning", "text": event.text})
    yield sse({"type": "done", "model": model, **as_json(answer)})


@router.get("/v1/documents")
async def documents(call: Calling, shelf: Shelved) -> dict[str, Any]:
    return {"documents": await call.run(shelf.documents)}


@router.put("/v1/documents/{name}", openapi_extra={"requestBody": _FILE})
async def put_document(name: Name, request: Request, call: Calling, shelf: Shelved) -> dict[str, Any]:
    """Keeps and indexes the body as a file of this name, in place of any earlier one."""
    return await call.run(shelf.put, name, await request.body())


@router.delete("/v1/documents/{name}")
async def delete_document(name: Name, call: Calling, shelf: Shelved) -> dict[str, Any]:
    """Only a document that was uploaded."""
    await call.run(shelf.delete, name)
    return {"name": name, "deleted": True}
