"""The options by which `serve` and `batch` name several models, over those of a TOML file."""

from typing import Annotated

from typer import Option

from stoker.errors import InputError

Texts = list[str] | None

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
