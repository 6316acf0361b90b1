"""A model on the hub. What was fetched before is tried first, so the network is the last resort."""

import functools
import io
from collections.abc import Callable
from pathlib import Path

from stoker.convert import checkpoint
from stoker.convert.recipes import TYPES
from stoker.errors import StokerError
from stoker.files.gguf import open_gguf
from stoker.files.header import parse_metadata, read_header
from stoker.files.metadata import Metadata
from stoker.files.safetensors import weight_files
from stoker.files.settings import read_bytes
from stoker.progress import Progress
from stoker.sources.choice import Convertible, Ready, choose, choose_original
from stoker.sources.conversions import adopt, digest, is_present, is_sound
from stoker.sources.hub.revision import (
    NoSuchChoiceError,
    NotFetchedError,
    Revision,
    cache_entry,
    from_nearest_revision,
)
from stoker.sources.location import Remote
from stoker.sources.original import Safetensors
from stoker.system import storage
from stoker.system.seals import Seal


def resolve(location: Remote, progress: Progress) -> Path:
    return from_nearest_revision(location.repository, _HubModel(location, progress).gguf_path, progress)


def original(location: Remote, progress: Progress) -> Path | Safetensors:
    return from_nearest_revision(location.repository, _HubModel(location, progress).original, progress)


def read_metadata(location: Remote, progress: Progress) -> Metadata:
    return from_nearest_revision(location.repository, _HubModel(location, progress).metadata, progress)


class _HubModel:
    def __init__(self, location: Remote, progress: Progress) -> None:
        self._repository = location.repository
        self._choice = location.choice
        self._name = location.repository.partition("/")[2]
        self._entry = cache_entry(location.repository)
        self._progress = progress

    def gguf_path(self, revision: Revision) -> Path:
        chosen = self._choose(revision)
        if isinstance(chosen, Ready):
            return revision.fetch(chosen.files, self._progress) / chosen.files[0]
        contents = _contents(revision)
        if is_sound(converted := self._entry.conversion(chosen.type_name, contents)):
            return converted
        try:
            safetensors = self._safetensors(revision, chosen.type_name)
        except NotFetchedError:
            if adopt(converted):
                return converted
            if is_present(converted):
                raise NotFetchedError(converted) from None
            raise
        write = functools.partial(safetensors.write, chosen.type_name, progress=self._progress)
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
        conversions = [self._entry.conversion(name, _contents(revision)) for name in ("F32", *TYPES)]
        for converted in filter(is_sound, conversions):
            return open_gguf(converted).metadata
        names = checkpoint.settings_files(revision.sizes) or [checkpoint.CONFIG]
        try:
            return checkpoint.read_metadata(revision.fetch(names, self._progress), self._name)
        except NotFetchedError:
            for converted in filter(adopt, conversions):
                return open_gguf(converted).metadata
            raise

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
        if revision.snapshot is not None and revision.has(name):
            return read_header(revision.snapshot / name).metadata
        header = self._entry.folder / f"{digest([revision.commit, name])}.header"
        if (seal := Seal(header)).holds() is False:
            if not revision.online:
                raise NotFetchedError
            from stoker.sources.hub import client

            start = client.download_header(self._repository, revision.commit, name, size)
            with self._entry.writing(self._progress), storage.atomic_path(header) as partial:
                partial.write_bytes(start)
            seal.make()
        return parse_metadata(io.BytesIO(read_bytes(header)), Path(self._repository, name), size)

    def _choose(
        self, revision: Revision, pick: Callable[..., Ready | Convertible] = choose
    ) -> Ready | Convertible:
        try:
            return pick(revision.sizes, self._choice, self._repository)
        except StokerError as error:
            raise NoSuchChoiceError(error) from None


def _contents(revision: Revision) -> str:
    # With the names, since a snapshot that another program fetched may lack some of the files.
    return digest([revision.commit, *checkpoint.settings_files(revision.sizes)])
