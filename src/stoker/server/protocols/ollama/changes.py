"""The routes that change the store. They have the guard of `/admin`."""

import asyncio
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, ClassVar

from fastapi import APIRouter, Path, Request, Response
from pydantic import Field

import stoker
from stoker.errors import StokerError
from stoker.progress import Progress
from stoker.server.errors import ApiError, Json
from stoker.server.fields import Fields
from stoker.server.http.bodies import pieces
from stoker.server.http.streaming import EventStream, json_line
from stoker.server.protocols.ollama.pulling import pulled_elsewhere
from stoker.server.protocols.ollama.reporting import reports_of
from stoker.server.protocols.ollama.requests import Message, Named
from stoker.server.score import respond
from stoker.server.work import Call, Calling
from stoker.sources import recipes
from stoker.sources.store import catalog, creating, removing, uploads

PATHS = r"/api/(pull|push|create|copy|delete|blobs/.*)"
router = APIRouter(prefix="/api", tags=["Ollama"])
Digest = Annotated[str, Path(pattern=f"^{uploads.DIGEST}$")]


class PullRequest(Named):
    harmless = frozenset({"username", "password"})

    insecure: bool = Field(False, description="Reach a registry of your own by plain HTTP.")
    stream: bool = True


class CreateRequest(Named):
    harmless = frozenset({"parser", "requires", "info", "draft_files", "draft_quantize"})
    neutral: ClassVar = {"modelfile": ("",), "path": ("",), "remote_host": ("",)}
    refused: ClassVar = {
        **dict.fromkeys(
            ("modelfile", "path"), "Send its parts, such as from and system, as newer clients do"
        ),
        "remote_host": "Stoker runs only local models",
    }

    from_: str = Field("", alias="from", description="A model of the store.")
    files: dict[str, str] = Field({}, description="Or else blobs' digests, by the name of each file.")
    adapters: dict[str, str] = Field({})
    template: str = ""
    renderer: str = ""
    license: str | list[str] = ""
    system: str = ""
    parameters: dict[str, Any] = Field({})
    messages: list[Message] = Field([], max_length=10_000, fail_fast=True)
    quantize: str = ""
    quantization: str = Field("", description="The older field for `quantize`.")
    stream: bool = True


class CopyRequest(Fields):
    source: str
    destination: str


@router.post("/pull")
async def pull_model(body: PullRequest, call: Calling) -> Response:
    """From Ollama's library, or as `hf.co/org/repo:TYPE`. A model that is here is brought up to date."""
    _need_store(call)
    return await _progress(
        call, body.stream, "pulling manifest", pulled_elsewhere(body.model, body.insecure, call)
    )


@router.post("/create")
async def create_model(body: CreateRequest, call: Calling) -> Response:
    """A preset over a model of the store, or over files that were sent as blobs. It downloads nothing."""
    _need_store(call)
    recipes.checked_name(body.model)
    if bool(body.from_) == bool(body.files):
        raise ApiError(400, "Give either from or files.", param="from")
    base = await call.run(_source_of, call, body.from_) if body.from_ else ""
    return await _progress(
        call,
        body.stream,
        "reading model metadata",
        reports_of(lambda report: _create(body, base, report), call),
    )


@router.post("/copy")
async def copy_model(body: CopyRequest, call: Calling) -> Response:
    """The copy is a preset, and takes no room."""

    def copy() -> None:
        with _changing(call):
            creating.create(body.destination, {"from": _source_of(call, body.source)})

    _need_store(call)
    await call.run(copy)
    return Response()


@router.delete(
    "/delete",
    openapi_extra={"requestBody": {"content": {"application/json": {"schema": Named.model_json_schema()}}}},
)
async def delete_model(request: Request, call: Calling) -> Response:
    """What Ollama itself has pulled is not removed."""

    def delete(name: str) -> None:
        with _changing(call):
            stored = catalog.find(name)
            for slot in call.service.registry.slots:  # Windows deletes no file that is mapped
                if slot.stored and slot.stored.source == stored.source and stored.origin != "ollama":
                    slot.evict("removed")
            for note in removing.remove(name).notes:
                call.warn(note)

    _need_store(call)
    await call.run(delete, Named.model_validate_json(await request.body()).model)
    return Response()


