"""Make tests/golden/families: what transformers and llama.cpp's converter make of each tiny model.

It also checks that llama.cpp runs Stoker's conversion of each to transformers' logits. Run it with a Python
that has torch, transformers, llama-cpp-python and Stoker:

    python tools/make_family_goldens.py path/to/llama.cpp [case ...]
"""

import argparse
import json
import logging
import runpy
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import oracles
import safetensors.numpy
import torch
import transformers

LLAMA_CPP_TOLERANCE = 0.02
EAGER = ("gemma2", "gpt_oss")  # torch's own attention has neither caps nor sinks
# The settings that llama.cpp runs with in place of a case's own.
LLAMA_CPP_ASSUMES = {
    "llama-yarn": {
        "rope_scaling": {
            "type": "yarn",
            "factor": 4.0,
            "original_max_position_embeddings": 64,
            "attention_factor": 1.4,
        }
    },
    "mistral": {"sliding_window": None},
    "ministral": {"sliding_window": 256},
    "smollm3-window": {"use_sliding_window": False, "no_rope_layers": [1, 1]},
    "qwen2-window": {"use_sliding_window": False},
    "qwen3moe-unnormed": {"norm_topk_prob": True},
    "gemma3-text": {"query_pre_attn_scalar": 32},
    "phi3": {"sliding_window": None},
    "gpt-oss": {"rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}},
    "gpt-oss-clamped": {"swiglu_limit": 7.0, "swiglu_alpha": 1.702},
}


def model_class(config):
    wrapped = "text_config" in config
    return transformers.AutoModelForImageTextToText if wrapped else transformers.AutoModelForCausalLM


def saved_by_transformers(folder, config):
    """The config in its newest form, and the tensors' names and shapes."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    model_class(config).from_config(transformers.AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    shapes = {name: x.shape for name, x in safetensors.numpy.load_file(folder / "model.safetensors").items()}
    return json.loads((folder / "config.json").read_text()), shapes


def published_extras(config, shapes):
    """Tensors of published checkpoints that transformers neither loads nor saves, or saves transposed."""
    text, prefix = config.get("text_config", config), "model.language_model.layers"

    def layer(number):
        start = f"{prefix}.{number}."
        return {name.removeprefix(start): shape for name, shape in shapes.items() if name.startswith(start)}

    extras, width, layers = {}, text["hidden_size"], text["num_hidden_layers"]
    if text.get("mtp_num_hidden_layers"):
        extras = {f"mtp.layers.0.{name}": shape for name, shape in layer(1).items()}
        extras |= {
            f"mtp.{x}.weight": (width,) for x in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")
        }
        extras["mtp.fc.weight"] = (width, 2 * width)
    if text.get("num_nextn_predict_layers"):
        last, further = (f"model.layers.{number}." for number in (layers - 1, layers))
        extras = {name.replace(last, further): x for name, x in shapes.items() if name.startswith(last)}
        extras |= {f"{further}{x}.weight": (width,) for x in ("enorm", "hnorm", "shared_head.norm")}
        extras[f"{further}eh_proj.weight"] = (width, 2 * width)
    if config["model_type"] == "qwen3_vl_moe":
        extras = {name: (x[0], x[2], x[1]) for name, x in shapes.items() if ".experts." in name}
    for number in range(layers - text.get("num_kv_shared_layers", 0), layers):
        alike = layer(text["layer_types"].index(text["layer_types"][number]))
        extras |= {
            f"{prefix}.{number}.{x}": alike[x] for x in alike if x.startswith(("self_attn.k", "self_attn.v"))
        }
    return extras


def transformers_logits(folder, config, lengths):
    model, loading = model_class(config).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not loading["missing_keys"], loading
    attend = torch.nn.functional.scaled_dot_product_attention

    def with_f16_memory(queries, keys, values, **options):
        """Stoker and llama.cpp keep these as F16. Without that rounding, the tolerance could hide a fault."""
        return attend(queries, keys.half().float(), values.half().float(), **options)

    with ExitStack() as patches:
        patches.enter_context(mock.patch("torch.nn.functional.scaled_dot_product_attention", with_f16_memory))
        if config["model_type"] in EAGER:
            model.set_attn_implementation("eager")
            module = sys.modules[type(model).__module__]
            repeat = module.repeat_kv  # keys and values both pass through it
            patches.enter_context(
                mock.patch.object(module, "repeat_kv", lambda x, n: repeat(x.half().float(), n))
            )
        return [oracles.transformers_logits(model.eval(), tiny.TOKENS[:length]) for length in lengths]


def converted_by_llama_cpp(llama_cpp, folder, config, type_name):
    """With no vocabulary: the converter knows only the published ones."""
    import conversion

    path, kind = folder / f"theirs-{type_name}.gguf", conversion.get_model_class(config["architectures"][0])
    sys.argv[1:] = [str(folder), "--outtype", type_name.lower(), "--outfile", str(path)]
    with ExitStack() as patches:
        for patched in (kind, conversion.get_model_class("LlamaForCausalLM")):
            patches.enter_context(mock.patch.object(patched, "set_vocab"))
        runpy.run_path(str(llama_cpp / "convert_hf_to_gguf.py"), run_name="__main__")
    return path


def llama_cpp_error(ours, expected):
    return tiny.error(
        oracles.llama_cpp_logits(oracles.llama_cpp_model(ours, context=256), tiny.TOKENS), expected
    )


def make(name, config, llama_cpp, scratch):
    import gguf

    saved_config, shapes = saved_by_transformers(scratch / "saved", config)
    shapes |= published_extras(config, shapes)
    folder = tiny.write_checkpoint(scratch / "model", config, shapes)
    short, full = transformers_logits(folder, config, (tiny.SHORT, len(tiny.TOKENS)))
    arrays = {"logits": full[tiny.SAMPLED]}
    if "long_factor" in json.dumps(config):
        arrays["short_logits"] = short[tiny.SAMPLED]

    theirs = {kind: converted_by_llama_cpp(llama_cpp, folder, config, kind) for kind in ("F32", "Q8_0")}
    reader = gguf.GGUFReader(theirs["F32"])
    family = reader.fields["general.architecture"].contents()
    keys = {key: field.contents() for key, field in reader.fields.items() if key.startswith(f"{family}.")}
    # The last bits of these depend on torch's exp.
    arrays |= {
        tensor.name: np.array(tensor.data) for tensor in reader.tensors if tensor.name.endswith("ssm_a")
    }
    records = {
        "saved_config": saved_config,
        "shapes": shapes,
        "keys": {"general.architecture": family} | keys,
        "tensors": {kind: tiny.digests(path) for kind, path in theirs.items()},
    }
    arrays["records"] = np.frombuffer(json.dumps(records).encode(), np.uint8)
    np.savez_compressed(tiny.GOLDEN / f"{name}.npz", **arrays)

    if name in LLAMA_CPP_ASSUMES:
        assumed = tiny.write_checkpoint(scratch / "assumed", config | LLAMA_CPP_ASSUMES[name], shapes)
        (full,) = transformers_logits(assumed, config, [len(tiny.TOKENS)])
    error = llama_cpp_error(tiny.convert(folder), full[tiny.SAMPLED])
    print(f"{name}: llama.cpp on Stoker's file is {error:.4f} from transformers", flush=True)
    return error < LLAMA_CPP_TOLERANCE


def make_mxfp4(llama_cpp, scratch):
    """gpt-oss with packed experts, which transformers' own function unpacks."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    config = cases.CONFIGS["gpt-oss"]
    weights = tiny.with_mxfp4_experts(tiny.recorded("gpt-oss")["shapes"])
    stated = config | {"quantization_config": {"quant_method": "mxfp4"}}
    theirs = converted_by_llama_cpp(
        llama_cpp, tiny.write_weights(scratch / "packed", stated, weights), config, "Q8_0"
    )
    for name in [name.removesuffix("_blocks") for name in weights if name.endswith("_blocks")]:
        parts = (torch.from_numpy(weights.pop(f"{name}_{part}")) for part in ("blocks", "scales"))
        weights[name] = convert_moe_packed_tensors(*parts, dtype=torch.float32).numpy()
    unpacked = tiny.write_weights(scratch / "unpacked", config, weights)
    (logits,) = transformers_logits(unpacked, config, [len(tiny.TOKENS)])
    records = np.frombuffer(json.dumps({"tensors": tiny.digests(theirs)}).encode(), np.uint8)
    np.savez_compressed(tiny.GOLDEN / "gpt-oss-mxfp4.npz", logits=logits[tiny.SAMPLED], records=records)


def write_defaults():
    """For each class, the config that transformers makes of one that names nothing else."""
    from stoker.families import BY_CLASS

    lines = []
    for name in (name for name in BY_CLASS if "ForCausalLM" in name or "ForConditional" in name):
        if name.endswith("ForCausalLM"):
            config = getattr(transformers, name).config_class(architectures=[name])
            lines.append(json.dumps(json.loads(config.to_json_string())) + "\n")
    (tiny.GOLDEN / "defaults.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("llama_cpp", type=Path, help="a checkout of llama.cpp")
    parser.add_argument("cases", nargs="*", help="by default, all")
    arguments = parser.parse_args()
    sys.path[:0] = map(
        str, (arguments.llama_cpp, arguments.llama_cpp / "gguf-py", Path(__file__).parents[1] / "tests")
    )
    from families import cases, tiny

    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    write_defaults()
    wrong = []
    for name in arguments.cases or cases.CONFIGS:
        with tempfile.TemporaryDirectory() as scratch:
            if not make(name, cases.CONFIGS[name], arguments.llama_cpp, Path(scratch)):
                wrong.append(name)
            if name == "gpt-oss":
                make_mxfp4(arguments.llama_cpp, Path(scratch))
    if wrong:
        sys.exit(f"llama.cpp does not give transformers' logits on: {', '.join(wrong)}")
