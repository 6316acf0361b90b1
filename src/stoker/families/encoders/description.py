"""Builds the parts that encoders share, from GGUF's keys and tensor names."""

import itertools
import math
from collections.abc import Iterable, Mapping

from stoker.files.gguf import GGUFFile
from stoker.models.encoder_spec import Dense, Embeddings, EncoderSpec, Network, Norms, SelfAttention, Sight
from stoker.models.parts import Activation, LayerNorm, Linear, Norm, Vector, exact_gelu, gelu, silu, tanh
from stoker.models.reading.description import MAX_HEAD_SIZE
from stoker.models.reading.keys import Keys
from stoker.models.reading.scaling import scaled_rope
from stoker.models.rope import Rope
from stoker.models.sequences import DENSE, FIRST_DENSE, purpose_of

# By transformers' names.
ACTIVATIONS = {
    "gelu": exact_gelu,
    **dict.fromkeys(["gelu_new", "gelu_pytorch_tanh"], gelu),
    **dict.fromkeys(["silu", "swish"], silu),
    "tanh": tanh,
}
_MOST_TOKENS = 1 << 16  # buffers are set aside for the longest text, and no tensor may bear that out


class EncoderDescription(Keys):
    def __init__(self, file: GGUFFile) -> None:
        super().__init__(file)
        self.purpose = purpose_of(file.metadata, file.tensors)
        self.width, self.hidden = self.size("embedding_length"), self.size("feed_forward_length")
        self.heads = self.size("attention.head_count")
        self.longest = min(self.size("context_length"), _MOST_TOKENS)
        self.head_size = self.size("attention.key_length", max(self.width // self.heads, 1))
        if self.head_size > MAX_HEAD_SIZE or (
            self.width % self.heads and not self.has("attention.key_length")
        ):
            raise self.wrong(
                "attention.head_count", f"a divisor of {self.width}, for heads of up to {MAX_HEAD_SIZE}"
            )
        self.kv_heads = self.size("attention.head_count_kv", self.heads)
        if self.heads % self.kv_heads:
            raise self.wrong("attention.head_count_kv", f"a divisor of the {self.heads} heads")
        if self.flag("attention.causal", False) or self.purpose.kind == "generation":
            raise self.unsupported("the causal attention of an encoder that generates")
        self.scale = self.number("attention.scale", 0, high=1e30) or 1 / math.sqrt(self.head_size)

    def rows_of(self, name: str) -> int:
        tensor = self.file.tensors.get(f"{name}.weight")
        return max(tensor.shape[0], 1) if tensor and len(tensor.shape) > 1 else 1

    def table(self, name: str) -> Vector:
        return Vector(f"{name}.weight", (self.rows_of(name), self.width))

    def words(self) -> Linear:
        return Linear("token_embd", self.rows_of("token_embd"), self.width)

    def linear(self, name: str, rows: int, columns: int, *, bias: bool = False) -> Linear:
        """Unless it must have a bias, it has one if the file does."""
        biased = bias or f"{name}.bias" in self.file.tensors
        return Linear(name, rows, columns, Vector(f"{name}.bias", (rows,)) if biased else None)

    def linears(
        self, prefix: str, fused: str, rows: Mapping[str, int], *, bias: bool = False
    ) -> list[Linear]:
        """Matrices that read the residual, stored apart or else in this order within one tensor."""
        whole = self.linear(f"{prefix}.{fused}", sum(rows.values()), self.width, bias=bias)
        if whole.tensor not in self.file.tensors:
            return [
                self.linear(f"{prefix}.{part}", size, self.width, bias=bias) for part, size in rows.items()
            ]
        places = zip(rows.values(), itertools.accumulate(rows.values(), initial=0), strict=False)
        return [
            Linear(whole.name, size, self.width, whole.bias, first=first, fused_rows=whole.rows)
            for size, first in places
        ]

    def layer_norm(self, name: str, *, bias: bool = True) -> LayerNorm:
        weights, added = (Vector(f"{name}.{part}", (self.width,)) for part in ("weight", "bias"))
        epsilon = self.number("attention.layer_norm_epsilon", None, 0, 1)
        return LayerNorm(weights, added if bias else None, epsilon)

    def activation(self, key: str, default: str) -> Activation:
        return self._activation(self.text(key, default))

    def rope(self) -> Rope:
        rope = scaled_rope(self, self.head_size, self.longest)
        if (rope.slowdown, rope.magnitude, rope.slowdowns, rope.sharpening) != (1, 1, None, 0):
            raise self.unsupported("scaled RoPE in an encoder")
        return rope

    def attention(self, layer: int, sight: Sight, norms: Norms, *, bias: bool = False) -> SelfAttention:
        wide, narrow = self.heads * self.head_size, self.kv_heads * self.head_size
        rows = {"attn_q": wide, "attn_k": narrow, "attn_v": narrow}
        query, key, value = self.linears(f"blk.{layer}", "attn_qkv", rows, bias=bias)
        output = self.linear(f"blk.{layer}.attn_output", self.width, wide, bias=bias)
        return SelfAttention(query, key, value, output, sight, norms)

    def gated_network(
        self, layer: int, activation: Activation, norms: Norms, fused: str = "ffn_gate_up"
    ) -> Network:
        gate, up = self.linears(f"blk.{layer}", fused, {"ffn_gate": self.hidden, "ffn_up": self.hidden})
        down = self.linear(f"blk.{layer}.ffn_down", self.width, self.hidden)
        return Network(gate, up, down, activation, norms)

    def encoder(
        self,
        embeddings: Embeddings,
        layers: Iterable[tuple[SelfAttention, Network]],
        final_norm: LayerNorm | Norm | None = None,
        pooler: Dense | None = None,
    ) -> EncoderSpec:
        """A classifier's `pooler` comes before its output."""
        head: tuple[Dense, ...]
        if self.purpose.kind == "reading":  # the logits that an answer starts, and ends, at a token
            head = (Dense(self.linear("span", 2, self.width, bias=True)),)
        elif self.purpose.kind != "rerank":
            head = self._dense_modules()
        elif pooler:
            head = (
                pooler,
                Dense(self.linear("cls.output", self.rows_of("cls.output"), self.width, bias=True)),
            )
        else:
            raise self.unsupported(f"a classifier, which Stoker does not know for {self.family} models")
        return EncoderSpec(self.purpose, self.longest, embeddings, tuple(layers), final_norm, head)

    def _dense_modules(self) -> tuple[Dense, ...]:
        """llama.cpp's files state no activations, since their modules have none."""
        metadata, tensors = self.file.metadata, self.file.tensors
        numbered = (f"dense_{number}" for number in itertools.count(FIRST_DENSE))
        if DENSE in metadata:
            activations = dict(zip(numbered, metadata.texts(DENSE), strict=False))
        else:
            held = itertools.takewhile(lambda name: f"{name}.weight" in tensors, numbered)
            activations = dict.fromkeys(held, "identity")
        modules, width = [], self.width
        for name, activation in activations.items():
            linear = self.linear(name, self.rows_of(name), width)
            modules.append(Dense(linear, None if activation == "identity" else self._activation(activation)))
            width = linear.rows
        return tuple(modules)

    def _activation(self, name: str) -> Activation:
        if name not in ACTIVATIONS:
            raise self.unsupported(f"the activation {name[:40]!r}")
        return ACTIVATIONS[name]
