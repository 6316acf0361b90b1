"""What the commands print besides their results."""

import re
import sys

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def inert(text: str) -> str:
    """With control characters spelled out, so that a file or a model cannot drive the terminal."""
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def note(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)
