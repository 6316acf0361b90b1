"""BERT's WordPiece: each word is spelt with the longest tokens that fit, from the left.

GGUF marks a token that starts a word with U+2581, where BERT marks the others with "##".
"""

import re
import string

import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from stoker.files.metadata import Metadata
from stoker.text.tokenizers.vocabulary import Kind, Vocabulary
from stoker.text.tokenizers.wordwise import SPACE, Wordwise, add_tokens

USUAL_WORD_LENGTH, MAX_WORD_LENGTH = 100, 1000  # A longer word is unknown.
_UNKNOWN = " "  # No word holds a space.
# The commonest of the characters that end a word. The library knows the others.
_BLANKS, _PUNCTUATION, _CHINESE = r" \t\n\r", re.escape(string.punctuation), r"\u4e00-\u9fff"


class WordPiece:
    adds_bos = adds_space = True

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        self._tokens = vocabulary.tokens
        added = {_unmarked(text): token for text, token in vocabulary.of_kind(Kind.USER_DEFINED).items()}
        pipeline = tokenizers.Tokenizer(_model(metadata, vocabulary, added))
        key = "tokenizer.ggml.normalizer.lowercase"  # older files lack it
        lowercase = metadata.flag(key, key in metadata or not _is_cased(vocabulary))
        splits_chinese = metadata.flag("tokenizer.ggml.normalizer.chinese_chars", True)
        pipeline.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=splits_chinese,
            strip_accents=metadata.flag("tokenizer.ggml.normalizer.strip_accents", lowercase),
            lowercase=lowercase,
        )
        pipeline.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        if added:  # They may hold punctuation, or even spaces.
            self._words = Wordwise(pipeline, add_tokens(pipeline, added), " ")
        else:
            alone = _PUNCTUATION + _CHINESE * splits_chinese
            self._words = Wordwise(pipeline, re.compile(f"[^{_BLANKS}{alone}]+|[{alone}]"), _BLANKS + alone)

    def encode(self, text: str) -> list[int]:
        return self._words.encode(text)

    def piece(self, token: int) -> bytes:
        text = self._tokens[token]
        return (" " * _starts_word(text) + _unmarked(text)).encode()


def _model(metadata: Metadata, vocabulary: Vocabulary, added: dict[str, int]) -> models.WordPiece:
    for role, token in {"bos": vocabulary.bos, "seperator": vocabulary.eos}.items():
        if token is None:
            raise vocabulary.damaged(f"tokenizer.ggml.{role}_token_id is missing")
    if vocabulary.unknown is None:
        raise vocabulary.damaged("tokenizer.ggml.unknown_token_id is missing")
    ids = {
        text[1:] if _starts_word(text) else "##" + text: token for text, token in vocabulary.text_ids.items()
    }
    starts = [text for text in ids if not text.startswith("##")]
    # llama.cpp's converter marks any BERT model's tokens, also those of a Unigram vocabulary.
    if 20 * sum(map(_starts_word, starts)) >= len(starts):
        raise vocabulary.damaged(
            "it is called 'bert', but its tokens are not WordPiece's. Convert the model again"
        )
    longest = metadata.integer(
        "tokenizer.ggml.max_word_length", USUAL_WORD_LENGTH, low=1, high=MAX_WORD_LENGTH
    )
    return models.WordPiece(
        ids | added | {_UNKNOWN: vocabulary.unknown}, unk_token=_UNKNOWN, max_input_chars_per_word=longest
    )


def _is_cased(vocabulary: Vocabulary) -> bool:
    """By its capitalised words. An uncased one may hold a few, and markers such as [CLS] or <S>."""
    words = [word for word in map(_unmarked, vocabulary.of_kind(Kind.NORMAL)) if word.isalpha()]
    return 100 * sum(word != word.lower() for word in words) > len(words)


def _starts_word(text: str) -> bool:
    return text.startswith(SPACE) and text != SPACE


def _unmarked(text: str) -> str:
    return text[1:] if _starts_word(text) else text
