"""Writes what a template has no place for into the turns that it has, in the Hermes dialect."""

import itertools

from stoker.text.templates.conversation import Message, function_of
from stoker.text.templates.jinja.authorship import join, written
from stoker.text.tools.dialects.base import as_json

_INSTRUCTIONS = """You can call these functions:
<tools>
{}
</tools>

To call one, write its name and arguments as JSON, in exactly this form:
<tool_call>
{"name": "the function's name", "arguments": {"a parameter": "its value"}}
</tool_call>
Once you have its result, answer in plain words. If no function is needed, just answer."""


def with_instructions(messages: list[Message], tools: list[Message]) -> list[Message]:
    before, _, after = _INSTRUCTIONS.partition("{}")
    text = join([written(before), "\n".join(map(as_json, tools)), written(after)])
    if messages[0]["role"] != "system":
        return [{"role": written("system"), "content": text}, *messages]
    return [messages[0] | {"content": join([messages[0]["content"], text], "\n\n")}, *messages[1:]]


def with_system_from_user(messages: list[Message]) -> list[Message]:
    system, *rest = messages
    if not rest or rest[0]["role"] != "user":
        return [system | {"role": written("user")}, *rest]
    return [rest[0] | {"content": join([system["content"], rest[0]["content"]], "\n\n")}, *rest[1:]]


def with_calls_as_text(message: Message) -> Message:
    if not message.get("tool_calls"):
        return message
    parts = [message["content"]] if message.get("content") else []
    for function in map(function_of, message["tool_calls"]):
        text = as_json({"name": function["name"], "arguments": function.get("arguments", {})})
        parts.append(_tagged("tool_call", text))
    return {key: value for key, value in message.items() if key != "tool_calls"} | {
        "content": join(parts, "\n")
    }


def with_results_from_user(messages: list[Message]) -> list[Message]:
    """They join the user's turns beside them, for some templates insist that roles alternate."""
    fitted: list[Message] = []
    for _, group in itertools.groupby(messages, lambda message: message["role"] in ("tool", "user")):
        turns = list(group)
        if any(turn["role"] == "tool" for turn in turns):
            parts = [(result_from_user(t) if t["role"] == "tool" else t)["content"] for t in turns]
            turns = [{"role": written("user"), "content": join(parts, "\n")}]
        fitted += turns
    return fitted


def result_from_user(result: Message) -> Message:
    return {"role": written("user"), "content": _tagged("tool_response", result["content"])}


def _tagged(tag: str, text: str) -> str:
    return join([written(f"<{tag}>\n"), text, written(f"\n</{tag}>")])
