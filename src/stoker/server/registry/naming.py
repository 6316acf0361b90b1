"""Which model a request means, and which files an operator's folder offers."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from stoker.server.config import Kind, name_of
from stoker.server.errors import ApiError
from stoker.server.registry.slots import Slot

# What clients send when their user has chosen nothing: placeholders, and the hosted services' own models.
_STAND_IN = re.compile(
    r"default|auto|any|stoker|model|local([-_]?model)?|o\d(-[\w.-]+)?|(davinci|babbage)-002"
    r"|(gpt-\d|chatgpt-|claude-|gemini-|text-embedding-|text-davinci-|embed-|rerank-|jina-|voyage-)[\w.-]*",
    re.IGNORECASE,
)
_LATEST = ":latest"  # the tag that a name of Ollama's may leave out
_WHAT = {
    "chat": "chat model",
    "embedding": "embedding model",
    "rerank": "reranker",
    "scorer": "tensor scorer",
}


def named(slots: Sequence[Slot], name: str) -> Slot | None:
    """By its name, else by its hub name or its file's, else by an alias."""
    wanted = name.casefold()
    for slot in slots:
        if wanted.removesuffix(_LATEST) == slot.config.name.casefold().removesuffix(_LATEST):
            return slot
    if stored := next((slot for slot in slots if slot.stored and slot.stored.answers_to(name)), None):
        return stored
    for slot in (slot for slot in slots if not slot.config.lora):  # with one, it is no longer that model
        source = slot.config.source
        if wanted in (name_of(source).casefold(), Path(source).name.casefold()):
            return slot
        is_same = wanted.removesuffix(_LATEST) == source.casefold().removesuffix(_LATEST)
        if is_same and not Path(source).exists():
            return slot
    return next(
        (s for s in slots for alias in s.config.aliases if fnmatchcase(wanted, alias.casefold())), None
    )


def choose(slots: Sequence[Slot], kind: Kind, name: str | None) -> tuple[Slot, str | None]:
    """And a warning, if it stands in for the model that was named."""
    fitting = [slot for slot in slots if slot.config.kind == kind]
    if name and (slot := named(fitting, name)):
        return slot, None
    if not fitting:
        raise ApiError(404, f"This server has no {_WHAT[kind]}.", param="model", code="model_not_found")
    if not name:
        return fitting[0], None
    if _STAND_IN.fullmatch(name):
        return fitting[0], f"There is no model {name!r:.80} here, so {fitting[0].config.name} answers."
    if other := named(slots, name):
        message = f"model: {other.config.name} is no {_WHAT[kind]}. Use one of: {_listed(fitting)}."
        raise ApiError(400, message, param="model", code="wrong_kind_of_model")
    raise unknown(fitting, name)


def unknown(slots: Sequence[Slot], name: str) -> ApiError:
    message = f"There is no model {name!r:.80} here. This server has: {_listed(slots) or 'none'}."
    return ApiError(404, message, param="model", code="model_not_found")


def offered_in(folder: Path | None) -> dict[str, Path]:
    """By their files' names. A request's text is only ever looked up in this, and never made into a path."""
    try:
        return {path.name: path for path in sorted(folder.iterdir() if folder else ()) if _is_model(path)}
    except OSError as error:
        raise ApiError(409, f"The models folder cannot be read: {error.strerror}.") from None


def _is_model(path: Path) -> bool:
    if path.name.startswith(".") or re.search(r"-(?!00001)\d{5}-of-\d{5}\.gguf$", path.name):
        return False
    if path.is_dir():
        return any(next(path.glob(pattern), None) for pattern in ("config.json", "*.gguf", "*.onnx"))
    return path.suffix.lower() in (".gguf", ".onnx")


def _listed(slots: Sequence[Slot]) -> str:
    return ", ".join(slot.config.name for slot in slots)
