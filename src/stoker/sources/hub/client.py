"""The Hugging Face hub, and its cache on disk. Importing this takes a while.

huggingface_hub gives the settings and the token. The requests are ours, for its own listings have no timeout,
its downloads neither resume nor check a digest, and it goes around a mirror to Xet's servers.
"""

import functools
import hashlib
import io
import os
import re
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
from huggingface_hub import constants, errors, get_token, hf_hub_url
from huggingface_hub.file_download import are_symlinks_supported
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from stoker.errors import ModelFileError
from stoker.files.cursor import Seekable
from stoker.progress import Progress
from stoker.sources import downloads
from stoker.system import network, storage

shut_by_server = False  # see `offline.downloads_forbidden`

_TIMEOUT_SECONDS = 30
_FIRST_RANGE_BYTES = 1 << 20
_HASH = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")


class HubUnreachableError(ModelFileError):
    """There was no answer about the model, as against a refusal."""


class File(NamedTuple):
    name: str
    size: int
    digest: str  # SHA-256 for a large file, git's SHA-1 for a small one, or empty where the hub hides it


def list_files(repository: str) -> tuple[str, list[File]]:
    """The newest commit, and the files in it."""
    with _client(repository) as client:

        def get(url: httpx2.URL) -> httpx2.Response:
            # A machine that is offline should learn so at once, so only an answer that broke is tried again.
            return downloads.retried(lambda: client.get(url).raise_for_status(), downloads.BROKEN)

        address = f"{constants.ENDPOINT}/api/models/{repository}"
        try:
            commit = get(httpx2.URL(address)).json()["sha"]
            if not _HASH.fullmatch(commit):
                raise ValueError
            url, files = httpx2.URL(f"{address}/tree/{commit}?recursive=true"), []
            while True:
                page = get(url)
                files += [_file(entry) for entry in page.json() if entry["type"] == "file"]
                if "next" not in page.links:
                    return commit, files
                # Only its query: a mirror passes on links to the hub itself.
                url = url.copy_with(query=httpx2.URL(page.links["next"]["url"]).query)
        except (ValueError, LookupError, TypeError):
            raise _unreachable(repository, "its answer is no list of files") from None


def download(repository: str, commit: str, files: Sequence[File], progress: Progress) -> None:
    """Put these files in the commit's `snapshot_folder`, in place of any that are there."""
    task, total, done = f"Downloading {repository}", sum(file.size for file in files), 0

    def report(received: int) -> None:
        progress(task, done + received, total)

    def waiting() -> None:
        progress(f"Waiting for another process to download {repository}", 0, 0)

    with _client(repository) as client:
        client.timeout = httpx2.Timeout(max(_TIMEOUT_SECONDS, constants.HF_HUB_DOWNLOAD_TIMEOUT))
        for file in files:
            if re.search(r"(^|/)\.{0,2}(/|$)|[\\:]", file.name):
                raise ModelFileError(f"{repository} has a file named {file.name!r}, which cannot be saved.")
            folder, place = _folder(repository), snapshot_folder(repository, commit) / file.name
            key = file.digest or hashlib.sha256(f"{commit}/{file.name}".encode()).hexdigest()[:32]
            blob = folder / "blobs" / key
            with storage.locked(folder.parent / ".locks" / folder.name / f"{key}.lock", waiting):
                if not _is_whole(place, file):  # the lock's last holder may have fetched it
                    if not _is_whole(blob, file):
                        url = hf_hub_url(repository, file.name, revision=commit)
                        is_whole = functools.partial(_is_whole, file=file)
                        if not downloads.download(client, url, file.size, blob, is_whole, report):
                            raise _garbled(file)
                    _link(place, blob)
            done += file.size


def download_header(
    repository: str, commit: str, name: str, size: int, parse: Callable[[Seekable], object]
) -> bytes:
    """The start of a file, as far as `parse` reads it."""
    with _client(repository) as client:

        def read() -> bytes:
            with closing(_in_ranges(client, hf_hub_url(repository, name, revision=commit), size)) as chunks:
                parse(stream := _Rewindable(chunks))
                return stream.received.getvalue()

        return downloads.retried(read, httpx2.TransportError)


def _in_ranges(client: httpx2.Client, url: str, size: int) -> Generator[bytes, None, None]:
    """Each is as long as all before it. A server that knows no ranges sends all, until it is hung up on."""
    start = 0
    while start < size:
        stop, received = min(max(2 * start, _FIRST_RANGE_BYTES), size), 0
        headers = {"Accept-Encoding": "identity", "Range": f"bytes={start}-{stop - 1}"}
        with client.stream("GET", url, headers=headers) as response:
            if response.raise_for_status().status_code == httpx2.codes.PARTIAL_CONTENT:
                received = start
            for chunk in response.iter_bytes():
                yield chunk[max(start - received, 0) :]
                received += len(chunk)
        if received < stop:
            raise httpx2.ReadError("the file ends early")
        start = received


