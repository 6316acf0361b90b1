"""Make tests/golden/adapters: what PEFT saves and computes for tiny models, and what llama.cpp converts.

Run it with a Python that has torch, transformers, peft and Stoker:

    python tools/make_adapter_goldens.py path/to/llama.cpp [case ...]
"""

import argparse
import json
import logging
import runpy
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import make_family_goldens as family_goldens
import numpy as np
import oracles
import peft
import safetensors.numpy
import safetensors.torch
import torch
import transformers


def saved_by_peft(model, folder, settings, tables):
    """Its config and its tensors."""
    in_full = "alpha_pattern" in settings  # as "all-linear" lists them
    linears = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
    targets = {name if in_full else name.rpartition(".")[2] for name in linears}
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules=sorted(targets - {"lm_head"}) + tables, **settings
    )
    peft.get_peft_model(model, config).save_pretrained(folder)
    saved = json.loads((folder / "adapter_config.json").read_text()) | {"base_model_name_or_path": "tiny"}
    saved["target_modules"].sort()
    return saved, safetensors.numpy.load_file(folder / "adapter_model.safetensors")


def make(case, llama_cpp, scratch):
    name, settings = adapter_cases.CASES[case]
    config, base_shapes = cases.CONFIGS[name], tiny.recorded(name)["shapes"]
    base = tiny.write_checkpoint(scratch / "model", config, base_shapes)
    is_plain = settings is adapter_cases.PLAIN

    def load():
        return family_goldens.model_class(config).from_pretrained(base, dtype=torch.float32)

    tables = ["embed_tokens", "lm_head", "embed_tokens_per_layer"]
    if is_plain:  # llama.cpp has no place for a tied head's
        tables = [] if load().config.tie_word_embeddings else tables
    saved, tensors = saved_by_peft(load(), scratch / "saved", settings, tables)
    shapes = {key: list(tensor.shape) for key, tensor in tensors.items()}
    for key in (key for key in shapes if "lora_" not in key):  # a copied table's shape ends with its own name
        alike = (own for own, shape in base_shapes.items() if list(shape) == shapes[key])
        shapes[key].append(
            next(own for own in alike if (tiny.weight(own, shapes[key]) == tensors[key]).all())
        )
    adapter = adapter_cases.write_adapter(scratch / "adapter", saved, adapter_cases.weights(shapes))
    attend = torch.nn.functional.scaled_dot_product_attention

    def with_f16_memory(queries, keys, values, **options):
        return attend(queries, keys.half().float(), values.half().float(), **options)

    with mock.patch("torch.nn.functional.scaled_dot_product_attention", with_f16_memory):
        logits = oracles.transformers_logits(
            peft.PeftModel.from_pretrained(load(), adapter).eval(), tiny.TOKENS
        )
    arrays = {"logits": logits[tiny.SAMPLED]}
    if is_plain:
        path = scratch / "adapter.gguf"
        sys.argv[1:] = [str(adapter), "--base", str(base), "--outtype", "f16", "--outfile", str(path)]
        runpy.run_path(str(llama_cpp / "convert_lora_to_gguf.py"), run_name="__main__")
        arrays["gguf"] = np.fromfile(path, np.uint8)
    if is_plain and not tables:  # as PEFT saved them at first
        torch.save(safetensors.torch.load_file(adapter / "adapter_model.safetensors"), scratch / "x.bin")
        arrays["pickle"] = np.fromfile(scratch / "x.bin", np.uint8)
    arrays["records"] = np.frombuffer(json.dumps({"config": saved, "shapes": shapes}).encode(), np.uint8)
    np.savez_compressed(adapter_cases.GOLDEN / f"{case}.npz", **arrays)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("llama_cpp", type=Path, help="a checkout of llama.cpp")
    parser.add_argument("cases", nargs="*", help="by default, all")
    arguments = parser.parse_args()
    sys.path[:0] = map(
        str, (arguments.llama_cpp, arguments.llama_cpp / "gguf-py", Path(__file__).parents[1] / "tests")
    )
    from families import cases, tiny
    from support import adapter_cases

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    for case in arguments.cases or adapter_cases.CASES:
        with tempfile.TemporaryDirectory() as scratch:
            make(case, arguments.llama_cpp, Path(scratch))
        print(case, flush=True)
