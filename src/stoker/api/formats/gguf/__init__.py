"""GGUF models, which run on Stoker's own kernels."""

from stoker.api.formats.gguf.retrievers import open_retriever
from stoker.api.formats.gguf.writers import open_writer

__all__ = ["open_retriever", "open_writer"]
