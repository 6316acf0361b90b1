"""PDF: paragraphs from the spacing of lines, and headings from the outline or else from the size of type."""

import itertools
import json
import re
import statistics
import subprocess
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stoker.errors import InputError
from stoker.library.document import Document
from stoker.library.readers import pdf_worker
from stoker.library.readers.source import damaged, encrypted, numbered, too_large
from stoker.library.readers.structure import layout, titles
from stoker.library.readers.structure.outline import Draft, outlined

_FAULTS = {
    "scan": "is scanned, with no text to read, on {}. Run OCR on it, for example with ocrmypdf.",
    "garbled": "has fonts that do not say which characters they draw, on {}. Run OCR on it.",
    "damaged": "is damaged on {}. Get a new copy.",
    "form": "has filled-in form fields, which are left out, on {}. Print it to a new PDF.",
}
_NARROWEST_COLUMN = 30
_PAGE_NUMBER = re.compile(
    r"(?i)(?:page |第|[-–—] ?)? ?\d{1,4} ?(?:(?:of|/) ?\d+|[页頁](?:\W*共 ?\d+ ?[页頁])?|[-–—])?"
)
_UNREADABLE = re.compile(r"[\0-\x08\x0b-\x1f\ufffd\ue000-\uf8ff]")
_SPACED_OUT = re.compile(r"(?:[一-鿿，。、] ){4,}[一-鿿，。、]")  # Chinese, stretched to fill its line
_VARIANTS = re.compile(r"[\u2f00-\u2fdf\ufb00-\ufb06]")  # Kangxi radicals and ligatures
# Fonts share glyphs between characters and radicals, and many PDFs name the radical. Unicode folds only some.
_RADICALS = str.maketrans(
    "⺠⻄⻅⻆⻉⻋⻓⻔⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻧⻨⻩⻬⻮⻰⻳⻁⺟",
    "民西见角贝车长门青韦页风飞食马骨鬼鱼鸟卤麦黄齐齿龙龟虎母",
)


@dataclass(slots=True)
class _Line:
    text: str
    baseline: float
    size: float


def read(path: Path) -> Document:
    found = _extracted(path)
    faults: dict[str, list[int]] = defaultdict(list)
    pages = []
    for number, page in enumerate(found["pages"], 1):
        whole = "".join(line[0] for line in page["lines"])
        is_garbled = len(_UNREADABLE.findall(whole)) > 0.3 * len(whole)
        if fault := "garbled" if is_garbled else page["fault"]:
            faults[fault].append(number)
        lines = [] if is_garbled else [_Line(_cleaned(text, whole), *place) for text, *place in page["lines"]]
        pages.append(_whole_lines(lines))
    warnings = [f"{path} {_FAULTS[fault].format(numbered('page', where))}" for fault, where in faults.items()]
    if warnings and not any(pages):
        raise InputError(warnings[0])
    _drop_running_lines(pages)
    entries = defaultdict(list)
    for index, level, title in found["outline"]:
        entries[index].append(Draft("", level=level, title=title))
    levels = {} if len(found["outline"]) > 1 else _levels_by_size(pages)
    drafts = []
    for index, lines in enumerate(pages):
        for draft in _page_drafts(lines, entries[index], levels):
            draft.page = index + 1
            drafts.append(draft)
    return outlined(drafts, warnings)


def _extracted(path: Path) -> Any:
    command = [sys.executable, "-P", pdf_worker.__file__, str(path.absolute())]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if b"Traceback" in result.stderr and b"MemoryError" not in result.stderr:
        raise InputError(f"{path} cannot be read: {result.stderr.decode(errors='replace').splitlines()[-1]}")
    if result.returncode != 0:
        raise InputError(
            f"{path} is damaged or too large: reading it crashed, or took more than "
            f"{pdf_worker.MAX_MEMORY >> 20} MiB of memory or {pdf_worker.MAX_SECONDS} s for a page."
        )
    found = json.loads(result.stdout.splitlines()[-1])
    match found.get("fault"):
        case "encrypted":
            raise encrypted(path)
        case "damaged":
            raise damaged(path, "it is cut short, or its structure is broken")
        case "large":
            raise too_large(
                path, f"{pdf_worker.MAX_PAGES:,} pages and {pdf_worker.MAX_CHARACTERS:,} characters"
            )
    return found


def _cleaned(text: str, page: str) -> str:
    def rejoined(match: re.Match[str]) -> str:
        """PDFium marks a hyphen at the end of a line. It stays if it belongs to the word."""
        hyphenated = f"{match[1]}-{match[2]}"
        return hyphenated if not match[2].islower() or hyphenated in page else match[1] + match[2]

    text = re.sub(r"\b(\w{1,40}+)[\ufffe\x02](\w{1,40})", rejoined, text)
    text = _VARIANTS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text).translate(_RADICALS)
    text = " ".join(re.sub(r"[\0-\x08\x0e-\x1f\xad\ufffe\uffff]", "", text).split())
    return _SPACED_OUT.sub(lambda match: match[0].replace(" ", ""), text)


