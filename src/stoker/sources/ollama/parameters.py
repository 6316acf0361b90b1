"""A Modelfile's parameters, under the names of Stoker's options."""

from collections.abc import Mapping
from typing import Any

from stoker.errors import InputError, warn
from stoker.options import Loading, Replying, Sampling, options_of

_OPTIONS = options_of(Loading, Sampling, Replying)
_NAMES = {
    **{name: name for name in ("temperature", "top_k", "top_p", "min_p", "seed", "stop")},
    **{name: name for name in ("presence_penalty", "frequency_penalty")},
    "repeat_penalty": "repetition_penalty",
    "repeat_last_n": "repetition_window",
    "num_predict": "max_tokens",
    "num_ctx": "context",
}
_UNSET_BELOW = {"seed": 0, "num_predict": 1, "num_ctx": 1}
_PASSED_OVER = (
    # These change only the speed, or what Ollama keeps of a full context.
    *("num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap", "draft_num_predict", "num_keep"),
    # Ollama itself no longer reads these.
    *("penalize_newline", "low_vram", "f16_kv", "logits_all", "vocab_only", "use_mlock", "numa", "num_gqa"),
    *("mirostat", "mirostat_tau", "mirostat_eta", "tfs_z", "rope_frequency_base", "rope_frequency_scale"),
)


def read_parameters(parameters: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """One that cannot be followed is left out with a warning, like a bad default in a GGUF file."""
    settings = {}
    for theirs, value in parameters.items():
        if value is None or theirs in _PASSED_OVER or (theirs == "typical_p" and value == 1):
            continue
        if type(value) is int and value < _UNSET_BELOW.get(theirs, value):
            continue
        if theirs not in _NAMES:
            warn(f"{origin} sets the parameter {theirs!r:.40}, which Stoker lacks.")
            continue
        try:
            settings[_NAMES[theirs]] = _checked(theirs, value)
        except InputError as error:
            warn(f"{origin} has a parameter that is left out: {error}")
    return settings


def _checked(theirs: str, value: Any) -> Any:
    if theirs == "top_k" and type(value) is int:
        return max(value, 0)  # all are kept at -1 too
    if theirs != "stop":
        return _OPTIONS[_NAMES[theirs]].checked(theirs, value)
    stops = value if isinstance(value, list) else [value]
    if not all(isinstance(stop, str) for stop in stops):
        raise InputError("stop must be a list of strings.")
    return tuple(filter(None, stops))
