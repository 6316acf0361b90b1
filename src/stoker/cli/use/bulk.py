"""What `embed` and `rerank` share: their options, and a run that a bad line does not stop."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Literal, Protocol, TypeVar

from typer import Option

from stoker.cli.flags.entries import Entry, Format
from stoker.cli.output.display import note
from stoker.errors import InputError
from stoker.progress import Counter

TextsOption = Annotated[
    list[str] | None, Option("-p", "--prompt", help="Another way to give a text. Repeatable.")
]
LinesOption = Annotated[
    str | None,
    Option(
        "-f", "--file", metavar="FILE", help="A text or a JSON object a line. By default, standard input."
    ),
]
FormatOption = Annotated[
    Format | None, Option("--format", help="The input's format; by default, as its name or start shows.")
]
FieldOption = Annotated[str | None, Option("--field", help="The field of JSON Lines to read, if not text.")]
TooLongOption = Annotated[
    Literal["warn", "cut", "refuse"],
    Option("--too-long", help="Cut a long input and warn, only cut it, or refuse it."),
]
_ERRORS_NAMED = 20


class _Result(Protocol):
    @property
    def tokens(self) -> int: ...
    @property
    def cut(self) -> int: ...


R = TypeVar("R", bound=_Result)


class Bulk:
    """Leaving its `with` block reports the cuts, and fails if any entry did."""

    def __init__(self, task: str, noun: str, context: int, too_long: str) -> None:
        from stoker.api.retrieval.feeding import Cuts

        self._counter, self._cuts, self._too_long = Counter(task), Cuts(noun, context), too_long
        self._seen = self._failed = 0

    def __enter__(self) -> "Bulk":
        return self

    def __exit__(self, failure: object, *more: object) -> None:
        self._counter.clear()
        if self._too_long == "warn":
            self._cuts.warn()
        if failure is None and self._failed:
            raise InputError(f"{self._failed:,} of {self._seen:,} {self._cuts.noun} have no result.")
        if failure is None and not self._seen:
            note(f"There were no {self._cuts.noun} in the input.")

    def results(
        self, groups: Iterable[list[Entry]], compute: Callable[[Iterable[str]], Iterator[R]]
    ) -> Iterator[tuple[dict[str, object], R | None]]:
        """For each entry in turn, the fields of its line of output, and its result unless it failed."""
        from stoker.api.retrieval.feeding import too_long_message

        for group in groups:
            results = compute(entry.text for entry in group if entry.error is None)
            for entry in group:
                fields, error = {"index": self._seen, **entry.labels}, entry.error
                self._seen += 1
                result = next(results) if error is None else None
                if result and result.cut and self._too_long == "refuse":
                    error = too_long_message("It", result.tokens, result.cut)
                if result is None or error is not None:
                    self._name_failure(entry, error)
                    yield fields | {"error": error}, None
                else:
                    self._cuts.add(result.cut)
                    yield fields | {"tokens": result.tokens, "cut": result.cut}, result
                self._counter.add(entry.share)
            sys.stdout.flush()  # the next group may be long in coming

    def print(self, line: str) -> None:
        if sys.stdout.isatty():
            self._counter.clear()
        print(line)

    def _name_failure(self, entry: Entry, error: str | None) -> None:
        self._failed += 1
        self._counter.clear()
        if self._failed <= _ERRORS_NAMED:
            note(f"Line {entry.labels['line']}: {error}" if entry.labels else f"Text {self._seen}: {error}")
        elif self._failed == _ERRORS_NAMED + 1:
            note("More lines fail. JSON output has an error for each.")
