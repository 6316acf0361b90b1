"""Stoker runs language models on your own machine, offline."""

import importlib
from typing import TYPE_CHECKING, Any

from stoker.errors import (
    ContextError,
    DeviceError,
    InputError,
    ModelFileError,
    StokerError,
    StokerWarning,
    TemplateError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from stoker.api.chat.chat import Chat
    from stoker.api.loading import load
    from stoker.api.model import Model, Statistics
    from stoker.api.quantizing import quantize
    from stoker.api.reply import Outcome, Reply, ToolCall, Usage
    from stoker.api.retrieval.classifier import Classified, Classifier
    from stoker.api.retrieval.embedder import Embedder, Embedding
    from stoker.api.retrieval.reranker import Reranker, Scored
    from stoker.api.retrieval.scorer import TensorScorer
    from stoker.api.tokenizer import Tokenizer
    from stoker.library.ask.answer import Answer, CitationDelta
    from stoker.library.ask.citations import Citation
    from stoker.library.library import Library
    from stoker.library.passage import IndexedDocument, IndexReport, Passage
    from stoker.text.events import ReasoningDelta, TextDelta, ToolCallDelta

__version__ = "0.1.0"
__all__ = [
    "Answer",
    "Chat",
    "Citation",
    "CitationDelta",
    "Classified",
    "Classifier",
    "ContextError",
    "DeviceError",
    "Embedder",
    "Embedding",
    "IndexReport",
    "IndexedDocument",
    "InputError",
    "Library",
    "Model",
    "ModelFileError",
    "Outcome",
    "Passage",
    "ReasoningDelta",
    "Reply",
    "Reranker",
    "Scored",
    "Statistics",
    "StokerError",
    "StokerWarning",
    "TemplateError",
    "TensorScorer",
    "TextDelta",
    "Tokenizer",
    "ToolCall",
    "ToolCallDelta",
    "UnsupportedError",
    "Usage",
    "load",
    "quantize",
]

# Imported on first use, so that a command that needs no model does not wait for NumPy and LLVM.
_MODULES = {
    "Chat": "api.chat.chat",
    **dict.fromkeys(["Classified", "Classifier"], "api.retrieval.classifier"),
    **dict.fromkeys(["Embedder", "Embedding"], "api.retrieval.embedder"),
    **dict.fromkeys(["Reranker", "Scored"], "api.retrieval.reranker"),
    "TensorScorer": "api.retrieval.scorer",
    **dict.fromkeys(["Answer", "CitationDelta"], "library.ask.answer"),
    "Citation": "library.ask.citations",
    "Library": "library.library",
    **dict.fromkeys(["IndexReport", "IndexedDocument", "Passage"], "library.passage"),
    "load": "api.loading",
    **dict.fromkeys(["Model", "Statistics"], "api.model"),
    "quantize": "api.quantizing",
    "Tokenizer": "api.tokenizer",
    **dict.fromkeys(["Outcome", "Reply", "ToolCall", "Usage"], "api.reply"),
    **dict.fromkeys(["ReasoningDelta", "TextDelta", "ToolCallDelta"], "text.events"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'stoker' has no attribute {name!r}")
        return getattr(importlib.import_module(f"stoker.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
