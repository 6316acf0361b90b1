"""MPNet: RoBERTa without token types, whose attention has a bias by distance. llama.cpp lacks it."""

from collections.abc import Collection, Iterator

from stoker.families.base import sizes
from stoker.families.checkpoints.placement import Placement
from stoker.families.encoders.base import TASKS, weights
from stoker.families.encoders.bert import Roberta
from stoker.families.encoders.description import EncoderDescription
from stoker.models.encoder_spec import DistanceBias
from stoker.models.parts import Vector

_BUCKETS = 32  # transformers uses as many, whatever the configuration says


class MPNet(Roberta):
    architecture = "mpnet"
    classes = tuple(f"MPNet{task}" for task in TASKS)
    defaults = sizes(30527, 12, 768, 3072, 12, 512)
    has_types = False
    attention_names = ("attn.q", "attn.k", "attn.v", "attn.o", "LayerNorm")

    @classmethod
    def distance_bias(cls, model: EncoderDescription) -> DistanceBias:
        buckets = tuple(map(_bucket, range(1 - model.longest, model.longest)))
        return DistanceBias(Vector("attn_rel_b.weight", (_BUCKETS, model.heads)), buckets)

    def first_position(self) -> int:
        return 2

    def placements(self, stored: Collection[str]) -> Iterator[Placement]:
        yield from super().placements(stored)
        yield from weights("encoder.relative_attention_bias", "attn_rel_b", _BUCKETS, self.heads, exact=True)


def _bucket(ahead: int) -> int:
    """Each side has one for each distance under 8, and then two for each doubling."""
    distance, side = abs(ahead), _BUCKETS // 2
    own = distance if distance < 8 else min((distance * distance).bit_length() + 1, side - 1)
    return own + side * (ahead > 0)
