"""How a request's fields are read. Each is used or passed over, unless that would make the answer wrong."""

import difflib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NoReturn

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from stoker.errors import StokerError, warn
from stoker.server.errors import as_api_error
from stoker.text.blame import blamed

TEXT_ONLY = "Stoker writes only text, and reads text and images"
_MOST_NOTED = 8


class Fields(BaseModel):
    """A null is a field left out."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    harmless: ClassVar[frozenset[str]] = frozenset()  # they cannot change the answer
    neutral: ClassVar[Mapping[str, tuple[object, ...]]] = {}  # harmless at these values, and else refused
    hints: ClassVar[Mapping[str, tuple[object, ...]]] = {}  # likewise, but else passed over with a warning
    refused: ClassVar[Mapping[str, str]] = {}  # with the reason, or the way out

    @model_validator(mode="before")
    @classmethod
    def _sorted_out(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        kept, unknown = {}, []
        for name, value in given.items():
            if value is None or name in cls.harmless or value in cls.neutral.get(name, ()):
                continue
            if name in cls.hints:
                if value not in cls.hints[name]:
                    passed_over(name, "Stoker does not have this")
                continue
            if name in cls.refused:
                refuse(name, cls.refused[name])
            if name in cls.neutral:
                refuse(name, "Stoker does not have this. Leave it out")
            if cls.model_config["extra"] == "forbid" and name not in _names_in(cls):
                unknown.append(name)
            else:
                kept[name] = value
        note_unknown(unknown, _names_in(cls))
        return kept


class Echoed(Fields):
    """Part of a history. Clients send it back with notes of their own, which are passed over."""

    model_config = ConfigDict(extra="ignore")


@functools.cache
def _names_in(shape: type[BaseModel]) -> set[str]:
    return {field.alias or name for name, field in shape.model_fields.items()}


def note_unknown(names: Sequence[str], known: Collection[str]) -> None:
    """Clients send the fields of every service that they support. A slip of the hand gets a hint."""
    for name in names[:_MOST_NOTED]:
        near = difflib.get_close_matches(name[:80], known, 1, 0.8)
        hint = f". Did you mean {near[0]}" if near else ""
        passed_over(name[:80].encode(errors="replace").decode(), f"Stoker does not know this field{hint}")


def passed_over(field: str, reason: str) -> None:
    """For what agents send with every request, and their users cannot turn off."""
    warn(f"{field} has no effect. {reason}{'?' if 'Did you mean' in reason else '.'}")


def refuse(field: str, reason: str) -> NoReturn:
    """From a model's validator, about one of its fields."""
    fault = PydanticCustomError("refused", "{reason}", {"reason": reason})
    raise ValidationError.from_exception_data("", [InitErrorDetails(type=fault, loc=(field,), input=None)])


@contextmanager
def naming(usual: str, **fields: str) -> Iterator[None]:
    """Gives the library's refusal a field: the one for the argument that it blames, or else the usual."""
    try:
        yield
    except StokerError as error:
        refusal, argument = as_api_error(error), blamed(error)
        if refusal.status == 400 and refusal.param is None:
            refusal.param = fields.get(argument, argument) if argument else usual
        raise refusal from None
