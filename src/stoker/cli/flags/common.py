"""The options that several commands share. Their names follow llama.cpp's."""

from collections.abc import Collection
from typing import Annotated

from typer import Argument, Option

from stoker.errors import InputError
from stoker.sources.defaults import DEFAULT_MODEL

MODEL_HELP = "A listed name, a GGUF or ONNX file, a folder, or a hub name such as org/repo or org/repo:F16."


def model_names(incomplete: str) -> list[str]:
    """For the shell's completion."""
    from stoker.sources.store import catalog

    return [each.name for each in catalog.listed() if each.name.startswith(incomplete)]


ModelArgument = Annotated[
    str | None, Argument(metavar="[MODEL]", autocompletion=model_names, help="Another way to give -m.")
]
ModelOption = Annotated[str, Option("-m", "--model", "-hf", metavar="MODEL", help=MODEL_HELP)]
ChatModelOption = Annotated[
    str | None, Option("-m", "--model", "-hf", metavar="MODEL", help=MODEL_HELP, show_default=DEFAULT_MODEL)
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON, for programs.")]
PromptOption = Annotated[str | None, Option("-p", "--prompt", help="Another way to give the text.")]
ImageOption = Annotated[
    list[str] | None,
    Option("--image", metavar="FILE", help="An image for the model to see. Repeat it for more."),
]
EscapeOption = Annotated[bool, Option("-e", "--escape", help=r"Read \n, \r, \t and \\ in typed text.")]
FileOption = Annotated[
    str | None,
    Option("-f", "--file", metavar="FILE", help="Read the text from a file, or with - from standard input."),
]
SystemOption = Annotated[
    str | None, Option("-sys", "--system", "--system-prompt", help="The system message.")
]


def one_model(argument: str | None, option: str | None) -> str | None:
    if argument is not None and option is not None:
        raise InputError(f"There are two models: {argument} and {option}. Name one.")
    return option if argument is None else argument


def refuse_idle_draft(loading: Collection[str], settings: Collection[str]) -> None:
    if "draft" in loading and "speculate" in settings:
        raise InputError("--draft guesses tokens ahead, which --no-speculate forbids. Give one.")
