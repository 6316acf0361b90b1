"""Checks a model's text a sentence at a time, and gives it with its citations."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from stoker.library.ask.answer import CitationDelta
from stoker.library.ask.citations import Citation, Quote, Quotes
from stoker.library.ask.prompting import QUESTION_LABEL, refuses
from stoker.library.ask.sentences import Sentences, claim_of, unmarked
from stoker.library.ask.words import contradicts, is_unspaced, words_of
from stoker.library.passage import Passage
from stoker.text.events import TextDelta

_MOST_STRAYS = 3  # sentences in a row with no support
_YES_OR_NO = re.compile(r"\W*(?:(yes|是的?|可以|能|有)|no|不是|不可以|不能|[没沒]有)\W*", re.IGNORECASE)

# Why the rest of the text is not wanted.
Verdict = Literal["refuses", "invents", "strays", "repeats"]


class Checker:
    """A sentence with no support waits for one that has some, so an answer never lacks a citation."""

    def __init__(self, question: str, passages: Sequence[Passage]) -> None:
        self.quotes = Quotes(question, passages)
        self.verdict: Verdict | None = None
        self.held = ""
        self.uncited = 0  # sentences that were given without a marker
        self.left_out = 0
        self._question, self._passages = question, passages
        self._sentences = Sentences()
        self._seen: set[str] = set()
        self._strays = self._held_strays = 0
        self._in_code = False
        self._owed: list[Quote] = []  # until a block of code ends
        self._citations: dict[Quote, Citation] = {}

    @property
    def has_cited(self) -> bool:
        return bool(self._citations)

    def push(self, text: str) -> Iterator[TextDelta]:
        return self._checked(self._sentences.push(text))

    def finish(self) -> Iterator[TextDelta]:
        yield from self._checked(self._sentences.finish())
        if self.verdict or not (self.has_cited or self._owed):
            self.left_out += self._held_strays
        elif self.held:
            yield from self._release()

    def quoting(self, quote: Quote) -> Iterator[TextDelta]:
        """The quote as the whole answer."""
        self.held, self._owed = " ".join(quote.text.split()), [quote]
        self.left_out = self._held_strays = 0
        return self._release()

    def _checked(self, sentences: Iterable[str]) -> Iterator[TextDelta]:
        for sentence in sentences:
            if self.verdict:
                return
            if sentence.lstrip().startswith("```"):
                self._in_code = not self._in_code
                self.held += sentence
            else:
                self._judge(sentence)
            if self._owed and not self._in_code:
                yield from self._release()

    def _judge(self, sentence: str) -> None:
        claim = claim_of(sentence)
        words = words_of(claim)
        asks_back = claim.endswith(("?", "？")) and (not self.has_cited or words == words_of(self._question))
        if (
            asks_back or claim.startswith(QUESTION_LABEL) or (claim in self._seen and len(words) > 2)
        ):  # short lines do recur
            self.verdict = "repeats"
        elif refuses(claim, self._passages):
            self.verdict = None if self.has_cited else "refuses"
            self.held += sentence
        elif claim.endswith((":", "：")) and not re.search(r"\d", claim):
            self.held += sentence
        elif bare := _YES_OR_NO.fullmatch(claim):
            # Yes agrees with the question, so the quote must too.
            closest = self.quotes.confirming()
            agrees = not any(contradicts(self._question, quote.text) for quote in closest)
            self._accept(
                sentence, closest if agrees == bool(bare[1]) else [], is_false=bool(bare[1]) and not agrees
            )
        elif words:
            quotes = self.quotes.supporting(claim)
            invents = self.quotes.invents(claim)
            is_reversed = bool(quotes) and contradicts(claim, "\n".join(quote.text for quote in quotes))
            self._accept(sentence, quotes, is_false=invents or is_reversed or self.quotes.misquotes(claim))
            if invents and not self.has_cited:
                self.verdict = "invents"
        else:
            self.held += sentence
        self._seen.add(claim)

    def _accept(self, sentence: str, quotes: list[Quote], *, is_false: bool) -> None:
        if is_false:
            self.left_out += 1
        else:
            self.held += sentence
            self._owed += quotes
            self._held_strays += not quotes
        self._strays = self._strays + 1 if is_false or not quotes else 0
        if self._strays >= _MOST_STRAYS or (is_false and not self.has_cited):
            self.verdict = "strays"

    def _release(self) -> Iterator[TextDelta]:
        text = unmarked(self.held if self.has_cited else self.held.lstrip())
        gap = "\n" if text.endswith("```") else "" if is_unspaced(text) else " "
        quotes, self._owed, self.held = dict.fromkeys(self._owed), [], ""
        self.uncited, self._held_strays = self.uncited + self._held_strays, 0
        yield TextDelta(text)
        for quote in quotes:
            citation = self._citations.setdefault(quote, quote.cited(len(self._citations) + 1))
            yield CitationDelta(f"{gap}[{citation.number}]", citation=citation)
            gap = ""
