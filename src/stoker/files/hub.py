"""The Hugging Face hub: the only code that touches the network. Importing it takes a while."""

import errno
import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, errors, get_session, hf_hub_download, hf_hub_url
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from stoker.errors import ModelFileError, StokerError
from stoker.files.header import parse_metadata
from stoker.progress import Progress

_TIMEOUT_SECONDS = 30
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST)


class HubUnreachableError(ModelFileError):
    """There was no answer about the model, as against a refusal."""


def list_files(repository: str) -> tuple[str, dict[str, int]]:
    """The newest commit, and the size of each file in it."""
    with _plain_errors(repository):
        api = HfApi()
        commit = str(api.model_info(repository, timeout=_TIMEOUT_SECONDS).sha)
        entries = api.list_repo_tree(repository, revision=commit, recursive=True)
        return commit, {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}


def download(repository: str, commit: str, sizes: Mapping[str, int], progress: Progress) -> Path:
    """Fetch the files in `sizes` into Hugging Face's cache, and give the folder that holds them."""
    task, total, done = f"Downloading {repository}", sum(sizes.values()), 0
    for name, size in sizes.items():
        bar: Any = _bar_class(progress, task, done, size, total)
        with _plain_errors(repository):
            path = Path(hf_hub_download(repository, name, revision=commit, tqdm_class=bar))
            if path.stat().st_size != size:  # damaged in the cache
                hf_hub_download(repository, name, revision=commit, tqdm_class=bar, force_download=True)
        done += size
        if bar.used:  # a file that was already there is no download
            progress(task, done, total)
    return path.parents[name.count("/")]


def download_header(repository: str, commit: str, name: str, size: int) -> bytes:
    """The start of a GGUF file, through the end of its metadata."""
    url = hf_hub_url(repository, name, revision=commit)
    with (
        _plain_errors(repository),
        get_session().stream(
            "GET", url, headers=build_hf_headers(), follow_redirects=True, timeout=_TIMEOUT_SECONDS
        ) as response,
    ):
        hf_raise_for_status(response)
        stream = _Rewindable(response.iter_bytes())
        parse_metadata(stream, Path(repository, name), size)
        return stream.received.getvalue()


def cached_snapshots(repository: str) -> list[Path]:
    """The repository's folders in Hugging Face's cache: the main branch's, or else all, newest first."""
    folder = Path(constants.HF_HUB_CACHE, "models--" + repository.replace("/", "--"))
    with suppress(OSError, ValueError):
        if (main := folder / "snapshots" / (folder / "refs" / "main").read_text().strip()).is_dir():
            return [main]
    try:  # fetching by commit, as Stoker does, records no branch
        return sorted((folder / "snapshots").iterdir(), key=lambda path: -path.stat().st_mtime)
    except OSError:
        return []


class _Rewindable:
    """A download as a file, which is received no further than it is read."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._position = 0
        self.received = io.BytesIO()

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, nbytes: int) -> bytes:
        while self.received.seek(0, io.SEEK_END) < self._position + nbytes:
            if (chunk := next(self._chunks, None)) is None:
                break
            self.received.write(chunk)
        self.received.seek(self._position)
        data = self.received.read(nbytes)
        self._position += len(data)
        return data


def _bar_class(progress: Progress, task: str, before: int, size: int, total: int) -> type:
    class Bar:
        """As much of tqdm as huggingface_hub uses. Xet makes two a file: the further one counts."""

        used = False
        furthest = 0

        def __init__(self, initial: int = 0, **_: object) -> None:
            Bar.used = True
            self.n = initial
            self.total = size

        def update(self, nbytes: float = 1) -> None:
            self.n += int(nbytes)
            Bar.furthest = min(max(Bar.furthest, self.n), size)
            progress(task, before + Bar.furthest, total)

        def __enter__(self) -> "Bar":
            return self

        def __exit__(self, *exception: object) -> None:
            return None

        def __getattr__(self, name: str) -> Any:
            if name.startswith("set_") or name in ("close", "refresh", "reset"):
                return lambda *arguments, **options: None
            raise AttributeError(name)

    return Bar


@contextmanager
def _plain_errors(repository: str) -> Iterator[None]:
    """Keep the client's remarks off the terminal, and turn its failures into a line or two."""
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="huggingface_hub")
            yield
    except StokerError:
        raise
    except Exception as error:  # its transports share no base class
        raise _explain(repository, error) from error
    finally:
        logger.setLevel(level)


def _explain(repository: str, error: Exception) -> ModelFileError:
    if isinstance(error, errors.LocalEntryNotFoundError) and isinstance(error.__cause__, Exception):
        error = error.__cause__
    if isinstance(error, errors.GatedRepoError):
        return ModelFileError(
            f"{repository} is gated. Accept its terms at {constants.ENDPOINT}/{repository}, "
            "then set HF_TOKEN or run `hf auth login`."
        )
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        if status in (401, 403, 404):
            return ModelFileError(
                f"{repository} is neither a path here nor a model that the hub offers (HTTP {status}). "
                "Check the name; for a private model, set HF_TOKEN."
            )
        return HubUnreachableError(f"The hub answered HTTP {status} for {repository}. Try again later.")
    if isinstance(error, errors.HFValidationError):
        return ModelFileError(f"{repository} is neither a path here nor a valid hub name.")
    if isinstance(error, errors.OfflineModeIsEnabled):
        return HubUnreachableError(f"{repository} has not been fetched, and HF_HUB_OFFLINE forbids it.")
    if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
        return ModelFileError(
            f"{repository} cannot be saved in {constants.HF_HUB_CACHE}: {error.strerror}. "
            "Free some space, or set HF_HOME to a folder that you can write."
        )
    reason = str(error).strip().partition("\n")[0][:120] or type(error).__name__
    return HubUnreachableError(
        f"Cannot fetch {repository} from {constants.ENDPOINT} ({reason}). "
        "Check the network, or name a local file or folder."
    )
