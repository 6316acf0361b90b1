"""Fetching a large file over a line that may break."""

import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, TypeVar

import httpx2

from stoker.system import storage

BROKEN = (httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError)
_PAUSE_SECONDS = (0.5, 1, 2, 4, 8)  # before each further try
_LONGEST_PAUSE_SECONDS = 60
_RANGE_BYTES = 8 << 30  # the hub sends no more than 50 GB in one answer
_Result = TypeVar("_Result")


def download(
    client: httpx2.Client,
    url: str,
    size: int,
    blob: Path,
    is_whole: Callable[[Path], bool],
    report: Callable[[int], None],
) -> bool:
    """False if it came twice with the wrong content.

    What has come stays in an `.incomplete` file, which the next process goes on with.
    """
    blob.parent.mkdir(parents=True, exist_ok=True)
    storage.remove(blob.parent.glob(f"{blob.name}.*.incomplete"))  # of a huggingface_hub that was killed
    partial = blob.with_name(f"{blob.name}.incomplete")
    for _ in range(2):  # the second time from the start
        with partial.open("ab") as out:
            receive = functools.partial(_receive, client, url, out, size, report)
            while out.tell() < size:
                retried(receive, httpx2.TransportError)
            out.flush()
            os.fsync(out.fileno())
        if is_whole(partial):
            partial.replace(blob)
            return True
        partial.unlink()
    return False


def _receive(
    client: httpx2.Client, url: str, out: BinaryIO, size: int, report: Callable[[int], None]
) -> None:
    """Make the file longer, or raise. So a line that often drops has all its tries anew after each gain."""
    start = out.tell()
    headers = {"Accept-Encoding": "identity"}
    if start or size > _RANGE_BYTES:
        headers["Range"] = f"bytes={start}-{min(start + _RANGE_BYTES, size) - 1}"
    try:
        with client.stream("GET", url, headers=headers) as response:
            # A server that knows no ranges sends again what is here.
            known = 0 if response.raise_for_status().status_code == httpx2.codes.PARTIAL_CONTENT else start
            for chunk in response.iter_bytes():
                out.write(chunk[known:])
                out.flush()
                known = max(known - len(chunk), 0)
                report(min(out.tell(), size))
                if out.tell() > size:
                    break
    except httpx2.TransportError:
        if out.tell() == start:
            raise
    if out.tell() == start:
        raise httpx2.ReadError("the file ends early")


def retried(
    attempt: Callable[[], _Result], passing: type[Exception] | tuple[type[Exception], ...]
) -> _Result:
    """Tries again after the `passing` errors, and while the server says that it is busy or failing."""
    for pause in _PAUSE_SECONDS:
        asked = ""
        try:
            return attempt()
        except httpx2.HTTPStatusError as error:
            if error.response.status_code not in (408, 429) and not error.response.is_server_error:
                raise
            asked = error.response.headers.get("Retry-After", "")
        except passing:
            pass
        time.sleep(min(int(asked), _LONGEST_PAUSE_SECONDS) if asked.isdecimal() else pause)
    return attempt()
