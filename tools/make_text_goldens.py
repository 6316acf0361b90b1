"""Write tests/golden/text from llama.cpp, sentencepiece and transformers. Stoker takes no part.

Run it with a Python that has transformers, sentencepiece and gguf:

    python tools/make_text_goldens.py path/to/llama-tokenize
"""

import io
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import sentencepiece
import tokenizers
import transformers
from tokenizers import pre_tokenizers

GOLDEN = Path(__file__).resolve().parent.parent / "tests" / "golden" / "text"

# Every pre-tokenizer cuts this differently.
TEXT = (
    "Hello world, it's 1234567 o'clock; I'M sure they'll WAIT.\n\n  def camelCaseHTTP(x):\r\n"
    "\treturn `x`+=3.14/2 # $5 <b>!/\n/ naïve Größe 熊猫🐼在吃竹子。 한국어 Привет (a|b)   7 whole  "
)
PRETOKENIZERS = """
    gpt-2 phi-2 mpt olmo jais gigachat mellum trillion granite-docling smollm starcoder refact command-r
    codeshell exaone minerva-7b llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 dbrx smaug-bpe qwen2
    qwen35 deepseek-r1-qwen stablelm2 megrez tekken pixtral gpt-4o llama4 deepseek-llm deepseek-coder
    falcon poro-chat bloom gpt3-finnish viking default chatglm-bpe glm4 lfm2 modern-bert roberta-bpe f2llmv2
"""
CONTROLS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|user|>", "<|assistant|>", "<|system|>", "<|end|>"]
ADDED = ["<think>", "</think>"]

# Only some pre-tokenizers keep a combining mark with its word.
MARKS = "e\u0301e\u0301"

