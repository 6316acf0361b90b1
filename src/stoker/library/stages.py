"""A library's embedder, reranker, checker and reader: which they are, loaded when first needed."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeAlias

from stoker.errors import InputError, ModelFileError
from stoker.library import store
from stoker.library.database import Database
from stoker.library.vectorizer import Vectorizer
from stoker.options import device_name
from stoker.progress import Progress
from stoker.sources.defaults import LIBRARY_CHECKER, LIBRARY_EMBEDDER, LIBRARY_READER, LIBRARY_RERANKER
from stoker.sources.location import Local, locate

if TYPE_CHECKING:
    from stoker.api.retrieval.classifier import Classifier
    from stoker.api.retrieval.embedder import Embedder
    from stoker.api.retrieval.reranker import Reranker
    from stoker.api.retrieval.spans import SpanFinder

AUTO = "auto"

EmbedderChoice: TypeAlias = "str | os.PathLike[str] | Embedder | None"
RerankerChoice: TypeAlias = "str | os.PathLike[str] | Reranker | None"

_WITHOUT = "To do without models, give index, search or ask --keyword-only (embedder=None, reranker=None)."
_RETRY_SECONDS = 60  # offline, each try may wait for the network


class Unavailable(ModelFileError):
    """A model that nobody named cannot be had, as when offline. The library does without it."""


class Stages:
    def __init__(
        self,
        database: Database,
        embedder: EmbedderChoice,
        reranker: RerankerChoice,
        threads: int | None,
        progress: Progress | bool,
        device: str | None = None,
    ) -> None:
        self._device = device and device_name(device)
        self.embeds, self.reranks = embedder is not None, reranker is not None
        self.is_automatic = embedder == AUTO
        self._database, self._threads, self._progress = database, threads, progress
        self._reranks_by_default = reranker == AUTO
        self._failures: dict[str, tuple[float, str]] = {}  # of default models: when, and why
        self._embedder, self._reranker = embedder, LIBRARY_RERANKER if reranker == AUTO else reranker
        self._loaded: dict[str | None, Vectorizer] = {}
        self._checker: Classifier | None = None
        self._reader: SpanFinder | None = None
        self._lock, self._reranker_lock = threading.Lock(), threading.Lock()

    def reranker(self) -> "Reranker":
        from stoker.api.retrieval.reranker import Reranker

        with self._reranker_lock:
            if isinstance(self._reranker, str | os.PathLike):
                with self._opening("reranker", LIBRARY_RERANKER if self._reranks_by_default else None):
                    self._reranker = Reranker(
                        self._reranker,
                        self._threads,
                        device=self._device_for(self._reranker),
                        progress=self._progress,
                    )
            assert self._reranker is not None
            return self._reranker

    def checker(self) -> "Classifier":
        from stoker.api.retrieval.classifier import Classifier

        with self._reranker_lock:
            if self._checker is None:
                with self._opening("checker", LIBRARY_CHECKER):
                    self._checker = Classifier(
                        LIBRARY_CHECKER, self._threads, device=self._device, progress=self._progress
                    )
            return self._checker

    def reader(self) -> "SpanFinder":
        from stoker.api.retrieval.spans import SpanFinder

        with self._reranker_lock:
            if self._reader is None:
                with self._opening("reader", LIBRARY_READER):
                    self._reader = SpanFinder(LIBRARY_READER, self._threads, self._progress, self._device)
            return self._reader

    def recorded(self, state: store.State, progress: Progress | None = None) -> Vectorizer:
        """The embedder that made the library's vectors."""
        name = state.embedder if self.is_automatic else None
        vectorizer = self._open(name, progress, is_default=state.is_default)
        if not vectorizer.made(state.probe or b""):
            is_same = vectorizer.name == state.embedder
            other = "but it has other weights now" if is_same else f"not from {vectorizer.name}"
            raise InputError(
                f"The vectors of {self._database.path} are from {state.embedder}, "
                f"{other}.\nUse the same one, or embed anew with stoker index --rebuild (rebuild=True)."
            )
        return vectorizer

    def confirm(self) -> None:
        """Refuses a named embedder that is not the library's, and notes where the same one now is."""
        state = self._state()
        if self.embeds and not self.is_automatic and state.probe is not None:
            name = self.recorded(state).name
            if name != state.embedder:
                with self._database.writing() as db:
                    if store.state(db).generation == state.generation:
                        store.name_embedder(db, name, is_default=False)

    def renew(self) -> None:
        """Drops all vectors, once the embedder for the new ones has opened."""
        state = self._state()
        if self.embeds and state.probe is not None:
            self._loaded.clear()
            vectorizer = self._open(state.embedder if self.is_automatic else None)
            self._record(state, vectorizer, self.is_automatic and state.is_default)

    def for_writing(self, progress: Progress) -> tuple[Vectorizer, int]:
        """The embedder and its generation."""
        while (state := self._state()).probe is None:
            vectorizer = self._open(
                LIBRARY_EMBEDDER if self.is_automatic else None, progress, is_default=True
            )
            self._record(state, vectorizer, self.is_automatic)
        return self.recorded(state, progress), state.generation

    def update_default(self, progress: Progress) -> str | None:
        """An earlier default gives way to today's, if that can be had. Says which did."""
        state = self._state()
        if self.is_automatic and state.is_default and state.embedder != LIBRARY_EMBEDDER:
            with suppress(Unavailable):
                self._record(state, self._open(LIBRARY_EMBEDDER, progress, is_default=True), is_default=True)
                return state.embedder
        return None

    def sources(self) -> list[str]:
        """Every model that a library may come to open, if none was named to it."""
        state = self._state()
        recorded = [state.embedder] if state.embedder else []
        default = [LIBRARY_EMBEDDER] if state.is_default or not recorded else []
        return list(dict.fromkeys([*recorded, *default, LIBRARY_RERANKER, LIBRARY_CHECKER, LIBRARY_READER]))

    def close(self) -> None:
        with self._lock:
            self._loaded.clear()

    def _state(self) -> store.State:
        return self._database.read(store.state)

    def _record(self, seen: store.State, vectorizer: Vectorizer, is_default: bool) -> None:
        probe = vectorizer.probe
        with self._database.writing() as db:
            if store.state(db).generation == seen.generation:  # or another writer has just chosen
                store.set_embedder(db, vectorizer.name, is_default, probe)

    def _open(
        self, name: str | None, progress: Progress | None = None, *, is_default: bool = False
    ) -> Vectorizer:
        """None is the caller's own choice."""
        from stoker.api.retrieval.embedder import Embedder

        if loaded := self._loaded.get(name):  # without waiting for another that is being fetched
            return loaded
        with self._lock:
            if name not in self._loaded:
                chosen = name or self._embedder
                assert chosen is not None
                if isinstance(chosen, str | os.PathLike):
                    with self._opening("embedder", name if is_default else None):
                        chosen = Embedder(
                            chosen,
                            self._threads,
                            device=self._device_for(chosen),
                            progress=progress or self._progress,
                        )
                self._loaded[name] = Vectorizer(chosen, name or _lasting(chosen.source))
            return self._loaded[name]

    def _device_for(self, source: str | os.PathLike[str]) -> str | None:
        from stoker.sources.onnx_files import is_onnx

        return None if not self._device or is_onnx(source) else self._device

    @contextmanager
    def _opening(self, stage: str, default: str | None) -> Iterator[None]:
        """`default` is the model's name, if it is Stoker's choice and not the user's."""
        when, why = self._failures.get(default or "", (0.0, ""))
        if why and time.monotonic() < when + _RETRY_SECONDS:
            raise Unavailable(why)
        try:
            yield
        except ModelFileError as error:
            if default is None:
                raise ModelFileError(f"The {stage} cannot be opened. {error}\n{_WITHOUT}") from None
            why = f"The {stage} {default} cannot be opened. {' '.join(str(error).splitlines())}"
            self._failures[default] = time.monotonic(), why
            raise Unavailable(why) from None
        self._failures.pop(default or "", None)


def _lasting(source: str) -> str:
    """A name that opens the same model from any folder."""
    try:
        location = locate(source)
    except ModelFileError:  # its file has gone since it was loaded
        return source
    return location.lasting_name if isinstance(location, Local) else source
