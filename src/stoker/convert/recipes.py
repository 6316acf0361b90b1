"""The type that each tensor gets in a file of a named type, such as Q4_K_M.

The mixes are the ones that llama-quantize has made customary, so a name implies the same size here.
"""

import re
from dataclasses import dataclass

from stoker.errors import InputError
from stoker.files.gguf import GGUFFile
from stoker.files.tensors import TYPES_BY_NAME, TensorInfo, TensorType


@dataclass(frozen=True)
class Recipe:
    bulk: str  # the type of most matrices
    file_type: int  # its number under `general.file_type`


CONVERSION_TYPES = ("Q8_0", "F16", "BF16", "F32")
RECIPES = {
    "F16": Recipe("F16", 1),
    "BF16": Recipe("BF16", 32),
    "Q8_0": Recipe("Q8_0", 7),
    "Q6_K": Recipe("Q6_K", 18),
    "Q5_K_M": Recipe("Q5_K", 17),
    "Q5_K_S": Recipe("Q5_K", 16),
    "Q4_K_M": Recipe("Q4_K", 15),
    "Q4_K_S": Recipe("Q4_K", 14),
    "Q4_0": Recipe("Q4_0", 2),
    "Q3_K_M": Recipe("Q3_K", 12),
}
TYPES = tuple(RECIPES)
"""From the largest file to the smallest."""

FLOAT_TYPES = ("F32", "F16", "BF16")

SHORT_NAMES = {"Q3_K": "Q3_K_M", "Q4_K": "Q4_K_M", "Q5_K": "Q5_K_M", "FP16": "F16"}
# For rows that are not whole blocks: a type with shorter blocks, and no fewer bits.
_FALLBACKS = {"Q3_K": "Q4_0", "Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}
_DELICATE = re.compile(r"_norm\.|ffn_gate_inp|ssm_conv1d|shortconv\.conv|per_layer_model_proj")
_VALUES = ("attn_v", "attn_qkv", "attn_qkv_gate")
_EMBEDDINGS = ("token_embd", "per_layer_token_embd")


def known_type(name: object) -> str:
    """One of `TYPES`, from any case or a customary short form."""
    spelled = name.strip().upper() if isinstance(name, str) else ""
    spelled = SHORT_NAMES.get(spelled, spelled)
    if spelled not in RECIPES:
        raise InputError(f"Stoker does not write the type {name!r:.40}. Ask for one of {', '.join(TYPES)}.")
    return spelled


def tensor_types(file: GGUFFile, type_name: str) -> dict[str, TensorType]:
    """What each tensor would be stored as, whichever type it has now."""
    wanted = wanted_types(file, type_name)
    return {name: _fitting(kind, file.tensors[name].shape[-1]) for name, kind in wanted.items()}


def wanted_types(file: GGUFFile, type_name: str) -> dict[str, TensorType]:
    """Before any falls back for its width. Vectors, routers and convolutions stay as they are."""
    mix = _Mix(file, known_type(type_name))
    return {
        name: TYPES_BY_NAME[mix.type_of(name)]
        if _is_matrix(tensor) and not is_trained_quantized(file, tensor)
        else tensor.type
        for name, tensor in file.tensors.items()
    }


def is_trained_quantized(file: GGUFFile, tensor: TensorInfo) -> bool:
    """MXFP4 is the original of gpt-oss's experts. Another type could only be larger or worse."""
    return tensor.type.name == "MXFP4" and file.metadata.text("general.architecture") == "gpt-oss"


def _is_matrix(tensor: TensorInfo) -> bool:
    several_rows = any(size > 1 for size in tensor.shape[:-1])
    return several_rows and tensor.name.endswith(".weight") and not _DELICATE.search(tensor.name)


def _fitting(kind: TensorType, width: int) -> TensorType:
    choices = (kind, TYPES_BY_NAME[_FALLBACKS.get(kind.name, "F16")], TYPES_BY_NAME["F16"])
    return next(choice for choice in choices if width % choice.block_values == 0)


def _layer_and_role(name: str) -> tuple[int, str]:
    match = re.fullmatch(r"(?:blk\.([0-9]{1,9})\.)?(.*?)(?:\.weight)?", name, re.DOTALL)
    return (int(match[1] or 0), match[2]) if match else (0, name)


def _is_favoured(place: int, count: int) -> bool:
    """The first eighth, the last eighth, and every third between them."""
    edge = count // 8
    return not edge <= place < count * 7 // 8 or (place - edge) % 3 == 2


class _Mix:
    def __init__(self, file: GGUFFile, type_name: str) -> None:
        self._name, self._bulk = type_name, RECIPES[type_name].bulk
        family = file.metadata.text("general.architecture")
        self._layers = file.metadata.integer(f"{family}.block_count", 1)
        # With eight experts, attention is so small a share that it gets more bits.
        self._eight_experts = file.metadata.integer(f"{family}.expert_count", 0) == 8
        self._heads = ("output",) if "output.weight" in file.tensors else _EMBEDDINGS
        roles = map(_layer_and_role, file.tensors)
        value_layers = sorted(layer for layer, role in roles if role in _VALUES)
        self._value_places = {layer: place for place, layer in enumerate(value_layers)}

    def type_of(self, name: str) -> str:
        layer, role = _layer_and_role(name)
        if self._bulk in (*FLOAT_TYPES, "Q8_0"):
            return self._bulk
        if role in self._heads:
            return "Q6_K"
        if self._eight_experts and role in (*_VALUES, "attn_k"):
            return "Q8_0"
        if self._eight_experts and role == "attn_output" and self._bulk in ("Q3_K", "Q4_K"):
            return "Q5_K"
        if role in _VALUES:
            return self._of_values(self._value_places[layer])
        if role.startswith("ffn_down"):
            return self._of_down(layer)
        return "Q4_K" if role == "attn_output" and self._bulk == "Q3_K" else self._bulk

    def _of_values(self, place: int) -> str:
        if self._name in ("Q4_K_M", "Q5_K_M") and _is_favoured(place, len(self._value_places)):
            return "Q6_K"
        # The 70B models, of 80 layers, share each value head so widely that a bit more costs nothing.
        if self._bulk in ("Q3_K", "Q4_K"):
            early = {"Q3_K_M": 2, "Q4_K_S": 4}.get(self._name, 0)
            return "Q5_K" if place < early or self._layers == 80 else "Q4_K"
        return self._bulk

    def _of_down(self, layer: int) -> str:
        if self._name in ("Q4_K_M", "Q5_K_M") and _is_favoured(layer, self._layers):
            return "Q6_K"
        if self._name == "Q4_K_S" and layer < self._layers // 8:
            return "Q5_K"
        if self._name == "Q3_K_M":
            return "Q5_K" if layer < self._layers // 16 else "Q4_K"
        return self._bulk
