"""From a TOML file and the command's flags to a `Config`."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from stoker.errors import InputError
from stoker.server.config import Config, Limits, ModelConfig
from stoker.server.errors import invalid
from stoker.system.storage import expanded
from stoker.system.text import read_text_file


def configure(file: Path | None, flags: Mapping[str, Any], *, may_serve_store: bool = False) -> Config:
    """Flags win over the file, and their models come before its own."""
    settings = _read(file) if file else {}
    if file:
        _checked(settings, f"{file}: ")
    for name, value in flags.items():
        if isinstance(value, dict):
            value = settings.get(name, {}) | value
        elif isinstance(value, list):
            value = [*value, *settings.get(name, [])]
        settings[name] = value
    if may_serve_store and not settings.get("models") and settings.get("default_models", True):
        settings.setdefault("store", True)
    return _checked(settings, "")


def _checked(settings: Mapping[str, Any], origin: str) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        faults = error.errors()
    if unknown := next((fault for fault in faults if fault["type"] == "extra_forbidden"), None):
        name, known = (
            str(unknown["loc"][-1]),
            {*Config.model_fields, *ModelConfig.model_fields, *Limits.model_fields},
        )
        near = difflib.get_close_matches(name, known, 1)
        hint = "It belongs in another table." if name in known else f"Did you mean {near[0]}?" if near else ""
        raise InputError(f"{origin}{invalid([unknown]).param} is not a setting. {hint}".rstrip())
    raise InputError(origin + invalid(faults[:1]).message.removeprefix("The body: "))


def _read(file: Path) -> dict[str, Any]:
    """Its paths start from its own folder."""
    try:
        settings = tomllib.loads(read_text_file(file))
    except (ValueError, RecursionError) as error:
        if isinstance(error, InputError):
            raise
        hint = " Put a Windows path in single quotes." if "\\" in str(error) or "hex" in str(error) else ""
        raise InputError(f"{file} is not valid TOML: {error}.{hint}") from None
    for name in ("library", "models_dir"):
        if isinstance(path := settings.get(name), str):
            settings[name] = file.parent / expanded(path)
    models = settings.get("models")
    if isinstance(models, dict):
        raise InputError(
            f"{file}: Each model is a table that begins with [[models]], in two pairs of brackets."
        )
    for table in [settings.get("chat"), *(models if isinstance(models, list) else [])]:
        for name in ("source", "draft", "lora"):
            if isinstance(table, dict) and isinstance(table.get(name), str) and table[name]:
                table[name] = _beside(file, table[name])
    return settings


def _beside(file: Path, source: str) -> str:
    """What is not there may be a hub name."""
    path = str(file.parent / expanded(source))
    is_file = source.lower().endswith((".gguf", ".onnx")) and ":" not in source
    exists = any(map(os.path.exists, (path, path.rpartition(":")[0] if ":" in source else "")))
    return path if is_file or exists else source
