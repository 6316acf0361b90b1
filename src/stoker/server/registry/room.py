"""Making room for a model, by unloading others that were loaded on demand."""

import gc
import time
from collections.abc import Callable, Sequence

from stoker.api.memory import spare_memory
from stoker.server.errors import ApiError
from stoker.server.registry.allocator import give_back_to_system
from stoker.server.registry.slots import Slot
from stoker.sources.store.facts import facts_of

# Beside its file's size come its buffers and its tokenizer and, for a chat model, a usual context.
_SHARE_MORE, _BYTES_MORE, _CHAT_BYTES_MORE = 0.1, 100 * 10**6, 300 * 10**6
_PATIENCE_SECONDS = 600
_SETTLING_PAUSES = (0, 0.05, 0.2)  # a model's thread may still hold it for a moment


def file_bytes(slot: Slot) -> int:
    return facts_of(slot.stored).file_bytes if slot.stored else 0


def bytes_wanted(slot: Slot) -> int:
    more = _CHAT_BYTES_MORE if slot.config.kind == "chat" else _BYTES_MORE
    return int(file_bytes(slot) * (1 + _SHARE_MORE)) + more


def make_room(slot: Slot, slots: Sequence[Slot], check: Callable[[], object]) -> None:
    """The idle go first, and of those the longest idle. A busy one finishes the requests that it runs."""
    others = [each for each in slots if each is not slot and each.current and each.usual_stay is not None]
    if min(file_bytes(slot), _CHAT_BYTES_MORE) > spare_memory()[1] + sum(map(file_bytes, others)):
        return  # alone it could not even run from the disk, which loading it says
    deadline = time.monotonic() + _PATIENCE_SECONDS

    def wait_while(holds: Callable[[], object]) -> None:
        while holds():
            check()
            if time.monotonic() > deadline:
                message = (
                    f"{slot.config.name} needs the memory of a model that is still busy. Try again later."
                )
                raise ApiError(503, message, code="out_of_memory", headers={"Retry-After": "30"})
            time.sleep(0.02)

    def is_enough() -> bool:
        for pause in _SETTLING_PAUSES:
            if spare_memory()[0] >= bytes_wanted(slot):
                return True
            time.sleep(pause)
            gc.collect()
            give_back_to_system()
        return False

    for other in sorted(others, key=lambda each: (each.admitted > 0, each.idle_since)):
        if is_enough():
            return
        _unload(other, wait_while)
    if not is_enough():  # one that was unloaded earlier may still be finishing
        wait_while(lambda: any(each.finishing for each in slots if each is not slot) and not is_enough())


def _unload(slot: Slot, wait_while: Callable[[Callable[[], object]], None]) -> None:
    # The request that had it loaded gets its turn first, or two could unload each other for ever.
    wait_while(lambda: slot.admitted and (version := slot.current) and not version.was_lent)
    slot.evict("memory")
    wait_while(lambda: slot.finishing)
