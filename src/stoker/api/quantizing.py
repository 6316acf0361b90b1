"""`stoker.quantize`: from a model's name to a smaller file."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from stoker import storage
from stoker.convert.calibration import DEFAULT_TOKENS, LEAST_TOKENS, Calibration
from stoker.convert.quantizer import Quantizer
from stoker.convert.recipes import RECIPES, known_type
from stoker.convert.source import original
from stoker.engine.checks import whole_number
from stoker.errors import InputError, ModelFileError
from stoker.files.gguf import open_gguf
from stoker.files.text import read_text_file
from stoker.jit.worker import MAX_THREADS
from stoker.kernels.quantizing.encoder import is_searched
from stoker.progress import Progress, progress_bar, silent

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
    """
    type_name = known_type(type)
    threads = None if threads is None else whole_number("threads", threads, 1, MAX_THREADS)
    path = _checked_destination(source, destination, force)
    calibration = _calibration(calibrate, calibration_tokens, type_name)
    with (
        progress_bar() if progress is True else nullcontext(progress or silent) as report,
        original(source, report) as unquantized,
    ):
        file = open_gguf(unquantized)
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
            if quantizer.size > (free := shutil.disk_usage(path.parent).free):
                raise ModelFileError(
                    f"{path} needs {quantizer.size / 1e6:,.1f} MB, but its disk has {free / 1e6:,.1f} MB."
                )
            with storage.atomic_file(path, replace=force) as out:
                quantizer.write(out)
    return path


def _checked_destination(source: object, destination: object, force: bool) -> Path:
    name = os.fsdecode(destination) if isinstance(destination, str | os.PathLike) else ""
    if not name.strip() or "\0" in name:
        raise InputError(f"The destination should be the path of a file to write, not {destination!r:.40}.")
    path = storage.expanded(name)
    with _writing(path):
        if name == "-" or name.endswith(("/", os.sep)) or (path.exists() and not path.is_file()):
            raise InputError(f"{name} is not a file's name. Name the file to write, such as model.gguf.")
        if path.suffix.lower() == ".safetensors":  # it may well be the source's weights
            raise InputError(f"Stoker writes GGUF, not safetensors. Name the file {path.stem}.gguf.")
        if not path.parent.is_dir():
            raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
        if isinstance(source, str | os.PathLike):
            _refuse_source(path, [storage.expanded(os.fsdecode(source))])
        if not force and os.path.lexists(path):
            raise FileExistsError
    return path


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
