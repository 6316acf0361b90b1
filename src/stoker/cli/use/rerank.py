"""`stoker rerank`: documents in the order of how well they answer a query."""

import heapq
import json
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from stoker.cli.flags.common import ModelOption
from stoker.cli.flags.entries import checked_words, entry_groups
from stoker.cli.flags.groups import (
    EncoderFlags,
)
from stoker.cli.flags.reading import argument_text
from stoker.cli.output.columns import table
from stoker.cli.use import bulk
from stoker.errors import InputError
from stoker.sources.defaults import DEFAULT_RERANKER

if TYPE_CHECKING:
    from stoker.api.retrieval.reranker import Scored

_Result = tuple[dict[str, object], "Scored"]
_EXAMPLE = 'stoker rerank "Who feeds the boiler?" -f passages.txt'
_SHOWN_CHARACTERS = 72


def command(
    words: Annotated[
        list[str] | None, Argument(metavar="QUERY [DOCUMENT]...", help="Quote each of them.")
    ] = None,
    model: ModelOption = DEFAULT_RERANKER,
    query: Annotated[str | None, Option("-q", "--query", help="Another way to give the query.")] = None,
    texts: bulk.TextsOption = None,
    file: bulk.LinesOption = None,
    format: bulk.FormatOption = None,
    field: bulk.FieldOption = None,
    top_k: Annotated[int | None, Option("-k", "--top-k", min=1, help="Print only the best ones.")] = None,
    no_sort: Annotated[
        bool, Option("--no-sort", help="Print JSON Lines as scores come, in the documents' order.")
    ] = False,
    instruction: Annotated[
        str | None, Option("--instruction", help="What a Qwen3 reranker is to look for.")
    ] = None,
    too_long: bulk.TooLongOption = "warn",
    as_json: Annotated[bool, Option("--json", help="Print JSON Lines, for programs.")] = False,
    *,
    loading: EncoderFlags,
) -> None:
    """Sort documents by how well they answer a query."""
    words, named = words or [], model != DEFAULT_RERANKER
    if query is None:
        if not words:
            raise InputError(f"There is no query. Try: {_EXAMPLE}")
        (query,), words = checked_words(words[:1], [], model_is_named=named, flag="-q"), words[1:]
    if no_sort and top_k is not None:
        raise InputError("--top-k needs the sorting that --no-sort turns off. Give one of them.")
    groups = entry_groups(
        checked_words(words, texts or [], model_is_named=True), file, format, field, _EXAMPLE
    )

    from stoker.api.retrieval.reranker import Reranker

    reranker = Reranker(model, **loading)
    instruction = None if instruction is None else argument_text(instruction, escape=False)
    query = argument_text(query, escape=False)
    compute = partial(reranker.stream, query, instruction=instruction, too_long="cut")
    with bulk.Bulk("Scored", "documents", reranker.context, too_long) as run:

        def scored() -> Iterator[_Result]:
            for fields, result in run.results(groups, compute):
                if result is not None:
                    yield fields, result
                elif as_json or no_sort:
                    run.print(json.dumps(fields, ensure_ascii=False))

        results: Iterable[_Result] = scored()
        if not no_sort:
            results = heapq.nsmallest(top_k or sys.maxsize, results, key=lambda pair: -pair[1].score)
        for line in map(_as_json, results) if as_json or no_sort else _as_table(list(results)):
            run.print(line)


def _as_json(result: _Result) -> str:
    fields, scored = result
    return json.dumps(fields | {"score": scored.score, "document": scored.document}, ensure_ascii=False)


def _as_table(results: list[_Result]) -> list[str]:
    if not results:
        return []
    labels = [label for label in ("line", "id") if any(label in fields for fields, _ in results)]
    rows = [
        [
            rank,
            scored.score,
            *(fields[label] if label == "line" else str(fields.get(label, "")) for label in labels),
            _start_of(scored.document),
        ]
        for rank, (fields, scored) in enumerate(results, 1)
    ]
    return list(table(["rank", "score", *labels, "document"], rows))[1:]


def _start_of(document: str) -> str:
    text = " ".join(document.split())
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 3] + "..."
