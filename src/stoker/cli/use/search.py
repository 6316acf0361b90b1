"""`stoker search`: the passages of a library that best answer a question."""

import json
import textwrap
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from stoker.cli.flags.groups import HardwareFlags
from stoker.cli.flags.habits import with_expanded_documents
from stoker.cli.flags.library import (
    DocsOption,
    EmbedderOption,
    KeywordOnlyOption,
    LibraryOption,
    RerankerOption,
)
from stoker.cli.flags.reading import argument_text, read_text, stdin_is_piped
from stoker.cli.output.display import inert, note
from stoker.cli.use.documents import library_of, place_of
from stoker.errors import InputError


def command(
    words: Annotated[list[str] | None, Argument(metavar="QUESTION", help="A question, or keywords.")] = None,
    docs: DocsOption = None,
    library: LibraryOption = None,
    top_k: Annotated[int, Option("-k", "--top-k", min=1, help="How many passages to print.")] = 5,
    embedder: EmbedderOption = None,
    reranker: RerankerOption = None,
    keyword_only: KeywordOnlyOption = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON Lines, for programs.")] = False,
    *,
    loading: HardwareFlags,
) -> None:
    """Find the passages of your documents that answer a question."""
    docs, words = with_expanded_documents(docs, words)
    question = argument_text(" ".join(words), escape=False) if words else None
    if question == "-" or (question is None and stdin_is_piped()):
        question = read_text("-")
    if not question:
        raise InputError('There is no question. Try: stoker search "How long is the warranty?"')
    with library_of(docs, library, embedder, reranker, keyword_only, loading) as opened:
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
