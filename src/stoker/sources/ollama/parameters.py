"""A Modelfile's parameters, under the names of Stoker's options."""

import difflib
from collections.abc import Callable, Mapping
from typing import Any

from stoker.errors import InputError, warn
from stoker.options import Loading, Replying, Sampling, options_of
from stoker.sources.preset import Preset

_OPTIONS = options_of(Loading, Sampling, Replying)
_RENAMED = {
    "repeat_penalty": "repetition_penalty",
    "repeat_last_n": "repetition_window",
    "num_predict": "max_tokens",
    "num_ctx": "context",
}
_OWN = (*options_of(Sampling), "max_tokens", "context", "seed", "stop")
_NAMES = {name: name for name in _OWN if name != "logit_bias"} | _RENAMED
_UNSET_BELOW = {"seed": 0, "max_tokens": 1, "context": 1}
_PASSED_OVER = (
    # These change only the speed, or what Ollama keeps of a full context.
    *("num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap", "draft_num_predict", "num_keep"),
    # Ollama itself no longer reads these.
    *("penalize_newline", "low_vram", "f16_kv", "logits_all", "vocab_only", "use_mlock", "numa", "num_gqa"),
    *("tfs_z", "rope_frequency_base", "rope_frequency_scale", "embedding_only"),
)


def read_parameters(parameters: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Of a manifest. One that cannot be followed is left out with a warning, like a GGUF file's default."""
    settings: dict[str, Any] = {}
    for name, value in parameters.items():
        if name.startswith("mirostat"):  # older manifests have it, and Ollama runs them without
            continue
        try:
            settings |= as_settings(
                {name: value},
                lambda name: warn(f"{origin} sets the parameter {name!r:.40}, which Stoker lacks."),
            )
        except InputError as error:
            warn(f"{origin} has a parameter that is left out: {error}")
    return settings


def refuse_parameter(name: str) -> None:
    near = difflib.get_close_matches(name, _NAMES, 1)
    raise InputError(f"There is no parameter {name!r:.40}.{f' Did you mean {near[0]}?' if near else ''}")


def as_settings(parameters: Mapping[str, Any], unknown: Callable[[str], None]) -> dict[str, Any]:
    """From Ollama's names or Stoker's own."""
    settings = {}
    for theirs, value in parameters.items():
        if value is None or theirs in _PASSED_OVER:
            continue
        if (name := _NAMES.get(theirs)) is None:
            unknown(theirs)
            continue
        if _OPTIONS[name].type is int and isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is not int or value >= _UNSET_BELOW.get(name, value):
            settings[name] = _checked(theirs, value)
    return settings


def cleared_by(parameters: Mapping[str, Any]) -> set[str]:
    """The options that are set to none, as by a seed of -1, whatever the model's own value is."""
    named = ((_NAMES.get(theirs, ""), value) for theirs, value in parameters.items())
    return {
        name
        for name, value in named
        if name in ("seed", "max_tokens") and type(value) in (int, float) and value < 0
    }


def as_ollama_names(preset: Preset) -> dict[str, Any]:
    theirs = {own: name for name, own in _RENAMED.items()}
    settings = {**preset.settings, "context": preset.context}
    return {theirs.get(name, name): value for name, value in settings.items() if value is not None}


def _checked(theirs: str, value: Any) -> Any:
    if theirs == "top_k" and type(value) is int:
        return max(value, 0)  # all are kept at -1 too
    if theirs != "stop":
        return _OPTIONS[_NAMES[theirs]].checked(theirs, value)
    stops = value if isinstance(value, list) else [value]
    if not all(isinstance(stop, str) for stop in stops):
        raise InputError("stop must be a list of strings.")
    return tuple(filter(None, stops))
