"""What a passage is known by besides its text: its document's name and title, and its headings."""

import re
from pathlib import PurePath

from stoker.library.document import HEADING_SEPARATOR
from stoker.library.passage import Passage

_LONGEST_TITLE = 120  # bytes
_TITLE_LINES = 3
_NO_TITLE = re.compile(r"[,，。；;|]|[.!?:：！？]$|^[a-z]|[a-z]{4}\. [A-Z]")  # prose, or a table's row


def title_of(opening: str) -> str | None:
    """The lines with which a document's first passage starts, as long as they read like a title.

    The titles in files' metadata are mostly those of their templates.
    """
    lines: list[str] = []
    for line in filter(None, (line.strip("#*=-_ \t") for line in opening.split("\n", 8)[:8])):
        if _NO_TITLE.search(line) or len(" ".join([*lines, line]).encode()) > _LONGEST_TITLE:
            break
        lines.append(line)
        if len(lines) == _TITLE_LINES or opening.startswith("#"):
            break
    return " ".join(lines) or None


def name_of(path: str | PurePath) -> str:
    return PurePath(path).stem.replace("_", " ")


def label(*names: str | None) -> str:
    """From the document down to the innermost heading, without what an outer level has said already."""
    kept: list[str] = []
    for level in (level for name in names if name for level in name.split(HEADING_SEPARATOR)):
        if not any(
            re.search(rf"(?<![^\W\u3400-\u9fff]){re.escape(level)}(?![a-zA-Z\d])", outer) for outer in kept
        ):
            kept.append(level)
    return HEADING_SEPARATOR.join(kept)


def label_of(passage: Passage) -> str:
    return label(name_of(passage.source), passage.title, passage.attachment, passage.sheet, passage.heading)


def under(label: str, text: str) -> str:
    """The first passage under a title starts with that title already."""
    outer, _, innermost = label.rpartition(HEADING_SEPARATOR)
    if innermost and text.lstrip("#* ").startswith(innermost):
        label = outer
    return f"{label}\n{text}" if label else text


def labelled(passage: Passage) -> str:
    """What a model reads of it."""
    return under(label_of(passage), passage.text)
