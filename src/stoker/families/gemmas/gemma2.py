"""Gemma 2: every other layer has a window, and both attention's scores and the logits have soft caps."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from stoker.families.base import Family, sizes
from stoker.families.checkpoints.layers import all_but_last
from stoker.families.gemmas.gemma3 import Gemma, attending, feeding_forward, tokens_as_trained
from stoker.families.headers.ollama import OllamaHeader
from stoker.models.decoder import DecoderSpec
from stoker.models.reading.description import Description
from stoker.models.reading.keys import Keys
from stoker.models.state import KeysAndValues

# The first files of Gemma 2 state none of these.
_CAPS = {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
_WINDOW, _WINDOW_PERIOD = 4096, 2
_LAYERS_OF_27B = 46


class Gemma2(Family):
    architecture = "gemma2"
    classes = ("Gemma2ForCausalLM",)
    defaults = sizes(256000, 26, 2304, 9216, 8, 8192) | {
        "num_key_value_heads": 4,
        "head_dim": 256,
        "sliding_window": _WINDOW,
        "tie_word_embeddings": True,
        **_CAPS,
    }
    activation, norms = Gemma.activation, Gemma.norms
    refused = ("attention_bias",)
    norms_less_one = True
    llama_cpp_has_windows = True

    @classmethod
    def from_ollama(cls, header: OllamaHeader) -> None:
        tokens_as_trained(header)

    @classmethod
    def spec(cls, model: Description) -> DecoderSpec:
        score_cap, logit_cap = (_cap(model, key) for key in _CAPS)
        window = model.size("attention.sliding_window", _WINDOW)
        scale = model.number("attention.scale", 0) or _usual_scale(model)
        blocks = []
        for layer in model.layers:
            windowed = model.in_pattern("attention.sliding_window_pattern", layer, _WINDOW_PERIOD)
            memory = KeysAndValues(model.heads(layer), window if windowed else None)
            attention = model.attention(layer, memory, model.rope(memory.heads))
            attention = replace(attention, scale=scale, cap=score_cap)
            blocks += [attending(model, layer, attention), feeding_forward(model, layer)]
        return replace(model.decoder(blocks), embedding_scale=math.sqrt(model.width), logit_cap=logit_cap)

    @classmethod
    def ignored_by_llama_cpp(cls, keys: Keys) -> Iterator[str]:
        yield from super().ignored_by_llama_cpp(keys)
        scale = keys.number("attention.scale", 0)
        if scale and not math.isclose(scale, _usual_scale(keys), rel_tol=1e-4):
            yield "attention.scale (query_pre_attn_scalar)"
        yield from (f"{key} (switched off)" for key in _CAPS if not _cap(keys, key))

    def windowed(self) -> list[bool]:
        return self.windowed_by_type(all_but_last(self.layers, _WINDOW_PERIOD))

    def keys(self) -> dict[str, Any]:
        scale = 1 / math.sqrt(self.config.number("query_pre_attn_scalar", 256, low=1e-6, high=1e30))
        caps = {key: float(self.config.number(key, 0, low=0, high=1e30)) for key in _CAPS}
        return super().keys() | caps | {"attention.scale": scale}


def _cap(keys: Keys, key: str) -> float:
    """Zero for none."""
    return keys.number(key, _CAPS[key]) and keys.number(key, _CAPS[key], low=1e-6, high=1e30)


def _usual_scale(keys: Keys) -> float:
    """llama.cpp's files do not state it: 27B scales by its width for each head, not by its heads' size."""
    share = keys.size("embedding_length") // keys.layer_size("attention.head_count", 0)
    size = share if len(keys.layers) == _LAYERS_OF_27B else keys.size("attention.key_length", share)
    return 1 / math.sqrt(size or 1)
