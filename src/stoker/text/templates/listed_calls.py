"""Granite 3's templates and most of LFM2's pass over `tool_calls`. They expect the model's own text."""

import copy

from stoker.text.templates.conversation import Conversation, Message, function_of
from stoker.text.templates.jinja.authorship import join, written
from stoker.text.tools.dialects.granite import Granite3
from stoker.text.tools.dialects.lfm2 import Lfm2

_DIALECTS = (Granite3(), Lfm2())


def with_listed_calls(conversation: Conversation, source: str) -> Conversation:
    """As it is, for any other template."""
    dialect = next((each for each in _DIALECTS if each.suits(source)), None)
    if dialect is None or "tool_calls" in source:
        return conversation
    fitted = copy.copy(conversation)
    fitted.messages = [_with_text(message, dialect) for message in conversation.messages]
    if isinstance(dialect, Granite3):  # it has its own name for the switch
        names = {"enable_thinking": "thinking"}
        fitted.variables = {names.get(name, name): value for name, value in conversation.variables.items()}
    return fitted


def _with_text(message: Message, dialect: Granite3 | Lfm2) -> Message:
    if not (calls := message.get("tool_calls")):
        return message
    listed = dialect.as_text(list(map(function_of, calls)))
    text = join([message.get("content", ""), written(dialect.opener), listed, written(dialect.closer)])
    return {key: value for key, value in message.items() if key != "tool_calls"} | {"content": text}
