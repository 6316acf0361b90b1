"""One commit of a hub repository, and the record that lets it open again without the network."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from stoker import storage
from stoker.convert.cache import CacheEntry
from stoker.errors import ModelFileError
from stoker.progress import Progress

_RECORD = "revisions-v1.json"


class NotFetchedError(Exception):
    """A revision that may not use the network lacks a file."""


@dataclass
class Revision:
    repository: str
    commit: str
    sizes: dict[str, int]
    """Every file in the repository, fetched or not."""
    snapshot: Path | None = None
    """Its folder in Hugging Face's cache."""
    online: bool = False

    def fetch(self, names: Iterable[str], progress: Progress) -> Path:
        """The folder, with these files in it."""
        names = list(names)
        if absent := [name for name in names if name not in self.sizes]:
            raise ModelFileError(f"{self.repository} lacks {', '.join(absent)}.")
        sizes = {name: self.sizes[name] for name in names}
        if self.snapshot is not None and all(
            _size(self.snapshot / name) == size for name, size in sizes.items()
        ):
            return self.snapshot
        if not self.online:
            raise NotFetchedError
        from stoker.files import hub

        self.snapshot = hub.download(self.repository, self.commit, sizes, progress)
        return self.snapshot


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None


def recall(repository: str, entry: CacheEntry) -> list[Revision]:
    """The revisions used before, the latest first. A damaged record counts as none."""
    try:
        return [
            Revision(
                repository,
                str(item["commit"]),
                dict(item["sizes"]),
                Path(item["snapshot"]) if item["snapshot"] else None,
            )
            for item in json.loads((entry.folder / _RECORD).read_bytes())
        ]
    except (OSError, ValueError, LookupError, TypeError):
        return []


def remember(revision: Revision, entry: CacheEntry, progress: Progress) -> None:
    with entry.writing(progress), storage.atomic_path(entry.folder / _RECORD) as partial:
        earlier = recall(revision.repository, entry)
        for same in (other for other in earlier if other.commit == revision.commit):
            revision.snapshot = revision.snapshot or same.snapshot
        items = [
            {"commit": kept.commit, "sizes": kept.sizes, "snapshot": kept.snapshot and str(kept.snapshot)}
            for kept in (revision, *(other for other in earlier if other.commit != revision.commit))
        ]
        partial.write_text(json.dumps(items, indent=1), encoding="utf-8")
