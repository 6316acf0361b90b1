"""The options by which `serve` and `batch` name several models, over those of a TOML file."""

import os
import re
from typing import Annotated, Any

from typer import Option

from stoker.errors import InputError

Texts = list[str] | None
_NAMED = re.compile(r"([^=\\]+)=(.+)", re.DOTALL)

ModelsOption = Annotated[
    Texts,
    Option(
        "-m",
        "--model",
        "-hf",
        metavar="MODEL",
        help="A chat model: a file, a folder or a hub name. Repeatable.",
    ),
]
AliasesOption = Annotated[Texts, Option("-a", "--alias", help="The name of each -m, in order.")]
AdaptersOption = Annotated[
    Texts,
    Option(
        metavar="[NAME=]ADAPTER",
        help="A LoRA adapter for -m. With a name, it is served as one more model. Repeatable.",
    ),
]
EmbeddersOption = Annotated[Texts, Option(metavar="MODEL", help="An embedding model. Repeatable.")]
RerankersOption = Annotated[Texts, Option(metavar="MODEL", help="A reranker. Repeatable.")]


def named_models(aliases: Texts, chat: Texts, **others: Texts) -> list[dict[str, str]]:
    """As the file's `[[models]]`. `others` has the sources of each further kind."""
    if len(aliases or ()) > len(chat or ()):
        raise InputError("Each --alias names one -m, and there are more aliases than models.")
    kinds = {"chat": chat, **others}
    models = [{"kind": kind, "source": source} for kind, sources in kinds.items() for source in sources or ()]
    for model, name in zip(models, aliases or (), strict=False):
        model["name"] = name
    return models


def adapted_models(
    adapters: Texts, models: list[dict[str, Any]], chat: dict[str, Any]
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The file's `[[models]]` and `[chat]` with these adapters. One with no name is for every chat model."""
    named = [
        found for text in adapters or () if (found := _NAMED.fullmatch(text)) and not os.path.lexists(text)
    ]
    unnamed = [text for text in adapters or () if text not in (found[0] for found in named)]
    if unnamed[1:]:
        raise InputError(
            "Give each of several adapters the name that requests choose it by: --lora NAME=ADAPTER."
        )
    bases = [model["source"] for model in models if model["kind"] == "chat"]
    if named and len(bases) != 1:
        raise InputError(f"--lora {named[0][0]} needs one base model, after -m. For several, use --config.")
    settings = {name: value for name, value in chat.items() if name.startswith("lora")}
    added = [{"kind": "chat", "source": bases[0], "name": x[1], "lora": x[2], **settings} for x in named]
    if unnamed:
        chat = chat | {"lora": unnamed[0]}
    elif named:
        chat = {name: value for name, value in chat.items() if name not in settings}
    return models + added, chat
