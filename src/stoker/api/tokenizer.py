"""A model's tokenizer on its own."""

import os
from typing import Self

from stoker.progress import progress_bar
from stoker.sources.vocabulary_cache import read_vocabulary
from stoker.text.tokenizers import tokenizer


class Tokenizer(tokenizer.Tokenizer):
    """Text to token ids and back."""

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Self:
        """From a GGUF file, a folder or a hub name. It fetches and converts no safetensors."""
        with progress_bar() as progress:
            return cls(read_vocabulary(source, progress))
