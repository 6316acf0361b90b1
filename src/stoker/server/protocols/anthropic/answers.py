"""A reply as a message of blocks, and as the events that build it."""

import itertools
import json
from collections.abc import Iterator

from stoker import ReasoningDelta, TextDelta, ToolCallDelta, Usage
from stoker.api.reply import source_of
from stoker.server.errors import Json
from stoker.server.generate import Generation, Occasion, is_json
from stoker.server.protocols.anthropic.requests import MessageRequest
from stoker.text.events import Event

_SIGNATURE = "stoker"  # clients drop a block of thinking that has none


class MessageAnswer:
    """Making one checks the request and starts its reply. Then read it in one of the two ways."""

    def __init__(self, request: MessageRequest, occasion: Occasion) -> None:
        self._request, self._occasion = request, occasion
        self._generation = Generation(request.neutral_request(), occasion)

    def whole(self) -> Json:
        blocks = []
        for block, run in self._blocks():
            text = "".join(each.arguments if isinstance(each, ToolCallDelta) else each.text for each in run)
            if block["type"] != "tool_use":
                blocks.append(block | {block["type"]: text})
            elif is_json(text):  # else it was cut
                blocks.append(block | {"input": json.loads(text)})
        return self._head() | {"content": blocks} | self._ending() | {"usage": self._usage()}

    def events(self) -> Iterator[Json]:
        so_far = Usage(source_of(self._generation.replies[0]).outcome().usage.prompt_tokens, 0)
        empty: Json = {
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": self._usage(so_far),
        }
        yield {"type": "message_start", "message": self._head() | empty}
        for index, (block, run) in enumerate(self._blocks()):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            deltas = map(_delta, run)
            signing = [{"type": "signature_delta", "signature": _SIGNATURE}] * (block["type"] == "thinking")
            for delta in itertools.chain(deltas, signing):
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": self._ending(), "usage": self._usage()}
        yield {"type": "message_stop"}

    def _blocks(self) -> Iterator[tuple[Json, Iterator[Event]]]:
        """Each one empty, with its events. A model that cannot but reason does so unseen, unless asked."""
        events = self._generation.events()
        shown = (each for each in events if self._request.thinks or not isinstance(each, ReasoningDelta))
        for _, run in itertools.groupby(shown, lambda each: getattr(each, "index", type(each))):
            first = next(run)
            yield _empty_block(first), itertools.chain([first], run)  # noqa: B031 - it goes on after the first

    def _head(self) -> Json:
        name = self._occasion.name
        return {"id": f"msg_{self._occasion.id}", "type": "message", "role": "assistant", "model": name}

    def _ending(self) -> Json:
        outcome = self._generation.outcome()
        reason = {"length": "max_tokens", "tool_calls": "tool_use"}.get(outcome.finish_reason, "end_turn")
        if reason == "end_turn" and outcome.stop in (self._request.stop_sequences or ()):
            return {"stop_reason": "stop_sequence", "stop_sequence": outcome.stop}
        return {"stop_reason": reason, "stop_sequence": None}

    def _usage(self, usage: Usage | None = None) -> Json:
        usage = usage or self._generation.outcome().usage
        return {
            "input_tokens": usage.prompt_tokens - usage.cached_tokens,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": usage.cached_tokens,
            "output_tokens": usage.completion_tokens,
        }


def _empty_block(first: Event) -> Json:
    if isinstance(first, ToolCallDelta):
        return {"type": "tool_use", "id": first.id, "name": first.name, "input": {}}
    if isinstance(first, TextDelta):
        return {"type": "text", "text": ""}
    return {"type": "thinking", "thinking": "", "signature": _SIGNATURE}


def _delta(event: Event) -> Json:
    if isinstance(event, ToolCallDelta):
        return {"type": "input_json_delta", "partial_json": event.arguments}
    if isinstance(event, TextDelta):
        return {"type": "text_delta", "text": event.text}
    return {"type": "thinking_delta", "thinking": event.text}
