"""The progress of a long job, as something that a stream can read."""

import contextvars
import queue
from collections.abc import Callable, Iterator

from stoker.progress import Progress, sparing
from stoker.server.work import Call


def reports_of(work: Callable[[Progress], object], call: Call) -> Iterator[tuple[str, int, int]]:
    """`work` runs on a thread, and fails at its next report once the call has ended."""
    reports: queue.SimpleQueue[tuple[str, int, int] | None] = queue.SimpleQueue()

    def report(task: str, done: int, total: int) -> None:
        call.check()
        reports.put((task, done, total))

    running = call.service.threads.submit(contextvars.copy_context().run, work, sparing(report))
    running.add_done_callback(lambda _: reports.put(None))
    yield from iter(reports.get, None)
    running.result()
