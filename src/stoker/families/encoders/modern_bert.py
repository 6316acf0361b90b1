"""ModernBERT: rotary positions, a gated network, and a window in two layers of three."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from stoker.families.base import sizes
from stoker.families.checkpoints.layers import FULL, SLIDING, layers_of_type
from stoker.families.checkpoints.placement import Placement
from stoker.families.checkpoints.rope import read_rope, rope_settings
from stoker.families.encoders.base import TASKS, EncoderFamily, weights
from stoker.families.encoders.description import ACTIVATIONS, EncoderDescription
from stoker.files.metadata import Metadata
from stoker.models.encoder_spec import Dense, Embeddings, EncoderSpec, Network, Norms, SelfAttention, Sight
from stoker.models.parts import LayerNorm
from stoker.models.reading.scaling import plain_rope
from stoker.models.sequences import POOLING_TYPES, Pooling

_PATTERN, _PERIOD = "attention.sliding_window_pattern", 3
_POOLINGS: dict[int, Pooling] = {POOLING_TYPES["cls"]: "cls", POOLING_TYPES["mean"]: "mean"}


class ModernBert(EncoderFamily):
    architecture = "modern-bert"
    classes = tuple(f"ModernBert{task}" for task in TASKS)
    defaults = sizes(50368, 22, 768, 1152, 12, 8192)
    harmless_keys = ("classifier.*",)  # llama.cpp's converter writes them for embedders too

    @classmethod
    def spec(cls, model: EncoderDescription) -> EncoderSpec:
        activation = model.activation("hidden_activation", "gelu")
        whole = near = Sight(model.head_size, model.scale, rope=model.rope())
        if window := model.count("attention.sliding_window"):
            near = replace(whole, reach=window // 2, rope=plain_rope(model, model.head_size, suffix="_swa"))

        def norm(name: str) -> LayerNorm:
            return model.layer_norm(name, bias=False)

        def layer(number: int) -> tuple[SelfAttention, Network]:
            first = Norms(norm(f"blk.{number}.attn_norm") if number else None)
            return (
                model.attention(number, near if _has_window(model, number) else whole, first),
                model.gated_network(number, activation, Norms(norm(f"blk.{number}.ffn_norm")), "ffn_up"),
            )

        pooler = None
        if model.purpose.kind == "rerank":
            model.purpose = replace(model.purpose, pooling=_classifier_pooling(model))
            linear = model.linear("cls", model.width, model.width)
            pooler = Dense(linear, model.activation("classifier.activation", "gelu"), norm("cls.norm"))
        embeddings = Embeddings(model.words(), norm=norm("token_embd_norm"))
        return model.encoder(embeddings, map(layer, model.layers), norm("output_norm"), pooler)

    def keys(self) -> dict[str, Any]:
        config = self.config
        self.refuse("attention_bias", "mlp_bias", "norm_bias", "is_causal")
        period = config.integer("global_attn_every_n_layers", _PERIOD, low=1)
        keys = {
            "context_length": config.integer("max_position_embeddings", low=1),
            "attention.layer_norm_epsilon": config.number("norm_eps", 1e-5, low=0, high=1),
            "attention.sliding_window": config.integer("local_attention", 128, low=2),
            _PATTERN: layers_of_type(config, SLIDING, [layer % period > 0 for layer in self.layers]),
            "rope.freq_base": self._rope_base(FULL, "global_rope_theta", 160_000),
            "rope.freq_base_swa": self._rope_base(SLIDING, "local_rope_theta", 10_000),
            "hidden_activation": self.setting("hidden_activation", ACTIVATIONS),
        }
        if self.labels:
            pooling = self.setting("classifier_pooling", _POOLINGS.values())
            keys["classifier.pooling_type"] = POOLING_TYPES["cls" if pooling == "cls" else "mean"]
            keys["classifier.activation"] = self.setting("classifier_activation", ACTIVATIONS)
        return keys

    def plain_name(self, name: str) -> str:
        return name.removeprefix("model.")

    def ignores(self, name: str) -> bool:
        return name.startswith("decoder." if self.labels else ("decoder.", "head.", "classifier."))

    def placements(self, stored: Collection[str]) -> Iterator[Placement]:
        width = self.width
        yield from weights("embeddings.tok_embeddings", "token_embd", self.vocabulary, width)
        yield from weights("embeddings.norm", "token_embd_norm", width)
        parts = {
            "attn_norm": ("attn_norm", (width,)),
            "attn.Wqkv": ("attn_qkv", (3 * width, width)),
            "attn.Wo": ("attn_output", (width, width)),
            "mlp_norm": ("ffn_norm", (width,)),
            "mlp.Wi": ("ffn_up", (2 * self.hidden, width)),
            "mlp.Wo": ("ffn_down", (width, self.hidden)),
        }
        for layer in self.layers:
            for theirs, (ours, shape) in parts.items():
                if layer or ours != "attn_norm":
                    yield from weights(f"layers.{layer}.{theirs}", f"blk.{layer}.{ours}", *shape)
        yield from weights("final_norm", "output_norm", width)
        if self.labels:
            bias = self.config.flag("classifier_bias", False)
            yield from weights("head.dense", "cls", width, width, bias=bias, exact=True)
            yield from weights("head.norm", "cls.norm", width)
            yield from weights("classifier", "cls.output", len(self.labels), width, bias=True, exact=True)

    def _rope_base(self, layer_type: str, older: str, usual: float) -> Any:
        stated = Metadata({**self.config, "rope_theta": self.config.get(older, usual)}, self.config.origin)
        rope = read_rope(rope_settings(stated, layer_type), self.width // self.heads, ("default",))
        return rope.keys["rope.freq_base"]


def _has_window(model: EncoderDescription, layer: int) -> bool:
    """Of a period, it is the first layer that sees everything, where a decoder's is the last."""
    listed = not isinstance(model.file.metadata.get(f"{model.family}.{_PATTERN}", 0), int)
    return model.in_pattern(_PATTERN, layer if listed else layer - 1, _PERIOD)


def _classifier_pooling(model: EncoderDescription) -> Pooling:
    """Older files of llama.cpp do not say, and it then averages."""
    stated = model.size("classifier.pooling_type", POOLING_TYPES["mean"])
    if stated not in _POOLINGS:
        raise model.unsupported(f"the pooling type {stated} before its classifier")
    return _POOLINGS[stated]
