"""Opening models with the network shut."""

from collections.abc import Iterator
from contextlib import contextmanager

from stoker.errors import StokerError
from stoker.sources.hub import client
from stoker.sources.hub.names import Remote
from stoker.sources.location import locate
from stoker.sources.resolving import model_files


@contextmanager
def downloads_forbidden() -> Iterator[None]:
    """For every thread of the process."""
    before, client.shut_by_server = client.shut_by_server, True
    try:
        yield
    finally:
        client.shut_by_server = before


def needs_download(source: str) -> bool:
    """Ask while downloads are forbidden. What was fetched but not converted is converted now."""
    if not isinstance(locate(source), Remote):
        return False
    try:
        model_files(source)
    except StokerError:
        return True
    return False
