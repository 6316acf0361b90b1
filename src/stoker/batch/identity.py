"""What a job's records follow from, and whether a later run is still that job.

The names here are stored in users' files: keep them, whatever the options come to be called.
"""

from typing import Any

from stoker.batch.fingerprints import ADAPTER, Fingerprints, origin
from stoker.models import device
from stoker.options import (
    Loading,
    options_of,
)
from stoker.server.config import Config
from stoker.sources.converted import conversions

Job = dict[str, Any]

_RELEASE = ("stoker", "arithmetic", "converter")
# With their defaults. Other options change only the speed.
_SETTINGS = {name: option.default for name, option in options_of(Loading).items() if option.changes_bits}
_LIMITS = ("body_bytes", "nesting", "values", "documents", "choices")


def described(version: str, input_digest: str, seed: int, config: Config) -> Job:
    """All but its models, which take long to read."""
    release = dict(
        zip(_RELEASE, (version, device.EXPECTED_DIGEST, conversions.CONVERTER_VERSION), strict=True)
    )
    limits = {name: getattr(config.limits, name) for name in _LIMITS}
    return release | {"input": input_digest, "seed": seed, "limits": limits}


def described_models(config: Config, models: Fingerprints) -> list[Job]:
    entries = []
    for model in config.models:
        entry: Job = {"name": model.name, "kind": model.kind, "aliases": list(model.aliases)}
        if not model.lazy:
            options = (config.chat.options() if model.kind == "chat" else {}) | model.options()
            entry["sha256"] = models[model.source]
            if converted_from := origin(model.source):
                entry["origin"] = converted_from
            entry |= {name: options[name] for name in _SETTINGS if name in options}
            if "lora" in entry:
                entry["lora"] = models[ADAPTER + entry["lora"]]
        entries.append(entry)
    return entries


def is_same_release(begun: Job, now: Job) -> bool:
    return all(begun.get(name) == now[name] for name in _RELEASE)


def change(begun: Job, now: Job, config: Config) -> str | None:
    """What the user has changed. Another release may bring other defaults, and convert a model anew."""
    is_exact = is_same_release(begun, now)
    if begun.get("input") != now["input"]:
        return "another input"
    if begun.get("seed") != now["seed"]:
        return "another --seed"
    for name, limit in now["limits"].items():
        if begun["limits"].get(name, limit) != limit and (is_exact or name in config.limits.model_fields_set):
            return "other limits"
    if "models" in now:
        old, new = (
            sorted((m for m in job["models"] if is_exact or "sha256" in m), key=lambda m: str(m.get("kind")))
            for job in (begun, now)
        )
        if len(old) != len(new) or not all(map(_is_same_model, old, new, [is_exact] * len(new))):
            return "other models, or other settings for them"
    return None


def is_well_formed(job: object) -> bool:
    match job:
        case {"limits": dict(), "models": list(models)}:
            return all(isinstance(model, dict) for model in models)
    return False


def _is_same_model(old: Job, new: Job, is_exact: bool) -> bool:
    def settings(model: Job) -> list[object]:
        stated = [str(model.get(name, default)).upper() for name, default in _SETTINGS.items()]
        return [model.get("name"), model.get("kind"), sorted(map(str, model.get("aliases") or ())), *stated]

    # The first release kept only the digest of its own conversion, which is gone by now.
    is_converted_anew = not is_exact and "origin" in new and old.get("origin", new["origin"]) == new["origin"]
    return settings(old) == settings(new) and (old.get("sha256") == new.get("sha256") or is_converted_anew)
