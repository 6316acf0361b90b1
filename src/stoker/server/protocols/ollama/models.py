"""Which models there are, which are loaded, and what each is."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Response

import stoker
from stoker.errors import StokerError
from stoker.files.gguf import GGUFFile
from stoker.server.errors import Json
from stoker.server.protocols.ollama.answers import timestamp
from stoker.server.protocols.ollama.requests import Named
from stoker.server.registry.slots import Slot
from stoker.server.score import respond
from stoker.server.work import Call, Calling
from stoker.sources.ollama.modelfile import parameter_lines, write_modelfile
from stoker.sources.resolving import model_files, preset_of
from stoker.sources.store.abilities import abilities_of
from stoker.sources.store.catalog import LATEST, Stored
from stoker.sources.store.facts import facts_of, opened_header

API_VERSION = "0.24.0"  # of the Ollama whose API this follows. Clients choose their features by it
_MOST_ITEMS = 1024  # of an array that is shown unasked
router = APIRouter(prefix="/api", tags=["Ollama"])


class ShowRequest(Named):
    harmless = frozenset({"system", "template", "options"})

    verbose: bool = False


@router.head("/version", include_in_schema=False)
@router.get("/version")
async def version() -> Json:
    return {"version": API_VERSION, "stoker": stoker.__version__}


@router.head("/tags", include_in_schema=False)
@router.get("/tags")
async def list_tags(call: Calling) -> Response:
    """The chat and embedding models that are on disk."""

    def entries() -> Json:
        listed = [
            (slot, stored) for slot, stored in _on_disk(call) if slot.config.kind in ("chat", "embedding")
        ]
        listed.sort(key=lambda pair: pair[0].config.name.casefold())
        return {
            "models": [
                _entry(slot, stored) | {"modified_at": timestamp(stored.modified)} for slot, stored in listed
            ]
        }

    return await respond(call, entries)


@router.get("/ps")
async def list_running(call: Calling) -> Response:
    """`size` is the memory of the weights and of the conversations' state."""

    def entries() -> Json:
        loaded = ((slot, stored, getattr(slot.current, "model", None)) for slot, stored in _on_disk(call))
        return {
            "models": [_running(slot, stored, model) for slot, stored, model in loaded if model is not None]
        }

    return await respond(call, entries)


@router.post("/show")
async def show_model(body: ShowRequest, call: Calling) -> Response:
    """It loads nothing."""
    return await respond(call, lambda: _shown(call, body))


def _on_disk(call: Call) -> list[tuple[Slot, Stored]]:
    registry = call.service.registry
    registry.rescan()
    return [(slot, stored) for slot in registry.offered() if (stored := _stored(slot))]


def _stored(slot: Slot) -> Stored | None:
    """The operator's own models are described like the store's."""
    if slot.stored:
        return slot.stored
    with suppress(StokerError, OSError):
        path: Path | None = getattr(getattr(slot.current, "model", None), "path", None)
        files = [path] if path else model_files(slot.config.source)
        size, modified = sum(file.stat().st_size for file in files), files[0].stat().st_mtime
        return Stored(slot.config.name, slot.config.source, "folder", files, size, modified)
    return None


def _entry(slot: Slot, stored: Stored) -> Json:
    name = slot.config.name + LATEST * (":" not in slot.config.name.rpartition("/")[2])
    size = facts_of(stored).file_bytes or stored.size
    return {"name": name, "model": name, "size": size, "digest": stored.digest, "details": _details(stored)}


def _details(stored: Stored) -> Json:
    facts = facts_of(stored)
    return {
        "parent_model": stored.base if "/" not in stored.base.replace("\\", "/") else "",
        "format": "onnx" if facts.kind == "onnx" else "gguf",
        "family": facts.family,
        "families": [facts.family],
        "parameter_size": facts.weights_in_short,
        "quantization_level": facts.type,
        "context_length": facts.context,
        "embedding_length": facts.width,
    }


def _running(slot: Slot, stored: Stored, model: Any) -> Json:
    entry, share = _entry(slot, stored), 0
    if slot.config.kind == "chat":
        now, share = model.statistics(), model.internals.whereabouts.gpu_share
        entry["size"] += now.kv_bytes + now.cache_bytes
    more = {
        "expires_at": timestamp(slot.expiry),
        "size_vram": round(entry["size"] * share),
        "context_length": getattr(model, "context", 0),
    }
    return entry | more | {"requests": slot.admitted}


def _shown(call: Call, request: ShowRequest) -> Json:
    registry = call.service.registry
    registry.refresh(request.model)
    slot = registry.find(request.model)
    if (stored := _stored(slot)) is None:
        raise registry.not_downloaded(slot)
    preset, file = preset_of(slot.config.source), opened_header(stored)
    shown = {
        "license": preset.license or (str(file.metadata.get("general.license", "")) if file else ""),
        "modelfile": write_modelfile(_details(stored)["parent_model"] or slot.config.name, preset),
        "parameters": "\n".join(f"{name:30} {value}" for name, value in parameter_lines(preset)),
        "template": preset.go_template or (file.metadata.text("tokenizer.chat_template", "") if file else ""),
        "system": preset.system,
        "messages": list(preset.messages),
        "details": _details(stored),
        "model_info": _information(file, request.verbose) if file else {},
        "capabilities": abilities_of(slot.config.kind, file, preset, slot.config.source),
        "modified_at": timestamp(stored.modified),
    }
    if file and request.verbose:
        shown["tensors"] = [
            {"name": each.name, "type": each.type.name, "shape": each.shape[::-1]}
            for each in file.tensors.values()
        ]
    return {key: value for key, value in shown.items() if value or key == "model_info"}


def _information(file: GGUFFile, is_verbose: bool) -> Json:
    def plain(value: Any) -> Any:
        if isinstance(value, str | int | float):
            return value
        return (
            None if len(value) > _MOST_ITEMS and not is_verbose else getattr(value, "tolist", lambda: value)()
        )

    values = {key: plain(value) for key, value in file.metadata.items() if "chat_template" not in key}
    return values | {"general.parameter_count": sum(math.prod(each.shape) for each in file.tensors.values())}
