"""`stoker pull`: fetch and convert a model ahead of its use."""

import typer

from stoker.cli.options import ModelArgument
from stoker.convert.source import DEFAULT_MODEL, resolve
from stoker.progress import progress_bar


def command(model: ModelArgument = DEFAULT_MODEL) -> None:
    """Fetch and convert a model if need be, and print the path of its GGUF file."""
    from stoker.files.gguf import open_gguf

    with progress_bar() as progress:
        path = resolve(model, progress)
    typer.echo(open_gguf(path).path)
