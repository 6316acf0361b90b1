"""GLM-4-9B, and GLM-4-0414 and GLM-Z1, which also norm what each block gives."""

from collections.abc import Collection, Iterator

from stoker.families.base import Family, sizes
from stoker.families.checkpoints.placement import Placement, Reordered
from stoker.families.checkpoints.rope import Rope, read_rope, rope_settings
from stoker.models.blocks.attention import Attention
from stoker.models.blocks.base import Block, Mechanism
from stoker.models.decoder import DecoderSpec
from stoker.models.reading.description import Description
from stoker.models.state import KeysAndValues


class Glm(Family):
    architecture = "chatglm"
    classes = ("GlmForCausalLM",)
    defaults = sizes(151552, 40, 4096, 13696, 32, 131072) | {
        "num_key_value_heads": 2,
        "head_dim": 128,
        "rms_norm_eps": 1.5625e-7,
        "partial_rotary_factor": 0.5,
        "attention_bias": True,
    }
    refused = ()
    post_norms = False

    @classmethod
    def spec(cls, model: Description) -> DecoderSpec:
        # In the files of GLM-4.1V, llama.cpp's converter has moved each pair's rows half a turn apart.
        neighbours = not model.has("rope.dimension_sections")
        blocks = []
        for layer in model.layers:
            heads = model.heads(layer)
            attention = model.attention(layer, KeysAndValues(heads), model.rope(heads, neighbours=neighbours))
            network = model.feed_forward(layer, fused="ffn_up")
            for before, mechanism, after in (("attn", attention, "attention"), ("ffn", network, "ffw")):
                post_norm = model.norm(f"blk.{layer}.post_{after}_norm") if cls.post_norms else None
                blocks.append(Block(model.norm(f"blk.{layer}.{before}_norm"), mechanism, post_norm))
        return model.decoder(blocks)

    @classmethod
    def reordered(cls, mechanism: Mechanism) -> Iterator[Reordered]:
        if isinstance(mechanism, Attention) and not mechanism.rope.pairs.neighbours:
            size, turning = mechanism.memory.heads.size, 2 * mechanism.rope.pairs.count
            head = [*range(0, turning, 2), *range(1, turning, 2), *range(turning, size)]
            for linear in filter(None, (mechanism.query, mechanism.key)):
                yield Reordered(
                    linear, [first + row for first in range(0, linear.rows, size) for row in head]
                )

    def read_rope(self) -> Rope:
        return read_rope(rope_settings(self.config), self.head_size, self.scalings, partial=True)

    def has_bias(self, linear: str) -> bool:
        return self.config.flag("attention_bias", False) and linear.endswith(("q_proj", "k_proj", "v_proj"))

    def feed_forward(self, layer: int, stored: Collection[str]) -> Iterator[Placement]:
        yield from self.linear(layer, "mlp.gate_up_proj", "ffn_up", 2 * self.hidden, self.width)
        yield from self.linear(layer, "mlp.down_proj", "ffn_down", self.width, self.hidden)


class Glm4(Glm):
    architecture = "glm4"
    classes = ("Glm4ForCausalLM",)
    norms = Family.norms | {
        "post_self_attn_layernorm": "post_attention_norm",
        "post_mlp_layernorm": "post_ffw_norm",
    }
    post_norms = True
