"""Which commit of a hub repository to use, and the record that lets it open again without the network."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from stoker.errors import ModelFileError, StokerError
from stoker.progress import Progress, silent
from stoker.sources.converted.conversions import CacheEntry, digest, is_present
from stoker.system import seals, storage

_RECORD = "revisions-v1.json"
_LEDGER = "fetched-v1.json"  # the files that Stoker itself put in Hugging Face's cache, which others share
_Result = TypeVar("_Result")
_just_listed: dict[str, "Revision"] = {}  # by `file_names`, for the fetch that follows it
_preferred: dict[str, "Revision"] = {}


class NotFetchedError(Exception):
    """A revision that may not use the network lacks a file."""

    def __init__(self, damaged: Path | None = None) -> None:
        self.damaged = damaged


class NoSuchChoiceError(Exception):
    """One revision has nothing that fits. Another may."""

    def __init__(self, reason: StokerError) -> None:
        self.reason = reason


@dataclass
class Revision:
    repository: str
    commit: str
    sizes: dict[str, int]
    """Every file in the repository, fetched or not."""
    snapshot: Path | None = None
    """Its folder in Hugging Face's cache."""
    online: bool = False
    digests: dict[str, str] = field(default_factory=dict)
    """The hub's, while online."""

    def fetch(self, names: Iterable[str], progress: Progress) -> Path:
        """The folder, with these files in it, undamaged."""
        names = list(names)
        if absent := [name for name in names if name not in self.sizes]:
            raise ModelFileError(f"{self.repository} lacks {', '.join(absent)}.")
        if self.snapshot is None or not self.snapshot.is_dir():  # the cache may have moved
            from stoker.sources.hub import client

            self.snapshot = client.snapshot_folder(self.repository, self.commit)
        if lacking := [name for name in names if not self.has(name)]:
            if not self.online:
                paths = (self.snapshot / name for name in lacking)
                raise NotFetchedError(next((path for path in paths if _size(path) is not None), None))
            from stoker.sources.hub import client

            files = [client.File(name, self.sizes[name], self.digests[name]) for name in lacking]
            _note_fetched(self.repository, [self.snapshot / name for name in lacking], progress)
            client.download(self.repository, self.commit, files, progress)
            for name in lacking:
                self._seal(self.snapshot, name).make()
        return self.snapshot

    def has(self, name: str) -> bool:
        if self.snapshot is None or _size(self.snapshot / name) != self.sizes.get(name, -1):
            return False
        seal = self._seal(self.snapshot, name)
        if (holds := seal.holds()) is not None:
            return holds
        from stoker.sources.hub import client

        # Another program fetched it, or an older Stoker. With no digest to be had, it is taken as it is.
        path = self.snapshot / name
        if whole := client.matches(path, self.digests.get(name) or _digest_in_link(path)):
            seal.make()
        return whole

    def _seal(self, snapshot: Path, name: str) -> seals.Seal:
        folder = cache_entry(self.repository).folder
        return seals.Seal(snapshot / name, folder / f"{digest([self.commit, name])}{seals.SUFFIX}")


def _digest_in_link(path: Path) -> str:
    """Where Hugging Face's cache has links, a large file's leads to a name that is its SHA-256."""
    name = path.readlink().name if path.is_symlink() else ""
    return name if re.fullmatch("[0-9a-f]{64}", name) else ""


def cache_entry(repository: str) -> CacheEntry:
    return CacheEntry(repository.partition("/")[2], repository)


def from_nearest_revision(repository: str, use: Callable[[Revision], _Result], progress: Progress) -> _Result:
    """What `use` makes of the first revision that serves it, which is then on record."""
    revision, result = _first_that_serves(repository, use)
    if revision.online and repository not in _preferred:
        _remember(revision, cache_entry(repository), progress)
    return result


def file_names(repository: str) -> Collection[str]:
    _just_listed.pop(repository, None)
    revision, names = _first_that_serves(repository, lambda revision: revision.sizes)
    if revision.online:
        _just_listed[repository] = revision
    return names


def newest(repository: str) -> Revision:
    from stoker.sources.hub import client

    commit, files = client.list_files(repository)
    sizes, digests = {file.name: file.size for file in files}, {file.name: file.digest for file in files}
    return Revision(repository, commit, sizes, online=True, digests=digests)


@contextmanager
def preferring(revision: Revision) -> Iterator[None]:
    """Within the block its repository opens at this revision alone, which is on record once that ends."""
    _preferred[revision.repository] = revision
    try:
        yield
    finally:
        del _preferred[revision.repository]
    _remember(revision, cache_entry(revision.repository), silent)


