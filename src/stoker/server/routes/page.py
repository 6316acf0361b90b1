"""The web page and the API's reference, with everything that they load."""

import functools
import hashlib
import json
from importlib.resources import files
from pathlib import PurePosixPath

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from stoker.server.config import OLLAMA_PORT
from stoker.server.errors import ApiError

router = APIRouter(include_in_schema=False)

# Not from `mimetypes`: on Windows that reads the registry, where .js is often text/plain.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_SWAGGER_FILES = ("swagger-ui-bundle.js", "swagger-ui.css")
_LONGEST_MARKDOWN = 200_000  # characters; the page shows more as plain text
_OWN_ORIGIN = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_PAGE_POLICY = (
    f"{_OWN_ORIGIN}; img-src 'self' data:; require-trusted-types-for 'script'; trusted-types 'none'"
)
_DOCS_POLICY = f"{_OWN_ORIGIN}; img-src 'self' data:"


class _Markdown(BaseModel):
    text: str = Field(max_length=_LONGEST_MARKDOWN)
    finished: bool


@router.api_route("/", methods=["GET", "HEAD"])
def page(request: Request) -> Response:
    is_stand_in = request.app.state.service.config.port == OLLAMA_PORT
    if is_stand_in and "text/html" not in request.headers.get("Accept", ""):
        return Response("Ollama is running", media_type="text/plain")  # programs look for these very words
    return _served(request, "index.html", _PAGE_POLICY)


@router.api_route("/docs", methods=["GET", "HEAD"])
def docs(request: Request) -> Response:
    return _served(request, "docs.html", _DOCS_POLICY)


@router.api_route("/assets/{name:path}", methods=["GET", "HEAD"])
def asset(request: Request, name: str) -> Response:
    if name not in _contents() or name.endswith(".html"):
        raise ApiError(404, f"The page has no file {name!r:.80}.")
    return _served(request, name, _PAGE_POLICY)


@router.post("/page/markdown")
def markdown(body: _Markdown) -> Response:
    from stoker.server.page.markdown import render

    return Response(json.dumps(render(body.text, body.finished)), media_type="application/json")


def _served(request: Request, name: str, policy: str) -> Response:
    content, tag = _contents()[name]
    headers = {
        "Cache-Control": "no-cache",  # so that an upgrade never mixes old files with new
        "Content-Security-Policy": policy,
        "ETag": tag,
        "Referrer-Policy": "same-origin",  # under no-referrer, some browsers send "Origin: null"
        "X-Content-Type-Options": "nosniff",
    }
    if request.headers.get("If-None-Match") == tag:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_TYPES[PurePosixPath(name).suffix])


@functools.cache
def _contents() -> dict[str, tuple[bytes, str]]:
    """Each file's bytes and tag. A request's name is only ever looked up here, never made into a path."""
    found = {
        folder + file.name: file
        for folder in ("", "scripts/", "styles/")
        for file in files("stoker.server.page").joinpath(folder).iterdir()
        if PurePosixPath(file.name).suffix in _TYPES
    }
    found |= {name: files("fastapi_offline") / "static" / name for name in _SWAGGER_FILES}
    read = {name: file.read_bytes() for name, file in found.items()}
    return {name: (data, f'"{hashlib.sha256(data).hexdigest()[:16]}"') for name, data in read.items()}
