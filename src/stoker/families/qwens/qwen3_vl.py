"""The text side of Qwen3-VL: Qwen3, with a RoPE whose pairs take turns at the axes of an image."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.families.base import Family, sizes
from stoker.families.checkpoints.config import whole_numbers
from stoker.families.checkpoints.experts import Experts
from stoker.families.checkpoints.placement import Placement, Source
from stoker.families.checkpoints.rope import rope_settings
from stoker.families.headers.ollama import OllamaHeader
from stoker.families.qwens.qwen import Qwen3Moe
from stoker.models.blocks.attention import Attention
from stoker.models.blocks.base import Block
from stoker.models.decoder import DecoderSpec
from stoker.models.reading.description import Description
from stoker.models.rope import AXES

_TAPS = 3
_SECTIONS = ("rope.dimension_sections", "rope.mrope_section", "mrope_sections")  # the last two are Ollama's


class Qwen3Vl(Family):
    architecture = "qwen3vl"
    classes = ("Qwen3VLForConditionalGeneration",)
    defaults = sizes(151936, 32, 4096, 22016, 32, 128000) | {
        "num_key_value_heads": 32,
        "head_dim": 128,
        "rope_theta": 500000.0,
    }
    head_norms = True

    @classmethod
    def spec(cls, model: Description) -> DecoderSpec:
        return replace(with_axes(super().spec(model), model, (24, 20, 20)), taps=_TAPS)

    def keys(self) -> dict[str, Any]:
        """llama.cpp needs the sections, even for text."""
        sections = whole_numbers(rope_settings(self.config), "mrope_section", [24, 20, 20])
        return super().keys() | {"rope.dimension_sections": [*map(int, sections), 0, 0, 0, 0][:4]}


class Qwen3VlMoe(Qwen3Vl):
    architecture = "qwen3vlmoe"
    classes = ("Qwen3VLMoeForConditionalGeneration",)
    defaults = sizes(151936, 24, 2048, 5632, 16, 128000) | {
        "num_key_value_heads": 16,
        "rope_theta": 500000.0,
        "num_experts": 60,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 1408,
    }
    refused = (*Family.refused, "mlp_only_layers")

    @classmethod
    def from_ollama(cls, header: OllamaHeader) -> None:
        Qwen3Moe.from_ollama(header)

    def keys(self) -> dict[str, Any]:
        if self.config.integer("decoder_sparse_step", 1) != 1:
            raise self.unsupported("a decoder_sparse_step")
        return super().keys() | Experts.of(self).keys()

    def feed_forward(self, layer: int, stored: Collection[str]) -> Iterator[Placement]:
        """The published checkpoints hold each expert transposed, and later ones may not.

        As in transformers, only a tensor's shape tells which it is.
        """
        for place in Experts.of(self).placements(layer, stored):
            source = place.sources[0]
            held = stored.get(source.name) if isinstance(stored, Mapping) else None
            if held is None or len(source.shape) != 3 or held.shape == source.shape:
                yield place
                continue
            count, rows, columns = source.shape
            first = source.rows[0].start if source.rows else 0
            yield replace(
                place,
                sources=(Source(source.name, (count, columns, rows)),),
                change=partial(_transposed, columns, slice(first, first + place.shape[1])),
                rows_together=columns,
            )


def with_axes(spec: DecoderSpec, model: Description, usual: Sequence[int]) -> DecoderSpec:
    """Pairs go to time, row and column in turn. Those that rows and columns have no room for go to time."""
    metadata = model.file.metadata
    keys = (f"{metadata.text('general.architecture')}.{key}" for key in _SECTIONS)
    sections = [*next((metadata.numbers(key).tolist() for key in keys if key in metadata), usual), 0, 0, 0]

    def turned(block: Block) -> Block:
        if not isinstance(attention := block.mechanism, Attention):
            return block
        pairs = range(attention.rope.pairs.count)
        axes = tuple(pair % AXES if pair < AXES * sections[pair % AXES] else 0 for pair in pairs)
        return replace(block, mechanism=replace(attention, rope=replace(attention.rope, axes=axes)))

    return replace(spec, blocks=tuple(map(turned, spec.blocks)))


def _transposed(height: int, kept: slice, rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """From whole matrices of `height` rows, the `kept` columns of each, as rows."""
    return rows.reshape(-1, height, rows.shape[1])[:, :, kept].swapaxes(1, 2).reshape(-1, height)
