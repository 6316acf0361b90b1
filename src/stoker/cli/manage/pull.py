"""`stoker pull`: fetch and convert models ahead of their use."""

import json
from typing import Annotated

from typer import Option, echo

from stoker.cli.flags.common import MODEL_HELP, JsonOption, ModelArgument, one_model
from stoker.cli.output.display import note
from stoker.progress import progress_bar
from stoker.sources.defaults import DEFAULT_MODEL, OTHER_DEFAULTS


def command(
    name: ModelArgument = None,
    model: Annotated[str | None, Option("-m", "--model", "-hf", metavar="MODEL", help=MODEL_HELP)] = None,
    update: Annotated[bool, Option("-u", "--update", help="Fetch a newer version, if there is one.")] = False,
    insecure: Annotated[
        bool, Option("--insecure", help="Reach a registry of your own by plain HTTP.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Fetch and convert a model, and print the path of its file.

    The name may also be one of Ollama's library, such as qwen3:4b. With no name, fetch every default model,
    so that all commands work offline. The path is then the chat model's.
    """
    from stoker.sources.store.pulling import pull

    def pulled(source: str) -> str:
        with progress_bar() as progress:
            return str(pull(source, progress, update=update, insecure=insecure))

    model = one_model(name, model)
    path = pulled(DEFAULT_MODEL if model is None else model)
    if model is None:
        for source in OTHER_DEFAULTS:
            note(f"Also ready: {pulled(source)}")
    echo(json.dumps({"path": path}) if as_json else path)
