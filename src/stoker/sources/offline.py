"""Opening models with the network shut."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import constants

from stoker.errors import StokerError
from stoker.sources.hub.names import Remote
from stoker.sources.location import locate
from stoker.sources.resolving import model_files


@contextmanager
def downloads_forbidden() -> Iterator[None]:
    """For every thread of the process."""
    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


def needs_download(source: str) -> bool:
    """Ask while downloads are forbidden. What was fetched but not converted is converted now."""
    if not isinstance(locate(source), Remote):
        return False
    try:
        model_files(source)
    except StokerError:
        return True
    return False
