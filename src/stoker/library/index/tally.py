"""What a run of indexing tells its caller: progress as it goes, and a report."""

from pathlib import Path

from stoker.errors import StokerError, warn
from stoker.library.passage import IndexReport
from stoker.library.store import shown
from stoker.progress import Progress


class Tally:
    def __init__(self, progress: Progress, in_tenths: bool) -> None:
        """Away from a terminal a task gets one line, so `in_tenths` makes each tenth a task."""
        self.report, self.progress, self._in_tenths = IndexReport(), progress, in_tenths
        self.start("", 0)

    def start(self, task: str, size: int) -> None:
        self._task, self._done, self._total = task, 0, size

    def advance(self, size: int) -> None:
        self._done += size
        self.show(0)

    def show(self, part: int) -> None:
        """`part` is how many bytes of the document in hand are done."""
        done = min(self._done + part, self._total)
        percent = f": {10 * done // max(self._total, 1) * 10}%" if self._in_tenths else ""
        self.progress(self._task + percent, done, self._total)

    def fail(self, path: Path, error: Exception) -> None:
        reason = error.strerror if isinstance(error, OSError) else f"its reader failed ({error!r:.200})"
        cause = str(error) if isinstance(error, StokerError) else f"{path} cannot be read: {reason}."
        self.report.failed[shown(path)] = shown(cause)
        warn(shown(cause))

    def warn(self, message: str) -> None:
        self.report.warnings.append(shown(message))
        warn(shown(message))
