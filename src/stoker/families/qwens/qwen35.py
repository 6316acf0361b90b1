"""Qwen3.5, dense or with experts: most layers are gated DeltaNet, and the rest gated attention."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.families.base import MAX_HEAD_SIZE, Family, sizes
from stoker.families.checkpoints.config import whole_numbers
from stoker.families.checkpoints.experts import Experts
from stoker.families.checkpoints.layers import LINEAR, all_but_last, layers_of_type
from stoker.families.checkpoints.placement import Placement, Reordered, Source, copied, minus_exp
from stoker.families.checkpoints.rope import Rope, read_rope, rope_settings
from stoker.families.headers.ollama import OllamaHeader
from stoker.families.qwens.qwen3_vl import with_axes
from stoker.files.gguf import GGUFFile
from stoker.files.metadata import Metadata
from stoker.files.tensors import TensorInfo
from stoker.models.blocks.base import Block, Mechanism
from stoker.models.blocks.delta_net import DeltaNet
from stoker.models.blocks.feed_forward import SharedExpert
from stoker.models.decoder import DecoderSpec
from stoker.models.parts import Vector
from stoker.models.predictor import PredictorSpec
from stoker.models.reading import description
from stoker.models.reading.description import Description
from stoker.models.state import DeltaHeads, KeysAndValues, Recurrence

_MAX_HEADS = 1024
_HEAD_LAYER = "mtp.layers.0."
_HEAD_NORMS = {"pre_fc_norm_embedding": "enorm", "pre_fc_norm_hidden": "hnorm", "norm": "shared_head_norm"}


def ollama_head(stored: GGUFFile, layer: int) -> dict[str, TensorInfo]:
    """The head in Ollama's older files, named as the layer after the model's. Its norms are less one."""
    own = {"fc": "eh_proj", "embed_tokens": "embed_tokens", "shared_head.head": "shared_head_head"}
    own |= _HEAD_NORMS
    names = {f"mtp.{theirs}.weight": f"blk.{layer}.nextn.{ours}.weight" for theirs, ours in own.items()}
    held = [name for name in stored.tensors if name.startswith(_HEAD_LAYER)]
    names |= {name: f"blk.{layer}.{name.removeprefix(_HEAD_LAYER)}" for name in held}
    return {names[name]: replace(x, name=names[name]) for name, x in stored.tensors.items() if name in names}


class Qwen35(Family):
    architecture = "qwen35"
    classes = ("Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration")
    defaults = sizes(248320, 32, 4096, 12288, 16, 32768) | {
        "num_key_value_heads": 4,
        "head_dim": 256,
        "partial_rotary_factor": 0.25,
    }
    norms = Family.norms | {"post_attention_layernorm": "post_attention_norm"}
    norms_less_one = True
    head_norms = True
    adapted = Family.adapted | {
        "linear_attn.in_proj_qkv": "attn_qkv",
        "linear_attn.in_proj_z": "attn_gate",
        "linear_attn.in_proj_b": "ssm_beta",
        "linear_attn.in_proj_a": "ssm_alpha",
        "linear_attn.out_proj": "ssm_out",
    }

    @classmethod
    def from_ollama(cls, header: OllamaHeader) -> None:
        header.rename_tensors({"ssm_dt": "ssm_dt.bias"})
        counts = header.get("attention.head_count_kv")  # 0 for each layer of DeltaNet
        if isinstance(counts, np.ndarray) and len(attending := set(counts.tolist()) - {0}) == 1:
            header.assume("attention.recurrent_layers", counts == 0)
            header["attention.head_count_kv"] = attending.pop()

    @classmethod
    def spec(cls, model: Description) -> DecoderSpec:
        blocks: list[Block] = []
        period = model.size("full_attention_interval", 4)
        for layer in model.layers:
            recurrent = model.in_pattern("attention.recurrent_layers", layer, period)
            mixer = _delta_net(model, f"blk.{layer}") if recurrent else _attention(model, layer)
            blocks += _layer(model, layer, mixer)
        return with_axes(model.decoder(blocks), model, (11, 11, 10))

    @classmethod
    def predictor(cls, model: Description) -> PredictorSpec | None:
        layer = len(model.layers)
        own = f"blk.{layer}.nextn"
        if not model.holds(f"{own}.eh_proj") or model.holds(f"{own}.embed_tokens"):
            return None
        has_head, has_norm = (model.holds(f"{own}.shared_head_{part}") for part in ("head", "norm"))
        return PredictorSpec(
            model.linear(f"{own}.eh_proj", model.width, 2 * model.width),
            _layer(model, layer, _attention(model, layer)),
            model.norm(f"{own}.shared_head_norm" if has_norm else "output_norm"),
            input_norms=(model.norm(f"{own}.enorm"), model.norm(f"{own}.hnorm")),
            head=model.linear(f"{own}.shared_head_head", model.embedding().rows, model.width)
            if has_head
            else None,
        )

    @classmethod
    def reordered(cls, mechanism: Mechanism) -> Iterator[Reordered]:
        if isinstance(mechanism, DeltaNet):
            heads = mechanism.state.heads
            order, size = _cycling(heads.keys, heads.values), heads.value_size
            values = [head * size + row for head in order for row in range(size)]
            first = heads.channels - heads.value_width
            yield Reordered(mechanism.channels, [*range(first), *(first + row for row in values)])
            yield Reordered(mechanism.gate, values)
            yield from (Reordered(linear, order) for linear in (mechanism.alpha, mechanism.beta))
            yield Reordered(mechanism.output, columns=values)

    def read_rope(self) -> Rope:
        return read_rope(rope_settings(self.config), self.head_size, self.scalings, partial=True)

    def keys(self) -> dict[str, Any]:
        if (gate := self.config.text("output_gate_type", "swish")) not in ("swish", "silu"):  # Qwen3.6's key
            raise self.unsupported(f"the output gate {gate!r}")
        sections = whole_numbers(rope_settings(self.config), "mrope_section", [11, 11, 10])
        if sum(sections) > self.head_size:  # llama.cpp would abort. In text, all sections turn alike
            pairs = self.rope.keys["rope.dimension_count"] // 2
            sections = [len(range(first, pairs, 3)) for first in range(3)]
        return super().keys() | {
            "rope.dimension_sections": [*map(int, sections), 0, 0, 0, 0][:4],
            "attention.recurrent_layers": self._recurrent,
            "full_attention_interval": [*self._recurrent, False].index(False) + 1,
            **_StoredDeltaNet(self.config, self.width).keys(),
        }

    def predictor_placements(self, stored: Collection[str]) -> tuple[dict[str, Any], list[Placement]]:
        layer = len(self.layers)
        theirs, ours, held = f"model.layers.{layer}.", f"blk.{layer}", _HEAD_LAYER
        block = [
            *(self.norm(theirs + name, f"{ours}.{own}") for name, own in self.norms.items()),
            *super().attention(layer),
            *self.feed_forward(layer, [name.replace(held, theirs) for name in stored]),
        ]
        placements = [
            replace(each, sources=tuple(replace(x, name=x.name.replace(theirs, held)) for x in each.sources))
            for each in block
        ]
        placements.append(copied("mtp.fc.weight", f"{ours}.nextn.eh_proj.weight", self.width, 2 * self.width))
        placements += [self.norm(f"mtp.{name}", f"{ours}.nextn.{own}") for name, own in _HEAD_NORMS.items()]
        keys = {"block_count": layer + 1, "nextn_predict_layers": 1}
        return keys | {"attention.recurrent_layers": [*self._recurrent, False]}, placements

    def attention(self, layer: int) -> Iterator[Placement]:
        if self._recurrent[layer]:
            return _StoredDeltaNet(self.config, self.width).placements(layer)
        return super().attention(layer)

    def attention_shapes(self, layer: int) -> dict[str, tuple[int, int]]:
        """Each head's queries are followed by its gate."""
        return super().attention_shapes(layer) | {"q": (2 * self.heads * self.head_size, self.width)}

    @cached_property
    def _recurrent(self) -> list[bool]:
        period = self.config.integer("full_attention_interval", 4, low=1)
        return layers_of_type(self.config, LINEAR, all_but_last(self.layers, period))


