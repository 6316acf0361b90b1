"""SigLIP, which sees squares of one size: SmolVLM cuts an image into many, and Gemma 3 makes it one."""

import math
from typing import TYPE_CHECKING, ClassVar

from stoker.families.checkpoints.config import Config, section
from stoker.families.vision.base import LONGEST_SIDE, Cut, Vision, translated
from stoker.files.metadata import Metadata
from stoker.models.decoder import DecoderSpec
from stoker.models.device import Foresight
from stoker.models.encoder_spec import Network, Norms, SelfAttention, Sight
from stoker.models.parts import Vector, gelu
from stoker.models.vision import Merger, Patches, VisionSpec

if TYPE_CHECKING:
    from PIL.Image import Image

_LANCZOS, _BILINEAR = 1, 2  # Pillow's filters
_MOST_TILES = 6  # along a side: the vocabulary names no more
_NAMES = {
    r"^(vision_tower\.)?vision_model\.|^vision_tower\.": "v.",
    r"^v\.(embeddings\.)?(patch|position)_embedding": r"v.\2_embd",
    r"^v\.encoder\.layers": "v.blk",
    r"^v\.post_layernorm": "v.post_ln",
    r"\.layer_norm([12])": r".ln\1",
    r"\.self_attn\.([qkv]|out)_proj": r".attn_\1",
    r"\.attn_output": ".attn_out",
    r"\.mlp\.fc1": ".ffn_up",
    r"\.mlp\.fc2": ".ffn_down",
    r"^connector\.modality_projection\.proj": "mm.model.fc",
    r"^(multi_modal_projector|mm)\.mm_(input_projection|soft_emb_norm)[._]weight": r"mm.\2.weight",
}


def _keys(layers: int, width: int, heads: int, patch: int) -> dict[str, tuple[str, object]]:
    return {
        "block_count": ("num_hidden_layers", layers),
        "embedding_length": ("hidden_size", width),
        "attention.head_count": ("num_attention_heads", heads),
        "attention.layer_norm_epsilon": ("layer_norm_eps", 1e-6),
        "image_size": ("image_size", 224),
        "patch_size": ("patch_size", patch),
    }


