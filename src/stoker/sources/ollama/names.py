"""Ollama's names: `[[host/]namespace/]model[:tag]`, in any case."""

import re
from typing import NamedTuple, Self

HOST, _NAMESPACE, _TAG = "registry.ollama.ai", "library", "latest"
_PART = r"\w[\w.-]{0,79}"
_NAME = re.compile(rf"(?:(?:(\w[\w.:-]{{0,349}})/)?(\w[\w-]{{0,79}})/)?({_PART})(?::({_PART}))?", re.ASCII)


class Name(NamedTuple):
    """Its parts are those of its manifest's path."""

    host: str
    namespace: str
    model: str
    tag: str

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if (found := _NAME.fullmatch(text)) is None:
            return None
        host = HOST if found[1] in (None, "ollama.com") else found[1]
        return cls(host, found[2] or _NAMESPACE, found[3], found[4] or _TAG)

    def __str__(self) -> str:
        """As `ollama list` shows it."""
        first = 0 if self.host != HOST else 1 if self.namespace != _NAMESPACE else 2
        return f"{'/'.join(self[first:3])}:{self.tag}"
