"""A slot for each model of the store, kept in step with the disk."""

import threading
import time
from collections.abc import Sequence

from stoker.server.config import Config, ModelConfig
from stoker.server.registry.slots import Slot
from stoker.sources.store import catalog
from stoker.sources.store.catalog import Stored
from stoker.sources.store.facts import facts_of

_FRESH_SECONDS = 2
_LONGEST_NAME = 200


class Stock:
    def __init__(self, config: Config) -> None:
        self.turn = threading.Lock()
        self._config = config
        self._own: dict[str, Slot] = {}  # by the store's name
        self._digests: dict[Slot, str] = {}
        self._scanned = -float(_FRESH_SECONDS)

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() < self._scanned + _FRESH_SECONDS

    def restocked(self, slots: Sequence[Slot]) -> tuple[Slot, ...]:
        """The operator's slots, then the store's. The caller has its `turn`."""
        configured, before = [slot for slot in slots if slot not in self._own.values()], self._own
        taken = {catalog.spelt(slot.config.name) for slot in configured}
        found: dict[Slot, Stored] = {}
        own: dict[str, Slot] = {}
        for stored in catalog.listed():
            if same := [slot for slot in configured if _is_of(slot, stored)]:
                found |= dict.fromkeys(same, stored)
            elif catalog.spelt(stored.name) not in taken and (config := _config_of(stored)):
                slot = before.get(stored.name)
                if slot is None or slot.config.kind != config.kind:
                    slot = Slot(config, self._config.limits.queue, self._config.keep_alive)
                slot.config, own[stored.name], found[slot] = config, slot, stored
        digests = {slot: stored.digest for slot, stored in found.items()}
        for slot in (*slots, *own.values()):
            if slot.usual_stay is not None and self._digests.get(slot) not in (None, digests.get(slot)):
                slot.evict("changed" if slot in found else "removed")
            slot.stored = found.get(slot)
        self._own, self._digests, self._scanned = own, digests, time.monotonic()
        return (*configured, *own.values())


def _is_of(slot: Slot, stored: Stored) -> bool:
    return bool(stored.files) and not slot.config.lora and stored.answers_to(slot.config.source)


def _config_of(stored: Stored) -> ModelConfig | None:
    kind = facts_of(stored).kind
    kind = "chat" if kind == "unreadable" else kind  # so that a request is told the cause
    if (kind == "chat" or kind == "embedding" or kind == "rerank") and len(stored.name) <= _LONGEST_NAME:
        return ModelConfig(source=stored.source, name=stored.name, kind=kind, lazy=True)
    return None
