"""What every family that sees must say."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from stoker.errors import ModelFileError
from stoker.families.checkpoints.config import Config, section
from stoker.families.vision.stored import Renamings, Stored
from stoker.files.metadata import Metadata
from stoker.models.decoder import DecoderSpec
from stoker.models.device import Foresight
from stoker.models.vision import VisionSpec

if TYPE_CHECKING:
    from PIL.Image import Image

LONGEST_SIDE = 8192  # pixels, of any size that a file states


@dataclass(frozen=True)
class Cut:
    """An image as the model takes it. A text goes before each view's tokens, and one after the last."""

    views: Sequence["Image"]
    texts: Sequence[str]


class Vision:
    projector: ClassVar[str]
    """llama.cpp's name for it."""
    architectures: ClassVar[tuple[str, ...]]
    """Those of the text models that it may serve."""
    model_types: ClassVar[tuple[str, ...]]
    """What config.json calls it."""
    checkpoint_names: ClassVar[Renamings]
    ollama_names: ClassVar[Renamings] = {}
    marker: ClassVar[str]
    """A token that the text model must have."""
    placeholder: ClassVar[str]
    """The token whose id an image's places have."""
    trims_text = False  # around an image, as its template does
    joins_role = False  # whether its template puts no space between a role and a first image
    has_axes = False  # whether an image's tokens take their rows and columns as their positions

    def __init__(self, stored: Stored) -> None:
        self.stored = stored
        self.spec = self.described()
        self.file = stored.file_for(self.spec)

    @classmethod
    def keys_of(cls, config: Config, processor: Metadata) -> Metadata:
        """A checkpoint's settings, as a projector's keys."""
        raise NotImplementedError

    def described(self) -> VisionSpec:
        raise NotImplementedError

    def most_tokens(self, wanted: int | None) -> int:
        """Of one view. Only a model that takes any size heeds what is `wanted`."""
        raise NotImplementedError

    def cut(self, image: "Image", wanted: int | None) -> Cut:
        raise NotImplementedError

    def foresight(self, decoder: DecoderSpec) -> Foresight:
        return "none"

    @property
    def head_size(self) -> int:
        if self.stored.width % (2 * self.stored.heads):
            raise ModelFileError(f"{self.stored.path.name} has heads that do not add up to its width.")
        return self.stored.width // self.stored.heads

    def colours(self, key: str) -> tuple[float, ...]:
        values = self.stored.keys.get(key, [0.5] * 3)
        try:
            red, green, blue = map(float, values)
        except (TypeError, ValueError):
            raise self.stored.keys.wrong(key, "three numbers") from None
        return red, green, blue


def translated(
    config: Config, processor: Metadata, names: dict[str, tuple[str, Any]], **more: Any
) -> Metadata:
    """`names` has each key's name in `vision_config`, and transformers' default for it."""
    vision = section(config.outer, "vision_config")
    keys = {ours: vision.get(theirs, default) for ours, (theirs, default) in names.items()}
    keys |= {key: processor[key] for key in ("image_mean", "image_std") if key in processor}
    keys |= {key.replace("__", "."): value for key, value in more.items() if value is not None}
    return Metadata(keys, vision.origin)
