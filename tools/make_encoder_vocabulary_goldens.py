"""Write tests/golden/encoder_vocabulary: small WordPiece and Unigram tokenizers, and transformers' ids.

Stoker takes no part. Run it with a Python that has transformers and sentencepiece:

    python tools/make_encoder_vocabulary_goldens.py
"""

import contextlib
import io
import json
import shutil
import tempfile
import unicodedata
from pathlib import Path

import sentencepiece
import transformers

GOLDEN = Path(__file__).resolve().parent.parent / "tests" / "golden" / "encoder_vocabulary"
PUBLISHED = ("sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2")
KNOWN = [
    "The stoker feeds the boiler, and the Boiler doesn't mind: 3.14 tons (or more) of coal!",
    "今天的天气很好，我们去公园。 ガラスのコップ",
    "오늘은 날씨가 좋습니다",
    "आज मौसम अच्छा है। कृपया बैठिए",
    "الطَّقس جميل اليوم",
    "วันนี้อากาศดีมาก น้ำเย็น",
    "Café naïve cafe\u0301 İstanbul ΟΔΟΣ Straße",
    "[SEP] [CLS] [UNK] </s> <s> <unk> <mask> ##ing # / 0 3",
]
TEXTS = [
    *KNOWN,
    "",
    " ",
    "  the  boiler \t\r\n coal  ",
    "the\u00a0coal\u3000the\u2028coal\u0085the\u200bcoal\ufeff \u0301the \u0340\u0301",
    "\x01the\x00co\x7fal\ufffd \x0b\x1c the",
    "coal😀😀 👩\u200d🚀 🇳🇴the 𠀀豈",
    "ﬁne ①ｃｏａｌ… \u2581the\u2581\u2581coal\u2581",
    "o" * 100 + " " + "o" * 101 + " " + "coal" * 26,
    "FireBox fireboxes, c++ and C++, hot  water or hot water",
]
PAIRS = [(0, 6), (6, 0), (0, 0), (2, 1), (8, 0), (0, 8), (8, 8)]  # indexes of TEXTS
LIMITS = (7, 16, 33, 512)
REPLACEMENTS = {"ﬁ": "fi", "①": "1", "…": "...", "，": ",", "e\u0301": "é", "\u0340": "\u0300", "\x01": ""}
REPLACEMENTS |= dict.fromkeys("\t\n\r\u00a0\u200b\u2581\ufeff", " ") | dict(
    zip("ｃｏａｌ", "coal", strict=True)
)


def word_list() -> dict[str, int]:
    text = " ".join(KNOWN)
    text += " " + unicodedata.normalize("NFD", text.lower())
    letters = sorted(set(text) - {" "} | {"\u2581"})
    words = ["the", "The", "boil", "##er", "stok", "coal", "##al", "cafe", "Café", "##oo", "天气", "##ing"]
    tokens = ["[PAD]", "[unused0]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *words]
    return {token: number for number, token in enumerate(tokens + [f"##{letter}" for letter in letters])}


def unigram_model() -> bytes:
    model = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        rules = Path("rules.tsv")  # The model records this path.
        rules.write_text("".join(f"{codes(old)}\t{codes(new)}\n" for old, new in REPLACEMENTS.items()))
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*KNOWN, *KNOWN[:2], "the coal boiler oooo"]),
            model_writer=model,
            vocab_size=200,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_tsv=str(rules),
            minloglevel=2,
        )
    return model.getvalue()


def codes(text: str) -> str:
    return " ".join(f"{ord(character):X}" for character in text)


def cases(tokenizer) -> dict:
    def framed(limit, *texts):
        batch = [[text] for text in texts]  # Outside a batch, an empty second text counts as none.
        found = tokenizer(*batch, truncation=True, max_length=limit, return_token_type_ids=True)
        ids = found["input_ids"][0]
        return [ids, sum(found["token_type_ids"][0]), len(tokenizer(*batch)["input_ids"][0]) - len(ids)]

    return {
        "ids": [tokenizer(text)["input_ids"] for text in TEXTS],
        # Each is the ids, how many at the end have the second type, and how many were cut.
        "singles": [[0, limit, *framed(limit, TEXTS[0])] for limit in LIMITS],
        "pairs": [[a, b, limit, *framed(limit, TEXTS[a], TEXTS[b])] for a, b in PAIRS for limit in LIMITS],
    }


def save(name: str, tokenizer) -> dict:
    tokenizer.save_pretrained(GOLDEN / name)
    path = GOLDEN / name / "tokenizer.json"
    write(path, json.loads(path.read_bytes()))
    return cases(transformers.AutoTokenizer.from_pretrained(GOLDEN / name))


def write(path: Path, values: dict) -> None:
    path.write_text(json.dumps(values, separators=(",", ":")) + "\n")


def main() -> None:
    shutil.rmtree(GOLDEN, ignore_errors=True)
    GOLDEN.mkdir()
    expected = {"texts": TEXTS, "uncased": save("uncased", transformers.BertTokenizer(word_list()))}
    cased = transformers.BertTokenizer(word_list(), do_lower_case=False, tokenize_chinese_chars=False)
    expected["cased"] = save("cased", cased)
    added = transformers.BertTokenizer(word_list(), strip_accents=False)
    added.add_tokens(["FireBox", "c++", "hot water"])
    expected["added"] = save("added", added)

    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "sentencepiece.bpe.model"
        model.write_bytes(unigram_model())
        unigram = transformers.XLMRobertaTokenizer.from_pretrained(scratch)
        expected["unigram"] = save("unigram", unigram)
        shutil.copy(model, GOLDEN / "unigram")
        unigram.add_tokens(["FireBox", "c++"])
        expected["unigram_added"] = save("unigram_added", unigram)

    first, second = (cases(transformers.AutoTokenizer.from_pretrained(name)) for name in PUBLISHED)
    if first != second:
        raise SystemExit("The default models no longer share a tokenizer.")
    write(GOLDEN / "expected.json", expected | {"published": first})


if __name__ == "__main__":
    main()
