"""What a model is busy with."""

from collections.abc import Mapping
from dataclasses import dataclass

from stoker.engine.requests.batcher import Batcher


@dataclass(frozen=True)
class Statistics:
    running: int
    """Replies that are in its steps."""
    waiting: int
    """Replies that wait for the next step, for a place or for memory."""
    steps: Mapping[int, int]
    """For each number of replies, how many steps had that many, since the model was loaded."""
    kv_bytes: int
    """Taken by the running replies."""
    cache_bytes: int
    """Kept by the prefix cache, which gives way to replies."""
    kv_limit: int
    """The most that `kv_bytes` may reach, given what the other models of the process take now."""


def statistics_of(batcher: Batcher) -> Statistics:
    scheduler, share = batcher.scheduler, batcher.share
    waiting = len(scheduler.waiting) + len(batcher.arrivals)
    steps = dict.copy(batcher.steps)
    return Statistics(
        len(scheduler.running), waiting, steps, share.taken, batcher.cache.nbytes, max(share.room, 0)
    )
