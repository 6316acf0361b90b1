"""Every error that a user can cause, and the warning for what goes on regardless."""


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


class NoMemoryError(StokerError):
    """The system refused an allocation."""


class TemplateError(StokerError):
    """A chat template is missing, broken, past its limits, or refuses the messages."""


class StokerWarning(UserWarning):
    """Stoker went on, but not quite as asked."""
