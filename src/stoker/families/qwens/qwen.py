"""Qwen2 and Qwen2.5, and Qwen3, dense or with experts."""

from collections.abc import Collection, Iterator
from typing import Any

from stoker.families.base import Family, sizes
from stoker.families.checkpoints.experts import Experts
from stoker.families.checkpoints.placement import Placement
from stoker.families.headers.ollama import OllamaHeader
from stoker.models.reading.keys import Keys


class _Qwen(Family):
    def windowed(self) -> list[bool]:
        slides = self.config.flag("use_sliding_window", False) and "sliding_window" in self.config
        first = self.config.integer("max_window_layers", 28)
        return self.windowed_by_type([slides and layer >= first for layer in self.layers])


class Qwen2(_Qwen):
    architecture = "qwen2"
    classes = ("Qwen2ForCausalLM", "Qwen2Model")
    defaults = sizes(151936, 32, 4096, 22016, 32, 32768) | {"num_key_value_heads": 32, "sliding_window": 4096}
    refused = ()
    own_head_size = False

    def has_bias(self, linear: str) -> bool:
        return linear.endswith(("q_proj", "k_proj", "v_proj"))


class Qwen3(_Qwen):
    architecture = "qwen3"
    classes = ("Qwen3ForCausalLM", "Qwen3Model")
    defaults = Qwen2.defaults | {"head_dim": 128}
    head_norms = True


class Qwen3Moe(Family):
    architecture = "qwen3moe"
    classes = ("Qwen3MoeForCausalLM",)
    defaults = sizes(151936, 24, 2048, 6144, 32, 32768) | {
        "num_key_value_heads": 4,
        "sliding_window": 4096,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
    }
    refused = (*Family.refused, "mlp_only_layers")
    head_norms = True

    @classmethod
    def from_ollama(cls, header: OllamaHeader) -> None:
        if down := header.tensors.get("blk.0.ffn_down_exps.weight"):
            header.assume("expert_feed_forward_length", down.shape[-1])

    @classmethod
    def ignored_by_llama_cpp(cls, keys: Keys) -> Iterator[str]:
        yield from super().ignored_by_llama_cpp(keys)
        if not keys.flag("expert_weights_norm", True):
            yield "expert_weights_norm (norm_topk_prob)"

    def keys(self) -> dict[str, Any]:
        if self.config.integer("decoder_sparse_step", 1) != 1:
            raise self.unsupported("a decoder_sparse_step")
        renormalize = {"expert_weights_norm": self.config.flag("norm_topk_prob", False)}
        return super().keys() | Experts.of(self).keys() | renormalize

    def windowed(self) -> list[bool]:
        return [self.config.flag("use_sliding_window", False) and "sliding_window" in self.config] * len(
            self.layers
        )

    def feed_forward(self, layer: int, stored: Collection[str]) -> Iterator[Placement]:
        return Experts.of(self).placements(layer, stored)