class _Siglip(Vision):
    checkpoint_names = ollama_names = _NAMES
    usual_merge: ClassVar[int]

    @property
    def side(self) -> int:
        return self.stored.keys.integer("image_size", low=1, high=LONGEST_SIDE)

    def most_tokens(self, wanted: int | None) -> int:
        return (self.side // self.spec.token_side) ** 2

    def merger(self, merge: int) -> Merger:
        raise NotImplementedError

    def described(self) -> VisionSpec:
        stored = self.stored
        size = stored.keys.integer("patch_size", low=1, high=self.side)
        across = math.isqrt(stored.keys.integer("tokens_per_image", 0))
        usual = self.side // size // across if across else self.usual_merge
        merge = stored.keys.integer("projector.scale_factor", usual, low=1)
        if self.side // size % merge:
            raise stored.keys.wrong("projector.scale_factor", f"a divisor of the {self.side // size} patches")
        patches = Patches(
            size,
            (stored.linear("v.patch_embd", 3 * size * size, stored.width),),
            Vector("v.position_embd.weight", ((self.side // size) ** 2, stored.width)),
            "square",
            self.colours("image_mean"),
            self.colours("image_std"),
        )
        layers = tuple(self._layer(f"v.blk.{layer}") for layer in stored.layers)
        return VisionSpec(patches, layers, stored.layer_norm("v.post_ln"), merge, self.merger(merge))

    def square(self, image: "Image") -> "Image":
        """Pixels beyond the last whole patch are never seen."""
        side = self.side - self.side % self.spec.token_side
        return image.crop((0, 0, side, side))

    def _layer(self, prefix: str) -> tuple[SelfAttention, Network]:
        stored, width = self.stored, self.stored.width
        query, key, value, output = (
            stored.linear(f"{prefix}.attn_{x}", width, width) for x in (*"qkv", "out")
        )
        sight = Sight(self.head_size, 1 / math.sqrt(self.head_size))
        up, down = f"{prefix}.ffn_up", f"{prefix}.ffn_down"
        if stored.shape(f"{up}.weight")[-1:] != (width,):  # llama.cpp's converter once swapped the two
            up, down = down, up
        widening = stored.linear(up, width)
        narrowing = stored.linear(down, widening.rows, width)
        return (
            SelfAttention(query, key, value, output, sight, Norms(stored.layer_norm(f"{prefix}.ln1"))),
            Network(None, widening, narrowing, gelu, Norms(stored.layer_norm(f"{prefix}.ln2"))),
        )


class SmolVision(_Siglip):
    projector = "idefics3"
    architectures = ("llama",)
    model_types = ("idefics3", "smolvlm")
    marker, placeholder = "<fake_token_around_image>", "<image>"
    joins_role = True
    usual_merge = 2

    @classmethod
    def keys_of(cls, config: Config, processor: Metadata) -> Metadata:
        return translated(
            config,
            processor,
            _keys(12, 1152, 16, 32),
            projector__scale_factor=config.outer.get("scale_factor"),
            preproc_image_size=section(processor, "size").get("longest_edge"),
            splits=processor.get("do_image_splitting"),
        )

    def merger(self, merge: int) -> Merger:
        return Merger((self.stored.linear("mm.model.fc", self.stored.width * merge**2),))

    def cut(self, image: "Image", wanted: int | None) -> Cut:
        """It is scaled, then stretched to whole tiles. A small copy of the whole comes last."""
        keys, side, around = self.stored.keys, self.side, self.marker
        longest = keys.integer("preproc_image_size", 4 * side, low=1, high=_MOST_TILES * side)
        if wanted:
            longest = min(longest, side * max(math.isqrt(max(wanted // self.most_tokens(None) - 1, 0)), 1))
        turn = 1 if image.width >= image.height else -1
        ratio = image.width / image.height
        short = int(longest / ratio if turn == 1 else longest * ratio)
        image = image.resize((longest, max(short + short % 2, 1))[::turn], _LANCZOS)  # type: ignore[arg-type]
        views, texts = [], [""]
        if keys.flag("splits", True):
            ratio, long = image.width / image.height, -(-longest // side) * side
            short = (
                -(-max(int(long / ratio if image.width >= image.height else long * ratio), 1) // side) * side
            )
            image = image.resize((long, short) if image.width >= image.height else (short, long), _LANCZOS)
            for row in range(image.height // side if long > side else 0):
                for column in range(image.width // side):
                    views.append(
                        image.crop((column * side, row * side, (column + 1) * side, (row + 1) * side))
                    )
                    texts[-1:] = [f"{texts[-1]}{around}<row_{row + 1}_col_{column + 1}>", ""]
                texts[-1] += "\n"
        texts[-1:] = [texts[-1] + "\n" * bool(views) + f"{around}<global-img>", around]
        return Cut(list(map(self.square, [*views, image.resize((side, side), _LANCZOS)])), texts)


class Gemma3Vision(_Siglip):
    projector = "gemma3"
    architectures = ("gemma3",)
    model_types = ("gemma3",)
    marker, placeholder = "<start_of_image>", "<pad>"
    trims_text = True
    usual_merge = 4

    @classmethod
    def keys_of(cls, config: Config, processor: Metadata) -> Metadata:
        tokens = config.outer.get("mm_tokens_per_image", 256)
        return translated(config, processor, _keys(12, 768, 12, 16), tokens_per_image=tokens, norm_offset=1.0)

    def merger(self, merge: int) -> Merger:
        stored, name = self.stored, "mm.input_projection.weight"
        rows = math.prod(stored.shape(name)) // stored.width
        stored.tensors[name] = stored.view(name, (rows, stored.width), (1, rows))  # it is stored transposed
        return Merger(
            (stored.linear("mm.input_projection", stored.width),),
            stored.norm("mm.soft_emb_norm"),
            averages=True,
            norm_offset=stored.keys.number("norm_offset", 0),
        )

    def cut(self, image: "Image", wanted: int | None) -> Cut:
        view = self.square(image.resize((self.side, self.side), _BILINEAR))
        return Cut([view], [f"\n\n{self.marker}", "<end_of_image>\n\n"])

    def foresight(self, decoder: DecoderSpec) -> Foresight:
        return "all"
