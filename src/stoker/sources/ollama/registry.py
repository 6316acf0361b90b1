"""Pulling from Ollama's library, or another registry of its kind, into Stoker's own folder.

GET /v2/<namespace>/<model>/manifests/<tag>    the manifest
GET /v2/<namespace>/<model>/blobs/<digest>     a layer, usually by a redirect
"""

import functools
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from stoker.errors import ModelFileError, StokerError, UnsupportedError
from stoker.progress import Progress, silent
from stoker.sources import downloads
from stoker.sources.ollama import store
from stoker.sources.ollama.manifest import Layer, Manifest
from stoker.sources.ollama.names import HOST, Name
from stoker.system import network, storage

MIRROR = "STOKER_OLLAMA_REGISTRY"
_ACCEPTED = "application/vnd.docker.distribution.manifest.v2+json"
_TIMEOUT_SECONDS = 30
_MOST_MANIFEST_BYTES = 4 << 20


def pull(name: Name, progress: Progress, *, insecure: bool = False) -> Manifest:
    """The newest of this name. If Ollama has the same one already, it is not fetched twice."""
    own, address = store.own_manifest(name), _address(name, insecure)
    with _client(name, address) as client:
        text = downloads.retried(
            lambda: _manifest(client, f"{address}/manifests/{name.tag}"), downloads.BROKEN
        )
        layers = own.layers_in(text)
        if not any(layer.kind == "model" for layer in layers):
            raise UnsupportedError(f"The library has no GGUF file for {name}. Pull another of its tags.")
        if (theirs := store.find(str(name))) and not theirs.is_own and _has_all(theirs, layers):
            return theirs
        with writing(progress):
            done, total = 0, sum(layer.size for layer in layers)
            for layer in layers:
                report = functools.partial(_report, progress, f"Downloading {name}", done, total)
                _fetch(client, address, layer, report)
                done += layer.size
            own.path.parent.mkdir(parents=True, exist_ok=True)
            with storage.atomic_path(own.path) as partial:
                partial.write_bytes(text)
            drop_unused()
    return own


@contextmanager
def writing(progress: Progress = silent) -> Iterator[None]:
    """A layer that has come has no manifest yet, so only one process pulls or removes at a time."""
    with storage.only_writer(store.own_folder(), lambda: progress("Waiting for another download", 0, 0)):
        yield


def drop_unused(*, unfinished: bool = False) -> None:
    """Layers that no manifest lists. The caller is `writing`."""
    used: set[Path] = set()
    for manifest in (each for each in store.listed() if each.is_own):
        with suppress(StokerError):
            used.update(layer.path for layer in manifest.layers)
    for path in set((store.own_folder() / "blobs").glob("sha256-*")) - used:
        if unfinished or not path.suffix:
            storage.remove([*storage.weight_caches(path), path])


def _address(name: Name, insecure: bool) -> str:
    is_plain = insecure or network.is_this_machine(name.host.partition(":")[0])
    mirror = os.environ.get(MIRROR, "").rstrip("/") if name.host == HOST else ""
    root = mirror or f"{'http' if is_plain and name.host != HOST else 'https'}://{name.host}"
    return f"{root}/v2/{name.namespace}/{name.model}"


def _manifest(client: httpx2.Client, url: str) -> bytes:
    text = b""
    with client.stream("GET", url, headers={"Accept": _ACCEPTED}) as response:
        for chunk in response.raise_for_status().iter_bytes():
            if len(text := text + chunk) > _MOST_MANIFEST_BYTES:
                break
    if not text.lstrip().startswith(b"{"):
        raise httpx2.DecodingError("its answer is no manifest")
    return text


def _has_all(manifest: Manifest, layers: list[Layer]) -> bool:
    with suppress(StokerError):
        present = {layer.path.name for layer in manifest.layers if layer.path.is_file()}
        return present == {layer.path.name for layer in layers}
    return False


def _fetch(client: httpx2.Client, address: str, layer: Layer, report: "functools.partial[None]") -> None:
    digest, is_whole = layer.path.name.replace("-", ":"), functools.partial(_is_whole, layer)
    if not is_whole(layer.path) and not downloads.download(
        client, f"{address}/blobs/{digest}", layer.size, layer.path, is_whole, report
    ):
        raise ModelFileError(
            f"The layer {digest[:19]} came twice with other content than its digest says. "
            "Try again later, or check the proxy or the mirror."
        )
    report(layer.size)


def _is_whole(layer: Layer, path: Path) -> bool:
    if not path.is_file() or path.stat().st_size != layer.size:
        return False
    with path.open("rb") as file:
        return layer.path.name == f"sha256-{hashlib.file_digest(file, 'sha256').hexdigest()}"


def _report(progress: Progress, task: str, before: int, total: int, received: int) -> None:
    progress(task, before + received, total)


class NotInLibraryError(ModelFileError):
    pass


@contextmanager
def _client(name: Name, address: str) -> Iterator[httpx2.Client]:
    """Failures within the block become a line or two."""
    root = address.partition("/v2/")[0]
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        raise ModelFileError(f"{name} cannot be fetched, for HF_HUB_OFFLINE forbids downloads.")
    try:
        with httpx2.Client(
            transport=network.Transport(),
            headers={"User-Agent": "stoker"},
            timeout=_TIMEOUT_SECONDS,
            follow_redirects=True,
        ) as client:
            yield client
    except httpx2.HTTPStatusError as error:
        if (status := error.response.status_code) in (401, 403, 404):
            raise NotInLibraryError(
                f"The model {name} was not found at {root} (HTTP {status}). Check its name and tag. "
                "A private model must be pulled with Ollama."
            ) from None
        raise ModelFileError(f"{root} answered HTTP {status} for {name}. Try again later.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        reason = str(error).strip().partition("\n")[0][:120] or type(error).__name__
        raise ModelFileError(f"Cannot fetch {name} from {root} ({reason}). Check the network.") from None
    except OSError as error:
        raise ModelFileError(
            f"{name} cannot be saved in {store.own_folder()}: {error.strerror or error}. "
            "Free some space, or set STOKER_HOME to a folder that you can write."
        ) from None
