"""A conversation's turns, and which of them leave a full context."""

import bisect
import dataclasses
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stoker.errors import InputError
from stoker.files.images import data_url, image_bytes

Message = dict[str, Any]
ImageSource = str | os.PathLike[str] | bytes
_MOST_ROOM = 4096


@dataclass(frozen=True)
class Turn:
    """A user's message and all that answered it: tool calls, their results and the reply."""

    messages: tuple[Message, ...]
    pinned: bool = False
    displaced_by: int | None = None  # the index of the turn for which it left the context

    @property
    def in_context(self) -> bool:
        return self.displaced_by is None

    @property
    def open_calls(self) -> list[dict[str, Any]]:
        """The tool calls that wait for their results."""
        return list(self.messages[-1].get("tool_calls") or ())

    @property
    def has_images(self) -> bool:
        return not isinstance(self.messages[0]["content"], str)

    def extended(self, *messages: Message) -> "Turn":
        return dataclasses.replace(self, messages=(*self.messages, *messages))


def seen_messages(system: str | None, turns: Sequence[Turn]) -> list[Message]:
    first = [] if system is None else [{"role": "system", "content": system}]
    return first + [message for turn in turns if turn.in_context for message in turn.messages]


def user_message(text: str, images: Sequence[ImageSource] = ()) -> Message:
    """The images come first, as models were trained to have them. A string is a path, or a data URL."""
    if not isinstance(images, list | tuple):
        raise InputError("images should be a list of files, or of their bytes.")
    sources = (Path(x) if isinstance(x, str) and not x.startswith("data:") else x for x in images)
    parts = [{"type": "image_url", "image_url": {"url": data_url(image_bytes(each))}} for each in sources]
    return {"role": "user", "content": [*parts, {"type": "text", "text": text}] if parts else text}


def tool_message(call: Mapping[str, Any], text: str) -> Message:
    return {"role": "tool", "tool_call_id": call["id"], "name": call["function"]["name"], "content": text}


def tool_messages(calls: list[dict[str, Any]], results: object) -> list[Message]:
    ids = [call["id"] for call in calls]
    if isinstance(results, Mapping) and set(results) == set(ids):
        results = [results[name] for name in ids]
    if not isinstance(results, list | tuple) or len(results) != len(ids):
        raise InputError(f"Give a list of {len(ids)} tool result(s), or a dict with the keys {ids}.")
    try:
        texts = [r if isinstance(r, str) else json.dumps(r, ensure_ascii=False) for r in results]
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"A tool result must be text or JSON's types: {error}.") from None
    return [tool_message(call, text) for call, text in zip(calls, texts, strict=True)]


def removable(turns: Sequence[Turn]) -> list[int]:
    """The oldest first. The last turn is the one being answered."""
    return [index for index, turn in enumerate(turns[:-1]) if turn.in_context and not turn.pinned]


def without_oldest(turns: Sequence[Turn], count: int) -> list[Turn]:
    leaving, last = set(removable(turns)[:count]), len(turns) - 1
    return [dataclasses.replace(t, displaced_by=last) if i in leaving else t for i, t in enumerate(turns)]


def brought_back(turns: Sequence[Turn], since: int = 0) -> list[Turn]:
    """With those in the context again that left it for the turn `since` or a later one."""
    return [
        turn if (turn.displaced_by or 0) < since else dataclasses.replace(turn, displaced_by=None)
        for turn in turns
    ]


def prompt_budget(context: int, max_tokens: int | None, min_tokens: int) -> int:
    """The most tokens of a prompt that leave room for a reply."""
    room = min(context // 4, _MOST_ROOM) if max_tokens is None else min(max_tokens, context // 2)
    return context - max(room, min_tokens, 1)


def fitted(turns: Sequence[Turn], size: Callable[[Sequence[Turn]], int], budget: int) -> list[Turn]:
    """Within the budget, or else as small as it can be.

    Whatever follows a turn that left is computed again, so enough leave to free half of what can be freed.
    """
    most = len(removable(turns))
    if not most or size(turns) <= budget:
        return list(turns)

    def size_without(count: int) -> int:
        return size(without_oldest(turns, count))

    target = (size_without(most) + budget) // 2
    count = bisect.bisect_left(range(most), True, lo=1, key=lambda count: size_without(count) <= target)
    if count == most and size_without(most - 1) <= budget:  # a follow-up makes no sense without the latest
        count -= 1
    return without_oldest(turns, count)
