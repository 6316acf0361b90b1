"""`stoker classify`: the probability of each label for each text."""

import json
from collections.abc import Iterable, Iterator
from typing import Annotated

from typer import Argument, Option

from stoker.cli.flags.entries import checked_words, entry_groups
from stoker.cli.flags.groups import EncoderFlags
from stoker.cli.flags.reading import argument_text
from stoker.cli.use import bulk
from stoker.errors import InputError

_EXAMPLE = 'stoker classify -m cross-encoder/nli-MiniLM2-L6-H768 "It pours." --second "It rains."'


def command(
    words: Annotated[list[str] | None, Argument(metavar="[TEXT]...", help="Quote each text.")] = None,
    model: Annotated[
        str | None, Option("-m", "--model", help="The classifier: a file, a folder or a hub name.")
    ] = None,
    texts: bulk.TextsOption = None,
    file: bulk.LinesOption = None,
    format: bulk.FormatOption = None,
    field: bulk.FieldOption = None,
    second: Annotated[
        str | None, Option("--second", help="Pair each text with this one, such as a hypothesis.")
    ] = None,
    too_long: bulk.TooLongOption = "warn",
    as_json: Annotated[bool, Option("--json", help="The output is JSON Lines with or without this.")] = False,
    *,
    loading: EncoderFlags,
) -> None:
    """Print each label's probability for each text, as JSON Lines."""
    if model is None:
        raise InputError(f"Name a classifier with -m. Try: {_EXAMPLE}")
    typed = checked_words(words or [], texts or [], model_is_named=True)
    groups = entry_groups(typed, file, format, field, _EXAMPLE)

    from stoker.api.retrieval.classifier import Classified, Classifier

    classifier = Classifier(model, **loading)
    other = None if second is None else argument_text(second, escape=False)

    def compute(texts: Iterable[str]) -> Iterator[Classified]:
        return classifier.stream((text if other is None else (text, other) for text in texts), too_long="cut")

    with bulk.Bulk("Classified", "texts", classifier.context, too_long) as run:
        for fields, result in run.results(groups, compute):
            found = {} if result is None else {"label": result.label, "probabilities": result.probabilities}
            run.print(json.dumps(fields | found, ensure_ascii=False))
