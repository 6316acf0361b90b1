"""The towers with which families see. Each says how it cuts an image, and how its tensors run."""

from collections.abc import Mapping

from stoker.errors import UnsupportedError
from stoker.families.checkpoints.config import Config
from stoker.families.vision.base import Vision
from stoker.families.vision.gemma4 import Gemma4Vision
from stoker.families.vision.qwen import QwenVision
from stoker.families.vision.siglip import Gemma3Vision, SmolVision
from stoker.families.vision.stored import Stored
from stoker.files.gguf import GGUFFile
from stoker.files.metadata import Metadata
from stoker.files.tensors import TensorInfo

_EVERY: tuple[type[Vision], ...] = (SmolVision, Gemma3Vision, Gemma4Vision, QwenVision)
_KNOWN = "Stoker sees with SmolVLM, Gemma 3, Gemma 4, Qwen3-VL and Qwen3.5."


def holds_tower(file: GGUFFile) -> bool:
    return any(name.startswith("v.") for name in file.tensors)


def of_gguf(file: GGUFFile) -> Vision:
    """From llama.cpp's projector, or from a file of Ollama's that holds the text model too."""
    metadata, architecture = file.metadata, file.metadata.text("general.architecture")
    kind = metadata.text("clip.vision.projector_type", metadata.text("clip.projector_type", architecture))
    for vision in _EVERY:
        if kind == vision.projector or architecture in vision.architectures:
            return vision(Stored.of_gguf(file, vision.ollama_names))
    raise UnsupportedError(f"{file.path.name} has a vision tower of the kind {kind!r:.40}. {_KNOWN}")


def of_checkpoint(config: Config, processor: Metadata, tensors: Mapping[str, TensorInfo]) -> Vision:
    kind = config.outer.text("model_type", "")
    for vision in _EVERY:
        if kind in vision.model_types:
            keys = vision.keys_of(config, processor)
            return vision(Stored.of_checkpoint(keys, tensors, vision.checkpoint_names))
    raise UnsupportedError(f"{config.outer.origin} has a vision tower of the kind {kind!r:.40}. {_KNOWN}")
