"""`stoker pull`: fetch and convert a model ahead of its use."""

import json

import typer

from stoker.cli.options import JsonOption, ModelArgument, ModelOption, one_model
from stoker.convert.source import DEFAULT_MODEL, resolve
from stoker.progress import progress_bar


def command(
    name: ModelArgument = None, model: ModelOption = DEFAULT_MODEL, as_json: JsonOption = False
) -> None:
    """Fetch and convert a model if need be, and print the path of its GGUF file."""
    from stoker.files.gguf import open_gguf

    with progress_bar() as progress:
        path = resolve(one_model(name, model), progress)
    first = str(open_gguf(path).path)
    typer.echo(json.dumps({"path": first}) if as_json else first)
