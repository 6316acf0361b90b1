"""`stoker search`: the passages of a library that best answer a question."""

import json
import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from stoker.cli.flags.groups import (
    ThreadsFlag,
)
from stoker.cli.flags.library import (
    EmbedderOption,
    KeywordOnlyOption,
    LibraryOption,
    RerankerOption,
    open_library,
)
from stoker.cli.flags.reading import argument_text, read_text, stdin_is_piped
from stoker.cli.output.display import inert, note
from stoker.errors import InputError

if TYPE_CHECKING:
    from stoker import Passage


def command(
    words: Annotated[list[str] | None, Argument(metavar="QUESTION", help="A question, or keywords.")] = None,
    library: LibraryOption = None,
    top_k: Annotated[int, Option("-k", "--top-k", min=1, help="How many passages to print.")] = 5,
    embedder: EmbedderOption = None,
    reranker: RerankerOption = None,
    keyword_only: KeywordOnlyOption = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON Lines, for programs.")] = False,
    *,
    loading: ThreadsFlag,
) -> None:
    """Find the passages of your documents that answer a question."""
    question = argument_text(" ".join(words), escape=False) if words else None
    if question == "-" or (question is None and stdin_is_piped()):
        question = read_text("-")
    if not question:
        raise InputError('There is no question. Try: stoker search "How long is the warranty?"')
    with open_library(
        library, embedder, reranker, keyword_only, loading.get("threads"), create=False
    ) as opened:
        passages = opened.search(question, top_k)
        if not passages:
            note(
                "No passage matches."
                if opened.documents()
                else "The library is empty. Try: stoker index FOLDER"
            )
    for rank, passage in enumerate(passages, 1):
        if as_json:
            print(json.dumps(asdict(passage), ensure_ascii=False))
        else:
            title = f"{rank}. {place_of(passage)}  (score {passage.score:.2f})".replace("\n", "\\n")
            print(inert(f"{title}\n{textwrap.indent(passage.text, '   ')}\n"))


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
