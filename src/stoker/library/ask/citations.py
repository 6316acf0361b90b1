"""Finds the quotes that support a sentence. They are cut from the passages: no model writes one."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stoker.library.ask.words import coverage, names_in, numbers_among, wording, words_of
from stoker.library.index.splitting import SENTENCE_END
from stoker.library.naming import label_of, labelled
from stoker.library.passage import Passage
from stoker.library.readers import format_of

MOST_QUOTES = 3  # for one sentence
_LONG_QUOTE = 450  # bytes
# A line end that no wrapping made: before an item, or after a title or another short line.
_LINE_END = r"\n(?=[ \t]*(?:[-*+•|#>]|\d+[.)] ))|(?m:^.{0,40}\n)(?=[ \t]*[A-Z])"
_QUOTE_END = re.compile(f"{SENTENCE_END.pattern}|{_LINE_END}")
_CLAUSE_END = re.compile(r"[;；\n]")
_QUOTATION = re.compile(r'(?<!\w)"(\w[^"]*)"|[“「]([^”」]+)')
_ROW = re.compile(r"^(?:.* \| |[^:\n]{1,40}: ).*$", re.MULTILINE)  # it may have only one filled cell
_FIELD = re.compile(r"(?:^| \| )((?:[^|\n]{1,120}?: )?)(.*?)(?= \| |\Z)", re.DOTALL)


@dataclass(frozen=True)
class Citation:
    number: int
    """As in the answer's marker, from 1."""
    quote: str
    start: int
    end: int
    """The quote is `passage.text[start:end]`."""
    source: str
    page: int | None
    lines: tuple[int, int] | None
    """The quote's own first and last, from 1."""
    heading: str | None
    passage: Passage
    attachment: str | None = None
    slide: int | None = None
    sheet: str | None = None
    rows: tuple[int, int] | None = None


@dataclass(frozen=True)
class Quote:
    passage: Passage
    start: int
    end: int
    words: frozenset[str]

    @property
    def text(self) -> str:
        return self.passage.text[self.start : self.end]

    def cited(self, number: int) -> Citation:
        passage, lines = self.passage, self.passage.lines
        # Markup lies between a page's lines, and a record's file may spell line ends otherwise.
        if lines and made_of(passage) != "markup" and lines[1] - lines[0] == passage.text.count("\n"):
            first = lines[0] + passage.text.count("\n", 0, self.start)
            lines = (first, first + self.text.count("\n"))
        place = (passage.source, passage.page, lines, passage.heading)
        return Citation(number, self.text, self.start, self.end, *place, passage, *passage.part)


class Quotes:
    """The sentences of the passages that were given for one question."""

    def __init__(self, question: str, passages: Sequence[Passage]) -> None:
        self._asked = words_of(question)
        self._wordings = [wording(text) for text in (question, *(each.text for each in passages))]
        self._quotes = [quote for passage in passages for quote in _quotes_in(passage)]
        self._words = {each: words_of(labelled(each)) for each in passages}

    def __iter__(self) -> Iterator[Quote]:
        return iter(self._quotes)

    def invents(self, sentence: str) -> bool:
        """Whether it has a number or a name that is in neither the passages nor the question."""
        facts = numbers_among(words_of(sentence)) | names_in(sentence)
        return bool(facts.difference(self._asked, *self._words.values()))

    def misquotes(self, sentence: str) -> bool:
        """Whether it puts words in quotation marks that stand so in neither a passage nor the question."""
        quoted = ("".join(groups) for groups in _QUOTATION.findall(sentence))
        parts = (wording(part) for text in quoted for part in re.split(r"…|\.\.\.", text))
        return any(part.strip() and not any(part in text for text in self._wordings) for part in parts)

    def supporting(self, sentence: str, is_preferred: Callable[[Quote], bool]) -> list[Quote]:
        """Quotes that hold every number, and at least half of the words, that it adds to the question."""
        said = words_of(sentence)
        claim = said - self._asked or said
        numbers, names = numbers_among(claim), names_in(sentence) & claim
        chosen: list[Quote] = []
        missing = set(claim)
        while len(chosen) < MOST_QUOTES:
            # Single words from here and there would support anything.
            adding = [
                quote
                for quote in self._quotes
                if (new := quote.words & missing)
                and (not chosen or sum(len(word) > 1 for word in new) > 1 or new & (numbers | names))
            ]
            if not adding:
                break
            ranks = {q: (len(q.words & missing), is_preferred(q), len(q.words & self._asked)) for q in adding}
            chosen.append(max(adding, key=ranks.__getitem__))
            missing -= chosen[-1].words
        around = set[str]().union(*(self._words[quote.passage] for quote in chosen))
        missing.difference_update(*(words_of(label_of(quote.passage)) for quote in chosen))
        least = min(coverage(claim, claim - missing), coverage(said, around))
        if least < 0.5 or numbers & missing or names - around:
            return []
        return sorted(chosen, key=self._quotes.index)


def made_of(passage: Passage) -> str:
    return format_of(Path(passage.attachment or passage.source)).text


def _runs(passage: Passage) -> Iterator[tuple[int, int, str]]:
    """Spans that stand in the file as they do in the passage: of a row, only values, each with its label."""
    text, start = passage.text, 0
    if made_of(passage) == "records":
        rows = [(0, len(text))]
    else:  # other formats keep their tables as they were typed
        rows = [row.span() for row in _ROW.finditer(text)] if made_of(passage) == "markup" else []
    for first, last in rows:
        yield start, first, ""
        for field in _FIELD.finditer(text[first:last]):
            yield first + field.start(2), first + field.end(2), field[1]
        start = last
    yield start, len(text), ""


def _quotes_in(passage: Passage) -> Iterator[Quote]:
    for first, last, label in _runs(passage):
        for start, end in sentence_spans(passage.text, first, last):
            if words := words_of(label + passage.text[start:end]):
                yield Quote(passage, start, end, frozenset(words))


def sentence_spans(text: str, first: int, last: int) -> Iterator[tuple[int, int]]:
    """A long sentence is cut into its clauses."""
    for start, end in _cut(text, first, last, _QUOTE_END):
        is_long = len(text[start:end].encode()) > _LONG_QUOTE
        yield from _cut(text, start, end, _CLAUSE_END) if is_long else [(start, end)]


def _cut(text: str, start: int, end: int, boundary: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    """Spans without the white space around them."""
    for stop in [*(match.end() for match in boundary.finditer(text, start, end)), end]:
        part = text[start:stop]
        if part.strip():
            yield stop - len(part.lstrip()), start + len(part.rstrip())
        start = stop
