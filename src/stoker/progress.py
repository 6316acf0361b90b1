"""How long jobs report their progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with what is being done, the bytes finished and the bytes in all."""


def silent(task: str, done: int, total: int) -> None:
    """Report to nobody."""
