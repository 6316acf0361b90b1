"""Multiple-choice questions, from the layouts that people and benchmarks keep them in."""

import ast
import contextlib
import itertools
import json
import re
import string
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import InputError, warn
from stoker.measure.evaluation.records import (
    ANSWER_NAMES,
    CHOICES_NAMES,
    QUESTION_NAMES,
    Record,
    read_records,
)

LETTERS = string.ascii_uppercase
ANSWER_KINDS = {
    "letter": "a letter",
    "from-0": "an index from 0",
    "from-1": "an index from 1",
    "text": "a choice's text",
}
_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")
_PASSAGE_NAMES = ("passage", "context", "article")
_CHOICE_COLUMN = re.compile(
    r"(?:option|choice|answer|选项|選項)?([a-z])|(?:option|choice|选项|選項)([0-9]{1,2})"
)
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_LETTER = re.compile(r"(?s)\(?([A-Za-z])(?:[.):、]\s*(.*))?")


@dataclass(frozen=True)
class Question:
    place: str
    text: str
    choices: tuple[str, ...]
    answer: int


def read_questions(path: Path, answers: str | None = None) -> list[Question]:
    """From a file or a folder of them. `answers` is one of `ANSWER_KINDS`, or else each file shows it."""
    if answers is not None and answers not in ANSWER_KINDS:
        raise InputError(f"--answers must be one of {', '.join(ANSWER_KINDS)}, not {answers!r}.")
    if path.is_dir():
        files = sorted(f for f in path.glob("[!.]*") if f.suffix.lower() in _SUFFIXES and f.is_file())
        if not files:
            raise InputError(f"{path} holds no file that ends in {', '.join(_SUFFIXES)}.")
        return [question for file in files for question in read_questions(file, answers)]
    rows = [_Row(record) for record in read_records(path)]
    if not rows:
        raise InputError(f"{path.name} holds no questions.")
    kind = answers or _answer_kind(rows, path.name)
    return [row.question(kind) for row in rows]


def _answer_kind(rows: list["_Row"], name: str) -> str:
    """The one that explains the most rows. If several explain all, they must agree, or the layout say."""
    explained = Counter(kind for row in rows for kind in row.readings)
    whole = [kind for kind in ANSWER_KINDS if explained[kind] == len(rows)]
    for row in rows:
        if len({row.readings[kind] for kind in whole}) > 1:
            if "from-0" in whole and all(each.is_like_mmlu for each in rows):
                others = " or ".join(f"--answers {kind}" for kind in whole if kind != "from-0")
                message = f"{name}: answers are read as indices from 0, as in MMLU, though no row settles it."
                warn(f"{message} If that is wrong, add {others}.")
                return "from-0"
            raise row.record.wrong(
                f"the answer {row.answer!r} could be {' or '.join(ANSWER_KINDS[kind] for kind in whole)}, "
                f"and no row settles it. Add {' or '.join(f'--answers {kind}' for kind in whole)}."
            )
    return max(ANSWER_KINDS, key=explained.__getitem__)


