"""BERT, which in GGUF is also RoBERTa and XLM-RoBERTa: they differ only in their tokens and positions."""

from stoker.errors import ModelFileError
from stoker.files.gguf import GGUFFile
from stoker.models.encoder import EncoderLayer, EncoderSpec
from stoker.models.keys import Keys
from stoker.models.parts import Activation, LayerNorm, Linear, Vector, exact_gelu, gelu
from stoker.models.sequences import purpose_of

ENCODER = "bert"
ACTIVATIONS: dict[str, Activation] = {"gelu": exact_gelu, "gelu_new": gelu, "gelu_pytorch_tanh": gelu}
_MAX_HEAD_SIZE = 512


def bert(file: GGUFFile) -> EncoderSpec:
    keys, purpose = Keys(file), purpose_of(file.metadata, file.tensors)
    width, heads = keys.size("embedding_length"), keys.size("attention.head_count")
    hidden, epsilon = (
        keys.size("feed_forward_length"),
        keys.number("attention.layer_norm_epsilon", None, 0, 1),
    )
    if width % heads or width // heads > _MAX_HEAD_SIZE:
        raise keys.wrong("attention.head_count", f"a divisor of {width}, for heads of up to {_MAX_HEAD_SIZE}")
    if keys.flag("attention.causal", False) or purpose.kind == "generation":
        raise keys.unsupported("the causal attention of a BERT that generates")
    if (activation := keys.text("hidden_activation", "gelu")) not in ACTIVATIONS:
        raise keys.unsupported(f"the activation {activation[:40]!r}")

    def rows_of(name: str) -> int:
        tensor = file.tensors.get(f"{name}.weight")
        return max(tensor.shape[0], 1) if tensor and len(tensor.shape) > 1 else 1

    def linear(name: str, rows: int = width, columns: int = width) -> Linear:
        return Linear(name, rows, columns, Vector(f"{name}.bias", (rows,)))

    def norm(name: str) -> LayerNorm:
        return LayerNorm(Vector(f"{name}.weight", (width,)), Vector(f"{name}.bias", (width,)), epsilon)

    def layer(prefix: str) -> EncoderLayer:
        fused = linear(f"{prefix}.attn_qkv", 3 * width)
        query, key, value = (
            Linear(fused.name, width, width, fused.bias, first=place * width, fused_rows=fused.rows)
            if fused.tensor in file.tensors
            else linear(f"{prefix}.attn_{part}")
            for place, part in enumerate("qkv")
        )
        return EncoderLayer(
            query,
            key,
            value,
            linear(f"{prefix}.attn_output"),
            norm(f"{prefix}.attn_output_norm"),
            linear(f"{prefix}.ffn_up", hidden),
            linear(f"{prefix}.ffn_down", width, hidden),
            norm(f"{prefix}.layer_output_norm"),
        )

    reranks = purpose.kind == "rerank"
    if reranks:
        _check_pooler(file)
    return EncoderSpec(
        purpose,
        Linear("token_embd", rows_of("token_embd"), width),
        Vector("token_types.weight", (rows_of("token_types"), width)),
        Vector("position_embd.weight", (keys.size("context_length"), width)),
        norm("token_embd_norm"),
        tuple(layer(f"blk.{number}") for number in keys.layers),
        heads,
        ACTIVATIONS[activation],
        (linear("cls"), linear("cls.output", rows_of("cls.output"))) if reranks else (),
    )


def _check_pooler(file: GGUFFile) -> None:
    # llama.cpp's converter writes the classifier under either name.
    if len({"cls.weight", "cls.output.weight"} & file.tensors.keys()) == 1:
        raise ModelFileError(
            f"{file.path.name} is a reranker without its pooler, which llama.cpp's converter drops, so its "
            "scores would be wrong. Name the original model's folder or hub name instead."
        )
