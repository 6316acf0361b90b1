"""Nomic's BERT: rotary positions and a gated network, with BERT's norms."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from stoker.errors import UnsupportedError
from stoker.families.base import sizes
from stoker.families.checkpoints.placement import Placement
from stoker.families.checkpoints.rope import read_rope, rope_settings
from stoker.families.encoders.base import EncoderFamily, weights
from stoker.families.encoders.description import EncoderDescription
from stoker.files.gguf import GGUFFile
from stoker.files.metadata import Metadata
from stoker.models.encoder_spec import Embeddings, EncoderSpec, Network, Norms, SelfAttention, Sight
from stoker.models.parts import silu
from stoker.models.sequences import Purpose

# The names in Nomic's own code, and those in transformers.
_RENAMED = {
    "n_layer": "num_hidden_layers",
    "n_embd": "hidden_size",
    "n_inner": "intermediate_size",
    "n_head": "num_attention_heads",
    "n_positions": "max_position_embeddings",
    "layer_norm_epsilon": "layer_norm_eps",
    "rotary_emb_base": "rope_theta",
    "rotary_emb_fraction": "partial_rotary_factor",
}
_PROMPTS = {"query": "search_query: ", "document": "search_document: "}
_REFUSED = (
    *("moe_every_n_layers", "prenorm", "parallel_block", "use_rms_norm", "causal"),
    *("qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias", "rotary_emb_interleaved", "rotary_emb_scale_base"),
)


class NomicBert(EncoderFamily):
    architecture = "nomic-bert"
    classes = ("NomicBertModel",)
    defaults = sizes(30528, 12, 768, 3072, 12, 2048) | {"type_vocab_size": 2, "rope_theta": 1000}

    @classmethod
    def as_published(cls, file: GGUFFile, purpose: Purpose) -> Purpose:
        """Other makers' models of this architecture have other prompts."""
        named = "nomic-embed-text" in f"{file.metadata.get('general.name')} {file.path.name}".lower()
        return replace(purpose, prompts=_PROMPTS) if named and not any(purpose.prompts.values()) else purpose

    @classmethod
    def spec(cls, model: EncoderDescription) -> EncoderSpec:
        sight = Sight(model.head_size, model.scale, rope=model.rope())

        def layer(number: int) -> tuple[SelfAttention, Network]:
            first, second = (
                Norms(after=model.layer_norm(f"blk.{number}.{half}_output_norm"))
                for half in ("attn", "layer")
            )
            return model.attention(number, sight, first), model.gated_network(number, silu, second)

        embeddings = Embeddings(
            model.words(), model.table("token_types"), norm=model.layer_norm("token_embd_norm")
        )
        return model.encoder(embeddings, map(layer, model.layers))

    def __init__(self, config: Metadata) -> None:
        renamed = {ours: config[theirs] for theirs, ours in _RENAMED.items() if theirs in config}
        super().__init__(Metadata({**config, **renamed}, config.origin))

    def keys(self) -> dict[str, Any]:
        config = self.config
        self.refuse(*_REFUSED)
        self.setting("activation_function", ("swiglu",))
        self.setting("hidden_act", ("silu", "swish"))
        if config.integer("head_dim", self.width // self.heads) * self.heads != self.width:
            raise UnsupportedError(f"{config.origin} asks for heads that do not add up to hidden_size.")
        # A dynamic scaling only begins past the positions that were trained, where our context ends.
        rope = read_rope(rope_settings(config), self.width // self.heads, ("default", "dynamic"))
        trained = config.integer("max_trained_positions", 2048, low=1)
        return {
            "context_length": min(config.integer("max_position_embeddings", low=1), trained),
            "attention.layer_norm_epsilon": config.number("layer_norm_eps", 1e-12, low=0, high=1),
            **rope.keys,
        }

    def ignores(self, name: str) -> bool:
        return name.startswith("pooler.") or name.endswith(".rotary_emb.inv_freq")

    def placements(self, stored: Collection[str]) -> Iterator[Placement]:
        width, types = self.width, self.config.integer("type_vocab_size", low=1)
        yield from weights("embeddings.word_embeddings", "token_embd", self.vocabulary, width)
        yield from weights("embeddings.token_type_embeddings", "token_types", types, width, exact=True)
        yield from weights("emb_ln", "token_embd_norm", width, bias=True)
        parts = {
            "attn.Wqkv": ("attn_qkv", (3 * width, width)),
            "attn.out_proj": ("attn_output", (width, width)),
            "norm1": ("attn_output_norm", (width,)),
            "mlp.fc11": ("ffn_up", (self.hidden, width)),
            "mlp.fc12": ("ffn_gate", (self.hidden, width)),
            "mlp.fc2": ("ffn_down", (width, self.hidden)),
            "norm2": ("layer_output_norm", (width,)),
        }
        for layer in self.layers:
            for theirs, (ours, shape) in parts.items():
                names = f"encoder.layers.{layer}.{theirs}", f"blk.{layer}.{ours}"
                yield from weights(*names, *shape, bias=len(shape) == 1)
