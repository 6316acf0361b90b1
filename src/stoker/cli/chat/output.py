"""A reply as `stoker chat` shows it: the answer on standard output, the reasoning on standard error."""

import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from rich.console import Console

from stoker.api.reply import Reply
from stoker.cli.output.display import inert
from stoker.cli.output.markdown import MarkdownStream
from stoker.text.events import ReasoningDelta, TextDelta

Write = Callable[[str], None]


def show(reply: Reply, *, markdown: bool) -> None:
    texts = (event for event in reply.events() if isinstance(event, TextDelta | ReasoningDelta))
    for kind, run in itertools.groupby(texts, type):
        with _reasoning() if kind is ReasoningDelta else _answer(markdown) as write:
            for event in run:
                write(event.text)


@contextmanager
def _reasoning() -> Iterator[Write]:
    console = Console(stderr=True, highlight=False)
    console.out("Thinking:", style="dim bold")
    with _ending_its_line(sys.stderr, lambda text: console.out(_safe(text), style="dim", end="")) as write:
        yield write
    console.out()


@contextmanager
def _answer(markdown: bool) -> Iterator[Write]:
    console, on_terminal = Console(), sys.stdout.isatty()
    if markdown and on_terminal and not console.is_dumb_terminal:
        with MarkdownStream(console) as stream:
            yield lambda text: stream.write(_safe(text))
    else:
        with _ending_its_line(
            sys.stdout, lambda text: print(_safe(text) if on_terminal else text, end="", flush=True)
        ) as write:
            yield write


@contextmanager
def _ending_its_line(stream: TextIO, write: Write) -> Iterator[Write]:
    last = "\n"

    def remembering(text: str) -> None:
        nonlocal last
        last = text or last
        write(text)

    try:
        yield remembering
    finally:
        if not last.endswith("\n"):
            print(file=stream, flush=True)


def _safe(text: str) -> str:
    return inert(text.replace("\r", ""))
