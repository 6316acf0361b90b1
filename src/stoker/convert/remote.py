"""A model on the hub. What was fetched before is tried first, so the network is the last resort."""

import functools
import io
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from stoker import storage
from stoker.convert import checkpoint
from stoker.convert.cache import CacheEntry, digest, is_present, is_sound
from stoker.convert.choice import Convertible, Ready, choose, choose_original
from stoker.convert.location import Remote
from stoker.convert.original import Safetensors
from stoker.convert.recipes import TYPES
from stoker.convert.revision import NotFetchedError, Revision, recall, remember
from stoker.errors import StokerError
from stoker.files.gguf import open_gguf
from stoker.files.header import parse_metadata, read_header
from stoker.files.metadata import Metadata
from stoker.files.safetensors import weight_files
from stoker.files.settings import read_bytes
from stoker.progress import Progress

_Result = TypeVar("_Result")


def resolve(location: Remote, progress: Progress) -> Path:
    model = _HubModel(location, progress)
    return model.from_nearest_revision(model.gguf_path)


def original(location: Remote, progress: Progress) -> Path | Safetensors:
    model = _HubModel(location, progress)
    return model.from_nearest_revision(model.original)


def read_metadata(location: Remote, progress: Progress) -> Metadata:
    model = _HubModel(location, progress)
    return model.from_nearest_revision(model.metadata)


class _HubModel:
    def __init__(self, location: Remote, progress: Progress) -> None:
        self._repository = location.repository
        self._choice = location.choice
        self._name = location.repository.partition("/")[2]
        self._entry = CacheEntry(self._name, location.repository)
        self._progress = progress

    def from_nearest_revision(self, use: Callable[[Revision], _Result]) -> _Result:
        """Try the revisions on record, then the hub's newest, then one that another program fetched."""
        refusal: StokerError | None = None
        for revision in recall(self._repository, self._entry):
            try:
                return use(revision)
            except NotFetchedError:
                continue
            except _NoSuchChoiceError as error:  # it may have been added since
                refusal = refusal or error.reason

        from stoker.files import hub

        try:
            newest = Revision(self._repository, *hub.list_files(self._repository), online=True)
        except hub.HubUnreachableError as unreachable:
            for snapshot in hub.cached_snapshots(self._repository):
                with suppress(NotFetchedError, _NoSuchChoiceError):
                    return use(self._revision_in(snapshot))
            raise refusal or unreachable from None
        try:
            result = use(newest)
        except _NoSuchChoiceError as error:
            raise error.reason from None
        remember(newest, self._entry, self._progress)
        return result

    def gguf_path(self, revision: Revision) -> Path:
        chosen = self._choose(revision)
        if isinstance(chosen, Ready):
            return revision.fetch(chosen.files, self._progress) / chosen.files[0]
        contents = _contents(revision)
        if is_sound(converted := self._entry.conversion(chosen.type_name, contents)):
            return converted
        write = functools.partial(
            self._safetensors(revision, chosen.type_name).write, chosen.type_name, progress=self._progress
        )
        return self._entry.convert_once(chosen.type_name, contents, write, self._progress)

    def original(self, revision: Revision) -> Path | Safetensors:
        chosen = self._choose(revision, choose_original)
        if isinstance(chosen, Ready):
            return revision.fetch(chosen.files, self._progress) / chosen.files[0]
        return self._safetensors(revision)

    def metadata(self, revision: Revision) -> Metadata:
        if not checkpoint.describes_vocabulary(revision.sizes):
            chosen = self._choose(revision)
            if isinstance(chosen, Ready):
                return self._gguf_metadata(revision, chosen.files[0])
        for type_name in ("F32", *TYPES):
            if is_sound(converted := self._entry.conversion(type_name, _contents(revision))):
                return open_gguf(converted).metadata
        names = checkpoint.settings_files(revision.sizes) or [checkpoint.CONFIG]
        return checkpoint.read_metadata(revision.fetch(names, self._progress), self._name)

    def _safetensors(self, revision: Revision, type_name: str = "F32") -> Safetensors:
        # Whatever can be refused from the small files is refused before the large ones are fetched.
        checkpoint.check_config(revision.fetch([checkpoint.CONFIG], self._progress))
        folder = revision.fetch(checkpoint.settings_files(revision.sizes), self._progress)
        description = checkpoint.describe(folder, self._name, type_name)
        weights = weight_files(folder, revision.sizes)
        revision.fetch(weights, self._progress)
        return Safetensors(description, weights, self._entry)

    def _gguf_metadata(self, revision: Revision, name: str) -> Metadata:
        size = revision.sizes.get(name, 0)
        if revision.snapshot is not None and is_present(whole := revision.snapshot / name):
            return read_header(whole).metadata
        header = self._entry.folder / f"{digest([revision.commit, name])}.header"
        if not is_present(header):
            if not revision.online:
                raise NotFetchedError
            from stoker.files import hub

            start = hub.download_header(self._repository, revision.commit, name, size)
            with self._entry.writing(self._progress), storage.atomic_path(header) as partial:
                partial.write_bytes(start)
        return parse_metadata(io.BytesIO(read_bytes(header)), Path(self._repository, name), size)

    def _choose(
        self, revision: Revision, pick: Callable[..., Ready | Convertible] = choose
    ) -> Ready | Convertible:
        try:
            return pick(revision.sizes, self._choice, self._repository)
        except StokerError as error:
            raise _NoSuchChoiceError(error) from None

    def _revision_in(self, snapshot: Path) -> Revision:
        files = (path for path in snapshot.rglob("*") if path.is_file())
        sizes = {path.relative_to(snapshot).as_posix(): path.stat().st_size for path in files}
        return Revision(self._repository, snapshot.name, sizes, snapshot)


class _NoSuchChoiceError(Exception):
    """One revision has nothing that fits. Another may."""

    def __init__(self, reason: StokerError) -> None:
        self.reason = reason


def _contents(revision: Revision) -> str:
    # With the names, since a snapshot that another program fetched may lack some of the files.
    return digest([revision.commit, *checkpoint.settings_files(revision.sizes)])
