"""`stoker ask`: answer a question from documents, with citations."""

import dataclasses
import hashlib
import json
import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import stoker
from stoker.cli.flags import common
from stoker.cli.flags import library as library_options
from stoker.cli.flags.groups import (
    Given,
    LoadingFlags,
    flags_of,
)
from stoker.cli.flags.habits import with_expanded_documents
from stoker.cli.flags.reading import read_text, stdin_is_piped, typed_text
from stoker.cli.output.display import inert, note
from stoker.cli.output.streaming import stream
from stoker.cli.use.index import print_report
from stoker.cli.use.search import place_of
from stoker.errors import InputError
from stoker.options import (
    Replying,
    Sampling,
)
from stoker.system.storage import expanded, home


def command(
    words: Annotated[list[str] | None, Argument(metavar="QUESTION", help="Or pipe it in.")] = None,
    docs: Annotated[
        list[str] | None, Option("--docs", help="A folder or a file to index first. Repeatable.")
    ] = None,
    library: library_options.LibraryOption = None,
    model: common.ChatModelOption = None,
    prompt: common.PromptOption = None,
    k: Annotated[int, Option("-k", min=1, help="The most passages to read.")] = 5,
    keyword_only: library_options.KeywordOnlyOption = False,
    embedder: library_options.EmbedderOption = None,
    reranker: library_options.RerankerOption = None,
    as_json: common.JsonOption = False,
    think: Annotated[bool, Option("--think", help="Let a reasoning model think first.")] = False,
    *,
    settings: Annotated[Given, flags_of(Replying, Sampling, without=["logit_bias", "min_tokens", "stop"])],
    loading: LoadingFlags,
) -> None:
    """Answer a question from your documents, with quotes that say where. The temperature is 0 by default."""
    common.refuse_idle_draft(loading, settings)
    docs, words = with_expanded_documents(docs, words)
    question = typed_text(words, prompt, model, escape=False)
    if question == "-" or (question is None and stdin_is_piped()):
        question = read_text("-")
    if not question or not question.strip():
        raise InputError('There is no question. Try: stoker ask --docs FOLDER "When is the rent due?"')
    paths = [expanded(path).resolve() for path in docs or ()]
    if missing := [given for given in docs or () if not given or not os.path.lexists(expanded(given))]:
        raise InputError(f"There is no file or folder {missing[0]!r}.")
    file: str | Path | None = library
    if paths and library is None:
        file = _cached_library(paths, "none" if keyword_only else embedder)
    with library_options.open_library(
        file, embedder, reranker, keyword_only, loading.get("threads"), create=bool(paths)
    ) as opened:
        if paths:
            print_report(opened.add(*paths))
        if not opened.documents():
            where = ", ".join(docs) if docs else opened.path
            raise InputError(f"There is no document to ask in {where}.")
        loaded = stoker.load(model, **loading)
        answer = opened.ask(question, loaded, k=k, variables={"enable_thinking": think}, **settings)
    if as_json:
        from stoker.library.ask.answer import as_json as result

        print(json.dumps(result(answer), ensure_ascii=False))
        return
    stream(answer)
    for citation in answer.citations:
        place = place_of(dataclasses.replace(citation.passage, lines=citation.lines)).replace("\n", "\\n")
        print(inert(f"\n[{citation.number}] {place}\n    {' '.join(citation.quote.split())}"))
    if answer.declined and answer.passages:
        note(f"The nearest passage is in {place_of(answer.passages[0])}. stoker search shows it.")


def _cached_library(paths: list[Path], embedder: str | None) -> Path:
    """One for each set of documents and embedder, so that no answer comes from another folder."""
    digest = hashlib.sha256(ascii((sorted(set(map(str, paths))), embedder)).encode()).hexdigest()
    folder = home() / "libraries"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder / f"{digest[:16]}.db"