class Qwen35Moe(Qwen35):
    architecture = "qwen35moe"
    classes = ("Qwen3_5MoeForCausalLM", "Qwen3_5MoeForConditionalGeneration")
    defaults = Qwen35.defaults | {
        "num_hidden_layers": 40,
        "hidden_size": 2048,
        "num_key_value_heads": 2,
        "num_experts": 256,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
    }

    def keys(self) -> dict[str, Any]:
        keys = super().keys() | Experts.of(self).keys() | {"expert_shared_feed_forward_length": self._shared}
        del keys["feed_forward_length"]
        return keys

    def feed_forward(self, layer: int, stored: Collection[str]) -> Iterator[Placement]:
        yield from Experts.of(self).placements(layer, stored)
        yield from self.network(layer, self._shared, "mlp.shared_expert", "_shexp")
        gate = f"model.layers.{layer}.mlp.shared_expert_gate.weight"
        yield copied(gate, f"blk.{layer}.ffn_gate_inp_shexp.weight", 1, self.width, exact=True)

    @property
    def _shared(self) -> int:
        return self.config.integer("shared_expert_intermediate_size", low=1)


def _layer(model: Description, layer: int, mixer: Mechanism) -> tuple[Block, Block]:
    return (
        Block(model.norm(f"blk.{layer}.attn_norm"), mixer),
        Block(model.norm(f"blk.{layer}.post_attention_norm"), _network(model, layer)),
    )


