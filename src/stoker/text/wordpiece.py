"""BERT's WordPiece: each word is spelt with the longest tokens that fit, from the left.

GGUF marks a token that starts a word with U+2581, where BERT marks the others with "##".
"""

import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from stoker.files.metadata import Metadata
from stoker.text.vocabulary import Kind, Vocabulary
from stoker.text.wordwise import SPACE, Wordwise

LONGEST_WORD = 100  # A longer one is unknown.
_UNKNOWN = " "  # No word holds a space.


class WordPiece:
    adds_bos = adds_space = True

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        for role, token in {
            "bos": vocabulary.bos,
            "seperator": vocabulary.eos,
            "unknown": vocabulary.unknown,
        }.items():
            if token is None:
                raise vocabulary.damaged(f"tokenizer.ggml.{role}_token_id is missing")
        self._tokens = vocabulary.tokens
        added = {
            text.removeprefix(SPACE): token for text, token in vocabulary.of_kind(Kind.USER_DEFINED).items()
        }
        ids = {_bert_spelling(text): token for text, token in vocabulary.text_ids.items()}
        longest = metadata.integer("tokenizer.ggml.max_word_length", LONGEST_WORD, low=1, high=1000)
        pipeline = tokenizers.Tokenizer(
            models.WordPiece(
                ids | added | {_UNKNOWN: vocabulary.unknown},
                unk_token=_UNKNOWN,
                max_input_chars_per_word=longest,
            )
        )
        lowercase = metadata.flag("tokenizer.ggml.normalizer.lowercase", True)
        pipeline.normalizer = normalizers.BertNormalizer(
            clean_text=True,
            handle_chinese_chars=metadata.flag("tokenizer.ggml.normalizer.chinese_chars", True),
            strip_accents=metadata.flag("tokenizer.ggml.normalizer.strip_accents", lowercase),
            lowercase=lowercase,
        )
        pipeline.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        self._words = Wordwise(pipeline, added)

    def encode(self, text: str) -> list[int]:
        return self._words.encode(text)

    def piece(self, token: int) -> bytes:
        text = self._tokens[token]
        return (" " + text[1:] if _starts_word(text) else text).encode()


def _starts_word(text: str) -> bool:
    return text.startswith(SPACE) and text != SPACE


def _bert_spelling(text: str) -> str:
    return text[1:] if _starts_word(text) else "##" + text
