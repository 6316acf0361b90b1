"""Reads the metadata keys and tensor names that all families share."""

from collections.abc import Sequence

from stoker.errors import ModelFileError, UnsupportedError
from stoker.files.gguf import GGUFFile
from stoker.kernels.kv import Heads
from stoker.models.blocks import Block
from stoker.models.decoder import DecoderSpec
from stoker.models.parts import Linear, Norm, Rope

MAX_HEAD_SIZE = 512
MAX_GROUP = 256


class Description:
    def __init__(self, file: GGUFFile, family: str) -> None:
        self._file, self._metadata, self._family = file, file.metadata, family
        self.width = self.size("embedding_length")
        if not self._metadata.flag(f"{family}.attention.causal", True):
            raise self._unsupported("attention that is not causal")
        if any(key.startswith("prism.hadamard.") for key in self._metadata):
            raise self._unsupported("weights that need a Hadamard transform")

    def size(self, key: str, default: int | None = None, *, high: int = 2**31 - 1) -> int:
        return self._metadata.integer(f"{self._family}.{key}", default, low=1, high=high)

    def layers(self) -> list[str]:
        """The prefix of each layer's tensors. Each layer has some, which bounds their count."""
        return [f"blk.{layer}" for layer in range(self.size("block_count", high=len(self._file.tensors)))]

    def linear(self, name: str, rows: int, columns: int) -> Linear:
        return Linear(name, rows, columns, bias=f"{name}.bias" in self._file.tensors)

    def norm(self, name: str) -> Norm:
        key = f"{self._family}.attention.layer_norm_rms_epsilon"
        return Norm(name, self.width, self._metadata.number(key, low=0, high=1))

    def heads(self) -> Heads:
        count = self.size("attention.head_count")
        kv = self.size("attention.head_count_kv", count)
        if count > self.width:
            raise self._wrong("attention.head_count", f"at most the width of {self.width}")
        size = self.size("attention.key_length", self.width // count)
        if count % kv:
            raise self._wrong("attention.head_count_kv", f"a divisor of the {count} heads")
        if size % 2 or size > MAX_HEAD_SIZE or count // kv > MAX_GROUP:
            raise self._unsupported(
                f"heads of size {size} in groups of {count // kv}: the limits are an even size up to "
                f"{MAX_HEAD_SIZE}, and groups of {MAX_GROUP}"
            )
        if self.size("attention.value_length", size) != size:
            raise self._unsupported("keys and values of different sizes")
        return Heads(kv, count // kv, size)

    def rope(self, heads: Heads) -> Rope:
        rotated = self.size("rope.dimension_count", heads.size, high=heads.size)
        if rotated % 2:
            raise self._wrong("rope.dimension_count", "even")
        scaling = self._metadata.text(f"{self._family}.rope.scaling.type", "linear")
        if scaling not in ("none", "linear"):
            raise self._unsupported(f"the RoPE scaling {scaling[:40]!r}")
        if self._number("rope.scaling.attn_factor", 1) != 1:
            raise self._unsupported("a RoPE attention factor")
        # Older files use the second key. In either, 0 means no scaling.
        slowdown = self._number("rope.scaling.factor", 0) or self._number("rope.scale_linear", 0)
        return Rope(
            heads.size,
            rotated,
            base=self._number("rope.freq_base", 10_000, low=1),
            slowdown=slowdown if slowdown and scaling == "linear" else 1,
            slowdowns="rope_freqs.weight" if "rope_freqs.weight" in self._file.tensors else None,
        )

    def decoder(self, blocks: Sequence[Block]) -> DecoderSpec:
        table = self._file.tensors.get("token_embd.weight")
        if table is None or not table.shape[0]:
            raise ModelFileError(f"{self._file.path.name} lacks the tensor token_embd.weight.")
        embedding = Linear("token_embd", table.shape[0], self.width)
        tied = "output.weight" not in self._file.tensors
        return DecoderSpec(
            embedding,
            tuple(blocks),
            self.norm("output_norm"),
            head=embedding if tied else self.linear("output", embedding.rows, self.width),
            trained_context=self.size("context_length"),
        )

    def _number(self, key: str, default: float, low: float = 0) -> float:
        return self._metadata.number(f"{self._family}.{key}", default, low=low)

    def _wrong(self, key: str, expected: str) -> ModelFileError:
        return self._metadata.wrong(f"{self._family}.{key}", expected)

    def _unsupported(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"{self._file.path.name} cannot be run. It has {what}.")
