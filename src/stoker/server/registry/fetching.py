"""Downloads that the server's own start makes, in another process: this one may not use the network."""

import logging
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from stoker.errors import StokerError
from stoker.server.logs import log
from stoker.server.registry.slots import Slot
from stoker.sources.offline import needs_download


@contextmanager
def fetching(slots: Sequence[Slot], failed: Callable[[Slot], None]) -> Iterator[None]:
    """A request for one of these waits until its model has come, or has failed to."""
    pulls: list[subprocess.Popen[str]] = []
    stopped = threading.Event()

    def fetch(slot: Slot) -> None:
        source = slot.config.source
        try:
            if needs_download(source) and not stopped.is_set():
                log("fetching", model=slot.config.name, source=source)
                pull = subprocess.Popen(
                    [sys.executable, "-P", "-m", "stoker", "pull", "-m", source],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    encoding="utf-8",
                    errors="replace",
                )
                pulls.append(pull)
                notes = pull.communicate()[1]
                if pull.returncode:
                    raise StokerError(notes.rpartition("Error: ")[2].strip())
                log("fetched", model=slot.config.name)
        except (StokerError, OSError) as error:
            log("fetch_failed", logging.WARNING, model=slot.config.name, message=str(error))
            if not stopped.is_set():
                failed(slot)
        finally:
            slot.changing.release()

    for slot in slots:
        slot.changing.acquire()
        threading.Thread(target=fetch, args=[slot], name="stoker-fetch", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
        for pull in pulls:
            pull.terminate()
