"""The models that are served: loading, lending and replacing them."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from stoker.errors import InputError, StokerError
from stoker.server.config import Config, Kind, ModelConfig, name_of
from stoker.server.errors import ApiError
from stoker.server.logs import log
from stoker.server.registry import naming
from stoker.server.registry.fetching import fetch_for_library, fetching
from stoker.server.registry.room import make_room
from stoker.server.registry.slots import Lease, Slot
from stoker.server.registry.stock import Stock
from stoker.sources.default_model import best_on_disk, stand_in_note
from stoker.sources.defaults import DEFAULT_MODEL
from stoker.sources.offline import downloads_forbidden, needs_download
from stoker.sources.onnx_files import is_onnx

__all__ = ["Lease", "Registry"]


class Registry:
    def __init__(self, config: Config) -> None:
        self._named = {model.name for model in config.models}
        self._config = config = config.with_defaults()
        self.slots = tuple(  # replaced, never changed
            Slot(model, config.limits.queue, config.keep_alive if self._is_on_demand(model) else None)
            for model in config.models
        )
        self._stock = Stock(config)
        self._loading = threading.Lock()  # each load measures the memory that the one before has left
        self._administering = threading.Lock()

    @contextmanager
    def open(self) -> Iterator[None]:
        """Only this may download. Default models are fetched if the operator has named no other."""
        folder = self._config.models_dir
        if folder and not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give the one that holds the models.")
        if self._config.library:
            fetch_for_library(self._config.library)
        # Chat models come last, for their KV memory is what the others leave.
        for slot in sorted(self.slots, key=lambda slot: slot.config.kind == "chat"):
            if not slot.config.lazy:
                self._load(slot, slot.config, show_progress=True)
        all_defaults = not self._named and not folder
        wanted = [slot for slot in self.slots if all_defaults or slot.config.name in self._named]
        with downloads_forbidden():
            for slot in set(self.slots) - set(wanted):
                self._stand_in(slot)
            self.rescan()
            with fetching([slot for slot in wanted if slot.config.lazy], self._stand_in):
                yield

    def is_current(self, name: str | None) -> bool:
        """Whether a request for this model needs no look at the store."""
        is_known = not name or naming.named(self.slots, name) is not None
        return not self._config.store or (self._stock.is_fresh and is_known)

    def refresh(self, name: str | None) -> None:
        if not self.is_current(name):
            self.rescan()

    def rescan(self) -> None:
        """Another program may have pulled, changed or removed a model. It reads the disk."""
        if self._config.store:
            with self._stock.turn:
                self.slots = self._stock.restocked(self.slots)

    def describe(self) -> list[dict[str, Any]]:
        """Each model's `id` and `kind`, and whether it is `loaded`."""
        return [described(slot) for slot in self.offered()]

    def find(self, name: str) -> Slot:
        if slot := naming.named(self.offered(), name):
            return slot
        raise naming.unknown(self.offered(), name)

    def not_downloaded(self, slot: Slot) -> ApiError:
        return ApiError(
            404, f"{slot.config.name} has not been downloaded.", param="model", code="model_not_found"
        )

    def kind_of(self, name: str) -> Kind:
        """Or a 404."""
        return self.find(name).config.kind

    def choose(self, kind: Kind, name: str | None) -> tuple[Slot, str | None]:
        return naming.choose(self.offered(), kind, name)

    def lease(
        self, kind: Kind, name: str | None = None, check: Callable[[], None] = lambda: None
    ) -> Lease[Any]:
        """It may wait for a model to load, calling `check` meanwhile."""
        lease = self.choose(kind, name)[0].lease(partial(self._load_on_first_use, check), check)
        assert lease is not None
        return lease

    def sources(self) -> list[str]:
        """What `load` may be given."""
        return [*(model.name for model in self._config.models), *naming.offered_in(self._config.models_dir)]

    def load(self, name: str, source: str | None, kind: Kind | None) -> Slot:
        """Serves `source` under this name, which may be in use. Without one, it reads its files again."""
        with self._alone(self._administering):
            slot = self._exactly(name)
            config = self._configured(name, slot, source, kind)
            new, slot = slot is None, slot or Slot(config, self._config.limits.queue)
            with self._alone(slot.changing):
                try:
                    self._load(slot, config)
                except (StokerError, MemoryError) as error:
                    kept = " The old model is still served." if slot.current else ""
                    message = f"{_cause(config, error)}{kept}"
                    raise ApiError(
                        400, message, param="source" if source else "model", code="load_failed"
                    ) from None
            with self._stock.turn:
                self.slots += (slot,) * new
            return slot

    def unload(self, name: str) -> Slot:
        with self._alone(self._administering):
            if (slot := self._exactly(name)) is None:
                raise naming.unknown(self.offered(), name)
            with self._alone(slot.changing):
                slot.unload()
            return slot

    def _stand_in(self, slot: Slot) -> None:
        """If this is the default chat model and it is not on disk, the best one that is takes its place."""
        is_default = slot.config.source == DEFAULT_MODEL and slot.config.name not in self._named
        if is_default and needs_download(DEFAULT_MODEL) and (source := best_on_disk()):
            log("stand_in", logging.WARNING, model=name_of(source), message=stand_in_note(source))
            slot.config = slot.config.model_copy(update={"source": source, "name": name_of(source)})

    def _is_on_demand(self, model: ModelConfig) -> bool:
        return self._config.store and model.lazy and model.name not in self._named

    def offered(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.offered]

    def _exactly(self, name: str) -> Slot | None:
        return next((slot for slot in self.slots if slot.config.name.casefold() == name.casefold()), None)

    def _configured(self, name: str, slot: Slot | None, source: str | None, kind: Kind | None) -> ModelConfig:
        """A configured model brings its own options, and a file takes those of the model that it replaces."""
        config = slot.config if slot else None
        if source is not None or config is None:
            wanted, files = name if source is None else source, naming.offered_in(self._config.models_dir)
            path = files.get(wanted) or next((p for p in files.values() if name_of(p.name) == wanted), None)
            if known := next((model for model in self._config.models if model.name == wanted), None):
                config = known
            elif path and config:
                config = config.model_copy(update={"source": str(path)})
            elif path:
                config = ModelConfig(source=str(path), name=name, kind=kind or "chat")
            else:
                message = (
                    f"{wanted!r:.80} is neither a configured model nor in the models folder. There are: "
                )
                param = "model" if source is None else "source"
                raise ApiError(404, message + ", ".join(self.sources()), param=param, code="model_not_found")
        if (expected := kind or (slot.config.kind if slot else config.kind)) != config.kind:
            message = f"kind: {config.name} is of the kind {config.kind}, not {expected}."
            raise ApiError(400, message, param="kind")
        own = (
            {"name": slot.config.name, "aliases": slot.config.aliases}
            if slot
            else {"name": name, "aliases": ()}
        )
        return config.model_copy(update=own)

    def _load(
        self, slot: Slot, config: ModelConfig, show_progress: bool = False, check: Callable[[], object] = bool
    ) -> None:
        shared = (
            self._config.chat.options() | {"sampling": self._config.sampling} if config.kind == "chat" else {}
        )
        device = self._config.encoder_device
        if config.kind in ("embedding", "rerank") and device and not is_onnx(config.source):
            shared = {"device": device}
        with self._loading:
            if slot.stored:
                make_room(slot, self.slots, check)
            slot.load(config, {"threads": self._config.threads} | shared | config.options(), show_progress)

    def _load_on_first_use(self, check: Callable[[], None], slot: Slot) -> None:
        if not slot.offered:
            raise naming.unknown(self.offered(), slot.config.name)
        try:
            self._load(slot, slot.config, check=check)
        except ApiError:
            raise
        except (StokerError, MemoryError) as error:
            raise ApiError(503, _cause(slot.config, error), param="model", code="model_unavailable") from None

    @staticmethod
    @contextmanager
    def _alone(lock: threading.Lock) -> Iterator[None]:
        if not lock.acquire(blocking=False):
            raise ApiError(409, "A model is being loaded. Try again when that is done.", code="busy")
        try:
            yield
        finally:
            lock.release()


def described(slot: Slot) -> dict[str, Any]:
    version = slot.current
    entry = {"id": slot.config.name, "kind": slot.config.kind, "loaded": version is not None}
    if version:
        entry |= {"created": version.created, "version": version.number}
        if context := getattr(version.model, "context", None):
            entry["context"] = context
    return entry


def _cause(config: ModelConfig, error: Exception) -> str:
    try:
        absent = needs_download(config.source)
    except StokerError:
        absent = False
    if absent:
        way = f"On the server, run: stoker pull {config.source}"
        return f"{config.name} has not been downloaded, and a request never starts a download. {way}"
    return f"{config.name} cannot be loaded. {str(error) or 'There is no memory left.'}"
