"""What the families of encoders have in common."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from stoker.errors import UnsupportedError
from stoker.families.base import MAX_LAYERS
from stoker.families.checkpoints.config import Config, labels_of
from stoker.families.checkpoints.placement import Placement, copied
from stoker.families.encoders.description import EncoderDescription
from stoker.families.headers.ollama import OllamaHeader
from stoker.files.gguf import GGUFFile
from stoker.files.metadata import Metadata
from stoker.models.encoder_spec import EncoderSpec
from stoker.models.sequences import Purpose

TASKS = ("ForMaskedLM", "ForSequenceClassification", "Model")


class EncoderFamily:
    """The class describes GGUF files, and an instance converts one checkpoint, as with `Family`."""

    architecture: ClassVar[str]
    classes: ClassVar[tuple[str, ...]]
    defaults: ClassVar[dict[str, Any]]
    ollama_architecture = ""
    harmless_keys: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def from_ollama(cls, header: OllamaHeader) -> None:
        """Restates what Ollama's converter writes otherwise than llama.cpp's."""

    @classmethod
    def as_published(cls, file: GGUFFile, purpose: Purpose) -> Purpose:
        """With what the model's card says, and its file may not."""
        return purpose

    @classmethod
    def spec(cls, model: EncoderDescription) -> EncoderSpec:
        raise NotImplementedError

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(config.text_model(cls.defaults))

    def __init__(self, config: Metadata) -> None:
        self.config = config
        self.computed: dict[str, NDArray[np.float32]] = {}
        self.vocabulary = config.integer("vocab_size", low=1)
        self.layers = range(config.integer("num_hidden_layers", low=1, high=MAX_LAYERS))
        self.width = config.integer("hidden_size", low=1)
        self.hidden = config.integer("intermediate_size", low=1)
        self.heads = config.integer("num_attention_heads", low=1)
        classifies = config.texts("architectures")[0].endswith("ForSequenceClassification")
        self.labels = labels_of(config) if classifies else []
        keys = {
            "block_count": len(self.layers),
            "embedding_length": self.width,
            "feed_forward_length": self.hidden,
            "attention.head_count": self.heads,
            "attention.causal": False,
            **({"classifier.output_labels": self.labels} if self.labels else {}),
            **self.keys(),
        }
        self.metadata: dict[str, Any] = {"general.architecture": self.architecture}
        self.metadata |= {f"{self.architecture}.{key}": value for key, value in keys.items()}

    def keys(self) -> dict[str, Any]:
        """Its own metadata, without the architecture's prefix. Refuses what cannot be run."""
        raise NotImplementedError

    def plain_name(self, name: str) -> str:
        """What a tensor would be called in a checkpoint without a head."""
        return name

    def ignores(self, name: str) -> bool:
        return False

    def placements(self, stored: Collection[str]) -> Iterator[Placement]:
        raise NotImplementedError

    def setting(self, key: str, known: Iterable[str]) -> str:
        """The first of `known` is its default."""
        known = tuple(known)
        if (value := self.config.text(key, known[0])) not in known:
            raise UnsupportedError(
                f"{self.config.origin} has the {key} {value[:40]!r}. Stoker runs {', '.join(known)}."
            )
        return value

    def refuse(self, *keys: str) -> None:
        """Settings that must be off."""
        for key in filter(self.config.get, keys):
            raise UnsupportedError(
                f"{self.config.origin} asks for {key}, which Stoker's {self.architecture} encoder lacks."
            )


def weights(
    theirs: str, ours: str, *shape: int, bias: bool = False, exact: bool = False
) -> Iterator[Placement]:
    yield copied(f"{theirs}.weight", f"{ours}.weight", *shape, exact=exact)
    if bias:
        yield copied(f"{theirs}.bias", f"{ours}.bias", shape[0])
