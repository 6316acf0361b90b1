"""`stoker index`: bring a library up to date with files and folders."""

import json
from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from stoker.cli.flags.common import JsonOption
from stoker.cli.flags.groups import (
    HardwareFlags,
)
from stoker.cli.flags.library import EmbedderOption, KeywordOnlyOption, LibraryOption, open_library
from stoker.cli.output.display import inert, note
from stoker.errors import InputError

if TYPE_CHECKING:
    from stoker import IndexReport, Library

_NAMED_SKIPS = 5


def command(
    paths: Annotated[list[str] | None, Argument(metavar="PATH...", help="Files and folders.")] = None,
    library: LibraryOption = None,
    embedder: EmbedderOption = None,
    keyword_only: KeywordOnlyOption = False,
    rebuild: Annotated[
        bool, Option("--rebuild", help="Read and embed everything again, as to change the embedder.")
    ] = False,
    remove: Annotated[bool, Option("--remove", help="Forget the paths instead. The files stay.")] = False,
    listing: Annotated[bool, Option("--list", help="List the library's documents instead.")] = False,
    as_json: JsonOption = False,
    *,
    loading: HardwareFlags,
) -> None:
    """Add documents to a library, or bring it up to date."""
    paths = paths or []
    if rebuild + remove + listing > 1 or (embedder and (remove or listing)):
        raise InputError("--remove and --list each go alone, without --rebuild or --embedder.")
    if listing and paths:
        raise InputError("--list takes no path. To name a library, put --library before it.")
    if not (paths or listing or rebuild):
        raise InputError("There is nothing to index. Try: stoker index notes/")
    creates = bool(paths) and not remove
    with open_library(library, embedder, None, keyword_only, loading, create=creates) as opened:
        if listing:
            _list(opened, as_json)
        elif remove:
            _remove(opened, paths, as_json)
        else:
            report = opened.add(*paths, rebuild=rebuild)
            _note_skipped(report)
            print(json.dumps(asdict(report), ensure_ascii=False) if as_json else _summary(report))
            if report.failed:
                raise Exit(1)
            if paths and not (
                report.added or report.changed or report.moved or report.unchanged or report.removed
            ):
                raise InputError("There is no document of a kind that Stoker reads.")


def print_report(report: "IndexReport") -> None:
    """On stderr, for commands whose result is something else. Failures were warned of as they came."""
    _note_skipped(report)
    note(_summary(report))


def _summary(report: "IndexReport") -> str:
    counts = {name: getattr(report, name) for name in ("added", "changed", "moved", "removed", "unchanged")}
    counts |= {"failed": len(report.failed), "skipped": len(report.skipped)}
    files = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "none"
    return f"Files: {files}. Passages: {report.passages:,} written, {report.embedded:,} embedded."


def _note_skipped(report: "IndexReport") -> None:
    if len(report.skipped) <= _NAMED_SKIPS:
        for path, kind in report.skipped.items():
            note(f"Skipped {_one_line(path)} ({kind})")
        return
    kinds = Counter(report.skipped.values())
    common = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(12))
    note(f"Skipped: {common}{' and others' * (len(kinds) > 12)}. stoker index --json names them.")


def _one_line(path: str) -> str:
    return inert(path).replace("\n", "\\n")


def _list(library: "Library", as_json: bool) -> None:
    for document in library.documents():
        plain = f"{document.passages:>8,}  {_one_line(document.source)}"
        print(json.dumps(asdict(document), ensure_ascii=False) if as_json else plain)


def _remove(library: "Library", paths: list[str], as_json: bool) -> None:
    counts = [library.remove(path) for path in paths]
    print(json.dumps({"removed": sum(counts)}) if as_json else f"Files: {sum(counts):,} removed.")
    if 0 in counts:
        raise InputError(
            f"The library has no document at {paths[counts.index(0)]}. --list shows what it has."
        )
