"""How long jobs report their progress, and the bar that shows it."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

Progress = Callable[[str, int, int], None]
"""Called with what is being done, the bytes finished and the bytes in all."""

_LEAST_SIZE = 1_000_000  # a line names no smaller one
_QUIET_SECONDS = 1.0
_REDRAW_SECONDS, _LOG_SECONDS = 0.2, 10.0


def silent(task: str, done: int, total: int) -> None:
    """Report to nobody."""


def sparing(report: Progress) -> Progress:
    """It passes on a task's start and its end, and little between."""
    last, due = "", 0.0

    def spared(task: str, done: int, total: int) -> None:
        nonlocal last, due
        if task != last or 0 < total <= done or time.monotonic() >= due:
            last, due = task, time.monotonic() + _REDRAW_SECONDS
            report(task, done, total)

    return spared


def reporting(progress: Progress | bool) -> AbstractContextManager[Progress]:
    """For a public `progress` argument: True is the bar, False is silence, and a function is itself."""
    return progress_bar() if progress is True else nullcontext(progress or silent)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """On stderr, once a job has taken a second: a bar on a terminal, and a line a task elsewhere."""
    started = time.monotonic()
    shown: dict[tuple[str, bool], Callable[[int, int], None]] = {}
    with ExitStack() as display:

        def report(task: str, done: int, total: int) -> None:
            if sys.stderr is None or time.monotonic() - started < _QUIET_SECONDS:
                return
            key = task, total >= _LEAST_SIZE  # a model's small files may come before its weights
            if key not in shown:
                display.close()
                shown.clear()
                shown[key] = display.enter_context(
                    _bar(task, total) if sys.stderr.isatty() else _line(task, total)
                )
            shown[key](done, total)

        yield report


class Counter:
    """Counts items on stderr, once they have taken a second: in place on a terminal, or else in lines."""

    def __init__(self, task: str) -> None:
        self._task, self._done, self._shown = task, 0, 0
        self._started = time.monotonic()
        self._due = self._started + _QUIET_SECONDS

    def add(self, share: float | None) -> None:
        """`share` is how much of the input is done, if that is known."""
        self._done += 1
        if (now := time.monotonic()) < self._due:
            return
        percent = "" if share is None else f" ({share:.0%})"
        line = f"{self._task}: {self._done:,}{percent}, {self._done / (now - self._started):,.0f} a second"
        if sys.stderr.isatty():
            print(f"\r{line.ljust(self._shown)}", end="", file=sys.stderr, flush=True)
            self._due, self._shown = now + _REDRAW_SECONDS, max(len(line), self._shown)
        else:
            print(line, file=sys.stderr, flush=True)
            self._due = now + _LOG_SECONDS

    def clear(self) -> None:
        """Before anything else is written to the terminal."""
        if self._shown:
            print(f"\r{' ' * self._shown}\r", end="", file=sys.stderr, flush=True)
            self._shown = 0


@contextmanager
def _line(task: str, total: int) -> Iterator[Callable[[int, int], None]]:
    print(f"{task} ({total / 1e6:,.0f} MB)" if total >= _LEAST_SIZE else task, file=sys.stderr, flush=True)
    yield lambda done, total: None


@contextmanager
def _bar(task: str, total: int) -> Iterator[Callable[[int, int], None]]:
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
    )
    terminal = console.Console(stderr=True)
    with progress.Progress(*columns, console=terminal, transient=True, redirect_stdout=False) as bar:
        row = bar.add_task(task, total=total or None)
        yield lambda done, total: bar.update(row, completed=done, total=total)
