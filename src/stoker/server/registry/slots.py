"""One served name: the weights behind it, its queue, and their lending to requests."""

import gc
import logging
import math
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

import stoker
from stoker.cancel import cancelled_by
from stoker.server.config import Kind, ModelConfig
from stoker.server.errors import ApiError
from stoker.server.logs import log
from stoker.server.registry.allocator import give_back_to_system
from stoker.server.registry.sharing import load_sharing
from stoker.sources.store.catalog import Stored

Loaded = TypeVar("Loaded")
_COLLECTING_PAUSES = (0.05, 0.2, 1, 2, 5, 30)


class Version:
    """One load of a model."""

    def __init__(self, model: Any, number: int) -> None:
        self.model, self.number = model, number
        self.created = int(time.time())
        self.was_lent = False


class Lease(Generic[Loaded]):
    """Keeps one version of a model, and one place in its queue. `name` is for the answer."""

    def __init__(self, slot: "Slot", version: Version) -> None:
        self.name, self.version = slot.config.name, version.number
        self.kind: Kind = slot.config.kind
        self.model: Loaded = version.model
        self._held = [(slot, version)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def keep_for(self, seconds: float | None) -> None:
        """How long a model that is loaded on demand stays, from now on, once it is idle."""
        for slot, _ in self._held:
            if seconds is not None and slot.usual_stay is not None:
                slot.stay = seconds

    def release(self) -> None:
        while self._held:
            slot, version = self._held.pop()
            slot.give_back(version)


class Slot:
    def __init__(self, config: ModelConfig, queue: int, stay: float | None = None) -> None:
        """With a `stay` it is loaded on demand: its weights go after so many idle seconds, or for others."""
        self.config, self.queue = config, queue
        self.usual_stay = self.stay = stay
        self.stored: Stored | None = None  # what the store had under its name when it last looked
        self.idle_since = 0.0  # seconds since 1970
        self._timer: threading.Timer | None = None
        self.current: Version | None = None
        self.offered = True  # until it is unloaded
        self.admitted = 0
        self.retired = 0  # versions that were replaced, and are still in memory
        self._lent: Counter[Version] = Counter()
        self.loads: Counter[str] = Counter()
        self.changing = threading.Lock()  # held through a load or a download
        self._turn = threading.RLock()  # a finalizer may take it

    def lease(self, load: Callable[["Slot"], None] | None, check: Callable[[], None]) -> Lease[Any] | None:
        """If there are no weights yet, it calls `load`, or without one gives None."""
        with self._turn:
            if self.admitted >= self.queue:
                message = f"{self.config.name} has {self.queue} requests already. Try again shortly."
                raise ApiError(429, message, code="queue_full", headers={"Retry-After": "1"})
            if self.current is None and load is None:
                return None
            self.admitted += 1
        try:
            while True:
                with self._turn:
                    if self.current:
                        self._lent[self.current] += 1
                        self.current.was_lent = True
                        return Lease(self, self.current)
                    if load is None:
                        self.admitted -= 1
                        return None
                check()
                if self.changing.acquire(timeout=0.2):
                    try:
                        if self.current is None:
                            load(self)
                    finally:
                        self.changing.release()
        except BaseException:
            with self._turn:
                self._leave()
            raise

    def give_back(self, version: Version) -> None:
        with self._turn:
            self._lent -= Counter([version])
            self._release_if_done(version)
            self._leave()

    @property
    def finishing(self) -> bool:
        """Whether requests still run on weights that it has let go."""
        with self._turn:
            return any(version is not self.current for version in self._lent)

    @property
    def expiry(self) -> float:
        """When its weights go, in seconds since 1970, if no further request comes."""
        return (time.time() if self.admitted else self.idle_since) + (
            math.inf if self.stay is None else self.stay
        )

    def evict(self, reason: str) -> None:
        """It stays on offer, and running requests finish."""
        with self._turn:
            if self.current:
                offered, self.stay = self.offered, self.usual_stay
                self._replace(None, self.config)
                self.offered = offered
                log("unloaded", model=self.config.name, reason=reason)

    def _leave(self) -> None:
        self.admitted -= 1
        self.idle_since = time.time()
        if self._timer:
            self._timer.cancel()
        if self.admitted or not self.current or self.stay in (None, math.inf):
            return
        if not self.stay:
            self.evict("idle")
            return
        self._timer = threading.Timer(self.stay, self._expire, [self.idle_since])
        self._timer.daemon = True
        self._timer.start()

    def _expire(self, idle_since: float) -> None:
        with self._turn:
            if not self.admitted and self.idle_since == idle_since:
                self.evict("idle")

    def load(self, config: ModelConfig, options: dict[str, Any], show_progress: bool = False) -> None:
        """The old weights serve until the new ones have answered once."""
        started = time.perf_counter()
        try:
            with cancelled_by(threading.Event()):  # it goes on, though the client that caused it leaves
                model = _open(config.kind, config.source, options, show_progress)
        except Exception as error:
            self.loads["failed"] += 1
            if not show_progress:
                log("load_failed", logging.ERROR, model=config.name, message=str(error))
            raise
        self.loads["loaded"] += 1
        self.idle_since = time.time()
        self._replace(Version(model, self.loads["loaded"]), config)
        seconds = round(time.perf_counter() - started, 3)
        log("loaded", model=config.name, version=self.loads["loaded"], source=config.source, seconds=seconds)

    def unload(self) -> None:
        self._replace(None, self.config)
        log("unloaded", model=self.config.name)

    def _replace(self, version: Version | None, config: ModelConfig) -> None:
        with self._turn:
            old, self.current, self.config, self.offered = self.current, version, config, version is not None
            if old:
                self.retired += 1
                weakref.finalize(old.model, self._released, old.number).atexit = False
                self._release_if_done(old)

    def _release_if_done(self, version: Version) -> None:
        if version is not self.current and version not in self._lent:
            version.model = None
            threading.Thread(target=_collect, daemon=True).start()

    def _released(self, number: int) -> None:
        with self._turn:
            self.retired -= 1
        log("released", model=self.config.name, version=number)


def _open(kind: Kind, source: str, options: dict[str, Any], progress: bool) -> Any:
    """A trial finds weights that compute NaN, and spares the first request the compiling."""
    if kind == "chat":
        model = load_sharing(source, options, progress)
        model.generate([0], 1, cache=False).text  # noqa: B018
        if model.has_chat_template:
            with suppress(stoker.StokerError):  # it can still continue raw text
                model.chat_prompt([{"role": "user", "content": "Hello"}])
        return model
    options = options | {"progress": progress}
    if kind == "embedding":
        embedder = stoker.Embedder(source, **options)
        embedder.embed(["Hello"], too_long="cut")
        return embedder
    if kind == "rerank":
        reranker = stoker.Reranker(source, **options)
        reranker.score("Hello", ["Hello"], too_long="cut")
        return reranker
    return stoker.TensorScorer(source, **options)


def _collect() -> None:
    """Python frees cycles by their count and not their size, and a reply may hold weights past its model."""
    for pause in _COLLECTING_PAUSES:
        time.sleep(pause)
        gc.collect()
        give_back_to_system()
