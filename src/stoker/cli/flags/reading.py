"""Text from arguments, a file or standard input, as people and their shells save it."""

import codecs
import io
import os
import re
import select
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import cast

from stoker.cli.flags.habits import refuse_model_as_text, unescaped
from stoker.cli.output.display import note
from stoker.errors import InputError, warn
from stoker.system.storage import expanded
from stoker.system.text import MAX_BYTES, decoded, doubts_about, encoding_of, read_text_file

_PIPE_SECONDS = 3
_READ_BYTES = 1 << 17
_SAMPLE_BYTES = 1 << 16
_ASCII = re.compile(rb"[\x01-\x7f]+(?!\0)")  # a byte before a NUL may be half of UTF-16
_AS_SURROGATE = "stoker.surrogate"  # surrogateescape fails on UTF-16
codecs.register_error(_AS_SURROGATE, lambda error: ("\udcff", cast(UnicodeDecodeError, error).end))


def typed_text(words: list[str] | None, prompt: str | None, model: str | None, *, escape: bool) -> str | None:
    """What was typed as bare words, or after -p."""
    if words and prompt is not None:
        raise InputError(
            f"There are two prompts: one after -p, and {' '.join(words)[:40]!r}. Quote it as one."
        )
    if words and model is None:
        refuse_model_as_text(words[0])
    typed = " ".join(words) if words else prompt
    return None if typed is None else argument_text(typed, escape=escape)


def argument_text(argument: str, *, escape: bool) -> str:
    """Under an ASCII locale, Python keeps an argument's other bytes as surrogates."""
    try:
        if re.search(r"[\udc80-\udcff]", argument):
            argument = os.fsencode(argument).decode()
    except UnicodeError:
        raise InputError(f"{argument[:40]!a} is neither in the locale's encoding nor in UTF-8.") from None
    return unescaped(argument) if escape else argument


def read_text(file: str) -> str:
    """In any usual encoding. `-` is standard input."""
    if file != "-":
        return read_text_file(expanded(file))
    try:
        return decoded(sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b"", "Standard input")
    except OSError as error:
        raise InputError(f"Standard input cannot be read: {error.strerror}.") from None


def piped_lines() -> Iterator[str]:
    """Those of standard input as they come, in the encodings of `read_text`."""
    lines = (line for group, _ in line_groups("-") for line in group)
    for number, line in enumerate(lines, 1):
        if re.search(r"[\0\udcff]", line):
            raise InputError(f"Standard input is not Unicode text (line {number}). Save it as UTF-8.")
        yield line


def line_groups(file: str) -> Iterator[tuple[list[str], float | None]]:
    """The lines that have come so far, again and again, each time with the share of the file that is read.

    `-` is standard input. Bytes that do not decode become surrogates, so that they spoil only their line.
    """
    name = "Standard input" if file == "-" else file
    if file == "-" and sys.stdin is None:
        return
    try:
        with open(
            sys.stdin.fileno() if file == "-" else expanded(file), "rb", 0, closefd=file != "-"
        ) as stream:
            status = os.fstat(stream.fileno())
            size = status.st_size if stat.S_ISREG(status.st_mode) else 0
            for lines in _whole_lines(_decoded_parts(stream, name), name):
                yield lines, min(stream.tell() / size, 1) if size else None
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}.") from None


def _whole_lines(parts: Iterator[str], name: str) -> Iterator[list[str]]:
    begun: list[str] = []
    size = 0
    for part in parts:
        first, *others = part.split("\n")
        begun.append(first)
        if (size := size + len(first.encode(errors="replace"))) > MAX_BYTES:
            raise InputError(f"{name} has a line longer than {MAX_BYTES >> 20} MiB.")
        if others:
            yield ["".join(begun), *others[:-1]]
            begun, size = others[-1:], len(others[-1].encode(errors="replace"))
    if size:
        yield ["".join(begun)]


def _decoded_parts(stream: io.FileIO, name: str) -> Iterator[str]:
    """A pipe must be answered as it comes, so the first lines that are not ASCII decide the encoding."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    held = b""
    while b"\n" not in held and len(held) < _SAMPLE_BYTES and (part := stream.read(_READ_BYTES)):
        held += part
        if plain := _ASCII.match(held):
            yield newlines.decode(plain[0].decode())
            held = held[plain.end() :]
    encoding = encoding_of(held) or "utf-8-sig"  # then the lines that are no text are named
    for doubt in doubts_about(encoding, name):
        warn(doubt)
    decoder = codecs.getincrementaldecoder(encoding)(_AS_SURROGATE)
    yield newlines.decode(decoder.decode(held))
    while held and (part := stream.read(_READ_BYTES)):
        yield newlines.decode(decoder.decode(part))
    yield newlines.decode(decoder.decode(b"", final=True), final=True)


def stdin_is_piped() -> bool:
    return sys.stdin is not None and not sys.stdin.isatty()


def stdin_holds_text() -> bool:
    """Whether any has come already. It neither waits nor reads."""
    if stdin_is_piped():
        with suppress(OSError, ValueError):
            return _holds_bytes()
    return False


if sys.platform == "win32":
    import _winapi
    import msvcrt

    def _holds_bytes() -> bool:
        """Raises OSError for a pipe that is closed."""
        if stat.S_ISREG((status := os.fstat(sys.stdin.fileno())).st_mode):
            return status.st_size > 0
        return bool(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(sys.stdin.fileno()))[0])

    def _becomes_readable() -> bool:
        deadline = time.monotonic() + _PIPE_SECONDS
        with suppress(OSError):
            while stat.S_ISFIFO(os.fstat(sys.stdin.fileno()).st_mode) and not _holds_bytes():
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.01)
        return True

else:
    import fcntl
    import termios

    def _holds_bytes() -> bool:
        return any(fcntl.ioctl(sys.stdin, termios.FIONREAD, bytes(4)))

    def _becomes_readable() -> bool:
        return bool(select.select([sys.stdin], [], [], _PIPE_SECONDS)[0])


def stdin_has_input() -> bool:
    """A program that starts Stoker may leave it an open pipe and never write: do not wait forever."""
    if not stdin_is_piped():
        return False
    if _becomes_readable():
        return True
    note(f"Nothing came on standard input in {_PIPE_SECONDS} s, so it is left out. To wait for it, add -f -.")
    return False
