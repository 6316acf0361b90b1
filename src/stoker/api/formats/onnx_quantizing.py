"""`stoker.quantize` for an ONNX model: an int8 file, or a folder that has the tokenizer too."""

import os
import shutil
from pathlib import Path

from stoker.convert.quantizing.onnx_int8 import write_int8
from stoker.errors import InputError
from stoker.progress import Progress
from stoker.sources.onnx_files import SUFFIX, OnnxFiles, settings_names
from stoker.system import storage


def write_copy(files: OnnxFiles, path: Path, force: bool, progress: Progress) -> None:
    """All is made beside `path`, then renamed. In a folder that exists, other files are kept."""
    is_file = path.suffix.lower() == SUFFIX
    graph = path if is_file else path / "model.onnx"
    if (graph.exists() and graph.samefile(files.graph)) or (path.is_dir() and path.samefile(files.folder)):
        raise InputError(f"{path} is the source, whose weights would be lost. Name another place.")
    progress(f"Quantizing {files.graph.name}", 0, files.nbytes())
    with storage.scratch_path(path if path.is_dir() else path.parent, "int8") as made:
        made.mkdir()
        write_int8(files.graph, made / graph.name)
        if not is_file:
            found = (*files.folder.glob("*"), *files.folder.glob("*/config.json"))
            for name in settings_names([each.relative_to(files.folder).as_posix() for each in found]):
                (made / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(files.folder / name, made / name)
        # The graph goes last, so that it never lacks a file.
        parts = sorted(filter(Path.is_file, made.rglob("*")), key=lambda part: part.name == graph.name)
        for part in parts:
            with part.open("rb+") as file:
                os.fsync(file.fileno())
        if not is_file and not os.path.lexists(path):
            made.rename(path)
            return
        places = [graph.parent / part.relative_to(made) for part in parts]
        if not force and any(map(os.path.lexists, [path, *places])):
            raise FileExistsError
        for part, place in zip(parts, places, strict=True):
            place.parent.mkdir(exist_ok=True)
            part.replace(place)
