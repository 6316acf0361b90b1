"""JSON Lines: a record for each line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from stoker.errors import InputError
from stoker.library.document import Document
from stoker.library.readers.source import MAX_CELLS, MAX_LINES, exceeds, numbered, read_text, too_large
from stoker.library.readers.structure import sheets
from stoker.library.readers.structure.outline import Draft, outlined
from stoker.system.text import MAX_BYTES

_MAX_LINE = 8 << 20
_DEEPEST = 100
_LONGEST_NAME = 120
_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?')
_UNPRINTABLE = re.compile(r"[\0\ud800-\udfff]")
# Numbers stay as they were written.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)


def read(path: Path) -> Document:
    text, warnings = read_text(path)
    if long := re.search(f"(?m)^.{{{_MAX_LINE + 1}}}", text):
        number = text.count("\n", 0, long.start()) + 1
        raise too_large(f"{path}, line {number},", f"{_MAX_LINE >> 20} MiB a line")
    if exceeds(text, ",\n", _STRING, MAX_CELLS):
        raise too_large(path, f"{MAX_CELLS:,} values")
    drafts: list[Draft] = []
    invalid, deep = [], []
    size = 0
    for number, raw in enumerate(text.split("\n"), 1):
        if (line := raw.strip().removesuffix(",")) in ("", "[", "]"):
            continue
        try:
            value = _DECODER.decode(line)
            are_records = isinstance(value, list) and all(isinstance(each, dict) for each in value)
            items = value if are_records else [value]
            if len(drafts) + len(items) > MAX_LINES + 1:
                raise too_large(path, f"{MAX_LINES:,} records")
            for item in items:
                fields = []
                for field in _fields("", item, 0):
                    fields.append(field)
                    if (size := size + len(field[0]) + len(field[1])) > 4 * MAX_BYTES:
                        raise too_large(path, f"{4 * MAX_BYTES >> 20} MiB with each value's full name")
                drafts.append(sheets.record(fields, (number, number)))
        except InputError:
            raise
        except ValueError:
            invalid.append(number)
        except RecursionError:
            deep.append(number)
    faults = [
        f"{fault} on {numbered('line', numbers)}"
        for fault, numbers in (("invalid JSON", invalid), (f"nesting deeper than {_DEEPEST} levels", deep))
        if numbers
    ]
    if faults and (not drafts or len(invalid) > 2 * len(drafts)):
        raise InputError(f"{path} has {' and '.join(faults)}. Write one object a line, as jq -c does.")
    return outlined(
        drafts, [*warnings, *(f"{path} has {fault}; the other lines are read." for fault in faults)]
    )


def _fields(name: str, value: object, depth: int) -> Iterator[tuple[str, str]]:
    if depth > _DEEPEST:
        raise RecursionError
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _fields((f"{name}.{key}" if name else key)[-_LONGEST_NAME:], item, depth + 1)
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from _fields(name if place == 0 or isinstance(item, dict) else "", item, depth + 1)
    elif value is not None:
        text = json.dumps(value) if isinstance(value, bool) else str(value).strip()
        yield _printable(" ".join(name.split())), _printable(re.sub(r"\r\n?", "\n", text))


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text)
