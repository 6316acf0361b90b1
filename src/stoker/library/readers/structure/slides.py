"""What the formats of presentations share."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from stoker.library.document import Part
from stoker.library.readers.structure.outline import Draft


def slide_drafts(number: int, title: str, body: Iterable[Draft], notes: str) -> Iterator[Draft]:
    """A slide's lines say little alone, so they are items, which share a passage."""
    part = Part(slide=number)
    yield Draft(" ".join(title.split()), "title", 1, part=part)
    yield from (replace(draft, kind="item", level=None, gap="\n", part=part) for draft in body if draft.text)
    yield Draft(notes.strip(), "item", part=part)
