"""Opening a model's file, and saying what it is when it is not what its name claims."""

import stat
from io import BufferedReader
from pathlib import Path

from stoker.errors import ModelFileError

SNIFF_BYTES = 512

_SIGNATURES: dict[tuple[bytes, ...], str] = {
    (b"version https://git-lfs",): (
        "is a Git LFS pointer, not the file that it points to. Run `git lfs pull` in its repository."
    ),
    (b"PK\x03\x04",): (
        "is a zip archive, perhaps a PyTorch checkpoint. Unpack it, or name the folder of a checkpoint."
    ),
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): (
        "is a Python pickle, perhaps a PyTorch checkpoint. Name the folder that holds its config.json."
    ),
    (b"lmgg", b"fmgg", b"tjgg", b"algg"): (
        "is in the old GGML format, which GGUF replaced in 2023. Get the model as GGUF."
    ),
    (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"): "is compressed. Unpack it first.",
}


def open_binary(path: Path) -> BufferedReader:
    """Open a regular file for reading, or say why that cannot be done."""
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise ModelFileError(f"{path} is a folder, not a file.")
        if not stat.S_ISREG(mode):  # opening a pipe would wait for ever
            raise ModelFileError(f"{path} is a pipe or a device, not a regular file.")
        return path.open("rb")
    except OSError as error:
        raise unreadable(path, error) from error


def unreadable(path: Path, error: OSError) -> ModelFileError:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return ModelFileError(f"{path} does not exist.")
    if isinstance(error, PermissionError):
        return ModelFileError(f"There is no permission to read {path}.")
    return ModelFileError(f"{path} cannot be read: {error.strerror or error}.")


def cut_short(path: Path, size: int, expected: int) -> ModelFileError:
    missing = expected - size
    return ModelFileError(
        f"{path} is cut short: {missing:,} of its {expected:,} bytes ({100 * missing / expected:.3g}%) "
        "are missing. Download it again."
    )


def looks_like_safetensors(start: bytes) -> bool:
    # A header's length in 8 bytes, far below 4 GB, then the header's JSON.
    return start[4:9] == b"\0\0\0\0{"


def wrong_format(path: Path, start: bytes, expected: str) -> ModelFileError:
    """The error for a file that begins with `start`, and so is no `expected` file."""
    return ModelFileError(f"{path} {identify(start) or f'is not a {expected} file.'}")


def identify(start: bytes) -> str | None:
    """The rest of a sentence on what a file is, from its first bytes."""
    if not start:
        return "is empty. Download it again."
    if start.startswith(b"GGUF"):
        return "is a GGUF file. Give it a name that ends in .gguf."
    if looks_like_safetensors(start):
        return "is a safetensors file, not GGUF. Name the folder that holds it and its config.json."
    for signatures, description in _SIGNATURES.items():
        if start.startswith(signatures):
            return description
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<body", b"<?xml", b"<!--")):
        return (
            "is a web page (HTML), not a model. Download the file itself: "
            "on Hugging Face its address has /resolve/ in place of /blob/."
        )
    if not any(start):
        return "starts with nothing but zeros, as an unfinished download does. Download it again."
    return None
