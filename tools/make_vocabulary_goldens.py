"""Write tests/golden/vocabulary: small tokenizers laid out as Gemma's and Phi-3's. Stoker takes no part.

Beside each folder is what llama.cpp's converter makes of it, and how llama.cpp and `tokenizers` encode.
Run it with a Python that has torch, transformers, sentencepiece and llama_cpp:

    python tools/make_vocabulary_goldens.py path/to/llama.cpp
"""

import io
import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import llama_cpp
import sentencepiece
import tokenizers
import transformers
from make_text_goldens import TEXT

GOLDEN = Path(__file__).resolve().parent.parent / "tests" / "golden" / "vocabulary"
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
PIECES = 400
RUNS = ["\n", "\n\n", "\n\n\n", "▁▁", "▁▁▁", "▁▁▁▁"]
TAGS = ["<s>", "</s>", "<b>"]
GEMMA3_TURNS = ["<start_of_turn>", "<end_of_turn>"]
GEMMA4_MARKERS = ["<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>", '<|"|>', "<|tool>"]
GEMMA4_MARKERS += ["<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>"]
PHI_MARKERS = ["<|endoftext|>", "<|assistant|>", "<|placeholder1|>", "<|end|>", "<|user|>"]


def train(**options) -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*TEXT.splitlines()[:3], "aaaa aaaaaaa abab  ab   ba"]),
        model_writer=model,
        model_type="bpe",
        vocab_size=PIECES,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def train_gemma(symbols: list[str]) -> bytes:
    roles = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3, "eos_piece": "<eos>", "bos_piece": "<bos>"}
    return train(add_dummy_prefix=False, user_defined_symbols=[*symbols, *RUNS, *TAGS], **roles)


def as_bpe(model: bytes) -> dict:
    """Every way to make a piece from two others, in the order of the pieces."""
    oracle = sentencepiece.SentencePieceProcessor(model_proto=model)
    ids = {oracle.id_to_piece(number): number for number in range(PIECES)}
    cuts = ((piece[:at], piece[at:]) for piece in ids for at in range(len(piece) - 1, 0, -1))
    return {"vocab": ids, "merges": [(left, right) for left, right in cuts if left in ids and right in ids]}


def save(folder: Path, tokenizer, config, model: bytes | None) -> None:
    """As transformers 5 writes a tokenizer, and with a `model` also what transformers 4 kept beside it."""
    tokenizer.save_pretrained(folder)
    config.save_pretrained(folder)
    if model:
        (folder / "tokenizer.model").write_bytes(model)
        added = {number: token.__getstate__() for number, token in tokenizer.added_tokens_decoder.items()}
        path = folder / "tokenizer_config.json"
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"added_tokens_decoder": added}))
    for path in folder.glob("*.json"):
        write_json(path, json.loads(path.read_bytes()))


def gemma3(folder: Path) -> list[str]:
    model = train_gemma(["<unused0>", *GEMMA3_TURNS])
    tokenizer = transformers.GemmaTokenizer(**as_bpe(model), mask_token=None, add_bos_token=True)
    tokenizer.add_tokens(
        [tokenizers.AddedToken(text, normalized=False) for text in ["<unused0>", *RUNS, *TAGS]]
    )
    tokenizer.add_tokens([*GEMMA3_TURNS, "<image_soft_token>"], special_tokens=True)
    config = transformers.Gemma3TextConfig(architectures=["Gemma3ForCausalLM"], vocab_size=PIECES, **SIZES)
    save(folder, tokenizer, config, model)
    return [*GEMMA3_TURNS, *TAGS]


def gemma4(folder: Path) -> list[str]:
    tokenizer = transformers.GemmaTokenizer(**as_bpe(train_gemma(GEMMA4_MARKERS)), mask_token=None)
    tokenizer.add_special_tokens({"extra_special_tokens": GEMMA4_MARKERS})
    config = transformers.Gemma4TextConfig(architectures=["Gemma4ForCausalLM"], vocab_size=PIECES, **SIZES)
    save(folder, tokenizer, config, None)
    return [*GEMMA4_MARKERS, *TAGS]


def phi3(folder: Path) -> list[str]:
    model = train()
    tokenizer = transformers.LlamaTokenizer(**as_bpe(model), legacy=True, add_bos_token=False)
    markers = [
        tokenizers.AddedToken(text, rstrip=text != "<|endoftext|>", normalized=False, special=True)
        for text in PHI_MARKERS
    ]
    tokenizer.add_tokens(markers, special_tokens=True)
    tokenizer.eos_token = "<|endoftext|>"
    ids = {"eos_token_id": PIECES, "pad_token_id": PIECES}
    config = transformers.Phi3Config(
        architectures=["Phi3ForCausalLM"], vocab_size=PIECES + 16, **ids, **SIZES
    )
    save(folder, tokenizer, config, model)
    return [*PHI_MARKERS, "<s>"]


def expectations(llama: Path, folder: Path, markers: list[str]) -> dict:
    chance = random.Random(3)
    words = [*"aaab  \n\n\t", "   ", "world", "猫", "\u00e9"]
    plain = [TEXT, " Hello", *("".join(chance.choices(words, k=14)) for _ in range(8))]
    marked = ["".join(f"{marker} \n a{marker}b" for marker in markers)]
    marked += ["".join(chance.choices(words + markers, k=14)) for _ in range(8)]
    library = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "vocabulary.gguf"
        options = ["--vocab-only", "--model-name", folder.name, "--outfile", path]
        subprocess.run([sys.executable, llama / "convert_hf_to_gguf.py", folder, *options], check=True)
        fields = gguf.GGUFReader(path).fields
        model = llama_cpp.Llama(str(path), vocab_only=True, verbose=False)
        vocabulary = llama_cpp.llama_model_get_vocab(model.model)
        return {
            "vocabulary": {
                key.removeprefix("tokenizer.ggml."): field.contents()
                for key, field in fields.items()
                if key.startswith("tokenizer.ggml.")
            },
            "llama.cpp": [[text, model.tokenize(text.encode(), True, True)] for text in plain + marked],
            "tokenizers": [[text, library.encode(text, add_special_tokens=False).ids] for text in plain],
            "pieces": [model.detokenize([n], special=True).hex() for n in range(PIECES)],
            "ends": [n for n in range(model.n_vocab()) if llama_cpp.llama_vocab_is_eog(vocabulary, n)],
        }


def write_json(path: Path, content: dict) -> None:
    path.write_text(json.dumps(content, ensure_ascii=False, separators=(",", ":")) + "\n", encoding="utf-8")


def main(llama: str) -> None:
    for make in (gemma3, gemma4, phi3):
        folder = GOLDEN / make.__name__
        shutil.rmtree(folder, ignore_errors=True)
        write_json(folder.with_suffix(".json"), expectations(Path(llama), folder, make(folder)))


if __name__ == "__main__":
    main(*sys.argv[1:])
