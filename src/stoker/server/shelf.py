"""The server's library, and the documents that clients have put beside it."""

import errno
import re
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import stoker
from stoker.errors import InputError
from stoker.library.passage import IndexedDocument
from stoker.library.readers import is_supported
from stoker.library.store import shown
from stoker.server.errors import ApiError
from stoker.server.work import Call

_LONGEST_NAME = 240  # bytes
# Also what Windows refuses or reads as a device, so that a name means the same everywhere.
_NO_NAME = re.compile(
    r'[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069/\\:*?"<>|]|^[. ]|[. ]$'
    r"|^(?:con|conin\$|conout\$|prn|aux|nul|(?:com|lpt)[0-9¹²³]) *\.",
    re.IGNORECASE,
)


class Shelf:
    """Threads may share one."""

    def __init__(self, path: Path, threads: int | None, queue: int, device: str | None = None) -> None:
        self.library = stoker.Library(path, threads=threads, device=device, progress=False)
        self._uploads = self.library.uploads
        self._uploads.prepare()
        self._places = threading.Semaphore(queue)
        self._writing = threading.Lock()

    def admit(self, call: Call) -> None:
        if not self._places.acquire(blocking=False):
            message = "The library has too many requests. Try again shortly."
            raise ApiError(429, message, code="rate_limit_exceeded", headers={"Retry-After": "1"})
        call.on_end(self._places.release)

    def documents(self) -> list[dict[str, Any]]:
        return [self._described(document) for document in self.library.documents()]

    def put(self, name: str, content: bytes) -> dict[str, Any]:
        """Whatever fails leaves the document of this name as it was."""
        name = self._checked(name)
        if not is_supported(Path(name)):
            raise ApiError(415, f"{name} is of no type that a library reads.", param="name")
        with self._writing, _explaining(name, "stored"):
            return self._described(self._uploads.put(name, content))

    def delete(self, name: str) -> None:
        name = self._checked(name)
        with self._writing, _explaining(name, "deleted"):
            if not self._uploads.delete(name):
                raise ApiError(404, f"No document was uploaded as {name}.", param="name")

    def original(self, source: str) -> Path:
        try:
            return self.library.file_of(source)
        except InputError as error:
            raise ApiError(404, str(error), param="source") from None

    def _described(self, document: IndexedDocument) -> dict[str, Any]:
        """Only one that was put here has a name, by which it can be replaced or deleted."""
        path = Path(document.source)
        return {
            "name": path.name if path.parent == Path(shown(self._uploads.folder)) else None,
            "source": document.source,
            "size": document.size,
            "passages": document.passages,
            "warnings": document.warnings,
        }

    def _checked(self, name: str) -> str:
        """As it is stored, which can be longer than it was given."""
        name = unicodedata.normalize("NFC", name)
        is_plain = name and not _NO_NAME.search(name) and len(name.encode()) <= _LONGEST_NAME
        if not is_plain and not self._uploads.has(name):
            raise ApiError(
                400,
                f"{name!r:.80} is no plain file name. Give one of up to {_LONGEST_NAME} bytes (as NFC) with "
                'none of / \\ : * ? " < > |, no dot or space at either end, and unlike NUL or COM1.',
                param="name",
            )
        return name


@contextmanager
def _explaining(name: str, action: str) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        message = f"{name} cannot be {action}: another program has it open, or its folder is read-only."
        raise ApiError(409, message) from None
    except OSError as error:
        status = 400 if error.errno in (errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL) else 507
        raise ApiError(status, f"{name} cannot be {action}: {error.strerror}.") from None
