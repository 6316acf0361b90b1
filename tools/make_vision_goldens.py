"""Write tests/golden/vision: images, tiny models that see, and what transformers makes of them.

Stoker takes no part. Run it with a Python that has torch, transformers, Pillow and gguf:

    python tools/make_vision_goldens.py tiny path/to/llama.cpp
    python tools/make_vision_goldens.py ollama path/to/the/ollama/program
    python tools/make_vision_goldens.py smolvlm
"""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tokenizers
import torch
import transformers as hf
from PIL import Image, ImageDraw
from safetensors.torch import load_file, save_file

GOLDEN = Path(__file__).resolve().parent.parent / "tests" / "golden" / "vision"
# The size of each, and the words on it.
IMAGES = {
    "banner": ((1200, 160), "OPEN AT NINE"),
    "strip": ((90, 700), "7"),
    "wide": ((801, 333), "STOP"),
    "tall": ((301, 640), "EXIT"),
    "screen": ((960, 540), "Save changes?"),
    "page": ((595, 842), "Invoice 4172"),
    "square": ((400, 400), "42"),
    "tiny": ((37, 9), ""),
    "panorama": ((3000, 700), "HARBOUR"),
    "ticket": ((520, 250), "Seat 14"),
}
QUESTIONS = ["What does it say?", "Describe the image.", "Which colours do you see?"]
TEXT = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
TEXT |= {"head_dim": 16, "num_hidden_layers": 4, "vocab_size": 320, "max_position_embeddings": 2048}
TOWER = {"hidden_size": 32, "intermediate_size": 40, "num_attention_heads": 2, "num_hidden_layers": 2}
TEMPLATE = (
    "{% for message in messages %}<turn>{{ message.role }}\n{% if message.content is string %}"
    "{{ message.content }}{% else %}{% for part in message.content %}{% if part.type == 'image' %}IMAGE"
    "{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}<eos>{% endfor %}<turn>assistant\n"
)
CONVERSATION = [
    ("user", ["wide", "What is it?"]),
    ("assistant", ["A sign."]),
    ("user", ["And", "strip", "ticket", "these?"]),
]


