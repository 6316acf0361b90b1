"""A cited document's own file. A browser's new tab sends no key, so the page first asks for a ticket."""

import secrets
import time
from pathlib import Path
from urllib.parse import quote

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

from stoker.server.errors import ApiError
from stoker.server.routes.library import Shelved
from stoker.server.work import Calling

KEYLESS = r"page/files/[\w-]+/[^/]+"
_VALID_SECONDS = 600
_MOST_TICKETS = 256
# Any other is saved and not shown: a web page or an SVG would run its scripts as this server's own.
_SHOWN = {".pdf": "application/pdf", ".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg"}

router = APIRouter(include_in_schema=False)
_tickets: dict[str, tuple[str, float]] = {}  # a source and its end, the oldest first


class _Wanted(BaseModel):
    source: str = Field(max_length=32_768)


@router.post("/page/files")
async def ticket(body: _Wanted, call: Calling, shelf: Shelved) -> dict[str, str]:
    path = await call.run(shelf.original, body.source)
    if len(_tickets) >= _MOST_TICKETS:
        del _tickets[next(iter(_tickets))]
    _tickets[key := secrets.token_urlsafe(24)] = body.source, time.monotonic() + _VALID_SECONDS
    return {"address": f"page/files/{key}/{quote(_name_of(path), safe='')}"}


@router.get("/page/files/{key}/{name}")
async def original(key: str, request: Request, call: Calling) -> FileResponse:
    source, end = _tickets.get(key, ("", 0.0))
    if not source or time.monotonic() > end:
        raise ApiError(404, "This address has expired. Open the file from its citation again.")
    path = await call.run(request.app.state.shelf.original, source)
    shown = _SHOWN.get(path.suffix.lower())
    return FileResponse(
        path,
        headers={
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "no-referrer",
        },
        media_type=shown or "application/octet-stream",
        filename=_name_of(path),
        content_disposition_type="inline" if shown else "attachment",
    )


def _name_of(path: Path) -> str:
    return path.name.encode(errors="replace").decode()
