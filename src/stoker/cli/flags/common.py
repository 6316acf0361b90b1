"""The options that several commands share. Their names follow llama.cpp's."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from stoker.errors import InputError
from stoker.sources.defaults import DEFAULT_MODEL

if TYPE_CHECKING:
    from stoker import Model

MODEL_HELP = "A GGUF or ONNX file, a folder, or a hub name such as org/repo or org/repo:F16."


def _none_for_minus_one(count: int | None) -> int | None:
    return None if count == -1 else count


ModelArgument = Annotated[str | None, Argument(metavar="[MODEL]", help="Another way to give -m.")]
ModelOption = Annotated[str, Option("-m", "--model", "-hf", metavar="MODEL", help=MODEL_HELP)]
JsonOption = Annotated[bool, Option("--json", help="Print JSON, for programs.")]
PromptOption = Annotated[str | None, Option("-p", "--prompt", help="Another way to give the text.")]
EscapeOption = Annotated[bool, Option("-e", "--escape", help=r"Read \n, \r, \t and \\ in typed text.")]
FileOption = Annotated[
    str | None,
    Option("-f", "--file", metavar="FILE", help="Read the text from a file, or with - from standard input."),
]
ThreadsOption = Annotated[
    int | None,
    Option(
        "-t",
        "--threads",
        callback=_none_for_minus_one,
        help="How many threads; by default, one for each physical core.",
    ),
]
ContextOption = Annotated[
    int,
    Option("-c", "--ctx-size", "--context", help="The most tokens of prompt and reply; 0 takes the model's."),
]
BatchOption = Annotated[int | None, Option("-b", "--batch-size", help="The most tokens of one step.")]
KvTypeOption = Annotated[
    str,
    Option(
        "--kv-type",
        "-ctk",
        "-ctv",
        metavar="TYPE",
        help="F16, or Q8_0 to halve the memory of keys and values.",
    ),
]
MlockOption = Annotated[bool, Option("--mlock", help="Keep the weights from being swapped out.")]
NoMmapOption = Annotated[bool, Option("--no-mmap", help="Read the file instead of mapping it.")]
WeightCacheOption = Annotated[
    bool, Option("--weight-cache", help="Keep repacked weights in a file, which later runs map and share.")
]
ProviderOption = Annotated[
    str | None, Option("--provider", help="For an ONNX model: the execution provider; by default CPU.")
]
OptimizationOption = Annotated[
    str | None, Option("--optimization", help="For an ONNX model: none, basic, extended or (by default) all.")
]


def is_given(invocation: Context, parameter: str) -> bool:
    source = invocation.get_parameter_source(parameter)
    return source is not None and source.name != "DEFAULT"


def one_model(argument: str | None, option: str) -> str:
    if argument is not None and option != DEFAULT_MODEL:
        raise InputError(f"There are two models: {argument} and {option}. Name one.")
    return option if argument is None else argument


def load_model(
    source: str,
    threads: int | None,
    context: int,
    batch: int | None,
    mlock: bool,
    no_mmap: bool,
    cache: bool,
    **more: Any,
) -> "Model":
    from stoker.api.loading import load

    return load(
        source,
        threads,
        context or None,
        batch=batch,
        mmap=not no_mmap,
        mlock=mlock,
        weight_cache=cache,
        **more,
    )
