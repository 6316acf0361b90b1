"""config.json, which may wrap the settings of a text model in those of one that also sees or hears."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stoker.files.metadata import Metadata
from stoker.files.settings import as_settings, read_settings, read_text


class Config:
    def __init__(self, path: Path, *, required: bool = True) -> None:
        self.outer = read_settings(path, required=required)
        # With its nulls, since a null can switch off what a default would switch on.
        self._text: Mapping[str, Any] = json.loads(read_text(path)) if self.outer else {}
        if "text_config" in self.outer:
            as_settings(self.outer["text_config"], f"{path}: text_config")
            self._text = self.outer["text_config"]

    def text_model(self, defaults: Mapping[str, Any], tying_wrapper: str = "") -> Metadata:
        """transformers leaves out of a `text_config` whatever equals the default of its class."""
        ties = self.outer.get("tie_word_embeddings", self.outer.get("model_type") == tying_wrapper)
        tied = {"tie_word_embeddings": True} if ties is True else {}
        return as_settings({**defaults, **self._text, **tied}, self.outer.origin)

    def for_vocabulary(self, defaults: Mapping[str, Any]) -> Metadata:
        """The wrapper's special tokens win: it is the one that lists the end of a turn."""
        tokens = {key: value for key, value in self.outer.items() if key.endswith("_token_id")}
        return Metadata({**self.outer, **self.text_model(defaults), **tokens}, self.outer.origin)


def section(config: Metadata, key: str) -> Metadata:
    return as_settings(config.get(key, {}), f"{config.origin}: {key}")


def whole_numbers(config: Metadata, key: str, default: list[int]) -> list[int]:
    values = config.get(key, default)
    if not isinstance(values, list) or not all(isinstance(x, int) and 0 <= x < 2**31 for x in values):
        raise config.wrong(key, "a list of whole numbers")
    return values


def labels_of(config: Metadata) -> list[str]:
    """The names of a classifier's outputs."""
    named = section(config, "id2label")
    count = len(named) or config.integer("num_labels", 2, low=1, high=1 << 20)
    return [str(named.get(str(number), f"LABEL_{number}")) for number in range(count)]
