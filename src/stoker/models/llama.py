"""The llama family: Llama 1 to 3, SmolLM, TinyLlama and the others that GGUF calls `llama`."""

from stoker.errors import UnsupportedError
from stoker.files.gguf import GGUFFile
from stoker.models.blocks import Attention, Block, GatedFeedForward
from stoker.models.decoder import DecoderSpec
from stoker.models.description import Description


def llama(file: GGUFFile) -> DecoderSpec:
    model = Description(file, "llama")
    if file.metadata.integer("llama.expert_count", 0):
        raise UnsupportedError(f"{file.path.name} is a mixture of experts, which Stoker cannot run.")
    width, hidden, heads = model.width, model.size("feed_forward_length"), model.heads()
    rope = model.rope(heads)
    blocks: list[Block] = []
    for layer in model.layers():
        blocks += [
            Attention(
                norm=model.norm(f"{layer}.attn_norm"),
                query=model.linear(f"{layer}.attn_q", heads.query_width, width),
                key=model.linear(f"{layer}.attn_k", heads.kv_width, width),
                value=model.linear(f"{layer}.attn_v", heads.kv_width, width),
                output=model.linear(f"{layer}.attn_output", width, heads.query_width),
                heads=heads,
                rope=rope,
            ),
            GatedFeedForward(
                norm=model.norm(f"{layer}.ffn_norm"),
                gate=model.linear(f"{layer}.ffn_gate", hidden, width),
                up=model.linear(f"{layer}.ffn_up", hidden, width),
                down=model.linear(f"{layer}.ffn_down", width, hidden),
            ),
        ]
    return model.decoder(blocks)
