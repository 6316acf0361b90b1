"""The llama family: LlamaForCausalLM."""

from typing import Any

from stoker.convert.family import Placement
from stoker.convert.rope import read_rope
from stoker.errors import UnsupportedError
from stoker.files.metadata import Metadata

_MAX_LAYERS = 4096
_MAX_HEAD_SIZE = 4096


class Llama:
    def __init__(self, config: Metadata) -> None:
        if (activation := config.text("hidden_act", "silu")) not in ("silu", "swish"):
            raise UnsupportedError(f"{config.origin} asks for the activation {activation!r}; llama has silu.")
        self._vocabulary = config.integer("vocab_size", low=1)
        self._layers = config.integer("num_hidden_layers", low=1, high=_MAX_LAYERS)
        self._width = config.integer("hidden_size", low=1)
        self._hidden = config.integer("intermediate_size", low=1)
        self._heads = config.integer("num_attention_heads", low=1)
        self._kv_heads = config.integer("num_key_value_heads", self._heads, low=1)
        self._head_size = config.integer("head_dim", self._width // self._heads, low=2, high=_MAX_HEAD_SIZE)
        if self._heads % self._kv_heads:
            raise config.wrong("num_key_value_heads", f"a divisor of the {self._heads} heads")
        if self._head_size % 2:
            raise config.wrong("head_dim", "an even number")
        self._tied = config.flag("tie_word_embeddings", False)
        self._attention_bias = config.flag("attention_bias", False)
        self._mlp_bias = config.flag("mlp_bias", False)

        rope = read_rope(config, self._head_size)
        keys = {
            "vocab_size": self._vocabulary,
            "block_count": self._layers,
            "context_length": config.integer("max_position_embeddings", 2048, low=1),
            "embedding_length": self._width,
            "feed_forward_length": self._hidden,
            "attention.head_count": self._heads,
            "attention.head_count_kv": self._kv_heads,
            "attention.key_length": self._head_size,
            "attention.value_length": self._head_size,
            "attention.layer_norm_rms_epsilon": config.number("rms_norm_eps", 1e-6, low=0, high=1),
            **rope.keys,
        }
        self.metadata: dict[str, Any] = {"general.architecture": "llama"}
        self.metadata |= {f"llama.{key}": value for key, value in keys.items()}
        self.computed_tensors = rope.tensors

    def placements(self) -> dict[str, Placement]:
        table = (self._vocabulary, self._width)
        placements = {"model.embed_tokens.weight": Placement("token_embd.weight", table)}
        for layer in range(self._layers):
            placements |= self._layer(f"model.layers.{layer}", f"blk.{layer}")
        placements["model.norm.weight"] = Placement("output_norm.weight", (self._width,))
        placements["lm_head.weight"] = Placement("output.weight", table, required=not self._tied)
        return placements

    def ignores(self, name: str) -> bool:
        return name.endswith(".rotary_emb.inv_freq")

    def _layer(self, source: str, target: str) -> dict[str, Placement]:
        width, hidden, head = self._width, self._hidden, self._head_size
        queries, keys = self._heads * head, self._kv_heads * head
        placements = {
            f"{source}.{theirs}.weight": Placement(f"{target}.{ours}.weight", (width,))
            for theirs, ours in (("input_layernorm", "attn_norm"), ("post_attention_layernorm", "ffn_norm"))
        }
        for theirs, ours, rows, columns, rotary_head, bias in (
            ("self_attn.q_proj", "attn_q", queries, width, head, self._attention_bias),
            ("self_attn.k_proj", "attn_k", keys, width, head, self._attention_bias),
            ("self_attn.v_proj", "attn_v", keys, width, None, self._attention_bias),
            ("self_attn.o_proj", "attn_output", width, queries, None, self._attention_bias),
            ("mlp.gate_proj", "ffn_gate", hidden, width, None, self._mlp_bias),
            ("mlp.up_proj", "ffn_up", hidden, width, None, self._mlp_bias),
            ("mlp.down_proj", "ffn_down", width, hidden, None, self._mlp_bias),
        ):
            old, new = f"{source}.{theirs}", f"{target}.{ours}"
            placements[f"{old}.weight"] = Placement(f"{new}.weight", (rows, columns), rotary_head)
            if bias:
                placements[f"{old}.bias"] = Placement(f"{new}.bias", (rows,), rotary_head)
        return placements
