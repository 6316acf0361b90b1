"""What all turns of a conversation have in common, by which a cluster keeps it on one replica."""

from typing import Any


def conversation_of(field: str, request: dict[str, Any]) -> object:
    """The client's own word for it, or else its start. The request is not yet checked."""
    if key := request.get("prompt_cache_key"):
        return key
    if isinstance(turns := request.get(field), str):
        turns = [{"role": "user", "content": turns}]
    # Up to the first question: a system prompt alone would send all of an application to one replica.
    start = [request.get("instructions")]
    for turn in turns if isinstance(turns, list) else ():
        if isinstance(turn, dict):
            start.append(_joined(turn.get("content")))
            if turn.get("role") == "user":
                return start
    return None


def _joined(content: object) -> object:
    """Some clients write a message as parts only while it is the newest."""
    if isinstance(content, list):
        return "".join(str(part.get("text")) for part in content if isinstance(part, dict))
    return content
