"""What `ask` and `search` share: the library of `--docs`, and how a place is written."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stoker.cli.flags.library import open_library
from stoker.cli.use.index import print_report
from stoker.errors import InputError
from stoker.system.storage import expanded, home

if TYPE_CHECKING:
    from stoker import Library, Passage


@contextmanager
def library_of(
    docs: list[str],
    library: str | None,
    embedder: str | None,
    reranker: str | None,
    keyword_only: bool,
    loading: Mapping[str, Any],
) -> Iterator["Library"]:
    """With `docs` indexed."""
    paths = [expanded(path).resolve() for path in docs]
    if missing := [given for given in docs if not given or not os.path.lexists(expanded(given))]:
        raise InputError(f"There is no file or folder {missing[0]!r}.")
    file: str | Path | None = library
    if paths and library is None:
        file = _cached_library(paths, "none" if keyword_only else embedder)
    with open_library(file, embedder, reranker, keyword_only, loading, create=bool(paths)) as opened:
        if paths:
            print_report(opened.add(*paths))
        yield opened


def _cached_library(paths: list[Path], embedder: str | None) -> Path:
    """One for each set of documents and embedder, so that no answer comes from another folder."""
    digest = hashlib.sha256(ascii((sorted(set(map(str, paths))), embedder)).encode()).hexdigest()
    folder = home() / "libraries"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder / f"{digest[:16]}.db"


def place_of(passage: "Passage") -> str:
    parts = [passage.source]
    if passage.attachment is not None:
        parts.append(f"attachment {passage.attachment}")
    if passage.slide is not None:
        parts.append(f"slide {passage.slide}")
    if passage.sheet is not None:
        parts.append(f"sheet {passage.sheet}")
    if passage.page is not None:
        parts.append(f"page {passage.page}")
    for noun, span in (("line", passage.lines), ("row", passage.rows)):
        if span is not None:
            parts.append(f"{noun} {span[0]}" if span[0] == span[1] else f"{noun}s {span[0]}-{span[1]}")
    return ", ".join([*parts, passage.heading] if passage.heading else parts)
