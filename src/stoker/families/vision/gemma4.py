"""Gemma 4's tower, which keeps an image's shape and scales it to a set number of tokens."""

import math
from typing import TYPE_CHECKING, ClassVar

from stoker.families.checkpoints.config import Config, section
from stoker.families.vision.base import Cut, Vision, translated
from stoker.families.vision.stored import Renamings
from stoker.files.metadata import Metadata
from stoker.models.decoder import DecoderSpec
from stoker.models.device import Foresight
from stoker.models.encoder_spec import Network, Norms, SelfAttention, Sight
from stoker.models.parts import Norm, Vector, gelu
from stoker.models.rope import Pairs, Rope
from stoker.models.vision import ONES, Merger, Patches, VisionSpec

if TYPE_CHECKING:
    from PIL.Image import Image

USUAL_TOKENS, MOST_TOKENS = 280, 1120
_BICUBIC = 3  # Pillow's filter
_KEYS = {
    "block_count": ("num_hidden_layers", 16),
    "embedding_length": ("hidden_size", 768),
    "attention.head_count": ("num_attention_heads", 12),
    "attention.layer_norm_epsilon": ("rms_norm_eps", 1e-6),
    "patch_size": ("patch_size", 16),
    "projector.scale_factor": ("pooling_kernel_size", 3),
}


class Gemma4Vision(Vision):
    projector = "gemma4v"
    architectures = ("gemma4",)
    model_types = ("gemma4",)
    marker, placeholder = "<|image>", "<pad>"  # whose row of each layer's own embeddings an image takes
    trims_text = True
    checkpoint_names: ClassVar[Renamings] = {
        r"^vision_tower\.(encoder\.)?": "v.",
        r"^embed_vision\.embedding_projection": "mm.input_projection",
        r"^v\.patch_embedder\.input_proj": "v.patch_embd",
        r"^v\.patch_embedder\.position_embedding_table": "v.position_embd.weight",
        r"^v\.layers": "v.blk",
        r"\.linear\.weight": ".weight",
        r"\.self_attn\.o_proj": ".attn_out",
        r"\.self_attn\.([qkv])(?:_proj|(_norm))": r".attn_\1\2",
        r"\.mlp\.(gate|up|down)_proj": r".ffn_\1",
        r"\.input_layernorm": ".ln1",
        r"\.post_attention_layernorm": ".attn_post_norm",
        r"\.pre_feedforward_layernorm": ".ln2",
        r"\.post_feedforward_layernorm": ".ffn_post_norm",
    }

    @classmethod
    def keys_of(cls, config: Config, processor: Metadata) -> Metadata:
        return translated(
            config,
            processor,
            _KEYS,
            rope__freq_base=section(section(config.outer, "vision_config"), "rope_parameters").get(
                "rope_theta"
            ),
            tokens=processor.get("max_soft_tokens"),
            looks_ahead=config.text_model({}).get("use_bidirectional_attention") == "vision",
        )

    def described(self) -> VisionSpec:
        stored, width, name = self.stored, self.stored.width, "v.patch_embd.weight"
        size = stored.keys.integer("patch_size", 16, low=1, high=256)
        if len(stored.shape(name)) == 2:  # a checkpoint's has a pixel's colours side by side
            stored.tensors[name] = stored.view(name, (width, 3, size * size), (3 * size * size, 1, 3))
        places = math.prod(stored.shape("v.position_embd.weight")) // (2 * width)
        positions, half = Vector("v.position_embd.weight", (2, places, width)), (0.5,) * 3
        patches = Patches(
            size, (stored.linear("v.patch_embd", 3 * size * size, width),), positions, "axes", half, half
        )
        standard = Vector("v.std_bias", (width,)), Vector("v.std_scale", (width,))
        merger = Merger(
            (stored.linear("mm.input_projection", width),),
            self._plain_norm(width),
            averages=True,
            scale=math.sqrt(width),
            standard=standard if "v.std_bias" in stored.tensors else None,
        )
        layers = tuple(self._layer(f"v.blk.{layer}") for layer in stored.layers)
        return VisionSpec(
            patches, layers, None, stored.keys.integer("projector.scale_factor", 3, low=1, high=16), merger
        )

    def most_tokens(self, wanted: int | None) -> int:
        usual = self.stored.keys.integer("tokens", USUAL_TOKENS, low=1)
        return min(wanted or usual, MOST_TOKENS, self.spec.patches.positions.shape[1] // self.spec.merge)

    def cut(self, image: "Image", wanted: int | None) -> Cut:
        most, side = self.most_tokens(wanted), self.spec.token_side
        factor = math.sqrt(most * side**2 / (image.width * image.height))
        across, down = (math.floor(factor * length / side) for length in image.size)
        if not across or not down:
            long = min(max(image.size) // min(image.size), most)
            across, down = (long, 1) if image.width > image.height else (1, long)
        return Cut([image.resize((across * side, down * side), _BICUBIC)], [self.marker, "<image|>"])

    def foresight(self, decoder: DecoderSpec) -> Foresight:
        """GGUF files do not say. Only the sizes that have no embeddings for each layer look ahead."""
        return "windows" if self.stored.keys.flag("looks_ahead", not decoder.layer_inputs) else "none"

    def _plain_norm(self, width: int) -> Norm:
        return Norm(Vector(ONES, (width,)), self.stored.epsilon)

    def _layer(self, prefix: str) -> tuple[SelfAttention, Network]:
        stored, width, size = self.stored, self.stored.width, self.head_size
        base = stored.keys.number("rope.freq_base", 100.0, low=1)
        rope = Rope(
            Pairs(size // 4 * 2, neighbours=False, sections=2),
            base,
            axes=(1,) * (size // 4) + (0,) * (size // 4),
            restarts=2,
        )
        query_norm, key_norm = (stored.norm(f"{prefix}.attn_{x}_norm", size) for x in "qk")
        sight = Sight(
            size, 1.0, rope=rope, query_norm=query_norm, key_norm=key_norm, value_norm=self._plain_norm(size)
        )
        query, key, value, output = (
            stored.linear(f"{prefix}.attn_{x}", width, width) for x in (*"qkv", "out")
        )
        gate = stored.linear(f"{prefix}.ffn_gate", width)
        up, down = (
            stored.linear(f"{prefix}.ffn_up", width, gate.rows),
            stored.linear(f"{prefix}.ffn_down", gate.rows, width),
        )

        def norms(before: str, after: str) -> Norms:
            return Norms(stored.norm(f"{prefix}.{before}"), stored.norm(f"{prefix}.{after}"))

        return (
            SelfAttention(query, key, value, output, sight, norms("ln1", "attn_post_norm")),
            Network(gate, up, down, gelu, norms("ln2", "ffn_post_norm")),
        )