@router.head("/blobs/{digest}")
async def find_blob(digest: Digest, call: Calling) -> Response:
    return Response(status_code=200 if await call.run(uploads.path_of(digest).is_file) else 404)


@router.post("/blobs/{digest}", status_code=201)
async def add_blob(digest: Digest, request: Request, call: Calling) -> Response:
    """A file for `/api/create`, as the body. It may be as large as the disk allows."""
    _need_store(call)
    hashed, stated = hashlib.sha256(), request.headers.get("content-length", "")
    with _explained(), uploads.receiving(digest, int(stated) if stated.isdecimal() else 0) as file:
        async for piece in pieces(request.receive, call.service.limits.stall_seconds):
            await asyncio.gather(call.run(file.write, piece), call.run(hashed.update, piece))
        if hashed.hexdigest() != digest[len("sha256:") :].lower():
            raise ApiError(400, f"The body's digest is sha256:{hashed.hexdigest()}, not {digest}.")
    return Response(status_code=201)


@router.post("/push", include_in_schema=False)
async def push_model() -> Response:
    raise ApiError(501, "Stoker sends nothing from this machine, so it cannot push a model.")


def _need_store(call: Call) -> None:
    if not call.service.config.store:
        raise ApiError(
            409, "This server has only the models that it was started with. Start it with --store."
        )


def _source_of(call: Call, name: str) -> str:
    """A request's text is only ever looked up, and never made into a path."""
    registry = call.service.registry
    registry.rescan()
    slot = registry.find(name)
    return slot.stored.source if slot.stored else slot.config.source


def _create(request: CreateRequest, base: str, report: Progress) -> None:
    licence = request.license if isinstance(request.license, str) else "\n".join(request.license)
    parts: Json = request.model_dump(include={"template", "renderer", "system", "parameters"}) | {
        "license": licence,
        "messages": [{"role": each.role, "content": each.content} for each in request.messages],
    }
    with _explained(), uploads.assembled(request.files, request.adapters) as (folder, model, adapter):
        parts |= {"from": model or base, "adapter": adapter}
        weights = None
        if type_name := request.quantize or request.quantization:
            weights = stoker.quantize(parts["from"], folder / "quantized.gguf", type_name, progress=report)
        creating.create(request.model, {key: value for key, value in parts.items() if value}, report, weights)


async def _progress(
    call: Call, is_streamed: bool, first: str, reports: Iterator[tuple[str, int, int]]
) -> Response:
    def lines() -> Iterator[Json]:
        yield {"status": first}
        with _changing(call):
            for task, done, total in reports:
                digest = f"sha256:{hashlib.sha256(task.encode()).hexdigest()}"  # clients draw a bar for each
                yield {"status": task} | (
                    {"digest": digest, "total": total, "completed": done} if total else {}
                )
        yield {"status": "success"}

    if is_streamed:
        return EventStream(call, map(json_line, lines()))
    return await respond(call, lambda: list(lines())[-1])


@contextmanager
def _changing(call: Call) -> Iterator[None]:
    with _explained():
        yield
    call.service.registry.rescan()


@contextmanager
def _explained() -> Iterator[None]:
    """What is wrong here is the request's, and not a fault of a model that is served."""
    try:
        yield
    except catalog.NotStoredError as error:
        raise ApiError(404, str(error)) from None
    except removing.NotOursError as error:
        raise ApiError(403, str(error)) from None
    except ApiError:
        raise
    except StokerError as error:
        raise ApiError(400, str(error)) from None
    except OSError as error:
        raise ApiError(507, f"The store cannot be written: {error.strerror}.") from None