def _attention(model: Description, layer: int) -> Mechanism:
    heads = model.heads(layer)
    return model.attention(layer, KeysAndValues(heads), model.rope(heads), head_norms=True, gated=True)


def _network(model: Description, layer: int) -> Mechanism:
    if not model.has_experts(layer):
        return model.feed_forward(layer)
    network = model.network(layer, "_shexp", model.size("expert_shared_feed_forward_length"))
    gate = model.linear(f"blk.{layer}.ffn_gate_inp_shexp", 1, model.width)
    return replace(model.experts(layer), shared=SharedExpert(network, gate))


def _delta_net(model: Description, prefix: str) -> DeltaNet:
    heads = _delta_heads(model)
    rows = {"attn_qkv": heads.channels, "attn_gate": heads.value_width}
    channels, gate = model.linears(prefix, "attn_qkv_gate", rows)
    beta, alpha = model.linears(
        prefix, "ssm_beta_alpha", {"ssm_beta": heads.values, "ssm_alpha": heads.values}
    )
    return DeltaNet(
        channels,
        gate,
        alpha,
        beta,
        output=model.linear(f"{prefix}.ssm_out", model.width, heads.value_width),
        taps=Vector(f"{prefix}.ssm_conv1d.weight", (heads.channels, heads.taps)),
        decay_rate=Vector(f"{prefix}.ssm_a", (heads.values,)),
        decay_bias=Vector(f"{prefix}.ssm_dt.bias", (heads.values,)),
        head_norm=model.norm(f"{prefix}.ssm_norm", heads.value_size),
        state=Recurrence(heads),
    )


