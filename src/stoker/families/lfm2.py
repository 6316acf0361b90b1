"""LFM2 and LFM2.5, dense or with experts: most layers are short convolutions, and the rest attention."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from stoker.families.base import Family, sizes
from stoker.families.checkpoints.config import whole_numbers
from stoker.families.checkpoints.experts import Experts
from stoker.families.checkpoints.layers import layers_of_type
from stoker.families.checkpoints.placement import Placement, Source, copied
from stoker.families.headers.ollama import PRETOKENIZER, OllamaHeader
from stoker.models.blocks.base import Block, Mechanism
from stoker.models.blocks.convolution import GatedConvolution
from stoker.models.decoder import DecoderSpec
from stoker.models.padding import round_up
from stoker.models.parts import Vector
from stoker.models.reading.description import SIGMOID_GATING, Description
from stoker.models.state import MAX_TAPS, Convolution, KeysAndValues, Recurrence

_LAST_NORM = "token_embd_norm"  # llama.cpp's name for it, although it comes before the head
_LLAMAS_NAMES = {
    "embedding_norm": "norm",
    "feed_forward": "mlp",
    "w1": "gate_proj",
    "w2": "down_proj",
    "w3": "up_proj",
    "q_layernorm": "q_norm",
    "k_layernorm": "k_norm",
    "self_attn.out_proj": "self_attn.o_proj",
}


class Lfm2(Family):
    architecture = "lfm2"
    classes: ClassVar[tuple[str, ...]] = ("Lfm2ForCausalLM",)
    defaults = sizes(65536, 32, 2560, 12288, 32, 128_000) | {
        "num_key_value_heads": 8,
        "rope_theta": 1e6,
        "tie_word_embeddings": True,
    }
    refused = ("conv_bias",)
    norms = {"operator_norm": "attn_norm", "ffn_norm": "ffn_norm"}  # noqa: RUF012 - a ClassVar of `Family`
    head_norms = True
    adapted = Family.adapted | {
        **{f"feed_forward.w{number}": f"ffn_{part}" for number, part in enumerate(("gate", "down", "up"), 1)},
        **{f"conv.{part}_proj": f"shortconv.{part}_proj" for part in ("in", "out")},
        "self_attn.out_proj": "attn_output",
        "feed_forward.gate": "ffn_gate_inp",
    }
    llama_cpp_has_windows = True

    @classmethod
    def from_ollama(cls, header: OllamaHeader) -> None:
        if "output_norm.weight" not in header.tensors:
            return
        header.rename_tensors({"output_norm.weight": f"{_LAST_NORM}.weight"})
        if header.holds("tokenizer.ggml.model", "gpt2"):
            header[PRETOKENIZER] = "lfm2"
        if (gate := header.tensors.get("blk.0.ffn_gate.weight")) and gate.shape:
            header["feed_forward_length"] = gate.shape[0]  # the file has the config's: see `dense_hidden`

    @classmethod
    def spec(cls, model: Description) -> DecoderSpec:
        blocks = []
        for layer in model.layers:
            mixer = _attention(model, layer) if model.attends(layer) else _convolution(model, layer)
            dense = not model.has_experts(layer)
            network = model.feed_forward(layer) if dense else model.experts(layer, gating=SIGMOID_GATING)
            blocks += [
                Block(model.norm(f"blk.{layer}.attn_norm"), mixer),
                Block(model.norm(f"blk.{layer}.ffn_norm"), network),
            ]
        return replace(model.decoder(blocks), norm=model.norm(_LAST_NORM))

    def keys(self) -> dict[str, Any]:
        return super().keys() | {
            "feed_forward_length": self.dense_hidden,
            "attention.head_count_kv": [0 if convolves else self.kv_heads for convolves in self._convolving],
            "attention.layer_norm_rms_epsilon": self.config.number("norm_eps", 1e-5, low=0, high=1),
            "shortconv.l_cache": self._taps,
        }

    @property
    def dense_hidden(self) -> int:
        """The config states the size of a network with no gate, which has as many weights."""
        config = self.config
        hidden = config.integer("block_ff_dim", self.hidden, low=1)
        if not config.flag("block_auto_adjust_ff_dim", True):
            return hidden
        factor = config.number("block_ffn_dim_multiplier", 1, low=0, high=64)
        return round_up(int(factor * (2 * hidden // 3)), config.integer("block_multiple_of", 256, low=1))

    def plain_name(self, name: str) -> str:
        for theirs, usual in _LLAMAS_NAMES.items():
            name = name.replace(f".{theirs}.", f".{usual}.")
        return super().plain_name(name)

    def placements(self, stored: Collection[str]) -> Iterator[Placement]:
        for place in super().placements(stored):
            yield replace(place, name=f"{_LAST_NORM}.weight") if place.name == "output_norm.weight" else place

    def attention(self, layer: int) -> Iterator[Placement]:
        if not self._convolving[layer]:
            yield from super().attention(layer)
            return
        width, taps = self.width, self._taps
        yield from self.linear(layer, "conv.in_proj", "shortconv.in_proj", 3 * width, width)
        yield from self.linear(layer, "conv.out_proj", "shortconv.out_proj", width, width)
        source = Source(f"model.layers.{layer}.conv.conv.weight", (width, 1, taps))
        yield Placement(f"blk.{layer}.shortconv.conv.weight", (width, taps), (source,), exact=True)

    def feed_forward(self, layer: int, stored: Collection[str]) -> Iterator[Placement]:
        return self.network(layer, self.dense_hidden)

    @property
    def _taps(self) -> int:
        return self.config.integer("conv_L_cache", 3, low=2, high=MAX_TAPS)

    @cached_property
    def _convolving(self) -> list[bool]:
        attending = set(whole_numbers(self.config, "full_attn_idxs", list(self.layers)))
        return layers_of_type(self.config, "conv", [layer not in attending for layer in self.layers])


class Lfm2Moe(Lfm2):
    """Its first layers are dense."""

    architecture = "lfm2moe"
    classes = ("Lfm2MoeForCausalLM",)
    defaults = Lfm2.defaults | {
        "hidden_size": 2048,
        "intermediate_size": 7168,
        "moe_intermediate_size": 1792,
        "num_experts": 32,
        "num_experts_per_tok": 4,
    }

    @property
    def dense_hidden(self) -> int:
        return self.hidden

    def keys(self) -> dict[str, Any]:
        config = self.config
        if config.number("routed_scaling_factor", 1) != 1 or not config.flag("norm_topk_prob", True):
            raise self.unsupported("weights of experts that do not add up to one")
        if not config.flag("use_expert_bias", True):
            raise self.unsupported("experts with no expert_bias")
        own = {"leading_dense_block_count": self._dense_layers, "expert_gating_func": SIGMOID_GATING}
        return super().keys() | Experts.of(self).keys() | own

    def feed_forward(self, layer: int, stored: Collection[str]) -> Iterator[Placement]:
        if layer < self._dense_layers:
            yield from super().feed_forward(layer, stored)
            return
        experts = Experts.of(self)
        yield from experts.placements(layer, stored)
        yield copied(f"model.layers.{layer}.mlp.expert_bias", f"blk.{layer}.exp_probs_b.bias", experts.count)

    @property
    def _dense_layers(self) -> int:
        return self.config.integer("num_dense_layers", 2)


def _attention(model: Description, layer: int) -> Mechanism:
    memory = KeysAndValues(model.heads(layer), model.window(layer))
    return model.attention(layer, memory, model.rope(memory.heads), head_norms=True)


def _convolution(model: Description, layer: int) -> Mechanism:
    prefix, width, taps = f"blk.{layer}.shortconv", model.width, model.taps("shortconv.l_cache")
    inward, outward, channels = model.split(f"{prefix}.in_proj", [width] * 3)
    return GatedConvolution(
        inward,
        outward,
        channels,
        output=model.linear(f"{prefix}.out_proj", width, width),
        taps=Vector(f"{prefix}.conv.weight", (width, taps)),
        state=Recurrence(Convolution(width, taps)),
    )
