"""What the user of `stoker chat` types or pipes in, an entry at a time."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from stoker.cli.flags.reading import piped_lines, stdin_is_piped
from stoker.cli.output.display import note
from stoker.errors import InputError
from stoker.system import storage

if TYPE_CHECKING:
    from prompt_toolkit.history import History

_QUOTES = '"""'
_OPENING = re.compile(rf"\s*(/\w+ +)?{_QUOTES}")


class Entry(NamedTuple):
    command: str | None  # with no slash
    text: str


def entries(commands: Iterable[str]) -> Iterator[Entry]:
    for text in _piped() if stdin_is_piped() or sys.stdin is None else _typed(commands):
        if (entry := _parsed(text)).command or entry.text.strip():
            yield entry


def _parsed(text: str) -> Entry:
    """`/usr/bin` and `/* a comment` are messages. So is whatever starts with `//`, less one slash."""
    if command := re.match(r"\s*/([a-z]+|\?)(?:\s+|$)", text, re.IGNORECASE):
        return Entry(command[1].lower(), unquoted(text[command.end() :].strip()))
    return Entry(None, text[1:] if re.match(r"//[/\w?]", text) else unquoted(text.rstrip()))


def unquoted(text: str) -> str:
    quoted = re.fullmatch(rf"\s*{_QUOTES}(.*){_QUOTES}", text, re.DOTALL)
    return quoted[1].strip("\n") if quoted else text


def _is_open(text: str) -> bool:
    opening = _OPENING.match(text)
    return opening is not None and _QUOTES not in text[opening.end() :]


def _piped() -> Iterator[str]:
    lines: list[str] = []
    quoted = False
    for line in piped_lines():
        quoted = _QUOTES not in line if quoted else not lines and _is_open(line)
        lines.append(line if quoted else line.removesuffix("\\"))
        if not quoted and not line.endswith("\\"):
            yield "\n".join(lines)
            lines = []
    if quoted:
        raise InputError(f"The input ended before the closing {_QUOTES}, so that message was not sent.")
    yield "\n".join(lines)


def _typed(commands: Iterable[str]) -> Iterator[str]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.completion import WordCompleter
    from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
    from prompt_toolkit.output import create_output

    keys = KeyBindings()

    @keys.add("enter")
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if _is_open(buffer.text):
            buffer.insert_text("\n")
        elif buffer.text.endswith("\\") and buffer.document.is_cursor_at_the_end:
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    session: PromptSession[str] = PromptSession(
        [("bold", ">>> ")],
        multiline=True,
        prompt_continuation="... ",
        history=_history(),
        key_bindings=keys,
        completer=WordCompleter([f"/{name}" for name in commands], sentence=True),
        complete_while_typing=False,
        reserve_space_for_menu=0,
        output=create_output(always_prefer_tty=True),
    )
    while True:
        try:
            yield session.prompt()
        except KeyboardInterrupt:
            if not session.default_buffer.text:
                note("To leave, press Ctrl-D or type /exit.")
        except EOFError:
            return


def _history() -> "History":
    from prompt_toolkit.history import FileHistory, InMemoryHistory

    class BestEffort(FileHistory):
        def store_string(self, string: str) -> None:
            with suppress(OSError, UnicodeError):  # a full disk must not cost the message
                super().store_string(string)

    path = storage.home() / "chat-history"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    except OSError as error:
        note(f"What you type is not kept for next time: {path} cannot be written ({error.strerror}).")
        return InMemoryHistory()
    return BestEffort(path)


@contextmanager
def keys_held_back() -> Iterator[None]:
    """Keys wait for the next prompt unseen: their echo would land within the reply."""
    if sys.platform == "win32" or sys.stdin is None or not sys.stdin.isatty():
        yield
        return
    import termios

    before, quiet = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
    quiet[3] &= ~(termios.ECHO | termios.ICANON)  # the local modes; in canonical mode a long line is cut
    try:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