def matches(path: Path, digest: str) -> bool:
    """Whether a file has the digest of a `File`."""
    if not digest:
        return True
    git = b"blob %d\0" % path.stat().st_size
    # Some stand-ins for the hub give a small file's plain SHA-1.
    for hashed in [hashlib.sha256()] if len(digest) == 64 else [hashlib.sha1(git), hashlib.sha1()]:
        with path.open("rb") as file:
            if hashlib.file_digest(file, hashed.copy).hexdigest() == digest:
                return True
    return False


def snapshot_folder(repository: str, commit: str) -> Path:
    return _folder(repository) / "snapshots" / commit


def cached_snapshots(repository: str) -> list[Path]:
    """The repository's folders in Hugging Face's cache: the main branch's, or else all, newest first."""
    folder = _folder(repository)
    with suppress(OSError, ValueError):
        if (main := folder / "snapshots" / (folder / "refs" / "main").read_text().strip()).is_dir():
            return [main]
    try:  # fetching by commit, as Stoker does, records no branch
        return sorted((folder / "snapshots").iterdir(), key=lambda path: -path.stat().st_mtime)
    except OSError:
        return []


def _folder(repository: str) -> Path:
    return Path(constants.HF_HUB_CACHE, "models--" + repository.replace("/", "--")).absolute()


def _file(entry: dict[str, Any]) -> File:
    digest = (entry.get("lfs") or entry).get("oid") or ""
    return File(str(entry["path"]), int(entry["size"]), digest if _HASH.fullmatch(digest) else "")


def _is_whole(path: Path, file: File) -> bool:
    return path.is_file() and path.stat().st_size == file.size and matches(path, file.digest)


def _link(place: Path, blob: Path) -> None:
    """As huggingface_hub lays out its cache: with no links, as on Windows, the file itself moves."""
    place.parent.mkdir(parents=True, exist_ok=True)
    place.unlink(missing_ok=True)
    with warnings.catch_warnings(action="ignore"), suppress(OSError):
        if are_symlinks_supported(blob.parent):
            place.symlink_to(os.path.relpath(blob, place.parent))
    if not place.exists():  # Wine says that it made a link, and makes none
        blob.replace(place)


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


@contextmanager
def _client(repository: str) -> Iterator[httpx2.Client]:
    """Failures within the block become a line or two."""
    try:
        validate_repo_id(repository)
    except errors.HFValidationError:
        raise ModelFileError(f"{repository} is neither a path here nor a valid hub name.") from None
    if shut_by_server:
        raise HubUnreachableError(
            f"{repository} has not been downloaded, and a request never starts a download. "
            f"On the server, run: stoker pull {repository}"
        )
    if constants.HF_HUB_OFFLINE:
        raise HubUnreachableError(f"{repository} has not been fetched, and HF_HUB_OFFLINE forbids it.")
    try:
        # Not `build_hf_headers`, which makes a request of its own and reports the programs that it finds.
        headers = {"User-Agent": "stoker"}
        if not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN and (token := get_token()):
            headers["Authorization"] = f"Bearer {token}"  # httpx2 drops it in a redirect to another host
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise ModelFileError("The hub's token holds a character that no token has. Set HF_TOKEN again.")
        with httpx2.Client(
            transport=network.Transport(), headers=headers, timeout=_TIMEOUT_SECONDS, follow_redirects=True
        ) as client:
            yield client
    except httpx2.HTTPStatusError as error:
        raise _refusal(repository, error.response) from error
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        reason = str(error).strip().partition("\n")[0][:120] or type(error).__name__
        raise _unreachable(repository, reason) from error
    except OSError as error:
        raise ModelFileError(
            f"{repository} cannot be saved in {constants.HF_HUB_CACHE}: {error.strerror or error}. "
            "Free some space, or set HF_HOME to a folder that you can write."
        ) from error


def _refusal(repository: str, response: httpx2.Response) -> ModelFileError:
    if response.headers.get("X-Error-Code") == "GatedRepo":
        return ModelFileError(
            f"{repository} is gated. Accept its terms at {constants.ENDPOINT}/{repository}, "
            "then set HF_TOKEN or run `hf auth login`."
        )
    if (status := response.status_code) in (401, 403, 404):
        return ModelFileError(
            f"{repository} is neither a path here nor a model that the hub offers (HTTP {status}). "
            "Check the name; for a private model, set HF_TOKEN."
        )
    return HubUnreachableError(f"The hub answered HTTP {status} for {repository}. Try again later.")


def _unreachable(repository: str, reason: str) -> HubUnreachableError:
    return HubUnreachableError(
        f"Cannot fetch {repository} from {constants.ENDPOINT} ({reason}). "
        "Check the network, or name a local file or folder."
    )


def _garbled(file: File) -> ModelFileError:
    return ModelFileError(
        f"{file.name} came from {constants.ENDPOINT} twice with other content than its digest says. "
        "Try again later, or check the proxy or the mirror."
    )
