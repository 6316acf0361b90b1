"""A job's output, which only grows, and the file beside it that says which job it belongs to.

OUT.job, version 1, is a JSON object: `format`, `version`, and the `job` of `identity.py`. It is written
before the first record. How far the job has come is read from the output itself, so the two cannot disagree.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from stoker.batch.entries import Entry
from stoker.batch.identity import is_well_formed
from stoker.errors import InputError
from stoker.system.storage import atomic_file, remove

_FORMAT, _VERSION = "stoker batch job", 1
_SYNC_SECONDS = 5
_LONGEST_JOB = 1 << 24


class Output:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self._file = path, file
        self._job_path = path.with_name(f"{path.name}.job")
        self._synced = time.monotonic()
        self._has_names = bool(os.fstat(file.fileno()).st_nlink)  # not every file system counts them
        job = self._read_job()
        if self.size and job is None:
            raise InputError(f"{path} exists, and no job was writing it. Remove it, or name another output.")
        self.begun = job if self.size else None
        """The job that wrote the records that are there."""

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def begin(self, job: dict[str, Any]) -> None:
        if job != self.begun:
            with _explained(self._job_path), atomic_file(self._job_path, replace=True) as file:
                content = {"format": _FORMAT, "version": _VERSION, "job": job}
                file.write(json.dumps(content, indent=2).encode() + b"\n")

    def kept(self, entries: Iterator[Entry]) -> Iterator[tuple[Entry, dict[str, Any]]]:
        """The records that are there. What a kill or a power cut tore is dropped."""
        with open(self._file.fileno(), "rb", closefd=False) as lines:
            end = lines.seek(0)
            for number, line in enumerate(lines, 1):
                entry, written = next(entries, None), line.partition(b"\0")[0]
                start = b'{"id":"%s",' % entry.id.encode() if entry else b""
                if entry and not written.endswith(b"\n") and start.startswith(written[: len(start)]):
                    self._file.truncate(end)
                    return
                if not entry or not line.startswith(start) or (record := _parsed(line)) is None:
                    raise InputError(
                        f"Line {number} of {self.path} is not what this job wrote. "
                        "Remove the lines from there on, or name another output."
                    )
                end += len(line)
                yield entry, record

    def append(self, line: bytes) -> None:
        unwritten = memoryview(line)
        with _explained(self.path):
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        if time.monotonic() - self._synced > _SYNC_SECONDS:
            self.sync()

    def sync(self) -> None:
        with _explained(self.path):
            os.fsync(self._file.fileno())
            if self._has_names and not os.fstat(self._file.fileno()).st_nlink:
                raise InputError(f"{self.path} was removed or replaced while the job was writing it.")
        self._synced = time.monotonic()

    def _read_job(self) -> dict[str, Any] | None:
        if not os.path.lexists(self._job_path):
            return None
        with _explained(self._job_path), self._job_path.open("rb") as file:
            content = _parsed(file.read(_LONGEST_JOB)) or {}
        if content.get("format") == _FORMAT and content.get("version") != _VERSION:
            raise InputError(f"{self._job_path} is from a newer Stoker. Use that, or name another output.")
        if content.get("format") != _FORMAT or not is_well_formed(content.get("job")):
            raise InputError(f"{self._job_path} is not a job's file. Move it, or name another output.")
        return dict(content["job"])


@contextmanager
def open_output(path: Path) -> Iterator[Output]:
    """No other job can write it meanwhile. If it is new and the job fails before a record, it is removed."""
    with _explained(path):
        if str(path) == "-" or (path.exists() and not path.is_file()):
            raise InputError(f"{path} is not a file. A job needs one for its output, to resume from.")
        if not path.parent.is_dir():  # the lock would make it
            raise InputError(f"{path} cannot be written: there is no folder {path.parent}.")
    with _locked(path):
        with _explained(path):
            is_new = not os.path.lexists(path)
            file = path.open("a+b", buffering=0)
        try:
            with file:
                output = Output(path, file)
                yield output
                output.sync()
        except BaseException:
            with suppress(OSError):  # only now, for Windows keeps a file that is open
                if is_new and not path.stat().st_size:
                    path.unlink()
            raise


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """By a file beside it, for Windows lets nobody read locked bytes. A dead process holds no lock."""
    real = Path(os.path.realpath(path))
    marker = real.with_name(f".{real.name}.lock")
    lock = filelock.FileLock(marker)
    with _explained(path):
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another job is writing {path}. Wait for it, or name another output.") from None
    try:
        yield
    finally:
        remove([marker])  # while it is still ours. On Windows, releasing removes it
        lock.release()


def _parsed(text: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    return None


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
