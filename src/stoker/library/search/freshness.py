"""Whether passages still stand in their files, which may have changed since they were indexed."""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from stoker.errors import StokerError
from stoker.library.document import Piece
from stoker.library.index.splitting import split
from stoker.library.index.walking import digest_of, is_gone, stamp
from stoker.library.passage import Passage
from stoker.library.readers import read_document
from stoker.library.store import Record, shown

Change = Literal["has changed", "has gone", "has become unreadable", "cannot be reached"]


class Sources:
    """A file is hashed, or read again, once for each state that it is found in."""

    def __init__(self, set_aside: Callable[[Path], Sequence[Path]]) -> None:
        self._set_aside = set_aside
        self._digest = functools.lru_cache(4096)(lambda path, _: digest_of(path))
        self._pieces = functools.lru_cache(8)(lambda path, _: split(read_document(path)))

    def current(
        self, found: Sequence[tuple[Passage, Record]], *, keeps_unreachable: bool
    ) -> tuple[list[Passage], list[str]]:
        """Those that their files still hold, at their present places, and a warning for each change."""
        changes = {record: self._change(record) for record in {record for _, record in found}}
        kept, warnings = [], []
        for passage, record in found:
            change, pieces = changes[record]
            passage = dataclasses.replace(passage, source=shown(record.path))
            if change is None:
                kept.append(passage)
            elif change == "cannot be reached" and keeps_unreachable:
                kept.append(passage)
                warnings.append(f"{passage.source} cannot be reached. Its text is as it was when indexed.")
            elif change == "cannot be reached":
                warnings.append(f"{passage.source} cannot be reached, so a passage of it was left out.")
            else:
                kept += filter(None, [moved := _moved(passage, pieces)])
                outcome = "" if moved else ", so a passage of it was left out"
                warnings.append(f"{passage.source} {change} since it was indexed{outcome}. Index it again.")
        return kept, list(dict.fromkeys(warnings))

    def _change(self, record: Record) -> tuple[Change | None, list[Piece]]:
        """What became of the file, with its pieces, unless its bytes are those that were indexed."""
        path = record.path
        for place in (path, *self._set_aside(path)):
            with suppress(OSError):
                if place.is_file() and (
                    (state := _state(place)) == record.stamp or self._digest(place, state) == record.digest
                ):
                    return None, []
        try:
            if path.is_file():
                return "has changed", self._pieces(path, _state(path))
            return "has gone" if path.parent.is_dir() and is_gone(record) else "cannot be reached", []
        except OSError:
            return "cannot be reached", []
        except StokerError:
            return "has become unreadable", []


def _state(path: Path) -> str | int:
    """One that is too new to have a stamp is like no other."""
    return stamp(path.stat()) or time.perf_counter_ns()


def _moved(passage: Passage, pieces: list[Piece]) -> Passage | None:
    holders = (piece for piece in pieces if passage.text in piece.text)
    piece = min(holders, key=lambda piece: (piece.heading != passage.heading, len(piece.text)), default=None)
    if piece is None:
        return None
    return dataclasses.replace(
        passage,
        text=piece.text,
        page=piece.page,
        lines=piece.lines,
        heading=piece.heading,
        **piece.part._asdict(),
    )
