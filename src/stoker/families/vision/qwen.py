"""The tower of Qwen3-VL and Qwen3.5, which takes an image at about its own size."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from stoker.families.checkpoints.config import Config, section
from stoker.families.vision.base import Cut, Vision, translated
from stoker.files.metadata import Metadata
from stoker.models.encoder_spec import Network, Norms, SelfAttention, Sight
from stoker.models.parts import Vector, gelu
from stoker.models.rope import Pairs, Rope
from stoker.models.vision import Merger, Patches, VisionSpec

if TYPE_CHECKING:
    from PIL.Image import Image

USUAL_TOKENS = 2048  # a Full HD screen fits. The model's own limit of 16,384 would take a CPU many minutes
_BICUBIC = 3  # Pillow's filter
_FRAMES = ("v.patch_embd", "v.patch_embd.second")
_KEYS = {
    "block_count": ("depth", 27),
    "embedding_length": ("hidden_size", 1152),
    "attention.head_count": ("num_heads", 16),
    "patch_size": ("patch_size", 16),
    "spatial_merge_size": ("spatial_merge_size", 2),
    "deepstack_visual_indexes": ("deepstack_visual_indexes", [8, 16, 24]),
}
_NAMES = {
    r"^visual\.": "v.",
    r"^v\.blocks": "v.blk",
    r"^v\.pos_embed": "v.position_embd",
    r"^v\.patch_embed(\.proj)?": "v.patch_embd",
    r"^v\.merger\.norm": "v.post_ln",
    r"^v\.merger\.linear_fc1": "mm.0",
    r"^v\.merger\.linear_fc2": "mm.2",
    r"^v\.deepstack_merger(?:_list)?\.(\d+)\.(?:linear_)?": r"v.tap.\1.",
    r"\.attn\.qkv": ".attn_qkv",
    r"\.attn\.proj": ".attn_out",
    r"\.mlp\.linear_fc1": ".ffn_up",
    r"\.mlp\.linear_fc2": ".ffn_down",
    r"\.norm([12])": r".ln\1",
}


class QwenVision(Vision):
    projector = "qwen3vl_merger"
    architectures = ("qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe")
    model_types = ("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe")
    marker, placeholder = "<|vision_start|>", "<|image_pad|>"
    has_axes = True
    checkpoint_names = ollama_names = _NAMES

    @classmethod
    def keys_of(cls, config: Config, processor: Metadata) -> Metadata:
        size = section(processor, "size")
        least, most = size.get("shortest_edge"), size.get("longest_edge")
        return translated(config, processor, _KEYS, shortest_edge=least, longest_edge=most)

    def described(self) -> VisionSpec:
        stored, width = self.stored, self.stored.width
        size = stored.keys.integer("patch_size", 16, low=1, high=256)
        merge = stored.keys.integer("spatial_merge_size", 2, low=1, high=16)
        self._part_frames(size * size)
        side = math.isqrt(math.prod(stored.shape("v.position_embd.weight")) // width)
        patches = Patches(
            size,
            tuple(stored.linear(name, 3 * size * size, width) for name in _FRAMES),
            Vector("v.position_embd.weight", (side * side, width)),
            "square",
            self.colours("image_mean"),
            self.colours("image_std"),
        )

        def merger(first: str, second: str, norm: str = "") -> Merger:
            inner = stored.linear(first, width * merge**2)
            projections = inner, stored.linear(second, inner.rows)
            return Merger(projections, stored.layer_norm(norm, inner.columns) if norm else None)

        taps = tuple((layer, merger(f"{x}.fc1", f"{x}.fc2", f"{x}.norm")) for layer, x in self._taps())
        layers = tuple(self._layer(f"v.blk.{layer}") for layer in stored.layers)
        return VisionSpec(
            patches, layers, stored.layer_norm("v.post_ln"), merge, merger("mm.0", "mm.2"), taps
        )

    def most_tokens(self, wanted: int | None) -> int:
        own = self._pixels("image_max_pixels", "longest_edge", 1 << 24) // self.spec.token_side**2
        return max(min(wanted or USUAL_TOKENS, own), 1)

    def cut(self, image: "Image", wanted: int | None) -> Cut:
        side, most, area = self.spec.token_side, self.most_tokens(wanted), image.width * image.height
        least = min(self._pixels("image_min_pixels", "shortest_edge", 1 << 16), most * side**2)
        counts = [round(length / side) for length in image.size]
        if math.prod(counts) > most:
            counts = [max(math.floor(x / math.sqrt(area / (most * side**2)) / side), 1) for x in image.size]
        elif math.prod(counts) * side**2 < least:
            counts = [math.ceil(x * math.sqrt(least / area) / side) for x in image.size]
        across = min(counts[0], most)  # a thin strip may still be too long
        down = min(counts[1], most // across)
        return Cut([image.resize((across * side, down * side), _BICUBIC)], [self.marker, "<|vision_end|>"])

    def _pixels(self, key: str, other: str, usual: int) -> int:
        return self.stored.keys.integer(key, 0) or self.stored.keys.integer(other, 0) or usual

    def _part_frames(self, area: int) -> None:
        """A checkpoint has one convolution over two frames, and llama.cpp one for each."""
        stored, (first, second) = self.stored, (f"{name}.weight" for name in _FRAMES)
        if f"{first}.1" in stored.tensors:
            stored.tensors[second] = stored.tensors.pop(f"{first}.1")
        else:
            views = [stored.view(first, (3 * stored.width, area), (2 * area, 1), x * area) for x in (0, 1)]
            stored.tensors[first], stored.tensors[second] = views

    def _taps(self) -> list[tuple[int, str]]:
        """llama.cpp numbers their tensors by their layers, and the others in order."""
        stored = self.stored
        named = [(x, f"v.deepstack.{x}") for x in stored.layers]
        layers = np.ravel(stored.keys.get("deepstack_visual_indexes", [8, 16, 24])).tolist()
        named += [(layer, f"v.tap.{place}") for place, layer in enumerate(layers) if layer in stored.layers]
        return [(layer, name) for layer, name in named if f"{name}.fc1.weight" in stored.tensors]

    def _layer(self, prefix: str) -> tuple[SelfAttention, Network]:
        stored, width, size = self.stored, self.stored.width, self.head_size
        if f"{prefix}.attn_qkv.weight" in stored.tensors:
            fused = stored.linear(f"{prefix}.attn_qkv", width, 3 * width)
            query, key, value = (
                replace(fused, rows=width, first=x * width, fused_rows=fused.rows) for x in range(3)
            )
        else:
            query, key, value = (stored.linear(f"{prefix}.attn_{x}", width, width) for x in "qkv")
        rope = Rope(
            Pairs(size // 4 * 2, neighbours=False), axes=(0,) * (size // 4) + (1,) * (size // 4), restarts=2
        )
        output, up = (
            stored.linear(f"{prefix}.attn_out", width, width),
            stored.linear(f"{prefix}.ffn_up", width),
        )
        down, sight = (
            stored.linear(f"{prefix}.ffn_down", up.rows, width),
            Sight(size, 1 / math.sqrt(size), rope=rope),
        )
        return (
            SelfAttention(query, key, value, output, sight, Norms(stored.layer_norm(f"{prefix}.ln1"))),
            Network(None, up, down, gelu, Norms(stored.layer_norm(f"{prefix}.ln2"))),
        )
