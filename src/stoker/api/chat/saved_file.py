"""The file of a saved conversation, which every later release must open. The docs give its format."""

import codecs
import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader, BufferedWriter
from pathlib import Path
from typing import Any

from stoker.api.chat.turns import Turn
from stoker.errors import InputError
from stoker.models.device import Bytes
from stoker.system.storage import atomic_path, expanded, sweep

VERSION = 2  # which only a conversation with images is given, so that earlier releases open the others
MAX_TEXT_BYTES = 256 << 20
_FIRST_LINE = re.compile(rb"Stoker conversation, version (\d{1,9})\s*")
_STATE_LINE = b"%016x %08x\n"  # the pages' bytes, and their CRC-32
_SHORT_LINE = 64


@dataclass(frozen=True)
class Saved:
    system: str | None
    turns: list[Turn]
    context: int | None  # the one that turns have left, if its size is known


@dataclass(frozen=True)
class OutgoingState:
    label: dict[str, Any]  # what made the pages
    pages: Iterable[Bytes]


@dataclass(frozen=True)
class IncomingState:
    label: dict[str, Any]
    file: BufferedReader

    def extent(self) -> tuple[int, int] | None:
        """The bytes and the CRC-32 of the pages that the file then stands before; None if it lacks some."""
        line = re.fullmatch(rb"([0-9a-f]{16}) ([0-9a-f]{8})\n", self.file.readline(_SHORT_LINE))
        left = os.fstat(self.file.fileno()).st_size - self.file.tell()
        return (left, int(line[2], 16)) if line and int(line[1], 16) == left > 0 else None


def write_conversation(
    path: str | os.PathLike[str], saved: Saved, make_state: Callable[[], OutgoingState | None]
) -> None:
    name = _name(path)
    try:
        destination = Path(os.path.realpath(expanded(name)))  # a link stays a link
        _refuse_to_replace_other_file(destination, name)
        with atomic_path(destination) as partial, open(partial, "xb", opener=_private) as file:
            state = make_state()
            text = _as_json(saved, state)
            version = VERSION if any(turn.has_images for turn in saved.turns) else 1
            file.write(b"Stoker conversation, version %d\n%08x\n%b\n" % (version, zlib.crc32(text), text))
            if state:
                _write_pages(file, state.pages)
    except OSError as error:
        raise InputError(f"The conversation cannot be saved as {name}: {error.strerror}.") from None


@contextmanager
def read_conversation(path: str | os.PathLike[str]) -> Iterator[tuple[Saved, IncomingState | None]]:
    name = _name(path)
    try:
        if expanded(name).exists() and not expanded(name).is_file():
            raise InputError(f"{name} is not a file.")
        sweep(Path(os.path.realpath(expanded(name))).parent)
        with expanded(name).open("rb") as file:
            version = _version(file)
            if version is None:
                raise InputError(f"{name} is not a saved conversation, or its start is damaged.")
            if not 1 <= version <= VERSION:
                raise InputError(
                    f"{name} is a conversation of version {version}, but this Stoker reads up to {VERSION}. "
                    "Upgrade Stoker."
                )
            saved, label = _from_json(_checked_text(file, name), name)
            yield saved, None if label is None else IncomingState(label, file)
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}.") from None


def _name(path: object) -> str:
    if not isinstance(path, str | os.PathLike) or not (name := os.fsdecode(path)) or "\0" in name:
        raise InputError(f"A conversation needs the name of a file, not {path!r}.")
    return name


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _version(file: BufferedReader) -> int | None:
    line = _FIRST_LINE.fullmatch(file.readline(_SHORT_LINE).removeprefix(codecs.BOM_UTF8))
    return int(line[1]) if line else None


def _refuse_to_replace_other_file(path: Path, name: str) -> None:
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if not file.peek(1) or (version := _version(file)) in range(1, VERSION + 1):
                return
        if version is not None:
            raise InputError(f"{name} is a conversation of version {version}. Save under another name.")
    raise InputError(f"{name} exists, and is not a saved conversation. Save under another name.")


def _write_pages(file: BufferedWriter, pages: Iterable[Bytes]) -> None:
    start, size, checksum = file.tell(), 0, 0
    file.write(_STATE_LINE % (size, checksum))
    for page in pages:
        size, checksum = size + file.write(page.data), zlib.crc32(page.data, checksum)
    file.seek(start)
    file.write(_STATE_LINE % (size, checksum))


def _as_json(saved: Saved, state: OutgoingState | None) -> bytes:
    turns = [
        {"messages": t.messages, "pinned": t.pinned, "displaced_by": t.displaced_by} for t in saved.turns
    ]
    content = {
        "system": saved.system,
        "turns": turns,
        "context": saved.context,
        "state": state and state.label,
    }
    text = json.dumps(content, ensure_ascii=False).encode(errors="backslashreplace")  # JSON's own escapes
    if len(text) > MAX_TEXT_BYTES:
        raise InputError(f"The messages are longer than the {MAX_TEXT_BYTES >> 20} MiB that a file holds.")
    return text


def _checked_text(file: BufferedReader, name: str) -> bytes:
    checksum, line = file.readline(_SHORT_LINE).strip(), file.readline(MAX_TEXT_BYTES + 2)
    text = line.strip()
    if not text or checksum != b"%08x" % zlib.crc32(text):
        fault = "do not match their checksum" if line.endswith(b"\n") else "are cut short"
        raise InputError(f"{name} is damaged: its messages {fault}. A text editor shows what is left.")
    return text


def _from_json(text: bytes, name: str) -> tuple[Saved, dict[str, Any] | None]:
    try:
        content = json.loads(text)
        json.dumps(content["system"], ensure_ascii=False).encode()  # no lone surrogate
        turns = [
            Turn(tuple(turn["messages"]), _of(turn["pinned"], bool), _of(turn["displaced_by"], int | None))
            for turn in _of(content["turns"], list)
        ]
        for index, turn in enumerate(turns):
            _check_turn(turn, is_last=index == len(turns) - 1)
        saved = Saved(_of(content["system"], str | None), turns, _of(content["context"], int | None))
        return saved, _of(content["state"], dict | None)
    except (ValueError, TypeError, LookupError, RecursionError):
        raise InputError(f"{name} is damaged: it does not hold a valid conversation.") from None


def _check_turn(turn: Turn, *, is_last: bool) -> None:
    """A user's message, then replies, with a result for each tool call before the next."""
    expected = ["user", "assistant"]
    for message in turn.messages:
        if message["role"] != expected.pop(0):
            raise ValueError
        calls = _of(message.get("tool_calls", []), list)
        if message["role"] == "user" and isinstance(message["content"], list):
            for part in message["content"]:
                _of(part["text"] if part["type"] == "text" else part["image_url"]["url"], str)
        else:
            _of(message["content"], str | None if calls else str)
        for call in calls:
            for text in (call["id"], call["function"]["name"], call["function"]["arguments"]):
                _of(text, str)
        if calls:
            expected += [*["tool"] * len(calls), "assistant"]
    if expected and not (is_last and turn.open_calls):
        raise ValueError


def _of(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError
    return value
