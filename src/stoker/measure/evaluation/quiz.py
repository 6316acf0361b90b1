"""Puts multiple-choice questions to a model, with no examples and no chat template."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stoker.engine.engine import Advance, Engine
from stoker.errors import UnsupportedError
from stoker.measure.evaluation.questions import LETTERS, Question
from stoker.text.tokenizers.tokenizer import Tokenizer

_HAN = re.compile("[\u4e00-\u9fff]")


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    letters: list[int]  # the next token, for each choice


def prompt_text(question: Question) -> str:
    lines = [f"{letter}. {choice}" for letter, choice in zip(LETTERS, question.choices, strict=False)]
    # A Chinese character says about as much as four letters do.
    is_chinese = 4 * len(_HAN.findall(question.text)) > len(re.findall("[A-Za-z]", question.text))
    return "\n".join([question.text, *lines, "答案：" if is_chinese else "Answer:"])


def prompts(tokenizer: Tokenizer, questions: Sequence[Question], name: str) -> list[Prompt]:
    most = max((len(question.choices) for question in questions), default=0)
    gap, letters = _letters(tokenizer, most, name)
    return [
        Prompt(
            tokenizer.with_bos(tokenizer.encode(f"{prompt_text(q)}{gap}A")[:-1]), letters[: len(q.choices)]
        )
        for q in questions
    ]


def _letters(tokenizer: Tokenizer, count: int, name: str) -> tuple[str, list[int]]:
    """What goes before a letter, and each one's token. A small vocabulary may join a space to only some."""
    for gap in (" ", ""):
        endings = [tokenizer.encode(f"Answer:{gap}{letter}") for letter in LETTERS[:count]]
        letters = [ending[-1] for ending in endings]
        if len(set(letters)) == count and all(ending[:-1] == endings[0][:-1] for ending in endings):
            return gap, letters
    raise UnsupportedError(f"{name} has no single token for each letter, so it cannot answer with one.")


def choose(engine: Engine, prompt: Prompt) -> int:
    """The choice whose letter is likeliest."""
    with engine.stream() as stream:
        for start, chunk in engine.chunks(prompt.tokens):
            is_last = start + len(chunk) == len(prompt.tokens)
            (logits,) = engine.step([Advance(stream, chunk, int(is_last))])
    return int(np.argmax(engine.finite(logits)[0, prompt.letters]))
