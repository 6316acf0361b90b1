"""`stoker ask`: answer a question from documents, with citations."""

import dataclasses
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import stoker
from stoker.cli.flags import common
from stoker.cli.flags import library as library_options
from stoker.cli.flags.groups import Given, LoadingFlags, flags_of
from stoker.cli.flags.habits import with_expanded_documents
from stoker.cli.flags.reading import read_text, stdin_is_piped, typed_text
from stoker.cli.output.display import inert, note
from stoker.cli.output.streaming import stream
from stoker.cli.use.documents import library_of, place_of
from stoker.errors import InputError
from stoker.options import Replying, Sampling

if TYPE_CHECKING:
    from stoker.library.ask.answer import Answer

_NEAREST = 2


def command(
    words: Annotated[
        list[str] | None, Argument(metavar="QUESTION", help="Or pipe it in. With none, you can type several.")
    ] = None,
    docs: library_options.DocsOption = None,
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
    is_conversation = question is None and bool(sys.stdin and sys.stdin.isatty())
    if not is_conversation and not (question or "").strip():
        raise InputError('There is no question. Try: stoker ask --docs FOLDER "When is the rent due?"')
    with library_of(docs, library, embedder, reranker, keyword_only, loading) as opened:
        if not opened.documents():
            raise InputError(f"There is no document to ask in {', '.join(docs) or opened.path}.")
        loaded = stoker.load(model, **loading)
        history: list[tuple[str, str]] = []
        for asked in [question] if question else _typed_questions():
            variables = {"enable_thinking": think}
            answer = opened.ask(asked, loaded, k=k, history=history, variables=variables, **settings)
            if as_json:
                from stoker.library.ask.answer import as_json as result

                print(json.dumps(result(answer), ensure_ascii=False))
            else:
                _show(asked, answer)
            history = [(answer.question, answer.text)]


def _typed_questions() -> Iterator[str]:
    from prompt_toolkit import PromptSession

    note("Ask a question, and follow it up. Ctrl-D or /exit ends.")
    session = PromptSession[str](">>> ")
    with suppress(EOFError):
        while (line := session.prompt().strip()) not in ("/exit", "/bye"):
            if line:
                yield line


def _show(asked: str, answer: "Answer") -> None:
    if answer.question != asked:
        note(f"Taken as: {answer.question}")
    stream(answer)
    for citation in answer.citations:
        place = place_of(dataclasses.replace(citation.passage, lines=citation.lines)).replace("\n", "\\n")
        print(inert(f"\n[{citation.number}] {place}\n    {' '.join(citation.quote.split())}"))
    for passage in answer.passages[:_NEAREST] if answer.declined else ():
        note(f"Nearest, but no answer: {place_of(passage)}\n    {' '.join(passage.text.split())}")
