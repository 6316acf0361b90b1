"""Every error that a user can cause, and the warning for what goes on regardless."""

import sys
import warnings

_ON_THE_WAY = ("stoker", "contextlib", "functools")


class StokerError(Exception):
    """The base of every error that a user can cause. Its message names the cause."""


class ModelFileError(StokerError):
    """A model cannot be found, fetched or read, or its file is damaged."""


class UnsupportedError(StokerError):
    """A model is sound, but needs something that Stoker does not have."""


class InputError(StokerError, ValueError):
    """A prompt, an option or a setting is not valid."""


class ContextError(InputError):
    """The tokens do not fit the context."""


class KvMemoryError(ContextError):
    """The memory for keys and values holds fewer tokens than the context, and too few."""


class NoMemoryError(StokerError):
    """The system refused an allocation."""


class DeviceError(StokerError):
    """A GPU cannot be used, has run out of memory, or has failed."""


class TemplateError(StokerError):
    """A chat template is missing, broken, past its limits, or refuses the messages."""


class StokerWarning(UserWarning):
    """Stoker went on, but not quite as asked."""


def warn(message: str) -> None:
    """Points at the line of the program that called Stoker, however deep the cause lies."""
    frame, level = sys._getframe(), 1  # noqa: SLF001 - documented, despite its name
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _ON_THE_WAY:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, StokerWarning, stacklevel=level)
