"""Printing a reply as it comes."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from stoker.cli.output.display import inert

if TYPE_CHECKING:
    from stoker import Reply


def stream(reply: "Reply") -> None:
    """The answer goes to stdout, and the reasoning to stderr."""
    from stoker.text.events import TextDelta, ToolCallDelta

    unended = None  # the output whose line is open
    with warnings_after():
        try:
            for event in reply.events():
                if isinstance(event, ToolCallDelta):
                    continue
                output = sys.stdout if isinstance(event, TextDelta) else sys.stderr
                if unended not in (None, output):
                    print(file=unended, flush=True)
                shown = inert(event.text.replace("\r", "")) if output.isatty() else event.text
                print(shown, end="", file=output, flush=True)
                unended = None if event.text.endswith("\n") else output
        finally:
            if unended:
                print(file=unended, flush=True)


@contextmanager
def warnings_after() -> Iterator[None]:
    """They would land within the reply."""
    try:
        with warnings.catch_warnings(record=True) as held:
            yield
    finally:
        for warning in held:
            warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)


def rate(tokens: int, seconds: float) -> str:
    """To follow a count of tokens."""
    return f", {tokens / seconds:.1f} tokens/s" if seconds and tokens else ""
