"""The rows of a CSV or JSON Lines file, each with its line and its fields by name."""

import itertools
import json
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import InputError
from stoker.system.rows import ROWS_SAMPLED, rows_of, separated
from stoker.system.text import decoded, with_plain_line_ends

MAX_BYTES = 256 << 20
QUESTION_NAMES = ("question", "问题", "問題", "题目", "題目", "题干", "prompt", "query", "input")
CHOICES_NAMES = ("choices", "options", "选项", "選項")
ANSWER_NAMES = (
    *("answerkey", "answerlabel", "answer", "答案", "正确答案", "正確答案", "correctanswer", "correct"),
    *("correctoption", "answerindex", "answeridx", "label", "target", "gold"),
)
_OTHER_FORMATS = {
    b"PAR1": "a Parquet file",
    b"PK\3\4": "a workbook or an archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
}
_SHAPE = (
    "Without a header, a row is a question, its choices and its answer; a header has a column 'question'."
)


@dataclass(frozen=True)
class Record:
    place: str  # the file and the line, for messages
    fields: dict[str, object]  # by `plain_name`

    def wrong(self, why: str) -> InputError:
        return InputError(f"{self.place}: {why}")


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).lower()


def read_records(path: Path) -> list[Record]:
    text = _text(path)
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', text)
    return list(_json_records(path.name, text) if is_json else _csv_records(path.name, text))


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if kind := _OTHER_FORMATS.get(content[:4]):
        raise InputError(f"{path.name} is {kind}. Save it as CSV or JSON Lines.")
    return with_plain_line_ends(decoded(content, path.name, MAX_BYTES))


def _json_records(name: str, text: str) -> Iterator[Record]:
    """Objects one after another, bare or in one array."""
    start, between, decoder = re.match(r"\s*\[", text), re.compile(r"[\s,]*"), json.JSONDecoder()
    position, stop, counted, line = start.end() if start else 0, len(text.rstrip()), 0, 1
    if start and text[stop - 1] != "]":
        raise InputError(f"{name} starts an array and does not end it. Each line should be one object.")
    while (gap := between.match(text, position)) and (position := gap.end()) < stop - bool(start):
        line, counted = line + text.count("\n", counted, position), position
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            why = error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else "Too large"
            raise InputError(f"{name}, line {line}: this is not valid JSON ({why}).") from None
        if not isinstance(value, dict):
            raise InputError(f"{name}, line {line}: a question should be a JSON object.")
        yield Record(f"{name}, line {line}", {plain_name(key): item for key, item in value.items()})


def _csv_records(name: str, text: str) -> Iterator[Record]:
    text, delimiter = separated(text, _merit)
    found, open_quote = rows_of(text, delimiter)
    if open_quote:
        raise InputError(f"{name}, line {open_quote}: a quote is not closed or not doubled.")
    rows = [(f"{name}, line {line}", [cell.strip() for cell in cells]) for line, cells in found]
    start = next((index for index, (_, row) in enumerate(rows[:ROWS_SAMPLED]) if _is_header(row)), None)
    if start is None:
        yield from _headless_records(rows)
        return
    for place, row in rows[:start]:  # a title may stand there
        if sum(map(bool, row)) >= 4:
            raise InputError(f"{place} is a row of cells above the header. Move it or take it out.")
    place, header = rows[start]
    names = [plain_name(cell) for cell in header]
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{place}: two columns are named {twice[0]!r}.")
    for place, row in rows[start + 1 :]:
        if any(row[len(_trimmed(names)) :]):
            raise InputError(f"{place} has more cells than the header. Quote those that hold {delimiter!r}.")
        if row != header:  # as in files that were joined
            yield Record(place, dict(itertools.zip_longest(names, row, fillvalue="")))


def _headless_records(rows: list[tuple[str, list[str]]]) -> Iterator[Record]:
    rows = [(place, _trimmed(row)) for place, row in rows]
    usual = max((counts := Counter(len(row) for _, row in rows)), key=counts.__getitem__, default=0)
    if len(rows) > 1 and all(not row[0] or row[0].isdigit() for _, row in rows):
        raise InputError(f"{rows[0][0]}: the first column holds numbers, not questions. {_SHAPE}")
    for place, row in rows:
        if len(row) != usual or not 4 <= usual <= 2 + len(string.ascii_lowercase):
            others = f", but most rows have {usual}" * (len(row) != usual)
            raise InputError(f"{place} has {len(row)} cell{'s' * (len(row) != 1)}{others}. {_SHAPE}")
        choices: dict[str, object] = dict(zip(string.ascii_lowercase, row[1:-1], strict=False))
        yield Record(place, choices | {"question": row[0], "answer": row[-1]})


def _merit(rows: list[list[str]]) -> int:
    """A header counts most, and then each row that ends in a short answer."""
    answered = sum(len(row) >= 4 and len(row[-1]) in (1, 2) for row in rows)
    return (ROWS_SAMPLED + 1) * any(map(_is_header, rows)) + answered


def _is_header(row: list[str]) -> bool:
    """One such name alone may be a choice, in a row of data."""
    names = {plain_name(cell) for cell in row}
    has_choices = {"a", "b"} <= names or not names.isdisjoint(CHOICES_NAMES)
    return has_choices + sum(not names.isdisjoint(known) for known in (QUESTION_NAMES, ANSWER_NAMES)) > 1


def _trimmed(row: list[str]) -> list[str]:
    return row[: max((place for place, cell in enumerate(row, 1) if cell), default=0)]
