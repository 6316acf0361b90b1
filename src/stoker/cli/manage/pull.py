"""`stoker pull`: fetch and convert models ahead of their use."""

import json
from typing import Annotated

from typer import Option, echo

from stoker.cli.flags.common import MODEL_HELP, JsonOption, ModelArgument, one_model
from stoker.cli.output.display import note
from stoker.progress import progress_bar
from stoker.sources.defaults import DEFAULT_MODEL, OTHER_DEFAULTS
from stoker.sources.resolving import model_files


def command(
    name: ModelArgument = None,
    model: Annotated[str | None, Option("-m", "--model", "-hf", metavar="MODEL", help=MODEL_HELP)] = None,
    as_json: JsonOption = False,
) -> None:
    """Fetch and convert a model, and print the path of its file.

    With no name, fetch every default model, so that all commands work offline. The path is then the
    chat model's.
    """
    model = one_model(name, model)
    path = _pull(DEFAULT_MODEL if model is None else model)
    if model is None:
        for source in OTHER_DEFAULTS:
            note(f"Also ready: {_pull(source)}")
    echo(json.dumps({"path": path}) if as_json else path)


def _pull(source: str) -> str:
    with progress_bar() as progress:
        return str(model_files(source, progress)[0])
