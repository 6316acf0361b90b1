"""The lines of a batch file, each as a request or as the reason why it is none."""

import hashlib
import io
import json
import os
import re
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stoker.errors import InputError
from stoker.server.config import Limits
from stoker.server.errors import ApiError
from stoker.server.http.strict_json import check_json
from stoker.server.protocols.served import PROTOCOLS

URLS = {url: protocol for protocol in PROTOCOLS for url in protocol.batched}
_FIELDS = ("custom_id", "method", "url", "body")
_LONGEST_ID = 4096
_AROUND = " \t\n\ufeff\x1a"  # files that were joined keep their marks
_UNDECODED = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Entry:
    number: int  # of its line, from 1
    digest: str  # of that number and the line's text
    size: int
    custom_id: str | None = None
    url: str = ""
    body: dict[str, Any] = field(default_factory=dict)
    fault: dict[str, str] | None = None  # a code and a message

    @property
    def id(self) -> str:
        return f"batch_req_{self.digest}"


class Source:
    """A batch file, which may be read many times and must not change meanwhile."""

    def __init__(self, path: Path, limits: Limits) -> None:
        self.path, self._limits = path.absolute(), limits
        try:
            status = path.stat()
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is not a file. A job reads its input twice, so save it in one.")
        self._stamp = _stamp(status)

    def entries(self) -> Iterator[Entry]:
        # A database with no name moves to a temporary file as it grows.
        with closing(sqlite3.connect("", check_same_thread=False)) as seen:
            seen.execute("CREATE TABLE seen (id BLOB PRIMARY KEY, line INTEGER) WITHOUT ROWID")
            for number, text in self._lines():
                content = f"{number} {text}".encode(errors="surrogatepass")
                place = number, hashlib.sha256(content).hexdigest()[:32], len(text)
                try:
                    request = self._request(text)
                    _check_unique(seen, request["custom_id"], number)
                    yield Entry(*place, request["custom_id"], request["url"], request["body"])
                except ApiError as error:
                    reason = error.message.replace("The body", "It", 1).replace(": line 1 column", ": column")
                    fault = {"code": error.code or "invalid_request", "message": f"Line {number}: {reason}"}
                    yield Entry(*place, _custom_id_in(text), fault=fault)

    def _lines(self) -> Iterator[tuple[int, str]]:
        """Of one that is too long, only a little more than the limit is kept."""
        most, number = self._limits.body_bytes + 1, 0
        try:
            with self.path.open("rb") as file:
                encoding = json.detect_encoding(file.peek(4)[:4])
                errors = "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
                lines = io.TextIOWrapper(file, encoding, errors)
                while line := (rest := lines.readline(most)):
                    while rest and not rest.endswith("\n"):
                        rest = lines.readline(most)
                    self._check_unchanged(file.fileno())
                    number += 1
                    if text := (line.strip(_AROUND) if len(line.removesuffix("\n")) < most else line):
                        yield number, text
                self._check_unchanged(file.fileno())
        except OSError as error:
            raise InputError(f"{self.path} cannot be read: {error.strerror}.") from None
        except UnicodeError:
            raise InputError(f"{self.path} is cut short, or is not text. Save it as UTF-8.") from None

    def _check_unchanged(self, descriptor: int) -> None:
        if _stamp(os.fstat(descriptor)) != self._stamp:
            raise InputError(f"{self.path} changed while the job was reading it. Run the command again.")

    def _request(self, text: str) -> dict[str, Any]:
        if not text.isascii() and _UNDECODED.search(text):
            raise ApiError(400, "It is not UTF-8. Save the file as UTF-8.", code="invalid_json")
        if len(content := text.encode()) > (most := self._limits.body_bytes):
            raise ApiError(413, f"It is longer than the limit of {most:,} bytes.", code="body_too_large")
        if not text.startswith("{") or "\0" in text:
            raise ApiError(
                400, "It is not a JSON object. Write one request on each line.", code="invalid_json"
            )
        check_json(content, self._limits)
        request: dict[str, Any] = json.loads(text)
        if unknown := [name for name in request if name not in _FIELDS]:
            raise ApiError(400, f"{unknown[0]!r:.80} is no field of a line. It has {', '.join(_FIELDS)}.")
        if not _is_custom_id(request.get("custom_id")):
            raise ApiError(400, f"custom_id must be a string of 1 to {_LONGEST_ID} characters.")
        if request.get("method", "POST") != "POST":
            raise ApiError(400, "method must be POST.")
        if not isinstance(url := request.get("url"), str) or url not in URLS:
            raise ApiError(400, f"url must be one of {', '.join(URLS)}.", code="invalid_url")
        if not isinstance(request.get("body"), dict):
            raise ApiError(400, "body must be an object.")
        return request


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _check_unique(seen: sqlite3.Connection, custom_id: str, number: int) -> None:
    key = hashlib.sha256(custom_id.encode()).digest()[:16]
    try:
        if seen.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (key, number)).rowcount:
            return
    except sqlite3.Error as error:
        raise InputError(f"The temporary folder cannot hold the job's ids: {error}.") from None
    (first,) = seen.execute("SELECT line FROM seen WHERE id = ?", (key,)).fetchone()
    raise ApiError(400, f"Line {first} has the same custom_id.", code="duplicate_custom_id")


def _is_custom_id(given: object) -> bool:
    return isinstance(given, str) and 0 < len(given) <= _LONGEST_ID and not _UNDECODED.search(given)


def _custom_id_in(text: str) -> str | None:
    """That of a bad line, even one that is cut short, so that its record can be matched."""
    with suppress(ValueError):
        if found := re.search(r'"custom_id"\s*:\s*("(?:[^"\\]++|\\.)*+")', text):
            return given if _is_custom_id(given := json.loads(found[1])) else None
    return None