TEMPLATES = {
    "chatml": (
        "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content | trim + '<|im_end|>\\n' }}"
        "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    ),
    "built markers": (
        "{{ bos_token }}{% for m in messages %}{{ '<|' + m.role + '|>' ~ m.content ~ '<|%s|>' % 'end' }}"
        "{% endfor %}{{ '<|{}|>'.format('assistant') }}{{ ['<|', 'user', '|>'] | join }}"
        "{{ eos_token | safe }}"
    ),
    "reworked turns": (
        "{% macro turn(m) %} <|im_start|>{{ m.content }}<|im_end|>\n<|end|> {% endmacro %}"
        "{% set ns = namespace(out='') %}{% for m in messages %}{% set ns.out = ns.out + turn(m) | trim %}"
        "{% endfor %}{{ ns.out | replace('sky', '<|system|>') | indent(2) }}{{ ns.out.split('\\n')[-1] }}"
        "{{ ns.out[:12] }}{% filter lower %}<|END|>{{ messages[0].content }}{% endfilter %}"
        "{{ '<|user|>{}'.format(messages[0].content) }}{{ ('<|end|>' ~ messages[0].content).center(60) }}"
    ),
    "tools": """\
{% if tools %}
    {% for tool in tools %}
{{ tool | tojson }} {{ tool | tojson(indent=2, sort_keys=true) }}
    {% endfor %}
{% endif %}
{% for m in messages %}
    {% if m.role == 'system' %}{% continue %}{% endif %}
    {% if loop.index > 4 %}{% break %}{% endif %}
<|im_start|>{% generation %}{{ (m.content or '').split('</think>')[-1].lstrip() }}{% endgeneration %}
    {% for call in m.tool_calls %}{{ call.function.arguments | tojson }}{% endfor %}{{ m.thinking }}<|im_end|>
{% endfor %}
""",
    "filters": (
        "{{ messages | map(attribute='role') | unique | sort | join(', ') | title }}"
        "{{ messages | selectattr('role', 'eq', 'user') | list | length is odd }} {{ 2 ** 10 // 3 - 1 }}"
        "{{ range(5) | batch(2, 0) | list }} {{ [[1], [2]] | sum(start=[]) }} {{ 2.567 | round(1) }}"
        "{{ '%5s|%d' | format('a', 3) }} {{ '<' + '&' | safe }} {{ {'b': 1, 'a': none} | dictsort }}"
        "{{ 'a\\n\\nb' | indent('> ', true) }} {{ 'ab' * 2 }} {{ 'a,b,c'.rsplit(',', 1) }}"
        " {{ missing | d(7) }}"
        "{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is iterable else loop.depth }}{% endfor %}"
        "{% macro wrap() %}[{{ caller() }}]{% endmacro %}"
        "{% call wrap() %}{{ dict(a=1).get('a') }}{% endcall %}"
    ),
}
CHAT = [
    {"role": "system", "content": " Be brief. "},
    {"role": "user", "content": "Why is the sky blue? a < b"},
    {"role": "assistant", "content": "<think>Hm.</think>\n\nAir scatters 蓝光."},
    {"role": "user", "content": "Thanks!\n"},
]
TOOL_CALL = {"type": "function", "function": {"name": "stock", "arguments": {"sku": "竹子", "a": 1}}}
TOOL_CHAT = [
    {"role": "user", "content": "Any bamboo?"},
    {"role": "assistant", "content": None, "reasoning": "Look it up.", "tool_calls": [TOOL_CALL]},
    {"role": "tool", "content": "3"},
    *CHAT,
]
TOOLS = [{"type": "function", "function": {"name": "stock", "description": "查询库存 <5 & 在售"}}]


def byte_level() -> dict:
    """Merges are learnt from random cuts of the text, so a wrong word boundary changes the ids."""
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    learner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    starts = random.Random(1).choices(range(len(TEXT)), k=600)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=560, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    learner.train_from_iterator([TEXT[start : start + 2 + start % 3] for start in starts], trainer)
    model = json.loads(learner.to_str())["model"]
    words = [*sorted(model["vocab"], key=model["vocab"].get), "Ġwhole"]  # No merge makes the last.
    return {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": words + CONTROLS + ADDED,
        "token_type": [1] * len(words) + [3] * len(CONTROLS) + [4] * len(ADDED),
        "merges": [" ".join(pair) for pair in model["merges"]],
        "bos_token_id": len(words),
        "eos_token_id": len(words) + 1,
    }


def with_marks(vocabulary: dict) -> dict:
    """One more merge, of a letter and the first byte of a combining mark."""
    return vocabulary | {
        "tokens": [*vocabulary["tokens"], "eÌ"],
        "token_type": [*vocabulary["token_type"], 1],
        "merges": [*vocabulary["merges"], "e Ì"],
    }


def llama_tokenize(program: str, vocabulary: dict, text: str) -> list[int]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "vocabulary.gguf"
        writer = gguf.GGUFWriter(path, "llama")
        adders = {str: writer.add_string, int: writer.add_uint32, list: writer.add_array}
        for key, value in vocabulary.items():
            adders[type(value)](f"tokenizer.ggml.{key}", value)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        command = [program, "-m", path, "--stdin", "--ids", "--no-bos", "--no-escape", "--log-disable"]
        return json.loads(
            subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout
        )


def pretokenizer_cases(program: str, vocabulary: dict) -> list[dict]:
    names_by_ids = {}
    for name in PRETOKENIZERS.split():
        ids = llama_tokenize(program, {**vocabulary, "pre": name}, TEXT)
        names_by_ids.setdefault(tuple(ids), []).append(name)
    return [{"names": names, "ids": ids} for ids, names in names_by_ids.items()]


def sentence_piece(program: str) -> dict:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*TEXT.splitlines()[:3], "aaaa aaaaaaa abab  ab   ba"]),
        model_writer=model,
        model_type="bpe",
        vocab_size=400,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    oracle = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ids = range(oracle.get_piece_size())
    vocabulary = {
        "model": "llama",
        "tokens": [oracle.id_to_piece(token) for token in ids],
        "scores": [oracle.get_score(token) for token in ids],
        "token_type": [2, 3, 3] + [6 if oracle.is_byte(token) else 1 for token in ids[3:]],
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    chance = random.Random(2)
    texts = [TEXT, "", " ", " Hello", *("".join(chance.choices("aaab  l\n", k=20)) for _ in range(12))]
    marked = "<s>Hello</s> world<s>"
    tied = {**vocabulary, "scores": [0.0] * len(ids)}
    return {
        "vocabulary": vocabulary,
        "cases": [[text, oracle.encode(text)] for text in texts],
        "marked": [marked, llama_tokenize(program, vocabulary, marked)],
        "tied": [TEXT + "aaaaa", llama_tokenize(program, tied, TEXT + "aaaaa")],
    }


def template_cases(vocabulary: dict) -> list[dict]:
    ids = {token: index for index, token in enumerate(vocabulary["tokens"])}
    merges = [tuple(merge.split(" ")) for merge in vocabulary["merges"]]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.add_special_tokens(CONTROLS)
    backend.add_tokens(ADDED)
    oracle = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
    cases = []
    for name, source in TEMPLATES.items():
        messages, tools = (TOOL_CHAT, TOOLS) if name == "tools" else (CHAT, None)
        case = {"name": name, "source": source, "messages": messages, "tools": tools}
        cases.append(case | chat(oracle, messages, tools=tools, chat_template=source))
    return cases


def chat(oracle, messages: list[dict], **options) -> dict:
    options |= {"add_generation_prompt": True, "return_dict": False}
    return {
        "text": oracle.apply_chat_template(messages, tokenize=False, **options),
        "ids": oracle.apply_chat_template(messages, tokenize=True, **options),
    }


def smollm() -> dict:
    # AutoTokenizer would swap in GPT-2's pre-tokenizer, and lose the digit rule of tokenizer.json.
    oracle = transformers.PreTrainedTokenizerFast.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    return {
        "cases": [[text, oracle.encode(text)] for text in (TEXT, "a<|im_end|>b")],
        "missing_byte": ["a\x04b", oracle.encode("a\x04b")],
        "chat": {"messages": CHAT[1:]} | chat(oracle, CHAT[1:]),
    }


def main(program: str) -> None:
    vocabulary = byte_level()
    files = {
        "byte_level": {
            "vocabulary": vocabulary,
            "text": TEXT,
            "cases": pretokenizer_cases(program, vocabulary),
            "marks": {
                name: llama_tokenize(program, with_marks(vocabulary) | {"pre": name}, MARKS)
                for name in ("qwen2", "qwen35")
            },
        },
        "sentencepiece": sentence_piece(program),
        "templates": template_cases(vocabulary),
        "smollm": smollm(),
    }
    GOLDEN.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        text = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
        (GOLDEN / f"{name}.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
