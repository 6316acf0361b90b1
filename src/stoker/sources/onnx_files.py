"""Which ONNX file a name means, and the folder with its settings. A hub's files are fetched."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

from stoker.errors import ModelFileError, UnsupportedError
from stoker.files.weights import has_safetensors, has_weights
from stoker.frozen import frozen
from stoker.progress import Progress, silent
from stoker.sources.converted.conversions import is_present
from stoker.sources.hub.names import Remote
from stoker.sources.hub.revision import (
    NoSuchChoiceError,
    Revision,
    cache_entry,
    file_names,
    from_nearest_revision,
)
from stoker.sources.location import Local, locate

SUFFIX = ".onnx"
GENAI_CONFIG = "genai_config.json"
_USUAL = ("model.onnx", "decoder_model_merged.onnx", "decoder_model.onnx")
_SETTINGS = ("*config*.json", "tokenizer*", "modules.json", "vocab.*", "*.jinja")
_MOST_BARE_GRAPH_BYTES = 16 << 20  # a larger file holds its own weights, or names their file after itself


@frozen
class OnnxFiles:
    graph: Path
    folder: Path

    def nbytes(self) -> int:
        return sum(path.stat().st_size for path in self._weights())

    def paths(self) -> list[Path]:
        settings = (path for pattern in _SETTINGS for path in sorted(self.folder.glob(pattern)))
        return [*self._weights(), *filter(Path.is_file, settings)]

    def _weights(self) -> list[Path]:
        """The graph, then the files that are named after it."""
        beside = self.graph.parent.iterdir()
        return sorted(path for path in beside if path.name.startswith(self.graph.name) and path.is_file())


def is_onnx(source: str | os.PathLike[str]) -> bool:
    """A .onnx file; a folder or a hub name that has no other weights; or one that ends in `:onnx`."""
    location = locate(source)
    if location.choice is not None and _chooses_onnx(location.choice):
        return True
    if isinstance(location, Remote):
        names: Collection[str] = file_names(location.repository)
    elif location.path.is_dir():
        names = _names(location.path)
    else:
        return location.path.suffix.lower() == SUFFIX
    has_others = has_safetensors(names) or any(name.lower().endswith(".gguf") for name in names)
    if has_others or not _graphs(names):
        return False
    return not (has_weights(names) and "config.json" in names and _pickle_serves(location))


def _pickle_serves(location: Local | Remote) -> bool:
    """Whether Stoker converts its family. A graph that was fetched before stays in use."""
    from stoker.convert import checkpoint
    from stoker.sources.hub.default import at_hand

    def converts(folder: Path) -> bool:
        try:
            checkpoint.check_config(folder)
        except UnsupportedError:
            return False
        return True

    def serves(revision: Revision) -> bool:
        if any(cache_entry(revision.repository).folder.glob("*.gguf")):
            return True
        if location.choice is None and _graphs(at_hand(revision)):
            return False
        return converts(revision.fetch([checkpoint.CONFIG], silent))

    if isinstance(location, Local):
        return converts(location.path)
    return from_nearest_revision(location.repository, serves, silent)


def find(source: str | os.PathLike[str], progress: Progress) -> OnnxFiles:
    location = locate(source)
    if isinstance(location, Local):
        path = location.path
        if path.is_dir():
            path /= _choose(_names(path), location.choice, str(path))
        elif path.suffix.lower() != SUFFIX:
            raise ModelFileError(f"{path} is no {SUFFIX} file. For a GGUF model, the 8-bit type is Q8_0.")
        return _with_folder(path)

    def fetch(revision: Revision) -> OnnxFiles:
        try:
            return _fetch(revision, location, progress)
        except ModelFileError as error:
            raise NoSuchChoiceError(error) from None

    return from_nearest_revision(location.repository, fetch, progress)


def settings_names(names: Collection[str]) -> list[str]:
    from stoker.convert.checkpoint import settings_files

    return settings_files(names) + [GENAI_CONFIG] * (GENAI_CONFIG in names)


def _with_folder(graph: Path) -> OnnxFiles:
    """Hubs keep graphs in onnx/, and the rest above it."""
    beside = Path(os.path.abspath(graph)).parent  # noqa: PTH100 - following a link would leave a hub's folder
    has_own = any(is_present(beside / name) for name in ("tokenizer.json", "tokenizer.model", "vocab.txt"))
    return OnnxFiles(graph, beside.parent if beside.name == "onnx" and not has_own else beside)


def _chooses_onnx(choice: str) -> bool:
    return f".{choice.lower()}".endswith(SUFFIX)


def _names(folder: Path) -> list[str]:
    paths = (*folder.glob("*"), *folder.glob("onnx/*"))
    return [path.relative_to(folder).as_posix() for path in paths if not path.is_dir()]


def _graphs(names: Collection[str]) -> dict[str, str]:
    """By their file's name. One at the top hides its namesake in a folder."""
    paths = sorted(map(PurePosixPath, names), key=lambda path: (-len(path.parts), path))
    return {path.name: str(path) for path in paths if path.suffix.lower() == SUFFIX and path.name[0] != "."}


def _choose(names: Collection[str], choice: str | None, origin: str) -> str:
    graphs = _graphs(names)
    if not graphs:
        raise ModelFileError(f"{origin} has no {SUFFIX} file. For other models, the 8-bit type is Q8_0.")
    named = choice is not None and choice.lower() != "onnx"
    for name in [choice] if named else graphs if len(graphs) == 1 else _USUAL:
        if name in graphs:
            return graphs[name]
    problem = f"has no {choice}" if named else "holds several ONNX models"
    raise ModelFileError(f"{origin} {problem}. Add one of these after a colon: {', '.join(sorted(graphs))}.")


def _fetch(revision: Revision, location: Remote, progress: Progress) -> OnnxFiles:
    from stoker.convert.onnx_graph import read_graph
    from stoker.devices.onnx.session import package

    package("onnxruntime")  # before a long download
    name = _choose(revision.sizes, location.choice, location.repository)
    inside, beside = PurePosixPath(name).parent, {}
    for path in map(PurePosixPath, revision.sizes):
        with suppress(ValueError):
            beside[str(path.relative_to(inside))] = str(path)
    settings = [*settings_names(revision.sizes), *(beside[each] for each in settings_names(beside))]
    parts = [each for each in revision.sizes if each.startswith(name)]
    snapshot = revision.fetch(dict.fromkeys([*settings, *parts]), progress)
    if revision.sizes[name] <= _MOST_BARE_GRAPH_BYTES:
        revision.fetch([str(inside / place) for place in read_graph(snapshot / name)[1]], progress)
    return _with_folder(snapshot / name)
