"""Downloads that the server's own start makes. Once it listens, only another process may use the network."""

import logging
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from stoker.errors import StokerError
from stoker.library.database import Database
from stoker.library.stages import AUTO, Stages
from stoker.progress import progress_bar
from stoker.server.config import name_of
from stoker.server.logs import log
from stoker.server.registry.slots import Slot
from stoker.sources.hub.client import HubUnreachableError
from stoker.sources.offline import downloads_forbidden, needs_download
from stoker.sources.resolving import model_files


def fetch_for_library(path: Path) -> None:
    """Before the server listens, or the first uploads would get no vectors. A library works without them."""
    with closing(Database(path)) as database:
        sources = Stages(database, AUTO, AUTO, None, False).sources()
    is_offline = False
    for source in sources:
        try:
            with downloads_forbidden():
                if not needs_download(source):
                    continue
            if is_offline:  # each try may wait for the network
                raise StokerError("The hub cannot be reached.")
            log("fetching", model=name_of(source), source=source)
            with progress_bar() as progress:
                model_files(source, progress)
            log("fetched", model=name_of(source))
        except StokerError as error:
            is_offline |= isinstance(error, HubUnreachableError)
            message = f"{error} The library does without it until you run: stoker pull {source}"
            log("fetch_failed", logging.WARNING, model=name_of(source), message=message)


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
