"""Log-probabilities, in the shape that OpenAI, Ollama and llama-server share."""

from collections.abc import Iterable

from stoker import Reply, TextDelta, Tokenizer
from stoker.server.errors import Json
from stoker.text.events import Event


def token_text(tokenizer: Tokenizer, token: int) -> str:
    """Part of a character is written with escapes, as OpenAI does."""
    return tokenizer.piece(token).decode(errors="backslashreplace")


def logprobs_in(
    reply: Reply, events: Iterable[Event], tokenizer: Tokenizer, *, ids: bool = False
) -> list[Json]:
    """Of the answer's tokens: those of reasoning, calls and a stop string are not among them."""

    def entry(token: int, logprob: float) -> Json:
        return {
            **({"id": token} if ids else {}),
            "token": token_text(tokenizer, token),
            "logprob": logprob,
            "bytes": list(tokenizer.piece(token)),
        }

    return [
        entry(each.token, each.logprob) | {"top_logprobs": [entry(*other) for other in each.top]}
        for event in events
        if isinstance(event, TextDelta)
        for each in reply.logprobs_of(event)
    ]
