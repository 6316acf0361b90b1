"""Where Ollama keeps its models, and which it has.

manifests/<host>/<namespace>/<model>/<tag>   JSON that lists the model's layers
blobs/sha256-<digest>                        a layer: the GGUF file, the system prompt, and so on
"""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from stoker.sources.ollama.manifest import Manifest
from stoker.sources.ollama.names import Name
from stoker.system.storage import expanded, home

SERVICE_FOLDER = Path("/usr/share/ollama/.ollama/models")  # of the user that Linux's installer makes
_MOST_NAMED = 8


def own_folder() -> Path:
    """What Stoker pulls from Ollama's library has the same layout, and comes before Ollama's own."""
    return home().absolute() / "registry"


def own_manifest(name: Name) -> Manifest:
    """It may be still to pull."""
    if (found := next(_manifests(name), None)) and found.is_own:
        return found
    host = name.host.replace(":", "%3A")  # no name on Windows has a colon
    return Manifest(name, Path(own_folder(), "manifests", host, *name[1:]), own_folder() / "blobs", True)


def folders() -> list[Path]:
    """Ollama's own. Of two that have the same name, the first counts."""
    if chosen := os.environ.get("OLLAMA_MODELS", "").strip().strip("\"'"):
        return [expanded(chosen)]
    return [expanded("~/.ollama/models"), *([SERVICE_FOLDER] if sys.platform == "linux" else [])]


def find(text: str) -> Manifest | None:
    name = Name.parse(text)
    return next(_manifests(name), None) if name else None


def listed() -> list[Manifest]:
    """Every model, in the order of their names. No manifest is read until it is asked for its layers."""
    by_name = {str(each.name).casefold(): each for each in reversed(list(_manifests([None] * 4)))}
    return [by_name[name] for name in sorted(by_name)]


def why_not_found(text: str) -> str:
    """A sentence for a name that `find` does not know."""
    name, names = Name.parse(text), [each.name for each in listed()]
    tags = [each for each in names if name and each.model.casefold() == name.model.casefold()]
    if offered := tags or names:
        more = f" and {len(offered) - _MOST_NAMED} more" if len(offered) > _MOST_NAMED else ""
        return f"Ollama has not pulled it, but has {', '.join(map(str, offered[:_MOST_NAMED]))}{more}."
    for folder in folders():
        try:
            list((folder / "manifests").iterdir())
        except PermissionError:
            return f"You may not read Ollama's models in {folder}. Join the group that owns that folder."
        except OSError:
            continue
    return f"Ollama has no models in {' or '.join(map(str, folders()))}; OLLAMA_MODELS names another folder."


def _manifests(parts: Sequence[str | None]) -> Iterator[Manifest]:
    """A part that is None stands for any. Names are compared with listings, and never made into paths."""
    own = own_folder()
    for folder in (own, *folders()):
        paths = [folder / "manifests"]
        for part in parts:
            paths = [child for path in paths for child in _children(path, part)]
        for path in paths:
            name = Name(*map(unquote, path.parts[-4:]))
            if Name.parse(str(name)) and os.path.isfile(path):  # noqa: PTH113 - Path's may raise
                yield Manifest(name, path, folder / "blobs", folder == own)


def _children(folder: Path, wanted: str | None) -> list[Path]:
    try:
        paths = sorted(folder.iterdir(), key=lambda path: (path.name != wanted, path.name))
    except OSError:
        return []
    return [path for path in paths if wanted is None or unquote(path.name).casefold() == wanted.casefold()]
