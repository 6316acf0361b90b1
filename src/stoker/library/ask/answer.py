"""A reply from documents, with its citations."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Protocol

from stoker.api.reply import Reply, Source
from stoker.library.ask.citations import Citation
from stoker.library.passage import Passage
from stoker.text.events import TextDelta


@dataclass(frozen=True)
class CitationDelta(TextDelta):
    """Its text is the marker, such as " [1]"."""

    citation: Citation = dataclasses.field(kw_only=True)


class AnswerSource(Source, Protocol):
    question: str
    passages: list[Passage]
    declined: bool
    warnings: list[str]


class Answer(Reply):
    """Each marker in its text, such as [1], is the `number` of one of its `citations`."""

    def __init__(self, source: AnswerSource) -> None:
        super().__init__(source)
        self._answer = source

    @property
    def question(self) -> str:
        """As it was understood: a follow-up has what it left unsaid filled in."""
        return self._answer.question

    @property
    def passages(self) -> list[Passage]:
        """Those that the model is given, the best first. They are known before it runs."""
        return list(self._answer.passages)

    @property
    def citations(self) -> list[Citation]:
        cited = (event.citation for event in self.events() if isinstance(event, CitationDelta))
        return list(dict.fromkeys(cited))

    @property
    def declined(self) -> bool:
        """Whether the text says only that the documents hold no answer."""
        self._outcome()
        return self._answer.declined

    @property
    def warnings(self) -> list[str]:
        """Each was also raised as a StokerWarning."""
        self._outcome()
        return list(self._answer.warnings)


def as_json(answer: Answer) -> dict[str, Any]:
    """What the command prints and the server sends."""
    return {
        "question": answer.question,
        "answer": answer.text,
        "declined": answer.declined,
        "citations": [dataclasses.asdict(citation) for citation in answer.citations],
        "passages": [dataclasses.asdict(passage) for passage in answer.passages],
        "warnings": answer.warnings,
        "reasoning": answer.reasoning,
        "finish_reason": answer.finish_reason,
        "seed": answer.seed,
        "usage": dataclasses.asdict(answer.usage) | {"total_tokens": answer.usage.total_tokens},
    }
