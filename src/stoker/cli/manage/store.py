"""`stoker list`, `show`, `create` and `rm`: the models that are known by a name."""

import dataclasses
import datetime
import json
import os
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, echo

from stoker.cli.flags.common import JsonOption, model_names
from stoker.cli.output.columns import Figure, table
from stoker.cli.output.display import inert, note
from stoker.errors import InputError, StokerError
from stoker.progress import progress_bar
from stoker.system.sizes import megabytes
from stoker.system.storage import expanded

if TYPE_CHECKING:
    from stoker.sources.store.catalog import Stored

_ORIGINS = {
    "preset": "a preset",
    "hub": "the hub",
    "library": "Ollama's library",
    "ollama": "Ollama",
    "folder": "your folder",
}
_DEFINITIONS = ("Modelfile", "Modelfile.txt", "modelfile", "preset.toml")


def list_models(as_json: JsonOption = False) -> None:
    """List the models on this machine, with what each takes on disk."""
    from stoker.sources.store import catalog

    entries = list(map(_described, catalog.listed()))
    if as_json:
        echo(json.dumps({"models": entries}, indent=2))
    elif not entries:
        note("There are no models yet. Fetch one with: stoker pull NAME")
    else:
        rows = [
            (
                entry["name"],
                "" if entry["kind"] == "none" else entry["kind"],
                entry["type"],
                Figure(megabytes(entry["bytes"])),
                entry["modified"][:10],
                entry["base"] or _ORIGINS[entry["origin"]],
            )
            for entry in entries
        ]
        echo("\n".join(table(("Name", "Kind", "Type", "On disk", "Changed", "From"), rows)).lstrip("\n"))


def show(
    name: Annotated[str, Argument(metavar="MODEL", autocompletion=model_names, help="One that is listed.")],
    modelfile: Annotated[bool, Option("--modelfile", help="Print a Modelfile that would create it.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show what a model is, with its system prompt and parameters."""
    from stoker.sources.ollama.modelfile import write_modelfile
    from stoker.sources.preset import Preset
    from stoker.sources.resolving import preset_of
    from stoker.sources.store import catalog
    from stoker.sources.store.abilities import abilities_of
    from stoker.sources.store.facts import opened_header

    if os.path.lexists(expanded(name)) and not any(each.answers_to(name) for each in catalog.listed()):
        raise InputError(f"{name} is not in the store. For a file or a folder, use: stoker inspect {name}")
    stored = catalog.find(name)
    preset = Preset() if stored.origin == "folder" else preset_of(stored.source)
    if modelfile:
        echo(inert(write_modelfile(stored.base or stored.name, preset)), nl=False)
        return
    entry = _described(stored)
    entry |= {
        "abilities": abilities_of(entry["kind"], opened_header(stored), preset, stored.source)
        if stored.files
        else [],
        "parameters": {**preset.settings, **({"context": preset.context} if preset.context else {})},
        "adapter": str(preset.adapter or ""),
        "system": preset.system,
        "messages": list(preset.messages),
        "license": preset.license if as_json else preset.license.strip().partition("\n")[0],
    }
    lines = (f"{key:12}{_written(key, value)}" for key, value in entry.items() if value)
    echo(json.dumps(entry, indent=2, ensure_ascii=False) if as_json else inert("\n".join(lines)))


def create(
    name: Annotated[str, Argument(metavar="NAME", help="Such as my-model, or my-model:v2.")],
    file: Annotated[
        str | None,
        Option("-f", "--file", metavar="FILE", help="A Modelfile or a TOML file; by default ./Modelfile."),
    ] = None,
    base: Annotated[
        str | None,
        Option("--from", metavar="MODEL", autocompletion=model_names, help="The base, in place of a file's."),
    ] = None,
    system: Annotated[str | None, Option("-sys", "--system", help="The system prompt.")] = None,
) -> None:
    """Name a model with its own system prompt, parameters or adapter."""
    from stoker.sources.store import creating

    if file is None and base is None:
        file = next(filter(os.path.isfile, _DEFINITIONS), None)
        if file is None:
            raise InputError("There is no Modelfile in this folder. Name one with -f, or a base with --from.")
    definition = creating.read_definition(expanded(file)) if file else {}
    definition |= {key: value for key, value in (("from", base), ("system", system)) if value is not None}
    with progress_bar() as progress:
        created = creating.create(name, definition, progress).name.removesuffix(":latest")
    note(f'Created {created}. Try: stoker run {created} "Hello"')


def remove(
    names: Annotated[
        list[str],
        Argument(
            metavar="NAME...",
            autocompletion=model_names,
            help="Those that are listed. For a file or a folder of yours, only what was made of it goes.",
        ),
    ],
) -> None:
    """Remove models, and free all that was fetched or made for them."""
    from stoker.sources.store import catalog, removing

    has_failed = False
    for name in names:
        try:
            is_path = os.path.lexists(expanded(name)) and not any(
                x.answers_to(name) for x in catalog.listed()
            )
            removal = removing.remove_made_of(expanded(name)) if is_path else removing.remove(name)
        except StokerError as error:
            note(f"Error: {error}")
            has_failed = True
        else:
            note(
                " ".join(
                    [
                        f"Removed {', '.join(removal.names)}, which frees {megabytes(removal.freed)}.",
                        *removal.notes,
                    ]
                )
            )
    if has_failed:
        raise Exit(1)


def _described(stored: "Stored") -> dict[str, Any]:
    from stoker.sources.store.facts import facts_of

    facts = dataclasses.asdict(facts_of(stored))
    del facts["file_bytes"]
    return {
        "name": stored.name,
        **facts,
        "bytes": stored.size,
        "modified": datetime.datetime.fromtimestamp(stored.modified)
        .astimezone()
        .isoformat(timespec="seconds"),
        "origin": stored.origin,
        "source": stored.source,
        "base": stored.base,
        "path": str(stored.files[0]) if stored.files else "",
    }


def _written(key: str, value: Any) -> str:
    if key == "messages":
        return "\n".join(f"{each['role']}: {each.get('content')}" for each in value).replace(
            "\n", f"\n{'':12}"
        )
    if isinstance(value, dict):
        return ", ".join(f"{name} = {json.dumps(each, ensure_ascii=False)}" for name, each in value.items())
    if isinstance(value, list):
        return ", ".join(value)
    return f"{value:,}" if isinstance(value, int) else str(value).replace("\n", f"\n{'':12}")