class _Row:
    def __init__(self, record: Record) -> None:
        self.record = record
        question = self._text(self._field(QUESTION_NAMES))
        if not question:
            raise record.wrong("there is no question. It belongs under the name 'question'.")
        self.text = "\n".join(filter(None, (self._text(self._field(_PASSAGE_NAMES)), question)))
        labels, choices = self._choices()
        given = [self._text(choice) for choice in choices]
        while given and not given[-1]:
            given.pop()
        if not 2 <= len(given) <= len(LETTERS):
            raise record.wrong(
                f"a question needs 2 to {len(LETTERS)} choices, under 'choices' or A, B and so on. "
                f"This has {len(given)}."
            )
        self.choices = _without_letters(given)
        self.answer = self._text(self._field(ANSWER_NAMES))
        if not self.answer:
            raise record.wrong("there is no answer. It belongs under the name 'answer'.")
        self.readings = self._readings([self._text(label) for label in labels], given)

    @property
    def is_like_mmlu(self) -> bool:
        """As Hugging Face keeps it: a JSON list of choices, and a JSON number for the answer."""
        fields = self.record.fields
        return isinstance(fields.get("choices"), list) and type(fields.get("answer")) is int

    def question(self, kind: str) -> Question:
        if kind not in self.readings:
            raise self.record.wrong(
                f"the answer {self.answer[:40]!r}, read as {ANSWER_KINDS[kind]}, "
                f"does not name one of the {len(self.choices)} choices."
            )
        return Question(self.record.place, self.text, self.choices, self.readings[kind])

    def _field(self, names: tuple[str, ...]) -> object:
        return next(
            (value for name in names if (value := self.record.fields.get(name)) not in (None, "")), None
        )

    def _text(self, value: object) -> str:
        if isinstance(value, list | dict):
            raise self.record.wrong(f"there should be one text or number in place of {value!r:.40}.")
        text = "" if value is None else unicodedata.normalize("NFC", str(value))
        text = text.replace("\r\n", "\n").replace("\xa0", " ").strip()
        if re.search("[\ud800-\udfff]", text):
            raise self.record.wrong("the text is not valid Unicode: it has a lone surrogate.")
        return text

    def _choices(self) -> tuple[list[object], list[object]]:
        """With their labels, if they have their own."""
        listed = self._field(CHOICES_NAMES)
        match _parsed_list(listed) if isinstance(listed, str) else listed:
            case {"text": list(texts), "label": list(labels)}:
                return labels, texts
            case dict(labelled):
                return list(labelled), list(labelled.values())
            case list(items) if items and all(isinstance(item, dict) and "text" in item for item in items):
                return [item.get("label") for item in items], [item["text"] for item in items]
            case list(items):
                return [], items
        columns = {
            int(found[2]) if found[2] else LETTERS.index(found[1].upper()): value
            for name, value in self.record.fields.items()
            if (found := _CHOICE_COLUMN.fullmatch(name))
        }
        places = list(itertools.takewhile(columns.__contains__, itertools.count(int(0 not in columns))))
        if places and places[-1] + 2 in columns:
            raise self.record.wrong("the columns of choices skip a letter or a number.")
        return [], [columns[place] for place in places]

    def _readings(self, labels: list[str], given: list[str]) -> dict[str, int]:
        """The choice that the answer names, for each kind of answer that it can be."""
        answer, readings = unicodedata.normalize("NFKC", self.answer), {}
        if answer in labels:
            readings["letter"] = labels.index(answer)
        elif letter := _LETTER.fullmatch(answer):
            index = LETTERS.index(letter[1].upper())
            if not letter[2] or [_folded(letter[2])] == list(map(_folded, self.choices[index : index + 1])):
                readings["letter"] = index
        elif number := re.fullmatch(r"([0-9]{1,2})(?:[.,]0+)?", answer):
            readings = {"from-0": int(number[1]), "from-1": int(number[1]) - 1}
        for same in (str, _folded):  # case may be all that tells two choices apart
            spellings = [*map(same, given), *map(same, self.choices)]
            if same(self.answer) in spellings:
                readings["text"] = spellings.index(same(self.answer)) % len(given)
                break
        return {kind: index for kind, index in readings.items() if 0 <= index < len(given) and given[index]}


def _parsed_list(text: str) -> object:
    """A list in a cell, as JSON or as Python prints it. NumPy leaves out the commas."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    with contextlib.suppress(ValueError, SyntaxError):
        if re.fullmatch(r"\[[\s,]*\]", _QUOTED.sub("", text)):
            return [ast.literal_eval(item) for item in _QUOTED.findall(text)]
    return None


def _without_letters(choices: list[str]) -> tuple[str, ...]:
    """The prompt puts its own letters before them."""
    found = [
        re.fullmatch(rf"(?s)[(（]?{a}[.):、．）：]\s*(.+)", c) for a, c in zip(LETTERS, choices, strict=False)
    ]
    return tuple(match[1] for match in found if match) if all(found) else tuple(choices)


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
