"""Puts multiple-choice questions to a model, with no examples and no chat template."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stoker.api.evaluation.questions import LETTERS, Question
from stoker.engine.engine import Advance, Engine
from stoker.errors import UnsupportedError
from stoker.text.tokenizer import Tokenizer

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
    endings = [tokenizer.encode(f"Answer: {letter}") for letter in LETTERS[:most]]
    letters = [ending[-1] for ending in endings]
    if len(set(letters)) < most or any(ending[:-1] != endings[0][:-1] for ending in endings):
        raise UnsupportedError(f"{name} has no single token for each letter, so it cannot answer with one.")
    return [
        Prompt(tokenizer.with_bos(tokenizer.encode(f"{prompt_text(q)} A")[:-1]), letters[: len(q.choices)])
        for q in questions
    ]


def choose(engine: Engine, prompt: Prompt) -> int:
    """The choice whose letter is likeliest."""
    with engine.stream() as stream:
        for start, chunk in engine.chunks(prompt.tokens):
            is_last = start + len(chunk) == len(prompt.tokens)
            (logits,) = engine.step([Advance(stream, chunk, int(is_last))])
    return int(np.argmax(engine.finite(logits)[0, prompt.letters]))
