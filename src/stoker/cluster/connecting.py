"""Joining a Ray cluster that is running. Stoker never starts one."""

import importlib.util
import logging
import os
import re
import socket
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from stoker.errors import InputError, StokerError, UnsupportedError
from stoker.server.config import is_loopback

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})", re.ASCII)
_CONNECT_SECONDS = 10
# Not Ray's own command, which without more settings reports to its makers.
_WAY_OUT = "Start one as docs/guide/cluster.md shows, and run this on one of its nodes."


def import_ray(address: str) -> None:
    """Call it before importing a module that uses Ray, which reads its settings as it is imported."""
    if address == "auto" and (stated := os.environ.get("RAY_ADDRESS")):
        # Ray would take it, and for "local" start a head that asks the clouds' metadata services.
        if stated != "auto" and not _ADDRESS.fullmatch(stated):
            raise InputError(
                f"RAY_ADDRESS is {stated!r:.80}, which is not HOST:PORT of a cluster's head. "
                "Unset it, or give that after --ray."
            )
        address = stated
    place = _place(address)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "4")  # at an address that is not Ray's
    if place and is_loopback(place[0]):
        # Else Ray swaps it for the address that has the route to a public DNS server.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    if not all(map(importlib.util.find_spec, ("ray", "pyarrow", "pandas", "mmh3", "aiohttp"))):
        raise UnsupportedError("--ray needs Ray, with Data and Serve. Run: pip install 'stoker[ray]'")
    if place:
        try:
            socket.create_connection(place, _CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"No Ray cluster answers at {address}: {reason}. {_WAY_OUT}") from None


@contextmanager
def connected(address: str) -> Iterator[None]:
    import ray
    from ray.util.annotations import RayDeprecationWarning

    warnings.filterwarnings("ignore", module=r"ray\.")  # they are not the user's to mend
    warnings.filterwarnings("ignore", category=RayDeprecationWarning)
    try:
        ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise StokerError(f"Cannot join a Ray cluster at {address}: {reason_of(error)} {_WAY_OUT}") from None
    try:
        yield
    finally:
        ray.shutdown()


def reason_of(error: BaseException) -> str:
    """One line of an error that Ray has wrapped, often with a traceback."""
    while isinstance(inner := getattr(error, "cause", None) or error.__cause__, BaseException):
        error = inner
    text = str(error).strip() or type(error).__name__
    line = text.splitlines()[-1] if "Traceback" in text else " ".join(text.split())
    return line[:400].rstrip(".") + "."


def _place(address: str) -> tuple[str, int] | None:
    if address == "auto":
        return None
    if not (match := _ADDRESS.fullmatch(address)) or int(match[3]) > 65535:
        raise InputError(
            f"--ray takes HOST:PORT of a cluster's head, such as 10.0.0.1:6379, or auto; not {address!r:.80}."
        )
    return match[1] or match[2], int(match[3])
