"""A model on the hub. What was fetched before is tried first, so the network is the last resort."""

import functools
import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from stoker.convert import checkpoint
from stoker.convert.recipes import TYPES
from stoker.errors import ModelFileError, StokerError
from stoker.files.cursor import Seekable
from stoker.files.diagnosis import open_binary
from stoker.files.gguf import GGUFFile, joined, open_gguf
from stoker.files.header import parse_header, parse_metadata
from stoker.files.metadata import Metadata
from stoker.files.safetensors import parse_tensors
from stoker.files.settings import read_bytes
from stoker.files.tensors import FileStamp
from stoker.files.weights import index_files, weight_files, weight_map
from stoker.progress import Progress
from stoker.sources.converted.conversions import adopt, digest, is_present, is_sound
from stoker.sources.converted.original import Safetensors
from stoker.sources.hub.default import default_choice
from stoker.sources.hub.names import Remote
from stoker.sources.hub.revision import (
    NoSuchChoiceError,
    NotFetchedError,
    Revision,
    cache_entry,
    from_nearest_revision,
)
from stoker.sources.hub.towers import needed_from
from stoker.sources.picking.choice import Convertible, Ready, choose, choose_original
from stoker.system import storage
from stoker.system.seals import Seal

_Parsed = TypeVar("_Parsed")


def resolve(location: Remote, progress: Progress) -> Path:
    return from_nearest_revision(location.repository, _HubModel(location, progress).gguf_path, progress)


def original(location: Remote, progress: Progress) -> Path | Safetensors:
    return from_nearest_revision(location.repository, _HubModel(location, progress).original, progress)


def read_metadata(location: Remote, progress: Progress) -> Metadata:
    return from_nearest_revision(location.repository, _HubModel(location, progress).metadata, progress)


def header(location: Remote, memory: int, progress: Progress) -> GGUFFile:
    use = functools.partial(_HubModel(location, progress).header, memory=memory)
    return from_nearest_revision(location.repository, use, progress)


class _HubModel:
    def __init__(self, location: Remote, progress: Progress) -> None:
        self._repository = location.repository
        self._choice = None if (location.choice or "").lower() == "latest" else location.choice
        self._name = location.repository.partition("/")[2]
        self._entry = cache_entry(location.repository)
        self._progress = progress

    def gguf_path(self, revision: Revision) -> Path:
        """A model that is downloaded now comes with its vision tower, for the network may then be gone."""
        path = self._text_model(revision)
        if revision.online:
            names = needed_from(revision, path.name, path.parent == self._entry.folder, self._progress)
            revision.fetch(names, self._progress)
        return path

    def _text_model(self, revision: Revision) -> Path:
        chosen = self._choose_to_run(revision)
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
            chosen = self._choose_to_run(revision, sys.maxsize)
            if isinstance(chosen, Ready):
                return self._start(revision, chosen.files[0], _metadata)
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

    def header(self, revision: Revision, memory: int) -> GGUFFile:
        chosen = self._choose_to_run(revision, memory)
        if isinstance(chosen, Ready):
            return joined([self._start(revision, name, parse_header) for name in chosen.files])
        if is_sound(converted := self._entry.conversion(chosen.type_name, _contents(revision))):
            return open_gguf(converted)
        description = self._description(revision, chosen.type_name)
        files = weight_files(description.folder, revision.sizes)
        names = [
            name for index in index_files(revision.sizes) for name in weight_map(description.folder / index)
        ]
        for file in [] if names else files:
            if file.endswith(".safetensors"):  # a pickle is taken to hold what the config calls for
                names += [tensor.name for tensor in self._start(revision, file, parse_tensors)]
        return checkpoint.planned(description, names, chosen.type_name)

    def _description(self, revision: Revision, type_name: str = "F32") -> checkpoint.Description:
        # Whatever can be refused from the small files is refused before the large ones are fetched.
        checkpoint.check_config(revision.fetch([checkpoint.CONFIG], self._progress))
        folder = revision.fetch(checkpoint.settings_files(revision.sizes), self._progress)
        return checkpoint.describe(folder, self._name, type_name)

    def _safetensors(self, revision: Revision, type_name: str = "F32") -> Safetensors:
        description = self._description(revision, type_name)
        weights = weight_files(description.folder, revision.sizes)
        revision.fetch(weights, self._progress)
        return Safetensors(description, weights, self._entry)

    def _start(
        self, revision: Revision, name: str, parse: Callable[[Seekable, Path, FileStamp], _Parsed]
    ) -> _Parsed:
        """What `parse` makes of a file. Of one that is not here, only what it reads is fetched and kept."""
        if name not in revision.sizes:
            raise ModelFileError(f"{self._repository} lacks {name}.")
        path, stamp = Path(self._repository, name), FileStamp(revision.sizes[name], 0, 0)
        if revision.snapshot is not None and revision.has(name):
            with open_binary(revision.snapshot / name) as file:
                return parse(file, revision.snapshot / name, stamp)
        parts = [revision.commit, name] + ["with tensors"] * (parse is not _metadata)
        if (seal := Seal(kept := self._entry.folder / f"{digest(parts)}.header")).holds() is False:
            if not revision.online:
                raise NotFetchedError
            from stoker.sources.hub import client

            start = client.download_header(
                self._repository, revision.commit, name, stamp.size, lambda file: parse(file, path, stamp)
            )
            with self._entry.writing(self._progress), storage.atomic_path(kept) as partial:
                partial.write_bytes(start)
            seal.make()
        return parse(io.BytesIO(read_bytes(kept)), path, stamp)

    def _choose_to_run(self, revision: Revision, memory: int | None = None) -> Ready | Convertible:
        if self._choice is not None:
            return self._choose(revision)

        def is_converted(type_name: str) -> bool:
            return is_present(self._entry.conversion(type_name, _contents(revision)))

        return default_choice(revision, is_converted, lambda: self._description(revision), memory)

    def _choose(
        self, revision: Revision, pick: Callable[..., Ready | Convertible] = choose
    ) -> Ready | Convertible:
        try:
            return pick(revision.sizes, self._choice, self._repository)
        except StokerError as error:
            raise NoSuchChoiceError(error) from None


def _metadata(file: Seekable, path: Path, stamp: FileStamp) -> Metadata:
    return parse_metadata(file, path, stamp.size)


def _contents(revision: Revision) -> str:
    # With the names, since a snapshot that another program fetched may lack some of the files.
    return digest([revision.commit, *checkpoint.settings_files(revision.sizes)])
