"""Builds the parts and mechanisms that families share, from GGUF's keys and tensor names."""

import itertools
import math
from collections.abc import Iterable, Sequence

from stoker.errors import ModelFileError
from stoker.files.gguf import GGUFFile
from stoker.models.blocks.attention import Attention
from stoker.models.blocks.base import Block
from stoker.models.blocks.feed_forward import Experts, FeedForward
from stoker.models.decoder import DecoderSpec
from stoker.models.parts import Activation, Linear, Norm, Vector, silu
from stoker.models.reading.keys import Keys
from stoker.models.reading.scaling import LONG_FACTORS, SHORT_FACTORS, scaled_rope
from stoker.models.rope import Rope
from stoker.models.state import MAX_TAPS, Heads, KeysAndValues

MAX_HEAD_SIZE = 512
MAX_GROUP = 256
_SOFTMAX_GATING, SIGMOID_GATING = 1, 2


class Description(Keys):
    def __init__(self, file: GGUFFile, context: int | None, kv_type: str) -> None:
        super().__init__(file)
        self.width = self.size("embedding_length")
        self.epsilon = self.number("attention.layer_norm_rms_epsilon", None, high=1)
        self._context, self._kv_type = context or self.size("context_length"), kv_type
        if not self.flag("attention.causal", True):
            raise self.unsupported("attention that is not causal")
        if self.family != "gemma2" and self.number("attn_logit_softcapping", 0):
            raise self.unsupported("a cap on attention's scores")
        if any(key.startswith("prism.hadamard.") for key in file.metadata):
            raise self.unsupported("weights that need a Hadamard transform")

    def holds(self, name: str) -> bool:
        return f"{name}.weight" in self.file.tensors

    def optional(self, tensor: str, *shape: int) -> Vector | None:
        return Vector(tensor, shape) if tensor in self.file.tensors else None

    def linear(self, name: str, rows: int, columns: int, experts: int = 0) -> Linear:
        shape = (experts, rows) if experts else (rows,)
        return Linear(name, rows, columns, self.optional(f"{name}.bias", *shape), experts)

    def linears(self, prefix: str, fused: str, rows: dict[str, int], experts: int = 0) -> list[Linear]:
        """Matrices that read the residual, stored apart or else in this order within one tensor."""
        name = f"{prefix}.{fused}"
        if all(self.holds(f"{prefix}.{part}") for part in rows) or not self.holds(name):
            return [self.linear(f"{prefix}.{part}", size, self.width, experts) for part, size in rows.items()]
        return self.split(name, list(rows.values()), experts)

    def split(self, name: str, sizes: Sequence[int], experts: int = 0) -> list[Linear]:
        """Matrices of so many rows that read the residual, one after another in one tensor."""
        total = sum(sizes)
        bias = self.linear(name, total, self.width, experts).bias
        places = zip(sizes, itertools.accumulate(sizes, initial=0), strict=False)
        return [Linear(name, size, self.width, bias, experts, first, total) for size, first in places]

    def norm(self, name: str, width: int | None = None) -> Norm:
        return Norm(Vector(f"{name}.weight", (width or self.width,)), self.epsilon)

    def heads(self, layer: int, suffix: str = "") -> Heads:
        count = self.layer_size("attention.head_count", layer)
        kv = self.layer_size("attention.head_count_kv", layer, count)
        if count > self.width:
            raise self.wrong("attention.head_count", f"at most the width of {self.width}")
        size = self.size(f"attention.key_length{suffix}", self.width // count)
        if count % kv:
            raise self.wrong("attention.head_count_kv", f"a divisor of the {count} heads")
        if size % 2 or size > MAX_HEAD_SIZE or count // kv > MAX_GROUP:
            raise self.unsupported(
                f"heads of size {size} in groups of {count // kv}: the limits are an even size up to "
                f"{MAX_HEAD_SIZE}, and groups of {MAX_GROUP}"
            )
        if self.size(f"attention.value_length{suffix}", size) != size:
            raise self.unsupported("keys and values of different sizes")
        return Heads(kv, count // kv, size, self._kv_type)

    def attends(self, layer: int) -> bool:
        """In hybrid models, a recurrent layer has 0 heads of keys and values."""
        return self._of_layer("attention.head_count_kv", layer) != 0

    def taps(self, key: str) -> int:
        if (taps := self.size(key, high=MAX_TAPS)) < 2:
            raise self.unsupported("a convolution of one token")
        return taps

    def window(self, layer: int, period: int = 0) -> int | None:
        """Unless the file says otherwise, the last layer of each period sees everything."""
        window = self.count("attention.sliding_window")
        return (
            window if window and self.in_pattern("attention.sliding_window_pattern", layer, period) else None
        )

    def rope(self, heads: Heads, *, neighbours: bool = False) -> Rope:
        return scaled_rope(self, heads.size, self._context, neighbours=neighbours)

    def attention(
        self, layer: int, memory: KeysAndValues, rope: Rope, *, head_norms: bool = False, gated: bool = False
    ) -> Attention:
        prefix, heads = f"blk.{layer}", memory.heads
        rows = {"attn_q": heads.query_width * (1 + gated), "attn_k": heads.kv_width, "attn_v": heads.kv_width}
        query, key, value = self.linears(prefix, "attn_qkv", rows)
        return Attention(
            query,
            key,
            value,
            self.linear(f"{prefix}.attn_output", self.width, heads.query_width),
            memory,
            rope,
            scale=self.number("attention.scale", 0) or 1 / math.sqrt(heads.size),
            query_norm=self.norm(f"{prefix}.attn_q_norm", heads.size) if head_norms else None,
            key_norm=self.norm(f"{prefix}.attn_k_norm", heads.size) if head_norms else None,
        )

    def feed_forward(
        self, layer: int, activation: Activation = silu, *, fused: str = "ffn_gate_up"
    ) -> FeedForward:
        hidden = self.layer_size("feed_forward_length", layer)
        return self.network(layer, "", hidden, activation, fused=fused)

    def network(
        self,
        layer: int,
        suffix: str,
        hidden: int,
        activation: Activation = silu,
        experts: int = 0,
        fused: str = "",
    ) -> FeedForward:
        rows = {f"ffn_gate{suffix}": hidden, f"ffn_up{suffix}": hidden}
        gate, up = self.linears(f"blk.{layer}", fused or f"ffn_gate_up{suffix}", rows, experts)
        return FeedForward(
            gate, up, self.linear(f"blk.{layer}.ffn_down{suffix}", self.width, hidden, experts), activation
        )

    def has_experts(self, layer: int) -> bool:
        return self.holds(f"blk.{layer}.ffn_gate_inp")

    def experts(self, layer: int, activation: Activation = silu, gating: int = _SOFTMAX_GATING) -> Experts:
        count, by_sigmoid = self.size("expert_count"), gating == SIGMOID_GATING
        if self.size("expert_gating_func", gating) != gating:
            raise self.unsupported(
                f"experts that are not chosen by a {'sigmoid' if by_sigmoid else 'softmax'}"
            )
        if self.number("expert_weights_scale", 1) not in (0, 1) or self.count("expert_group_count") > 1:
            raise self.unsupported("experts in groups, or with scaled weights")
        key = (
            "expert_feed_forward_length" if self.has("expert_feed_forward_length") else "feed_forward_length"
        )
        return Experts(
            self.linear(f"blk.{layer}.ffn_gate_inp", count, self.width),
            self.network(layer, "_exps", self.layer_size(key, layer), activation, count),
            used=self.size("expert_used_count", high=count),
            renormalize=self.flag("expert_weights_norm", True),
            scales=self.optional(f"blk.{layer}.ffn_down_exps.scale", count),
            sigmoid_biases=Vector(f"blk.{layer}.exp_probs_b.bias", (count,)) if by_sigmoid else None,
        )

    def embedding(self) -> Linear:
        table = self.file.tensors.get("token_embd.weight")
        if table is None or not table.shape[0]:
            raise ModelFileError(f"{self.file.path.name} lacks the tensor token_embd.weight.")
        return Linear("token_embd", table.shape[0], self.width)

    def decoder(self, blocks: Sequence[Block], spare: Iterable[str] = ()) -> DecoderSpec:
        embedding = self.embedding()
        predictors = tuple(f"blk.{layer}." for layer in range(len(self.layers), self.size("block_count")))
        unneeded = [name for name in self.file.tensors if name.startswith(predictors)]
        return DecoderSpec(
            embedding,
            tuple(blocks),
            self.norm("output_norm"),
            head=self.linear("output", embedding.rows, self.width) if self.holds("output") else embedding,
            trained_context=self.size("context_length"),
            logit_cap=self.number("final_logit_softcapping", 0),
            experts_used=self.count("expert_used_count"),
            spare_tensors=frozenset([*spare, *unneeded, LONG_FACTORS, SHORT_FACTORS]),
        )
