"""What Harmony's templates need of a request, and the start of a reply in their form."""

from collections.abc import Mapping
from typing import Any

from stoker.errors import InputError, TemplateError
from stoker.text.blame import blaming
from stoker.text.channels import MARKS, Channels
from stoker.text.templates.calling_turns import has_text_and_calls
from stoker.text.templates.conversation import Message
from stoker.text.templates.jinja.authorship import join, plain, written
from stoker.text.tools.dialects.base import as_json

# The model knows three, and clients send those of OpenAI's API.
_EFFORTS = {
    "none": "low",
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "high",
    "max": "high",
}
_NEXT = "<|end|><|start|>assistant"


@blaming("variables")
def with_effort(variables: Mapping[str, Any]) -> dict[str, Any]:
    """The templates have no switch for reasoning, only its effort."""
    effort = variables.get("reasoning_effort") or (None if _reasons(variables) else "low")
    if effort is not None and (not isinstance(effort, str) or effort not in _EFFORTS):
        raise InputError(f"reasoning_effort should be one of {', '.join(_EFFORTS)}, not {effort!r:.40}.")
    others = {
        name: value
        for name, value in variables.items()
        if name not in ("enable_thinking", "reasoning_effort")
    }
    return others | ({"reasoning_effort": _EFFORTS[effort]} if effort else {})


def described(tool: Message) -> Message:
    """The templates join a tool's description, and the defaults beside a choice, to strings."""
    function = tool["function"]
    fitted = function | {"description": function.get("description") or ""}
    if isinstance(properties := (function.get("parameters") or {}).get("properties"), dict):
        shown = {name: _with_default_as_text(schema) for name, schema in properties.items()}
        fitted["parameters"] = function["parameters"] | {"properties": shown}
    return tool | {"function": fitted}


def with_commentary(message: Message) -> Message:
    """The text before a call as the message that the model wrote. Templates would take it for reasoning."""
    if not has_text_and_calls(message) or not message["content"].strip():
        return message
    header = written("<|start|>assistant<|channel|>commentary<|message|>")
    return message | {"content": join([header, message["content"], written("<|end|>")])}


def continued(prompt: str, begun: Message) -> tuple[str, str]:
    """The longer prompt, and the answer so far."""
    answer, reasoning, parts = begun.get("content", ""), begun.get("reasoning_content"), [prompt]
    if reasoning and isinstance(reasoning, str):
        parts += [written("<|channel|>analysis<|message|>"), reasoning, written(_NEXT if answer else "")]
    elif not answer:
        raise InputError(f"A message's reasoning should be a string, not {type(reasoning).__name__}.")
    if answer:
        parts += [written("<|channel|>final<|message|>"), answer]
    return join(parts), plain(answer)


def channels(
    tokens: Mapping[str, int], variables: Mapping[str, Any], begun: str | None, *, bans_calls: bool
) -> Channels:
    """`begun` is the answer so far, if the prompt ends within a reply."""
    if missing := [marker for marker in MARKS if marker not in tokens]:
        raise TemplateError(f"The chat template writes Harmony, but the model has no token {missing[0]}.")
    marks = {tokens[marker]: mark for marker, mark in MARKS.items()}
    return Channels(
        marks, None if begun is None else "answer" if begun else "reasoning", _reasons(variables), bans_calls
    )


def _reasons(variables: Mapping[str, Any]) -> bool:
    return variables.get("enable_thinking") is not False and variables.get("reasoning_effort") != "none"


def _with_default_as_text(schema: object) -> object:
    if (
        isinstance(schema, dict)
        and not isinstance(schema.get("default", ""), str)
        and (schema.get("enum") or schema.get("oneOf"))
    ):
        return schema | {"default": as_json(schema["default"])}
    return schema
