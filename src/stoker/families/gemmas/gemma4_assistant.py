"""Gemma 4's head for guessing ahead, a file of its own. Its layers read the model's keys and values."""

from dataclasses import replace

from stoker.errors import InputError
from stoker.families.gemmas.gemma3 import attending, feeding_forward, gemma_attention
from stoker.families.tensors import check_tensors
from stoker.files.gguf import GGUFFile
from stoker.files.metadata import Metadata
from stoker.models.decoder import DecoderSpec
from stoker.models.predictor import PredictorSpec
from stoker.models.reading.description import Description
from stoker.models.state import KeysAndValues

ARCHITECTURE = "gemma4-assistant"


def describe_assistant(file: GGUFFile, served: DecoderSpec, kv_type: str) -> PredictorSpec:
    values = {key: value for key, value in file.metadata.items() if not key.endswith(".nextn_predict_layers")}
    model = Description(replace(file, metadata=Metadata(values, file.metadata.origin)), None, kv_type)
    memories = {_layout(x): x for x in served.state_layers if isinstance(x, KeysAndValues)}
    width, blocks, borrowed = served.embedding.columns, [], {}
    for layer in model.layers:
        attention = gemma_attention(model, layer)
        # With axes, a feed can shift its position.
        rope = replace(attention.rope, axes=(0,) * attention.rope.pairs.count)
        attention = replace(attention, key=None, value=None, key_norm=None, rope=rope, scale=1.0)
        scale = model.optional(f"blk.{layer}.layer_output_scale.weight", 1)
        blocks += [attending(model, layer, attention), replace(feeding_forward(model, layer), scale=scale)]
        borrowed[attention.memory] = _layout(attention.memory)
    sizes = model.size("embedding_length_out"), model.embedding().rows
    if sizes != (width, served.embedding.rows) or not memories.keys() >= set(borrowed.values()):
        raise InputError(f"{file.path.name} is the head of another model.")
    spec = PredictorSpec(
        model.linear("nextn.pre_projection", model.width, 2 * width),
        tuple(blocks),
        model.norm("output_norm"),
        head=model.embedding(),
        widening=model.linear("nextn.post_projection", width, model.width),
        borrowed=tuple((own, memories[layout]) for own, layout in borrowed.items()),
    )
    check_tensors(file, spec.parts, file.tensors)
    return spec


def _layout(memory: KeysAndValues) -> tuple[int, int, int | None]:
    return memory.heads.kv, memory.heads.size, memory.window