def recorded(repository: str) -> list[Revision]:
    """The latest first."""
    return _recall(repository, cache_entry(repository).folder)


def fetched_by_stoker(repository: str) -> set[Path]:
    """Paths in its snapshots. Some may have gone since."""
    with suppress(OSError, ValueError, TypeError):
        return set(map(Path, json.loads((cache_entry(repository).folder / _LEDGER).read_bytes())))
    # Earlier releases kept no ledger. They fetched by commit, and other programs leave a branch in refs/.
    return {
        revision.snapshot / name
        for revision in recorded(repository)
        if revision.snapshot and not (revision.snapshot.parent.parent / "refs").exists()
        for name in revision.sizes
        if is_present(revision.snapshot / name)
    }


def _note_fetched(repository: str, paths: Iterable[Path], progress: Progress) -> None:
    entry = cache_entry(repository)
    with entry.writing(progress):
        _write_ledger(repository, paths)


def _write_ledger(repository: str, more: Iterable[Path]) -> None:
    paths = sorted(map(str, fetched_by_stoker(repository).union(more)))
    with storage.atomic_path(cache_entry(repository).folder / _LEDGER) as partial:
        partial.write_text(json.dumps(paths, indent=1), encoding="utf-8")


def on_record(short_name: str | None = None) -> Iterator[Revision]:
    """Of every repository that was fetched. Its name is read from its folder in Hugging Face's cache."""
    for record in sorted((storage.home().absolute() / "models").glob(f"*/{_RECORD}")):
        if short_name and not record.parent.name.casefold().startswith(short_name[:60].casefold()):
            continue
        for revision in _recall("", record.parent):
            folder = revision.snapshot.parent.parent.name if revision.snapshot else ""
            if (name := folder.removeprefix("models--").replace("--", "/")) != folder:
                yield replace(revision, repository=name)


def _first_that_serves(repository: str, use: Callable[[Revision], _Result]) -> tuple[Revision, _Result]:
    """Tries those on record, then the hub's newest, or failing that those which another program fetched."""
    refusal: StokerError | None = None
    damaged: Path | None = None
    listed = _preferred.get(repository) or _just_listed.pop(repository, None)
    for revision in () if repository in _preferred else recorded(repository):
        try:
            return revision, use(revision)
        except NotFetchedError as error:
            damaged = damaged or error.damaged
        except NoSuchChoiceError as error:  # it may have been added since
            refusal = refusal or error.reason

    from stoker.sources.hub import client

    try:
        listed = listed or newest(repository)
    except client.HubUnreachableError as unreachable:
        for snapshot in client.cached_snapshots(repository):
            files = (path for path in snapshot.rglob("*") if path.is_file())
            sizes = {path.relative_to(snapshot).as_posix(): path.stat().st_size for path in files}
            revision = Revision(repository, snapshot.name, sizes, snapshot)
            try:
                return revision, use(revision)
            except NotFetchedError as error:
                damaged = damaged or error.damaged
            except NoSuchChoiceError:
                continue
        if damaged:
            message = f"{damaged} is damaged, and only the hub can replace it. {unreachable}"
            raise ModelFileError(message) from None
        raise refusal or unreachable from None
    try:
        return listed, use(listed)
    except NoSuchChoiceError as error:
        raise error.reason from None


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None


def _recall(repository: str, folder: Path) -> list[Revision]:
    """The revisions used before, the latest first. A damaged record counts as none."""
    try:
        return [
            Revision(
                repository,
                str(item["commit"]),
                dict(item["sizes"]),
                Path(item["snapshot"]) if item["snapshot"] else None,
            )
            for item in json.loads((folder / _RECORD).read_bytes())
        ]
    except (OSError, ValueError, LookupError, TypeError):
        return []


def _remember(revision: Revision, entry: CacheEntry, progress: Progress) -> None:
    with entry.writing(progress), storage.atomic_path(entry.folder / _RECORD) as partial:
        _write_ledger(revision.repository, ())
        earlier = _recall(revision.repository, entry.folder)
        for same in (other for other in earlier if other.commit == revision.commit):
            revision.snapshot = revision.snapshot or same.snapshot
        items = [
            {"commit": kept.commit, "sizes": kept.sizes, "snapshot": kept.snapshot and str(kept.snapshot)}
            for kept in (revision, *(other for other in earlier if other.commit != revision.commit))
        ]
        partial.write_text(json.dumps(items, indent=1), encoding="utf-8")
