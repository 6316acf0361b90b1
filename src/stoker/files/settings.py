"""The text and JSON files of a model's folder, however an editor saved them."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stoker.errors import ModelFileError
from stoker.files.diagnosis import SNIFF_BYTES, identify, open_binary, unreadable
from stoker.files.metadata import Metadata


def read_bytes(path: Path) -> bytes:
    with open_binary(path) as file:
        try:
            return file.read()
        except OSError as error:
            raise unreadable(path, error) from error


def read_text(path: Path) -> str:
    """UTF-8, -16 or -32, with or without a byte order mark. Lines come back ending in LF."""
    data = read_bytes(path)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        problem = f"is not UTF-8 text (see byte {error.start:,}). Save it as UTF-8."
        raise ModelFileError(f"{path} {identify(data[:SNIFF_BYTES]) or problem}") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_settings(path: Path, *, required: bool = True) -> Metadata:
    """A JSON object. A file that is not required, and not there, counts as an empty one."""
    if not required and not path.exists() and not path.is_symlink():
        return as_settings({}, str(path))
    text = read_text(path)
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        problem = identify(text[:SNIFF_BYTES].encode()) or f"is not valid JSON: {error}."
        raise ModelFileError(f"{path} {problem}") from None
    return as_settings(values, str(path))


def as_settings(values: object, origin: str) -> Metadata:
    """A JSON object without its nulls, which transformers writes for whatever is not set."""
    if not isinstance(values, Mapping):
        raise ModelFileError(f"{origin} should be a JSON object, {{...}}.")
    present: dict[str, Any] = {key: value for key, value in values.items() if value is not None}
    return Metadata(present, origin)


@contextmanager
def expected_structure(origin: object) -> Iterator[None]:
    """For walking nested JSON: a missing or mistyped part becomes an error that names the file."""
    try:
        yield
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise ModelFileError(
            f"{origin} does not have the expected structure ({type(error).__name__}: {error})."
        ) from error