def _whole_lines(parts: list[_Line]) -> list[_Line]:
    """PDFium starts a new line after every raised or lowered character."""
    runs: list[list[_Line]] = []
    for part in parts:
        if runs and abs(part.baseline - runs[-1][0].baseline) < 0.6 * max(part.size, runs[-1][0].size):
            runs[-1].append(part)
        elif part.text:
            runs.append([part])
    return [
        replace(max(run, key=lambda part: len(part.text)), text=" ".join(part.text for part in run).strip())
        for run in runs
    ]


def _drop_running_lines(pages: list[list[_Line]]) -> None:
    """Page numbers, and a top or bottom line that one of the two pages before has in the same place."""
    by_height = (sorted(lines, key=lambda line: line.baseline) for lines in pages)
    edges = [{(line.text, line.baseline) for line in lines[:1] + lines[-1:]} for lines in by_height]
    numbers_at = Counter(round(at) for page in edges for text, at in page if _PAGE_NUMBER.fullmatch(text))

    def is_page_number(text: str, baseline: float) -> bool:
        """A bare number may be a sum or a year, unless it is small or other pages have one there."""
        if not _PAGE_NUMBER.fullmatch(text):
            return False
        return not text.isdecimal() or int(text) <= len(pages) or numbers_at[round(baseline)] > 1

    for place, lines in enumerate(pages):
        if len(lines) > 4:
            before = set[tuple[str, float]]().union(*edges[max(place - 2, 0) : place])
            running = {edge for edge in edges[place] if edge in before or is_page_number(*edge)}
            lines[:] = [line for line in lines if (line.text, line.baseline) not in running]


def _levels_by_size(pages: list[list[_Line]]) -> dict[float, int]:
    amounts: Counter[float] = Counter()
    for line in itertools.chain.from_iterable(pages):
        amounts[line.size] += len(line.text)
    body = max(amounts, key=amounts.__getitem__, default=0)
    larger = [size for size, amount in amounts.items() if size > 1.14 * body and amount < amounts.total() / 4]
    return {size: min(level, 20) for level, size in enumerate(sorted(larger, reverse=True), 1)}


def _page_drafts(lines: list[_Line], entries: list[Draft], levels: dict[float, int]) -> Iterator[Draft]:
    """An entry of the outline starts at the lines that spell its title, or else where the one before does."""
    keys = [_key(line.text) for line in lines]
    start = 0
    for place, entry in enumerate(entries):
        if place < 200 and (span := _title_span(keys, start, _key(entry.title or ""))):
            yield from _body_drafts(lines[start : span[0]], levels)
            entry.text, entry.kind = "\n".join(line.text for line in lines[span[0] : span[1]]), "title"
            start = span[1]
        yield entry
    yield from _body_drafts(lines[start:], levels)


def _key(text: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text)).casefold()


def _title_span(keys: list[str], start: int, title: str) -> tuple[int, int] | None:
    """Up to three lines. The page may number a title that the outline does not."""
    for first in range(start, len(keys) if title else 0):
        for stop in range(first + 1, min(first + 3, len(keys)) + 1):
            joined = "".join(keys[first:stop])
            if joined.endswith(title) and re.fullmatch(
                r"(chapter|appendix|第)?\w?\d*\w?", joined[: -len(title)]
            ):
                return first, stop
    return None


def _body_drafts(lines: list[_Line], levels: dict[float, int]) -> Iterator[Draft]:
    steps = [above.baseline - below.baseline for above, below in itertools.pairwise(lines)]
    downward = [step for step in steps if step > 1]
    usual = statistics.quantiles(downward, n=4)[0] if len(downward) > 2 else None
    widths = sorted(titles.width(line.text) for line in lines)
    margin = max(0.9 * widths[len(widths) * 4 // 5], _NARROWEST_COLUMN) if widths else None
    rows = lines[:1]
    for step, (above, line) in zip(steps, itertools.pairwise(lines), strict=True):
        spacing = (
            min(usual or 1.4 * line.size, 2.4 * line.size) if line.size not in levels else 1.4 * line.size
        )
        if step > 1.25 * max(spacing, line.size) or levels.get(above.size) != levels.get(line.size):
            rows.append(_Line("", 0, 0))
        rows.append(line)
    for level, run in itertools.groupby(rows, key=lambda line: levels.get(line.size)):
        texts = [line.text for line in run]
        if level and sum(map(len, texts)) <= 2 * titles.LONGEST and re.search(r"[^\W\d]", texts[0]):
            yield Draft("\n".join(texts), "title", level)
            continue
        for start, stop in layout.paragraphs(texts, margin):
            text = "\n".join(texts[start:stop])
            is_item = layout.ITEM.match(text) and not titles.likely_level(text)
            yield Draft(text, "item" if is_item else "paragraph", gap="\n")
