"""Phi-3 and Phi-4, whose matrices are fused."""

import re
from collections.abc import Collection, Iterator

from stoker.families.base import Family, sizes
from stoker.families.checkpoints.placement import Placement
from stoker.families.checkpoints.rope import Rope, read_rope, rope_settings
from stoker.files.metadata import Metadata

_MARKERS = {"<unk>", "<s>", "</s>", "<|endoftext|>"}


class Phi3(Family):
    architecture = "phi3"
    classes = ("Phi3ForCausalLM",)
    defaults = sizes(32064, 32, 3072, 8192, 32, 4096) | {
        "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
    }
    scalings = ("default", "longrope")
    own_head_size = False
    fused_network = "ffn_up"

    def read_rope(self) -> Rope:
        settings = rope_settings(self.config)
        if settings["rope_type"] in ("su", "yarn"):  # what the first releases called it
            settings = Metadata({**settings, "rope_type": "longrope"}, settings.origin)
        return read_rope(settings, self.head_size, self.scalings, partial=True)

    def windowed(self) -> list[bool]:
        return ["sliding_window" in self.config] * len(self.layers)

    def attention(self, layer: int) -> Iterator[Placement]:
        rows = (self.heads + 2 * self.kv_heads) * self.head_size
        yield from self.linear(layer, "self_attn.qkv_proj", "attn_qkv", rows, self.width)
        yield from self.linear(layer, "self_attn.o_proj", "attn_output", self.width, self.width)

    def feed_forward(self, layer: int, stored: Collection[str]) -> Iterator[Placement]:
        yield from self.linear(layer, "mlp.gate_up_proj", "ffn_up", 2 * self.hidden, self.width)
        yield from self.linear(layer, "mlp.down_proj", "ffn_down", self.width, self.hidden)


def portable_name(name: str, tokens: Collection[str]) -> str:
    """By a model's name alone llama.cpp expects Phi-3's vocabulary, and fails to load a file with another."""
    return re.sub("(?i)(phi)-?3", r"\1 3", name) if _MARKERS.difference(tokens) else name
