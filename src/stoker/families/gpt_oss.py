"""gpt-oss: attention with sinks, a window in every other layer, and experts with biases, often as MXFP4."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.errors import UnsupportedError
from stoker.families.base import Family, sizes
from stoker.families.checkpoints.experts import Experts
from stoker.families.checkpoints.layers import all_but_last
from stoker.families.checkpoints.placement import Placement, Source, copied
from stoker.families.checkpoints.rope import Rope, read_rope, rope_settings
from stoker.families.headers.ollama import OllamaHeader
from stoker.files.metadata import Metadata
from stoker.models.blocks.base import Block
from stoker.models.decoder import DecoderSpec
from stoker.models.parts import ClampedSwiglu, Vector
from stoker.models.reading.description import Description
from stoker.models.reading.keys import Keys
from stoker.models.state import KeysAndValues

_WINDOW_PERIOD = 2
_SWIGLU = {"swiglu_alpha": 1.702, "swiglu_limit": 7.0}
_TRUNCATE = "rope.scaling.yarn_truncate"
_YARN = {
    "rope_type": "yarn",
    "factor": 32.0,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "truncate": False,
    "original_max_position_embeddings": 4096,
}
_OLLAMA_TENSORS = {
    "attn_out.weight": "attn_output.weight",
    "attn_out.bias": "attn_output.bias",
    "attn_sinks": "attn_sinks.weight",
    "ffn_norm.weight": "post_attention_norm.weight",
}
_MXFP4_VALUES = 32  # of a block


class GptOss(Family):
    architecture = "gpt-oss"
    classes = ("GptOssForCausalLM",)
    defaults = sizes(201088, 36, 2880, 2880, 64, 131072) | {
        "num_key_value_heads": 8,
        "head_dim": 64,
        "num_local_experts": 128,
        "num_experts_per_tok": 4,
        "sliding_window": 128,
        "rms_norm_eps": 1e-5,
        "rope_theta": 150000.0,
    }
    refused = ()
    quantization = "mxfp4"
    norms = Family.norms | {"post_attention_layernorm": "post_attention_norm"}
    llama_cpp_has_windows = True
    ollama_architecture = "gptoss"

    @classmethod
    def from_ollama(cls, header: OllamaHeader) -> None:
        header.rename_tensors(_OLLAMA_TENSORS)
        if header.architecture == cls.ollama_architecture:
            if "blk.0.ffn_gate_up_exps.weight" in header.tensors:  # row by row, not half and half
                raise UnsupportedError(
                    f"{header.metadata.origin} has the interleaved experts of Ollama's first files of "
                    "gpt-oss. Pull the model again, or use llama.cpp's GGUF file of it."
                )
            header.rename_architecture(cls.architecture)
            header.assume("rope.scaling.type", "yarn")
            header.assume_pretokenizer("gpt-4o")
            if (gates := header.tensors.get("blk.0.ffn_gate_exps.weight")) and gates.shape[1:]:
                header.assume("expert_feed_forward_length", gates.shape[1])

    @classmethod
    def spec(cls, model: Description) -> DecoderSpec:
        if any(".ffn_gate_up_exps" in name for name in model.file.tensors):
            raise model.unsupported("the interleaved experts of Ollama's first files. Pull the model again")
        swiglu = ClampedSwiglu(*(model.number(key, usual, high=1e30) for key, usual in _SWIGLU.items()))
        blocks = []
        for layer in model.layers:
            heads = model.heads(layer)
            rope = model.rope(heads)
            if rope.yarn:  # it was trained so, although llama.cpp's files do not say it
                rope = replace(rope, yarn=replace(rope.yarn, whole_pairs=model.flag(_TRUNCATE, False)))
            attention = model.attention(
                layer, KeysAndValues(heads, model.window(layer, _WINDOW_PERIOD)), rope
            )
            sinks = Vector(f"blk.{layer}.attn_sinks.weight", (heads.kv * heads.group,))
            experts = model.experts(layer)
            experts = replace(experts, networks=replace(experts.networks, activation=swiglu))
            blocks += [
                Block(model.norm(f"blk.{layer}.attn_norm"), replace(attention, sinks=sinks)),
                Block(model.norm(f"blk.{layer}.post_attention_norm"), experts),
            ]
        return model.decoder(blocks)

    @classmethod
    def ignored_by_llama_cpp(cls, keys: Keys) -> Iterator[str]:
        yield from super().ignored_by_llama_cpp(keys)
        yield from (key for key in _SWIGLU if keys.has(key))

    def read_rope(self) -> Rope:
        config = self.config
        if "rope_scaling" not in config and "rope_parameters" not in config:
            config = Metadata({**config, "rope_parameters": _YARN}, config.origin)
        return read_rope(rope_settings(config), self.head_size, self.scalings)

    def windowed(self) -> list[bool]:
        return self.windowed_by_type(all_but_last(self.layers, _WINDOW_PERIOD))

    def keys(self) -> dict[str, Any]:
        keys = super().keys() | Experts.of(self, "intermediate_size").keys()
        if keys.get("rope.scaling.type") == "yarn":
            keys.setdefault(_TRUNCATE, True)
        stated = {
            key: float(self.config.number(key, usual, low=0, high=1e30)) for key, usual in _SWIGLU.items()
        }
        return keys | {key: value for key, value in stated.items() if value != _SWIGLU[key]}

    def has_bias(self, linear: str) -> bool:
        return self.config.flag("attention_bias", True)

    def attention(self, layer: int) -> Iterator[Placement]:
        yield from super().attention(layer)
        yield copied(f"model.layers.{layer}.self_attn.sinks", f"blk.{layer}.attn_sinks.weight", self.heads)

    def feed_forward(self, layer: int, stored: Collection[str]) -> Iterator[Placement]:
        """The outputs of the gate and of up take turns in one tensor."""
        theirs, ours = f"model.layers.{layer}.mlp", f"blk.{layer}"
        count = Experts.of(self, "intermediate_size").count
        yield copied(f"{theirs}.router.weight", f"{ours}.ffn_gate_inp.weight", count, self.width, exact=True)
        yield copied(f"{theirs}.router.bias", f"{ours}.ffn_gate_inp.bias", count)
        for part, projection, own, columns, outputs in (
            ("gate", "gate_up_proj", range(0, 2 * self.hidden, 2), self.width, 2 * self.hidden),
            ("up", "gate_up_proj", range(1, 2 * self.hidden, 2), self.width, 2 * self.hidden),
            ("down", "down_proj", range(self.width), self.hidden, self.width),
        ):
            source, name = f"{theirs}.experts.{projection}", f"{ours}.ffn_{part}_exps"
            shape, taken = (count, len(own), columns), slice(own.start, None, own.step)
            if f"{source}_blocks" in stored:
                if columns % _MXFP4_VALUES:
                    raise self.unsupported(f"MXFP4 rows of {columns} values")
                blocks = (count, outputs, columns // _MXFP4_VALUES)
                packed = Source(f"{source}_blocks", (*blocks, 16)), Source(f"{source}_scales", blocks)
                yield Placement(f"{name}.weight", shape, packed, mxfp4_rows=taken)
            else:
                floats = Source(source, (count, columns, outputs))
                yield Placement(f"{name}.weight", shape, (floats,), partial(_turned, columns, taken), columns)
            biases = Source(f"{source}_bias", (count, outputs))
            yield Placement(f"{name}.bias", shape[:2], (biases,), partial(_picked, taken), exact=True)


def _picked(outputs: slice, rows: NDArray[np.float32]) -> NDArray[np.float32]:
    return rows[:, outputs]


def _turned(inputs: int, outputs: slice, rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """Whole experts, from [input, output] to [output, input]."""
    return rows.reshape(-1, inputs, rows.shape[1])[..., outputs].swapaxes(1, 2).reshape(-1, inputs)
