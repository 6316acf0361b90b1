"""A header that Ollama's converter wrote, while it is restated as llama.cpp's converter would write it.

Only names and numbers change, so the weights are read where they lie. A family's `from_ollama` says what
differs for it. That is given every file of its architecture, and must leave llama.cpp's as they are.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stoker.errors import ModelFileError
from stoker.files.gguf import GGUFFile
from stoker.files.metadata import Metadata

ARCHITECTURE, PRETOKENIZER = "general.architecture", "tokenizer.ggml.pre"
_OTHER_TENSORS = ("v.", "a.", "mm.", "mtp.", "model.vision_tower.")
_OTHER_KEYS = ("vision.", "audio.", "mm.")
_FULL_NAMES = ("general.", "tokenizer.")
_LAYER = re.compile(r"blk\.\d+\.")
_RENAMED = {
    "norm_top_k_prob": "expert_weights_norm",
    "rope.global.freq_base": "rope.freq_base",
    "rope.local.freq_base": "rope.freq_base_swa",
    "rope.scaling.beta_fast": "rope.scaling.yarn_beta_fast",
    "rope.scaling.beta_slow": "rope.scaling.yarn_beta_slow",
    "rope.scaling.extrapolation_factor": "rope.scaling.yarn_ext_factor",
}
# What Go leaves in a field that config.json lacks.
_UNSET = {
    "rope.scaling.type": ("", "default"),
    "rope.scaling.yarn_beta_fast": (0,),
    "rope.scaling.yarn_beta_slow": (0,),
}


class OllamaHeader:
    """A key is named without its architecture, unless it starts with `general.` or `tokenizer.`."""

    def __init__(self, file: GGUFFile) -> None:
        self.stored = file
        self.tensors = dict(file.tensors)
        self._values = dict(file.metadata)
        self.metadata = Metadata(self._values, file.metadata.origin)

    @property
    def architecture(self) -> str:
        return self.metadata.text(ARCHITECTURE, "")

    def __contains__(self, key: str) -> bool:
        return self._full(key) in self._values

    def __setitem__(self, key: str, value: Any) -> None:
        self._values[self._full(key)] = value

    def get(self, key: str) -> Any:
        return self._values.get(self._full(key))

    def count(self, key: str) -> int:
        """Zero if it is missing."""
        return self.metadata.integer(self._full(key), 0)

    def holds(self, key: str, *values: str | float) -> bool:
        return isinstance(value := self.get(key), str | int | float) and value in values

    def pop(self, key: str) -> Any:
        return self._values.pop(self._full(key), None)

    def assume(self, key: str, value: Any) -> None:
        """For a setting that Ollama keeps in its code and not in its files."""
        self._values.setdefault(self._full(key), value)

    def assume_pretokenizer(self, name: str) -> None:
        """Its converter writes "default" for each one that it does not know."""
        is_unnamed = PRETOKENIZER not in self or self.holds(PRETOKENIZER, "", "default")
        if is_unnamed and self.holds("tokenizer.ggml.model", "gpt2"):
            self[PRETOKENIZER] = name

    def has_token(self, token: str) -> bool:
        return isinstance(tokens := self.get("tokenizer.ggml.tokens"), list) and token in map(str, tokens)

    def rename_keys(self, names: Mapping[str, str]) -> None:
        for theirs, ours in names.items():
            if theirs in self:
                value = self.pop(theirs)
                self.assume(ours, value)
                if repr(self.get(ours)) != repr(value):
                    raise self.metadata.wrong(self._full(ours), f"{value!r:.40}, as {theirs} is")

    def rename_tensors(self, names: Mapping[str, str]) -> None:
        """Those of a layer are named without their `blk.N.`."""
        for name in list(self.tensors):
            layer = found[0] if (found := _LAYER.match(name)) else ""
            if ours := names.get(name.removeprefix(layer)):
                if layer + ours in self.tensors:
                    raise ModelFileError(f"{self.metadata.origin} has both {name} and {layer + ours}.")
                self.tensors[layer + ours] = replace(self.tensors.pop(name), name=layer + ours)

    def rename_architecture(self, ours: str) -> None:
        theirs = f"{self.architecture}."
        for key in [key for key in self._values if key.startswith(theirs)]:
            self._values[f"{ours}.{key.removeprefix(theirs)}"] = self._values.pop(key)
        self[ARCHITECTURE] = ours

    def restated(self) -> GGUFFile:
        """With what all families share: some keys' names, and towers for images and sound that text skips."""
        self.rename_keys(_RENAMED)
        for key, unset in _UNSET.items():
            if self.holds(key, *unset):
                self.pop(key)
        others = tuple(map(self._full, _OTHER_KEYS))
        values = {key: value for key, value in self._values.items() if not key.startswith(others)}
        tensors = {name: each for name, each in self.tensors.items() if not name.startswith(_OTHER_TENSORS)}
        return replace(self.stored, metadata=Metadata(values, self.metadata.origin), tensors=tensors)

    def _full(self, key: str) -> str:
        return key if key.startswith(_FULL_NAMES) else f"{self.architecture}.{key}"
