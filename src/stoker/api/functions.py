"""Plain Python functions as tools, and Python's types as schemas."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_type_hints

from stoker.errors import InputError
from stoker.text.blame import blaming

Tool = Mapping[str, Any] | Callable[..., Any]
_SECTION = re.compile(
    r"^(?:Args|Arguments|Parameters|Returns|Yields|Raises|Examples?):?$|^:param ", re.MULTILINE
)


@blaming("tools")
def described(tools: Sequence[Tool] | None) -> Any:
    """In OpenAI's shape. What is no list is left for the template to refuse."""
    if not isinstance(tools, list | tuple):
        return tools
    return [_tool_of(tool) if callable(tool) else tool for tool in tools]


def _tool_of(function: Callable[..., Any]) -> dict[str, Any]:
    from pydantic import PydanticUserError, create_model

    name, text = getattr(function, "__name__", ""), inspect.getdoc(function) or ""
    if not name.isidentifier():
        raise InputError(f"A function that is a tool needs a name, and {function!r:.60} has none. Use def.")
    try:
        hints = get_type_hints(function, include_extras=True)
        parameters = inspect.signature(function).parameters.values()
        # A parameter may be named like a method of Pydantic's, so the fields have numbers.
        fields: dict[str, Any] = {
            f"field_{number}": (hints.get(each.name, Any), _field(each, text))
            for number, each in enumerate(parameters)
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        }
        schema = create_model(name, **fields).model_json_schema()
    except (PydanticUserError, NameError, TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"The parameters of {name} cannot be described in JSON: {cause}") from None
    for node in (schema, *schema["properties"].values()):
        node.pop("title", None)
    summary = " ".join(_SECTION.split(text)[0].split())
    return {"type": "function", "function": {"name": name, "description": summary, "parameters": schema}}


def _field(parameter: inspect.Parameter, text: str) -> Any:
    """With its words in the docstring, in Google's, Sphinx's or NumPy's style."""
    from pydantic import Field

    name = re.escape(parameter.name)
    styles = (
        rf"^( +){name}(?: \(.*?\))?: *(.*(?:\n\1 +\S.*)*)",
        rf"^():param (?:\S+ )?{name}: *(.*(?:\n +\S.*)*)",
        rf"^(){name}(?: : .*)?((?:\n +\S.*)+)",
    )
    found = next(filter(None, (re.search(style, text, re.MULTILINE) for style in styles)), None)
    more: dict[str, Any] = {"description": " ".join(found[2].split())} if found else {}
    return Field(
        ... if parameter.default is parameter.empty else parameter.default, alias=parameter.name, **more
    )
