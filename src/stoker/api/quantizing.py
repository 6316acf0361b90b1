"""`stoker.quantize`: from a model's name to a smaller file."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stoker.api.formats import format_of, onnx, refuse_settings
from stoker.api.formats.onnx_quantizing import write_copy
from stoker.checks import whole_number
from stoker.convert.quantizing.calibration import DEFAULT_TOKENS, LEAST_TOKENS, Calibration
from stoker.convert.quantizing.portability import warn_of_ignored_settings
from stoker.convert.quantizing.quantizer import Quantizer
from stoker.convert.recipes import RECIPES, known_type
from stoker.devices.cpu.kernels.quantizing.encoder import is_searched
from stoker.errors import InputError, ModelFileError, StokerError, warn
from stoker.families import restated
from stoker.files.gguf import open_gguf
from stoker.options import Loading
from stoker.progress import Progress, reporting
from stoker.sources.location import Local, locate
from stoker.sources.onnx_files import find
from stoker.sources.resolving import original
from stoker.system import storage
from stoker.system.cores import MAX_THREADS
from stoker.system.text import read_text_file

_LONGEST_PATH = 260


def quantize(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    type: str,
    *,
    calibrate: str | os.PathLike[str] | None = None,
    calibration_tokens: int | None = None,
    force: bool = False,
    allow_requantize: bool = False,
    threads: int | None = None,
    progress: Progress | bool = True,
) -> Path:
    """Writes a GGUF file, a folder or a hub name's model as one file of a type such as "Q4_K_M".

    `calibrate` weighs the error by the model's activations on a text, of which `calibration_tokens` are
    run. It is the text's file, or the text itself: a string is a path if it is one line of up to 260
    characters. `force` replaces a destination that exists. Returns the destination.

    An ONNX model takes the type "int8", and is written as a .onnx file or as a folder with its tokenizer.
    """
    if str(type).lower() == "int8" or _names_onnx(source):
        unused = {"calibrate": calibrate, "calibration_tokens": calibration_tokens, "threads": threads}
        given = [name for name, value in unused.items() if value is not None]
        refuse_settings(given + ["allow_requantize"] * bool(allow_requantize), only="GGUF")
        return _quantize_onnx(source, destination, type, force, progress)
    type_name = known_type(type)
    threads = None if threads is None else whole_number("threads", threads, 1, MAX_THREADS)
    path = _checked_destination(source, destination, force)
    calibration = _calibration(calibrate, calibration_tokens, type_name)
    with (
        reporting(progress) as report,
        original(source, report) as unquantized,
    ):
        stored = open_gguf(unquantized)
        file = restated(stored)
        with _writing(path):
            _refuse_source(path, file.paths)
            quantizer = Quantizer(
                file,
                type_name,
                calibration=calibration,
                allow_requantize=allow_requantize,
                threads=threads,
                progress=report,
            )
            storage.sweep(path.parent)  # what a killed run left may fill the disk
            if quantizer.size > (free := shutil.disk_usage(path.parent).free):
                raise ModelFileError(
                    f"{path} needs {quantizer.size / 1e6:,.1f} MB, but its disk has {free / 1e6:,.1f} MB."
                )
            with storage.atomic_file(path, replace=force) as out:
                quantizer.write(out)
        warn_of_ignored_settings(file)
        if left_out := len(stored.tensors) - len(file.tensors):
            warn(f"{path.name} holds only the text model, without {left_out} tensors for images or the like.")
    return path


def _names_onnx(source: str | os.PathLike[str]) -> bool:
    """Without asking the hub, so that a mistake in another argument is refused at once."""
    with suppress(StokerError):
        return isinstance(locate(source), Local) and format_of(source, Loading()) is onnx
    return False


def _quantize_onnx(
    source: str | os.PathLike[str],
    destination: object,
    type_name: object,
    force: bool,
    progress: Progress | bool,
) -> Path:
    if str(type_name).lower() != "int8":
        raise InputError(f"An ONNX model can be quantized only to int8, not to {type_name!r:.40}.")
    path = storage.expanded(name := _path_text(destination))
    with _writing(path):
        is_file = path.suffix.lower() == ".onnx"
        if name == "-" or path.suffix.lower() == ".gguf" or (path.exists() and path.is_file() != is_file):
            raise InputError(f"{name} is neither a .onnx file nor a folder. Name one, such as int8.onnx.")
        _check_place(source, path, force)
    with reporting(progress) as report:
        files = find(source, report)
        with _writing(path):
            write_copy(files, path, force, report)
    return path


def _path_text(destination: object) -> str:
    name = os.fsdecode(destination) if isinstance(destination, str | os.PathLike) else ""
    if not name.strip() or "\0" in name:
        raise InputError(f"The destination should be the path of a file to write, not {destination!r:.40}.")
    return name


def _checked_destination(source: object, destination: object, force: bool) -> Path:
    name = _path_text(destination)
    path = storage.expanded(name)
    with _writing(path):
        if name == "-" or name.endswith(("/", os.sep)) or (path.exists() and not path.is_file()):
            raise InputError(f"{name} is not a file's name. Name the file to write, such as model.gguf.")
        if path.suffix.lower() == ".safetensors":  # it may well be the source's weights
            raise InputError(f"Stoker writes GGUF, not safetensors. Name the file {path.stem}.gguf.")
        _check_place(source, path, force)
    return path


def _check_place(source: object, path: Path, force: bool) -> None:
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
    if isinstance(source, str | os.PathLike):
        _refuse_source(path, [storage.expanded(os.fsdecode(source))])
    if not force and os.path.lexists(path):
        raise FileExistsError


def _refuse_source(path: Path, sources: Iterable[Path]) -> None:
    for source in sources:
        with suppress(OSError):  # either may not exist
            if path.samefile(source):
                raise InputError(f"{path} is the source, whose weights would be lost. Name another file.")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise InputError(f"{path} exists. Name another file, or add --force to replace it.") from None
    except OSError as error:
        raise ModelFileError(f"Cannot write {path}: {error.strerror or error}.") from error


def _calibration(calibrate: object, tokens: int | None, type_name: str) -> Calibration | None:
    if calibrate is None:
        if tokens is not None:
            raise InputError("--calibration-tokens needs a text to take them from. Add --calibrate.")
        return None
    if not isinstance(calibrate, str | os.PathLike):
        raise InputError(f"calibrate should be a path or a text, not {type(calibrate).__name__}.")
    if not is_searched(RECIPES[type_name].bulk):
        raise InputError(f"{type_name} rounds every weight alike, so calibrating would change nothing.")
    most = DEFAULT_TOKENS if tokens is None else whole_number("calibration_tokens", tokens, LEAST_TOKENS)
    if isinstance(calibrate, str) and (len(calibrate) > _LONGEST_PATH or "\n" in calibrate):
        text = calibrate
    else:
        text = read_text_file(storage.expanded(os.fsdecode(calibrate)))
    return Calibration(re.sub(r"\r\n?", "\n", text).lstrip("\ufeff").strip(), most)
