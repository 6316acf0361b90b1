"""Refusing a file that has a setting which its family did not read, unless that cannot change the result.

The lists follow gguf-py's constants, llama.cpp's loader and converter, and Ollama's converter. A key under
the architecture's name that is in none of them is refused: nothing says that it is harmless.
"""

from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from stoker.errors import UnsupportedError
from stoker.files.gguf import GGUFFile
from stoker.files.metadata import Metadata
from stoker.files.names import some_of

_HARMLESS = (
    # Sizes, which the tensors' shapes bear out.
    *("vocab_size", "*feed_forward_length", "embedding_length_*", "dense_?_feat_*"),
    *("attention.head_count_kv", "attention.head_dim", "attention.key_length", "attention.value_length"),
    *("expert_count", "expert_shared_count", "leading_dense_block_count", "ssm.conv_kernel"),
    *("ssm.group_count", "ssm.inner_size", "ssm.state_size", "ssm.time_step_rank"),
    # Settings of a mechanism that another key or the family turns on, and that is then read with them.
    *("attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon", "attention.sliding_window_pattern"),
    *("expert_group_used_count", "rope.dimension_count", "rope.freq_base", "rope.scaling.finetuned"),
    *("rope.scaling.original_context_length", "rope.scaling.yarn_*"),
    # For images and sound. Text has the same position on every axis.
    *("*image_token_i*", "*video_token_i*", "vision_*", "mm_*", "spatial_merge_size", "*deepstack*"),
    *("*mrope_*", "rope.dimension_sections", "rope.section_order"),
    # For what is done with a model's output. Vectors are normalised, as by llama.cpp's and Ollama's servers.
    *("pooling_type", "classifier.output_labels", "decision.*", "normalize_embeddings"),
    # A remark of old converters.
    "tensor_data_layout",
)
# With these values a key says what holds anyway. So does any key with 0 or false, except those here.
_NEUTRAL: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("logit_scale", "embedding_scale", "residual_scale", "expert_weights_scale"), (0, 1)),
    **dict.fromkeys(("rope.scaling.factor", "rope.scale_linear", "expert_group_count"), (0, 1)),
    **dict.fromkeys(("rope.scaling.attn_factor", "rope.scaling.mscale", "rope.freq_scale"), (1,)),
    **dict.fromkeys(("attention.rope_pattern", "ssm.v_head_reordered", "num_loops"), (1,)),
    "rope.scaling.type": ("none", "linear"),
    "expert_weights_norm": (),
    "tokenizer.ggml.metaspace.prepend_scheme": ("never",),
}
_TOKENIZER_KEYS = ("tokenizer.ggml.metaspace.prepend_scheme", "tokenizer.ggml.dna_auto_tags")


class _Watched(Metadata):
    """Asking whether it has a key does not count as reading that."""

    def __init__(self, metadata: Metadata) -> None:
        super().__init__(metadata, metadata.origin)
        self.read: set[str] = set()

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def _find(self, key: str, default: object) -> Any:
        self.read.add(key)
        return super()._find(key, default)


class Reading:
    """A family describes `file`, which notes the keys that it reads."""

    def __init__(self, file: GGUFFile) -> None:
        self._stated, self._watched = file.metadata, _Watched(file.metadata)
        self._prefix = f"{file.metadata.text('general.architecture')}."
        self.file = replace(file, metadata=self._watched)

    def refuse_unread(self, harmless: Collection[str] = ()) -> None:
        unread = [
            key
            for key in self._stated.keys() - self._watched.read
            if (key.startswith(self._prefix) or key in _TOKENIZER_KEYS) and self._matters(key, harmless)
        ]
        if unread:
            raise UnsupportedError(
                f"{self.file.path.name} cannot be run. It sets {some_of([key[:80] for key in unread])}, "
                "which Stoker does not read for this architecture, so its results could be wrong."
            )

    def _matters(self, key: str, harmless: Collection[str]) -> bool:
        name, value = key.removeprefix(self._prefix), self._stated[key]
        if any(fnmatchcase(name, pattern) for pattern in (*_HARMLESS, *harmless)):
            return False
        if name.startswith("expert") and not self._is_on("expert_count"):
            return False
        if name.endswith("_swa") and not self._is_on("attention.sliding_window"):
            return False
        if name.endswith("_swa") and repr(value) == repr(self._stated.get(key.removesuffix("_swa"))):
            return False
        if name == "attention.sliding_window" and type(value) is int:
            return 0 < value < self._stated.integer(f"{self._prefix}context_length", value + 1)
        values = value.tolist() if isinstance(value, np.ndarray) else [value]
        return isinstance(value, list) or not all(each in _NEUTRAL.get(name, (0,)) for each in values)

    def _is_on(self, name: str) -> bool:
        return repr(self._stated.get(self._prefix + name, 0)) != "0"
