"""Make tests/golden/convert: tiny checkpoints, and what llama.cpp's converter makes of them.

Run it with a Python that has torch, transformers and sentencepiece:

    python tools/make_convert_goldens.py path/to/llama.cpp tests/golden/convert
"""

import argparse
import hashlib
import io
import json
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import sentencepiece
import torch
import transformers
from huggingface_hub import snapshot_download
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

PUBLISHED_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CORPUS = [
    "The stoker keeps the fire burning, and the engine turns through the night.",
    "Why is the sky blue? The air scatters the shorter waves of light the most.",
    "In 1815 there were 12 engines; in 1850 there were more than 3400 of them.",
] * 4
LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEMPLATE = "{% for message in messages %}\n{{ message.role }} → {{ message.content }}\n{% endfor %}"
SHAPE = {"hidden_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 1}


def save_model(folder, dtype, shard_size="1GB", **settings):
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SHAPE | settings))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.2)  # norms and biases too, which start out constant
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)


def byte_level_tokenizer(splits, **options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splits)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=280, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def edit_json(path, remove=(), **changes):
    values = {key: value for key, value in json.loads(path.read_text()).items() if key not in remove}
    path.write_text(json.dumps(values | changes, indent=2) + "\n")


def make_llama3(folder):
    """BF16 in shards, its own head size, Llama 3's scaling, three endings and spare embeddings."""
    scaling = {"factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    rope = {"rope_type": "llama3", "rope_theta": 500000.0, "original_max_position_embeddings": 8192}
    save_model(
        folder,
        torch.bfloat16,
        shard_size="40KB",
        vocab_size=288,
        head_dim=32,
        intermediate_size=64,
        max_position_embeddings=131072,
        rope_parameters=rope | scaling,
        bos_token_id=280,
        eos_token_id=[281, 282, 283],
    )
    edit_json(folder / "generation_config.json", do_sample=True, temperature=0.6, top_p=0.9, top_k=20)
    tokenizer = byte_level_tokenizer(
        [
            pre_tokenizers.Split(Regex(LLAMA3_SPLIT), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ],
        ignore_merges=True,
    )
    tokenizer.add_special_tokens(["<|begin_of_text|>", "<|end_of_text|>", "<|eom_id|>", "<|eot_id|>"])
    tokenizer.add_tokens(["<think>", "<|unmarked|>"])
    tokenizer.post_processor = processors.TemplateProcessing(
        "<|begin_of_text|> $A", special_tokens=[("<|begin_of_text|>", 280)]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<|begin_of_text|>",
        eos_token="<|eot_id|>",
        chat_template=TEMPLATE,
    ).save_pretrained(folder)


def make_llama2(folder):
    """F32, SentencePiece, biases, a width of 48, and linear scaling in the older form of config."""
    options = {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}
    save_model(folder, torch.float32, vocab_size=328, intermediate_size=48, **options)
    scaling = {"type": "linear", "factor": 4.0}
    edit_json(folder / "config.json", ("rope_parameters", "head_dim"), rope_theta=25000, rope_scaling=scaling)
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=325,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    tokenizer = transformers.LlamaTokenizer.from_pretrained(folder, add_bos_token=True)
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    tokenizer.add_tokens(["<note>"])
    tokenizer.save_pretrained(folder)
    added = {number: added_token_entry(token) for number, token in tokenizer.added_tokens_decoder.items()}
    templates = [{"name": "default", "template": TEMPLATE}, {"name": "tool_use", "template": "{{ tools }}"}]
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder=added, chat_template=templates)


def added_token_entry(token):
    return {"content": token.content, "special": token.special, "normalized": token.normalized}


def make_smollm(folder):
    """F16, tied embeddings and two layers."""
    options = {"tie_word_embeddings": True, "bos_token_id": 280, "eos_token_id": 281}
    save_model(folder, torch.float16, vocab_size=282, intermediate_size=32, num_hidden_layers=2, **options)
    tokenizer = byte_level_tokenizer(
        [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<|im_start|>", eos_token="<|im_end|>"
    ).save_pretrained(folder)
    edit_json(folder / "tokenizer_config.json", chat_template=TEMPLATE)


def convert(llama_cpp, folder, type_name, pre_tokenizer):
    """The metadata and the tensors that llama.cpp's converter writes."""
    import gguf

    # It knows a pre-tokenizer by a hash of the published vocabulary's output, so it has to be told.
    told = mock.patch("conversion.base.TextModel.get_vocab_base_pre", return_value=pre_tokenizer)
    with tempfile.TemporaryDirectory() as scratch, told:
        output = Path(scratch, "model.gguf")
        sys.argv[1:] = [str(folder), "--outtype", type_name.lower(), "--outfile", str(output)]
        runpy.run_path(str(llama_cpp / "convert_hf_to_gguf.py"), run_name="__main__")
        reader = gguf.GGUFReader(output)
        metadata = {key: field.contents() for key, field in reader.fields.items() if key[:5] != "GGUF."}
        tensors = {}
        for tensor in reader.tensors:
            content = hashlib.sha256(tensor.data.tobytes()).hexdigest()[:16]
            if tensor.name == "rope_freqs.weight":  # its last bits depend on torch's pow
                content = tensor.data.tolist()
            tensors[tensor.name] = [tensor.tensor_type.name, tensor.shape[::-1].tolist(), content]
    return metadata, tensors


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("llama_cpp", type=Path, help="a checkout of llama.cpp")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    sys.path[:0] = [str(arguments.llama_cpp), str(arguments.llama_cpp / "gguf-py")]
    for name, make, pre_tokenizer in (
        ("llama3", make_llama3, "llama-bpe"),
        ("llama2", make_llama2, None),
        ("smollm", make_smollm, "smollm"),
    ):
        folder = arguments.output / name
        shutil.rmtree(folder, ignore_errors=True)
        make(folder)
        expected = {"tensors": {}}
        for type_name in ("F32", "BF16", "F16", "Q8_0"):
            converted = convert(arguments.llama_cpp, folder, type_name, pre_tokenizer)
            expected["metadata"], expected["tensors"][type_name] = converted
        (arguments.output / f"{name}.json").write_text(json.dumps(expected) + "\n")

    published = snapshot_download(PUBLISHED_MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    metadata, tensors = convert(arguments.llama_cpp, published, "F16", "smollm")
    vocabulary = [metadata[f"tokenizer.ggml.{key}"] for key in ("tokens", "token_type", "merges")]
    digests = {
        name: hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
        for name, value in (("tensors", tensors), ("vocabulary", vocabulary))
    }
    (arguments.output / "published.json").write_text(json.dumps(digests, indent=2) + "\n")


if __name__ == "__main__":
    main()
