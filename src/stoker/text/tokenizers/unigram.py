"""SentencePiece's Unigram, as in XLM-RoBERTa: each word is spelt with the tokens whose scores sum highest."""

import numpy as np
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from stoker.files.metadata import Metadata
from stoker.text.tokenizers.charsmap import read_charsmap
from stoker.text.tokenizers.vocabulary import Kind, Vocabulary
from stoker.text.tokenizers.wordwise import SPACE, Wordwise, add_tokens


class Unigram:
    adds_bos = False

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        self.adds_space = metadata.flag("tokenizer.ggml.add_space_prefix", True)
        self._tokens = vocabulary.tokens
        pipeline = tokenizers.Tokenizer(_model(metadata, vocabulary))
        charsmap = read_charsmap(metadata, vocabulary)
        steps: list[normalizers.Normalizer] = [charsmap] if charsmap else []
        splits: list[pre_tokenizers.PreTokenizer] = []
        if squeezes := metadata.flag("tokenizer.ggml.remove_extra_whitespaces", True):
            if self.adds_space:
                splits.append(pre_tokenizers.WhitespaceSplit())
            else:
                steps += [normalizers.Strip(), normalizers.Replace(tokenizers.Regex(r"\s+"), " ")]
        splits.append(pre_tokenizers.Metaspace(SPACE, "always" if self.adds_space else "never"))
        pipeline.normalizer = normalizers.Sequence(steps)
        pipeline.pre_tokenizer = pre_tokenizers.Sequence(splits)
        words = add_tokens(pipeline, vocabulary.of_kind(Kind.USER_DEFINED))
        ends_lines = squeezes and pipeline.normalizer.normalize_str("\n").isspace()
        self._words = Wordwise(pipeline, words if self.adds_space else None, " \n" if ends_lines else " ")

    def encode(self, text: str) -> list[int]:
        return self._words.encode(text)

    def piece(self, token: int) -> bytes:
        return self._tokens[token].replace(SPACE, " ").encode()


def _model(metadata: Metadata, vocabulary: Vocabulary) -> models.Unigram:
    unknown = vocabulary.unknown
    if unknown is None:
        raise vocabulary.damaged("tokenizer.ggml.unknown_token_id is missing")
    scores = vocabulary.read_scores(metadata)
    if not np.isfinite(scores).all():
        raise vocabulary.damaged("tokenizer.ggml.scores holds an infinity")
    pieces = list(zip(vocabulary.tokens, scores.tolist(), strict=True))
    # An unknown character scores below the worst token, so the scores that converters make up must go.
    for text, token in vocabulary.of_kind(Kind.USER_DEFINED).items():
        pieces[token] = (text, 0.0)
    for token in (unknown, *vocabulary.reserved_ids.values()):
        pieces[token] = (f" {token}", 0.0)  # No word holds a space, so no text can spell these.
    return models.Unigram(pieces, unknown, False)
