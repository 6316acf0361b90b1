"""Named presets: a base with a system prompt, parameters and an adapter."""

import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from stoker.errors import InputError, StokerError
from stoker.files.gguf import open_gguf
from stoker.progress import Progress, silent
from stoker.sources import recipes
from stoker.sources.adapters import adapter_files
from stoker.sources.hub import pulled
from stoker.sources.hub.names import Remote
from stoker.sources.hub.revision import recorded
from stoker.sources.location import locate, recipe_of
from stoker.sources.ollama.modelfile import read_modelfile
from stoker.sources.ollama.parameters import as_settings, cleared_by, refuse_parameter
from stoker.sources.recipes import Recipe
from stoker.sources.resolving import model_files, preset_of
from stoker.sources.store import catalog, removing
from stoker.system.storage import expanded
from stoker.system.text import read_text_file
from stoker.text.templates.ollama.go import as_jinja

_TEXTS = ("from", "system", "adapter", "projector", "template", "renderer", "license")
_ROLES = ("system", "user", "assistant")


def read_definition(file: Path) -> dict[str, Any]:
    """From TOML or a Modelfile. Its paths start from its own folder."""
    text = read_text_file(file)
    try:
        definition = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        if file.suffix.lower() == ".toml":
            hint = " Put a Windows path in single quotes." if "\\" in text else ""
            raise InputError(f"{file} is not valid TOML: {error}.{hint}") from None
        definition = read_modelfile(text, str(file))
    for key in ("from", "adapter", "projector"):
        if isinstance(named := definition.get(key), str) and named:
            path = file.absolute().parent / expanded(named)
            is_path = os.path.lexists(path) or named.startswith(".") or named.lower().endswith(".gguf")
            definition[key] = str(path) if is_path and ":" not in path.name else named
    return definition


def create(
    name: str, definition: Mapping[str, Any], progress: Progress = silent, weights: Path | None = None
) -> Recipe:
    """Its base is fetched and converted if need be. A preset of the same name is replaced.

    `weights` take the place of the base's own.
    """
    name, parts = recipes.checked_name(name), _checked(definition)
    source = _by_name(parts.pop("from"))
    recipe = replace(_over(weights, source) if weights else _recipe_for(source, progress), name=name)
    if adapter := parts.get("adapter"):
        adapter_files(adapter, progress)
        parts["adapter"] = locate(adapter).lasting_name
    if projector := parts.get("projector"):
        parts["projector"] = str(open_gguf(expanded(projector).absolute()).path)
    parts["parameters"] = {**recipe.parameters, **parts["parameters"]}
    recipe = replace(recipe, **parts)
    same = next(
        (each for each in catalog.listed() if each.origin == "library" and each.answers_to(name)), None
    )
    if same and same.source != recipe.base:
        raise InputError(f"{same.name} is a model that you pulled. Remove it first, or choose another name.")
    with removing.changing():
        replaced = None
        with suppress(StokerError):  # a damaged one is replaced too
            replaced = recipes.find(name)
        is_hidden = any(each.keeps_base and each.base == recipe.base for each in catalog.readable_recipes())
        recipes.write(recipe := replace(recipe, keeps_base=is_hidden or bool(same)))
        if replaced:
            removing.release(replaced, removing.Removal())
    return recipe


def _by_name(source: str) -> str:
    """A path into the store becomes its model's name, by which `rm` and `pull` know that it is needed."""
    if not os.path.lexists(path := expanded(source)):
        return source
    path = path.resolve()
    for stored in catalog.bases():
        if stored.origin != "ollama" and stored.files and path == stored.files[0].resolve():
            return stored.source
    for repository in pulled.repositories():
        if any(each.snapshot and each.snapshot.resolve() == path for each in recorded(repository)):
            return Remote(repository).lasting_name
    return source


def _recipe_for(source: str, progress: Progress) -> Recipe:
    path = model_files(source, progress)[0]  # which also refuses what is no model
    if recipe := recipe_of(source):
        return recipe
    if isinstance(location := locate(source), Remote):  # the type is settled now
        types = (each.choice for each in pulled.types_of(location.repository) if path in each.files)
        location = replace(location, choice=next(types, location.choice))
    return Recipe("", location.lasting_name)


def _over(weights: Path, source: str) -> Recipe:
    preset = preset_of(source)
    parameters = {**preset.settings, **({"context": preset.context} if preset.context else {})}
    texts = {"template": preset.go_template, "renderer": preset.renderer, "license": preset.license}
    parts: dict[str, Any] = {key: text or None for key, text in texts.items()}
    adapter = str(preset.adapter) if preset.adapter else None
    return Recipe("", str(weights), preset.system, preset.messages, parameters, adapter, **parts)


def _checked(definition: Mapping[str, Any]) -> dict[str, Any]:
    """A parameter may also stand outside its table."""
    parts = {key: value for key, value in definition.items() if value is not None}
    for key in _TEXTS:
        if not isinstance(parts.get(key, ""), str):
            raise InputError(f"A preset's {key!r} should be a string.")
    if not parts.get("from"):
        raise InputError('A preset needs its base: FROM in a Modelfile, or from = "..." in TOML.')
    if parts.get("template"):
        as_jinja(parts["template"])  # refuses now what would fail every request
    if not isinstance(messages := parts.get("messages", []), list) or not all(
        isinstance(each, dict) and each.get("role") in _ROLES and isinstance(each.get("content"), str)
        for each in messages
    ):
        raise InputError(f"Each of a preset's messages needs a content, and a role: {', '.join(_ROLES)}.")
    if not isinstance(parameters := parts.pop("parameters", {}), dict):
        raise InputError("A preset's parameters should be a table, under [parameters].")
    loose = {key: parts.pop(key) for key in list(parts) if key not in (*_TEXTS, "messages")}
    given = loose | parameters
    return parts | {"parameters": dict.fromkeys(cleared_by(given)) | as_settings(given, refuse_parameter)}
