"""Where this user's servers listen, so that `stoker ps` and `stoker stop` need no address."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stoker.system import storage


@contextmanager
def announcing(url: str) -> Iterator[None]:
    path = storage.home() / "servers" / str(os.getpid())
    with suppress(OSError):  # a cache may be read-only
        running()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(url, encoding="utf-8")
    try:
        yield
    finally:
        storage.remove([path])


def running() -> list[str]:
    """Their addresses. Those of servers that were killed are forgotten."""
    import psutil

    found = []
    for path in sorted((storage.home() / "servers").glob("*")):
        try:
            if psutil.Process(int(path.name)).create_time() <= path.stat().st_mtime + 1:
                found.append(path.read_text(encoding="utf-8"))
                continue
        except (psutil.Error, OSError, ValueError):
            pass
        storage.remove([path])
    return found
