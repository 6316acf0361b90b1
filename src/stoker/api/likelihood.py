"""How likely a model finds each token of a given text."""

import threading
from collections.abc import Callable

from stoker.api.model import Model, TokenIds
from stoker.checks import token_ids, whole_number
from stoker.engine.engine import Advance
from stoker.engine.requests.scheduler import CHUNK_BESIDE_STREAMS
from stoker.engine.sampler import TokenLogprob, log_probabilities
from stoker.errors import StokerError

_turn = threading.Lock()  # this state is outside the scheduler's budget, so there is only ever one
_PATIENCE = 0.1


def prompt_logprobs(
    model: Model, tokens: TokenIds, alternatives: int, cancelled: Callable[[], bool] = bool
) -> list[TokenLogprob]:
    """Of each token but the first. Its steps are short, so other requests keep moving."""
    engine, ids = model.internals.engine, token_ids(tokens, model.tokenizer.size)
    whole_number("logprobs", alternatives, 0, model.tokenizer.size)
    size, found = min(CHUNK_BESIDE_STREAMS, engine.decoder.batch), []
    while not _turn.acquire(timeout=_PATIENCE):
        _check(cancelled)
    try:
        model.internals.make_room(len(ids))
        with engine.stream() as stream:
            for start in range(0, len(ids) - 1, size):
                _check(cancelled)
                following = ids[start + 1 : start + 1 + size]
                chunk = ids[start : start + len(following)]
                (rows,) = engine.step([Advance(stream, chunk, len(chunk), model.internals.adapter)])
                for row, token in zip(engine.finite(rows), following, strict=True):
                    found.append(log_probabilities(engine.decoder.device, row, token, alternatives))
    finally:
        _turn.release()
    return found


def _check(cancelled: Callable[[], bool]) -> None:
    if cancelled():
        raise StokerError("The request was cancelled.")