def drawn(name):
    (width, height), words = IMAGES[name]
    chance, image = random.Random(name), Image.new("RGB", (width, height), "ivory")
    pen, side = ImageDraw.Draw(image), min(width, height)
    for shape in (pen.ellipse, pen.rectangle) * 2:
        x, y = chance.randrange(width), chance.randrange(height)
        colour = chance.choice(["red", "gold", "green", "skyblue", "orange"])
        shape((x - side // 4, y - side // 4, x + side // 4, y + side // 4), colour)
    size = min(side // 2, 3 * width // (2 * len(words) + 2))
    pen.text((width / 2, height / 2), words, "black", anchor="mm", font_size=size)
    return image.quantize(16)


def messages_of(turns):
    def part(word):
        if word not in IMAGES:
            return {"type": "text", "text": word}
        return {"type": "image", "image": Image.open(GOLDEN / f"{word}.png").convert("RGB")}

    return [{"role": role, "content": list(map(part, words))} for role, words in turns]


def answered(model, processor, turns, count):
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
    inputs = processor.apply_chat_template(messages_of(turns), **options)
    made = model.generate(
        **inputs, max_new_tokens=count, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    length = inputs["input_ids"].shape[1]
    tokens = made.sequences[0, length:].tolist()
    logprobs = [
        round(float(row[0].log_softmax(-1)[x]), 5) for row, x in zip(made.logits, tokens, strict=True)
    ]
    return {"turns": turns, "prompt_tokens": length, "tokens": tokens, "logprobs": logprobs}


def tokenizer_with(*more, **named):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    pieces = ["<pad>", *alphabet, "ĊĊ"]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({x: n for n, x in enumerate(pieces)}, [("Ċ", "Ċ")]))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    inner.add_special_tokens(["<pad>", "<eos>", "<turn>", *more, *named.values()])
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token="<eos>", pad_token="<pad>", extra_special_tokens=named
    )


def gemma3():
    marks = {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image_soft_token>",
    }
    tokenizer = tokenizer_with(**marks)
    text = TEXT | {"sliding_window": 70, "layer_types": ["sliding_attention", "full_attention"] * 2}
    config = hf.Gemma3Config(
        text_config=text | {"query_pre_attn_scalar": 16},
        vision_config=TOWER | {"image_size": 72, "patch_size": 4, "vision_use_head": False},
        mm_tokens_per_image=81,
        image_token_index=tokenizer.image_token_id,
    )
    images = hf.Gemma3ImageProcessorPil(size={"height": 72, "width": 72}, image_seq_length=81)
    template = TEMPLATE.replace("IMAGE", "<start_of_image>")
    return config, hf.Gemma3Processor(images, tokenizer, chat_template=template, image_seq_length=81)


def gemma4(is_large=False):
    marks = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
    tokenizer = tokenizer_with(**marks, audio_token="<|audio|>", boa_token="<|audio>", eoa_token="<audio|>")
    text = TEXT | {"sliding_window": 40, "layer_types": ["sliding_attention", "full_attention"] * 2}
    text |= {"global_head_dim": 32, "vocab_size_per_layer_input": 320, "pad_token_id": 0}
    text |= {
        "hidden_size_per_layer_input": 0 if is_large else 8,
        "num_kv_shared_layers": 0 if is_large else 2,
    }
    tower = TOWER | {
        "head_dim": 16,
        "num_key_value_heads": 2,
        "patch_size": 4,
        "position_embedding_size": 256,
    }
    config = hf.Gemma4Config(
        text_config=text | {"use_bidirectional_attention": "vision" if is_large else None},
        vision_config=tower | {"use_clipped_linears": not is_large, "standardize": is_large},
        image_token_id=tokenizer.image_token_id,
    )
    images = hf.Gemma4ImageProcessorPil(patch_size=4, max_soft_tokens=70)
    others = {
        "feature_extractor": hf.Gemma4AudioFeatureExtractor(),
        "video_processor": hf.Gemma4VideoProcessor(),
    }
    template = TEMPLATE.replace("IMAGE", "<|image|>")
    return config, hf.Gemma4Processor(
        image_processor=images, tokenizer=tokenizer, chat_template=template, **others
    )


def qwen(is_hybrid=False):
    tokenizer = tokenizer_with("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>")
    rope = {
        "rope_type": "default",
        "rope_theta": 100.0,
        "mrope_section": [4, 2, 2],
        "mrope_interleaved": True,
    }
    tower = {"hidden_size": 32, "intermediate_size": 40, "num_heads": 2, "depth": 3, "patch_size": 4}
    tower |= {"out_hidden_size": 32, "num_position_embeddings": 25}
    image = tokenizer.convert_tokens_to_ids("<|image_pad|>")
    if is_hybrid:
        text = TEXT | {"head_dim": 32, "rope_parameters": rope | {"partial_rotary_factor": 0.5}}
        text |= {f"linear_{x}_head_dim": 16 for x in ("key", "value")}
        text |= {"linear_num_key_heads": 1, "linear_num_value_heads": 2, "full_attention_interval": 2}
        config = hf.Qwen3_5Config(text_config=text, vision_config=tower, image_token_id=image)
    else:
        tower |= {"deepstack_visual_indexes": [0, 1]}
        text = TEXT | {"rope_parameters": rope}
        config = hf.Qwen3VLConfig(text_config=text, vision_config=tower, image_token_id=image)
    colours, size = [0.5] * 3, {"shortest_edge": 256, "longest_edge": 64 * 60}
    images = hf.Qwen2VLImageProcessorPil(patch_size=4, size=size, image_mean=colours, image_std=colours)
    template = TEMPLATE.replace("IMAGE", "<|vision_start|><|image_pad|><|vision_end|>")
    return config, hf.Qwen3VLProcessor(images, tokenizer, hf.Qwen3VLVideoProcessor(), chat_template=template)


def idefics3():
    places = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    tokenizer = tokenizer_with(
        "<fake_token_around_image>", "<image>", "<end_of_utterance>", "<global-img>", *places
    )
    config = hf.Idefics3Config(
        text_config=TEXT | {"model_type": "llama", "pad_token_id": 0},
        vision_config=TOWER | {"image_size": 24, "patch_size": 4},
        scale_factor=3,
        pad_token_id=0,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
    )
    images = hf.Idefics3ImageProcessorPil(size={"longest_edge": 72}, max_image_size={"longest_edge": 24})
    template = TEMPLATE.replace("IMAGE", "<image>")
    return config, hf.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=template)


TINY = {
    "idefics3": idefics3,
    "gemma3": gemma3,
    "gemma4": gemma4,
    "gemma4-large": lambda: gemma4(is_large=True),
    "qwen3vl": qwen,
    "qwen35": lambda: qwen(is_hybrid=True),
}


def randomized(model):
    """Large enough for every weight to matter, and exact as halves."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if name.endswith(("put_min", "put_max")):
            tensor.fill_(1.5 if name.endswith("max") else -1.25)
        elif tensor.ndim > 1:
            tensor.normal_(0, 0.5 if "embed" in name and "patch" not in name else tensor[0].numel() ** -0.5)
            tensor *= 30 if name.endswith("position_embedding_table") else 1
        else:
            tensor.normal_(0 if "bias" in name or "A_log" in name else 0.7, 0.2)
        tensor.copy_(tensor.half())
    return model.eval()


def write_tiny(llama_cpp):
    for name, make in TINY.items():
        (config, processor), folder = make(), GOLDEN / name
        model = randomized(hf.AutoModelForImageTextToText.from_config(config, dtype=torch.float32))
        model.generation_config.eos_token_id = processor.tokenizer.eos_token_id
        expected = answered(model, processor, CONVERSATION, 6)
        (GOLDEN / f"{name}.json").write_text(json.dumps(expected) + "\n")
        model.half().save_pretrained(folder)
        processor.save_pretrained(folder)
        if name == "gemma3":  # with the names that its publisher's checkpoints have
            weights = load_file(path := folder / "model.safetensors")
            save_file(
                {re.sub(r"^vision_tower\.", r"\g<0>vision_model.", x): w for x, w in weights.items()}, path
            )
        for path in folder.glob("*.json"):
            path.write_text(json.dumps(json.loads(path.read_text()), separators=(",", ":")) + "\n")
        converter = [sys.executable, Path(llama_cpp, "convert_hf_to_gguf.py"), folder, "--mmproj"]
        subprocess.run(
            [*converter, "--outtype", "f16", "--outfile", GOLDEN / f"{name}-mmproj.gguf"], check=True
        )


def write_ollama(program):
    """What `ollama create` makes of two of the tiny models, on a server of its own."""
    with tempfile.TemporaryDirectory() as scratch:
        own = os.environ | {"HOME": scratch, "OLLAMA_MODELS": scratch, "OLLAMA_HOST": "127.0.0.1:18555"}
        with subprocess.Popen([program, "serve"], env=own | {"OLLAMA_NO_CLOUD": "1"}) as server:
            time.sleep(3)
            for name in ("gemma3", "qwen3vl"):
                folder = shutil.copytree(GOLDEN / name, Path(scratch, name))
                images = json.loads((folder / "processor_config.json").read_text())["image_processor"]
                (folder / "preprocessor_config.json").write_text(json.dumps(images))
                (folder / "Modelfile").write_text("FROM .")
                subprocess.run([program, "create", name], cwd=folder, env=own, check=False)
                manifest = json.loads(next(Path(scratch).glob(f"manifests/*/*/{name}/latest")).read_text())
                blob = Path(scratch, "blobs", manifest["layers"][0]["digest"].replace(":", "-"))
                shutil.copy(blob, GOLDEN / f"{name}-ollama.gguf")
            server.terminate()


def write_smolvlm():
    name = "HuggingFaceTB/SmolVLM-256M-Instruct"
    model = hf.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    processor = hf.AutoProcessor.from_pretrained(name, backend="pil")
    asked = [[image, QUESTIONS[place % len(QUESTIONS)]] for place, image in enumerate(IMAGES)]
    asked.append(["banner", "panorama", "What do the two images say?"])
    with (GOLDEN / "smolvlm.jsonl").open("w") as file:
        for words in asked:
            print(json.dumps(answered(model, processor, [("user", words)], 24)), file=file, flush=True)


if __name__ == "__main__":
    GOLDEN.mkdir(exist_ok=True)
    for image in IMAGES:
        if not (GOLDEN / f"{image}.png").exists():
            drawn(image).save(GOLDEN / f"{image}.png", optimize=True)
    with torch.no_grad():
        {"tiny": write_tiny, "ollama": write_ollama, "smolvlm": write_smolvlm}[sys.argv[1]](*sys.argv[2:])
