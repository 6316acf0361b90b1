"""`stoker pull`: fetch and convert a model ahead of its use."""

import json

import typer

from stoker.cli.options import JsonOption, ModelArgument, ModelOption, one_model
from stoker.convert.source import DEFAULT_MODEL, resolve
from stoker.progress import progress_bar


def command(
    name: ModelArgument = None, model: ModelOption = DEFAULT_MODEL, as_json: JsonOption = False
) -> None:
    """Fetch and convert a model if need be, and print the path of its file."""
    from stoker.convert.onnx_files import find, is_onnx
    from stoker.files.gguf import open_gguf

    source = one_model(name, model)
    with progress_bar() as progress:
        first = str(
            find(source, progress).graph if is_onnx(source) else open_gguf(resolve(source, progress)).path
        )
    typer.echo(json.dumps({"path": first}) if as_json else first)
