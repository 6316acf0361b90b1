"""GLM-4's templates pass over `tool_calls` and the role `tool`. They have their own places for both."""

import copy
import json
from collections.abc import Iterator

from stoker.text.templates.conversation import Conversation, Message, function_of
from stoker.text.templates.jinja.authorship import written


def as_glm_reads(conversation: Conversation, source: str) -> Conversation:
    fitted = copy.copy(conversation)
    fitted.messages = [each for message in conversation.messages for each in _turns(message)]
    if conversation.tools and "['tools']" in source:  # GLM-4-9B looks for them in a message
        fitted.messages.insert(0, {"role": written("system"), "content": "", "tools": conversation.tools})
    return fitted


def _turns(message: Message) -> Iterator[Message]:
    calls = message.get("tool_calls", ())
    if message["role"] == "tool":
        yield message | {"role": written("observation")}
    elif not calls or message.get("content"):
        yield {key: value for key, value in message.items() if key != "tool_calls"}
    for function in map(function_of, calls):
        arguments = json.dumps(function.get("arguments", {}), ensure_ascii=False)
        yield {"role": message["role"], "metadata": function["name"], "content": arguments}
