"""The options of the commands that open a library."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import platformdirs
from typer import Option

from stoker.errors import InputError
from stoker.system.storage import expanded, home

if TYPE_CHECKING:
    from stoker.library.library import Library

LibraryOption = Annotated[
    str | None,
    Option("-l", "--library", help="The library's file. By default $STOKER_LIBRARY, or one of your own."),
]
EmbedderOption = Annotated[
    str | None,
    Option("--embedder", help="A model, or none. By default the library's, or a multilingual one."),
]
RerankerOption = Annotated[str | None, Option("--reranker", help="A model, or none.")]
DocsOption = Annotated[
    list[str] | None, Option("--docs", help="A folder or a file to index first. Repeatable.")
]
KeywordOnlyOption = Annotated[bool, Option("--keyword-only", help="Use no embedder and no reranker.")]


def library_path(given: str | None) -> Path:
    """Outside the cache, which the system may clear, unless `STOKER_HOME` keeps all in one place."""
    if (chosen := os.environ.get("STOKER_LIBRARY") or None if given is None else given) is not None:
        return expanded(chosen)
    is_moved = bool(os.environ.get("STOKER_HOME"))
    return (home() if is_moved else platformdirs.user_data_path("stoker", appauthor=False)) / "library.db"


def open_library(
    path: str | Path | None,
    embedder: str | None,
    reranker: str | None,
    keyword_only: bool,
    loading: Mapping[str, Any],
    *,
    create: bool,
) -> "Library":
    file = path if isinstance(path, Path) else library_path(path)
    if not create and not os.path.exists(file):  # noqa: PTH110 - never raises
        raise InputError(f"There is no library at {file}. Make one with: stoker index FOLDER")
    if keyword_only and {embedder, reranker} - {None, "none"}:
        raise InputError("--keyword-only uses no model. Leave it out, or --embedder and --reranker.")

    from stoker.library.library import Library

    stages = [None if keyword_only or name == "none" else name or "auto" for name in (embedder, reranker)]
    device = "cpu" if loading.get("gpu_layers") == 0 else loading.get("device")
    return Library(file, *stages, threads=loading.get("threads"), device=device)
