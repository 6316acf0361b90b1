"""Llama, and the families that GGUF stores with its order of rows: Mistral and SmolLM3."""

from collections.abc import Collection, Iterator
from typing import Any, ClassVar

from stoker.errors import UnsupportedError
from stoker.families.base import Family, sizes
from stoker.families.checkpoints.config import Config, whole_numbers
from stoker.families.checkpoints.experts import Experts
from stoker.families.checkpoints.layers import all_but_last
from stoker.families.checkpoints.placement import Placement
from stoker.families.checkpoints.rope import rope_settings
from stoker.families.headers.ollama import OllamaHeader
from stoker.models.reading.keys import Keys

_EVERY_SCALING = (*Family.scalings, "llama3", "longrope")
_LLAMA3_END = 128009


class Llama(Family):
    architecture = "llama"
    classes: ClassVar[tuple[str, ...]] = ("LlamaForCausalLM", "LlamaModel")
    defaults = sizes(32000, 32, 4096, 11008, 32, 2048)
    scalings = _EVERY_SCALING
    refused = ()
    rotates_neighbours = True

    @classmethod
    def from_ollama(cls, header: OllamaHeader) -> None:
        if size := header.count("attention.head_dim"):  # Ollama states the width over the heads in its place
            header["rope.dimension_count"] = size
        tokens = header.get("tokenizer.ggml.tokens")
        if isinstance(tokens, list) and list(map(str, tokens[_LLAMA3_END:][:1])) == ["<|eot_id|>"]:
            header.assume_pretokenizer("llama-bpe")

    def has_bias(self, linear: str) -> bool:
        return self.config.flag("mlp_bias" if linear.startswith("mlp") else "attention_bias", False)


class SmolVlm(Llama):
    classes = ("Idefics3ForConditionalGeneration", "SmolVLMForConditionalGeneration")

    def plain_name(self, name: str) -> str:
        return super().plain_name(name.replace("text_model.", "", 1))


class Mistral(Family):
    architecture = "llama"
    classes: ClassVar[tuple[str, ...]] = ("MistralForCausalLM", "MinistralForCausalLM", "MistralModel")
    defaults = sizes(32000, 32, 4096, 14336, 32, 131072) | {"num_key_value_heads": 8, "sliding_window": 4096}
    scalings = _EVERY_SCALING
    rotates_neighbours = True

    def windowed(self) -> list[bool]:
        return self.windowed_by_type(["sliding_window" in self.config] * len(self.layers))


class Mistral3(Mistral):
    """The text model of Mistral Small 3.1 and 3.2."""

    architecture = "mistral3"
    classes = ("Mistral3ForConditionalGeneration",)
    tying_wrapper = "mistral3"
    llama_cpp_has_yarn_betas = True

    @classmethod
    def from_ollama(cls, header: OllamaHeader) -> None:
        header.rename_keys(
            {
                "rope.scaling.mscale_all_dim": "rope.scaling.yarn_log_multiplier",
                "rope.scaling_beta": "attention.temperature_scale",
            }
        )
        header.assume_pretokenizer("tekken")

    @classmethod
    def of(cls, config: Config) -> Family:
        if cls is not Mistral3:
            return super().of(config)
        inside = config.text_model({}).text("model_type", "mistral")
        if inside not in ("mistral", "ministral3"):
            raise UnsupportedError(
                f"{config.outer.origin} wraps the text model {inside!r}. Stoker converts mistral, ministral3."
            )
        return super().of(config) if inside == "mistral" else Ministral3.of(config)


class Ministral3(Mistral3):
    classes = ("Ministral3ForCausalLM",)
    defaults = sizes(131072, 34, 4096, 14336, 32, 262144) | {
        "num_key_value_heads": 8,
        "head_dim": 128,
        "rms_norm_eps": 1e-5,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 1e6,
            "factor": 16,
            "original_max_position_embeddings": 16384,
            "beta_fast": 32,
            "beta_slow": 1,
            "mscale": 1,
            "mscale_all_dim": 1,
            "llama_4_scaling_beta": 0.1,
        },
    }

    def keys(self) -> dict[str, Any]:
        rope = rope_settings(self.config)
        return super().keys() | {
            "attention.temperature_scale": rope.number("llama_4_scaling_beta", 0, low=0, high=1e6),
            "rope.scaling.original_context_length": rope.integer("original_max_position_embeddings", low=1),
        }


class Mixtral(Mistral):
    classes = ("MixtralForCausalLM",)
    defaults = Mistral.defaults | {
        "sliding_window": None,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e6,
        "num_experts": 8,
        "num_experts_per_tok": 2,
    }

    def keys(self) -> dict[str, Any]:
        return super().keys() | Experts.of(self, "intermediate_size").keys()

    def plain_name(self, name: str) -> str:
        for older, newer in (
            ("block_sparse_moe", "mlp"),
            ("w1", "gate_proj"),
            ("w2", "down_proj"),
            ("w3", "up_proj"),
        ):
            name = name.replace(f".{older}.", f".{newer}.")
        return name

    def feed_forward(self, layer: int, stored: Collection[str]) -> Iterator[Placement]:
        return Experts.of(self, "intermediate_size").placements(layer, stored)


class SmolLM3(Family):
    architecture = "smollm3"
    classes = ("SmolLM3ForCausalLM",)
    defaults = sizes(128256, 36, 2048, 11008, 16, 32768) | {
        "num_key_value_heads": 4,
        "rope_theta": 2e6,
        "tie_word_embeddings": True,
    }
    rotates_neighbours = True
    rope_period = 4

    @classmethod
    def ignored_by_llama_cpp(cls, keys: Keys) -> Iterator[str]:
        yield from super().ignored_by_llama_cpp(keys)
        rotating = [
            keys.in_pattern("attention.rope_pattern", layer, cls.rope_period) for layer in keys.layers
        ]
        if rotating != all_but_last(keys.layers, cls.rope_period):
            yield "attention.rope_pattern"

    def keys(self) -> dict[str, Any]:
        return super().keys() | {"attention.rope_pattern": self._rotating()}

    def windowed(self) -> list[bool]:
        slides = self.config.flag("use_sliding_window", False) and "sliding_window" in self.config
        return self.windowed_by_type([slides and not rotates for rotates in self._rotating()])

    def _rotating(self) -> list[bool]:
        usual = all_but_last(self.layers, self.config.integer("no_rope_layer_interval", 4, low=1))
        flags = whole_numbers(self.config, "no_rope_layers", list(usual))  # despite its name, 1 rotates
        if len(flags) < len(self.layers):
            raise self.config.wrong("no_rope_layers", f"a list of {len(self.layers)}, one for each layer")
        return [bool(flags[layer]) for layer in self.layers]