def _delta_heads(model: Description) -> DeltaHeads:
    keys, values, width = (
        model.size(f"ssm.{key}") for key in ("group_count", "time_step_rank", "inner_size")
    )
    size, taps = (
        model.size("ssm.state_size", high=description.MAX_HEAD_SIZE),
        model.taps("ssm.conv_kernel"),
    )
    if values % keys or width % values:
        raise model.wrong("ssm.time_step_rank", f"a multiple of {keys} and a divisor of {width}")
    if size % 2 or width // values > description.MAX_HEAD_SIZE:
        raise model.unsupported(f"DeltaNet heads of {size} by {width // values}")
    return DeltaHeads(keys, size, values, width // values, taps)


class _StoredDeltaNet:
    """transformers keeps the value heads of one key head together. GGUF cycles through the key heads."""

    def __init__(self, config: Metadata, width: int) -> None:
        self._width = width
        self._keys = config.integer("linear_num_key_heads", 16, low=1, high=_MAX_HEADS)
        self._values = config.integer("linear_num_value_heads", 32, low=1, high=_MAX_HEADS)
        self._key_size = config.integer("linear_key_head_dim", 128, low=1, high=MAX_HEAD_SIZE)
        self._value_size = config.integer("linear_value_head_dim", 128, low=1, high=MAX_HEAD_SIZE)
        self._taps = config.integer("linear_conv_kernel_dim", 4, low=1)
        if self._values % self._keys:
            raise config.wrong("linear_num_value_heads", f"a multiple of the {self._keys} key heads")
        self._order = _cycling(self._keys, self._values)

    def keys(self) -> dict[str, Any]:
        return {
            "ssm.conv_kernel": self._taps,
            "ssm.state_size": self._key_size,
            "ssm.group_count": self._keys,
            "ssm.time_step_rank": self._values,
            "ssm.inner_size": self._values * self._value_size,
        }

    def placements(self, layer: int) -> Iterator[Placement]:
        theirs, ours = f"model.layers.{layer}.linear_attn", f"blk.{layer}"
        width, size, before_values = self._width, self._value_size, 2 * self._keys * self._key_size
        channels = self._by_head(f"{theirs}.in_proj_qkv.weight", before_values, size, width)
        gate = self._by_head(f"{theirs}.in_proj_z.weight", 0, size, width)
        beta, alpha = (self._by_head(f"{theirs}.in_proj_{part}.weight", 0, 1, width) for part in "ba")
        # llama.cpp's converter now fuses these in pairs, which its older builds cannot load.
        inputs = {"attn_qkv": channels, "attn_gate": gate, "ssm_beta": beta, "ssm_alpha": alpha}
        for name, source in inputs.items():
            yield Placement(f"{ours}.{name}.weight", source.shape, (source,))
        taps = self._by_head(f"{theirs}.conv1d.weight", before_values, size, 1, self._taps)
        yield Placement(f"{ours}.ssm_conv1d.weight", (taps.shape[0], self._taps), (taps,), exact=True)
        rates, biases = (self._by_head(f"{theirs}.{name}", 0, 1) for name in ("A_log", "dt_bias"))
        yield Placement(f"{ours}.ssm_a", rates.shape, (rates,), minus_exp)
        yield Placement(f"{ours}.ssm_dt.bias", biases.shape, (biases,))
        yield copied(f"{theirs}.norm.weight", f"{ours}.ssm_norm.weight", size)
        shape = (width, self._values * size)
        yield copied(
            f"{theirs}.out_proj.weight", f"{ours}.ssm_out.weight", *shape, change=self._columns_by_head
        )

    def _by_head(self, name: str, first: int, size: int, *other_axes: int) -> Source:
        """From row `first` on, each value head has `size` rows."""
        heads = (range(first + head * size, first + (head + 1) * size) for head in self._order)
        return Source(name, (first + self._values * size, *other_axes), (range(first), *heads))

    def _columns_by_head(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        return rows.reshape(len(rows), self._values, -1)[:, self._order].reshape(rows.shape)


def _cycling(keys: int, values: int) -> list[int]:
    """transformers' number for each of GGUF's value heads."""
    return [key * (values // keys) + turn for turn in range(values // keys) for key in range(keys)]
