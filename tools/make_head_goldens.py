"""Make tests/golden/heads: the first two guesses of each tiny model's head, as transformers computes them.

Gemma's head is also kept as llama.cpp's converter writes it. Run it with a Python that has torch,
transformers, llama-cpp-python and Stoker:

    python tools/make_head_goldens.py path/to/llama.cpp
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from make_family_goldens import converted_by_llama_cpp, model_class
from transformers.modeling_layers import MtpLayer

QWEN_NAMES = {
    "enorm": "pre_fc_norm_embedding",
    "hnorm": "pre_fc_norm_hidden",
    "eh_proj": "fc",
    "post_norm": "norm",
}


def loaded(folder, config, weights):
    tiny.write_weights(folder, config, weights)
    return model_class(config).from_pretrained(folder, dtype=torch.float32).eval()


def weights_of(name):
    return {tensor: tiny.weight(tensor, shape) for tensor, shape in tiny.recorded(name)["shapes"].items()}


def qwen_guesses(name, scratch):
    """transformers does not load this head, so its block takes the place of a second model's layer."""
    config, weights = cases.CONFIGS[name], weights_of(name)
    model = loaded(scratch / name, config, weights)
    moved = {
        x.replace("mtp.layers.0.", "model.language_model.layers.1."): y
        for x, y in weights.items()
        if "mtp" in x
    }
    text, other = model.get_decoder(), loaded(scratch / "other", config, weights | moved).get_decoder()
    head = MtpLayer(text.config, lambda *_: other.layers[1], type(text.norm), 0)
    for part, stored in QWEN_NAMES.items():
        getattr(head, part).weight.data = torch.from_numpy(weights[f"mtp.{stored}.weight"])
    hidden = text(torch.tensor([tiny.TOKENS[:-1]])).last_hidden_state
    for tokens in (tiny.TOKENS[1:], [*tiny.TOKENS[1:], heads.FIRST_GUESS]):
        embedded, positions = text.embed_tokens(torch.tensor([tokens])), torch.arange(len(tokens))[None]
        angles = text.rotary_emb(embedded, positions[None].expand(3, 1, -1))
        last = head(embedded, hidden, angles, None, positions, None)[:, -1:]
        hidden = torch.cat([hidden, last], 1)
        yield model.lm_head(last)[0, 0]


def gemma_guesses(llama_cpp, scratch):
    model = loaded(scratch / "gemma4", cases.CONFIGS["gemma4"], weights_of("gemma4"))
    config = heads.ASSISTANT
    (folder := scratch / "assistant").mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    made = transformers.Gemma4AssistantForCausalLM(transformers.AutoConfig.from_pretrained(folder))
    shapes = {name: tuple(x.shape) for name, x in made.state_dict().items() if name != "lm_head.weight"}
    tiny.write_checkpoint(folder, config, shapes)
    head = transformers.Gemma4AssistantForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    shutil.copy(converted_by_llama_cpp(llama_cpp, folder, config, "F16"), heads.ASSISTANT_FILE)
    text = model.get_decoder()
    seen = text(torch.tensor([tiny.TOKENS[:-2]]), use_cache=True)
    last = text(
        torch.tensor([tiny.TOKENS[-2:-1]]), past_key_values=seen.past_key_values, return_shared_kv_states=True
    )
    hidden, position = last.last_hidden_state, torch.tensor([[len(tiny.TOKENS) - 1]])
    for token in (tiny.TOKENS[-1], heads.FIRST_GUESS):
        joined = torch.cat([text.embed_tokens(torch.tensor([[token]])), hidden], -1)
        guessed = head(inputs_embeds=joined, position_ids=position, shared_kv_states=last.shared_kv_states)
        hidden = guessed.last_hidden_state
        yield guessed.logits[0, 0]


if __name__ == "__main__":
    llama_cpp = Path(sys.argv[1])
    sys.path[:0] = map(str, (llama_cpp, llama_cpp / "gguf-py", Path(__file__).parents[1] / "tests"))
    from families import cases, heads, tiny

    heads.GOLDEN.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        found = {name: list(qwen_guesses(name, Path(folder))) for name in ("qwen35", "qwen35moe")}
        found["gemma4"] = list(gemma_guesses(llama_cpp, Path(folder)))
    np.savez(
        heads.GOLDEN / "guesses.npz", **{name: torch.stack(rows).numpy() for name, rows in found.items()}
    )
