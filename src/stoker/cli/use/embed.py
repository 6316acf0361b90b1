"""`stoker embed`: texts to vectors."""

import json
from functools import partial
from typing import Annotated

from typer import Argument, Option

from stoker.cli.flags.common import ModelOption
from stoker.cli.flags.entries import checked_words, entry_groups
from stoker.cli.flags.groups import (
    EncoderFlags,
)
from stoker.cli.flags.reading import argument_text
from stoker.cli.use import bulk
from stoker.sources.defaults import DEFAULT_EMBEDDER


def command(
    words: Annotated[list[str] | None, Argument(metavar="[TEXT]...", help="Quote each text.")] = None,
    model: ModelOption = DEFAULT_EMBEDDER,
    texts: bulk.TextsOption = None,
    file: bulk.LinesOption = None,
    format: bulk.FormatOption = None,
    field: bulk.FieldOption = None,
    prompt_name: Annotated[
        str | None, Option("--prompt-name", help="Put one of the model's prompts before each text.")
    ] = None,
    prefix: Annotated[str | None, Option("--prefix", help="Put this before each text.")] = None,
    too_long: bulk.TooLongOption = "warn",
    as_json: Annotated[bool, Option("--json", help="The output is JSON Lines with or without this.")] = False,
    *,
    loading: EncoderFlags,
) -> None:
    """Print a vector for each text, as JSON Lines."""
    typed = checked_words(words or [], texts or [], model_is_named=model != DEFAULT_EMBEDDER)
    groups = entry_groups(typed, file, format, field, 'stoker embed "Hello, world"')

    from stoker.api.retrieval.embedder import Embedder

    embedder = Embedder(model, **loading)
    prefix = None if prefix is None else argument_text(prefix, escape=False)
    compute = partial(embedder.stream, prompt_name=prompt_name, prefix=prefix, too_long="cut")
    numbers = ", ".join(["%.9g"] * embedder.width)  # the digits that give a float32 back
    with bulk.Bulk("Embedded", "texts", embedder.context, too_long) as run:
        for fields, result in run.results(groups, compute):
            line = json.dumps(fields, ensure_ascii=False)
            if result is not None:
                line = f'{line[:-1]}, "embedding": [{numbers % tuple(result.vector.tolist())}]}}'
            run.print(line)
