"""What the cards of Qwen3-Embedding and Qwen3-Reranker say, and their files often do not."""

import re
from dataclasses import replace

from stoker.errors import InputError, ModelFileError
from stoker.files.metadata import Metadata
from stoker.models.sequences import Purpose
from stoker.text.pairs import Framed
from stoker.text.tokenizers.tokenizer import Tokenizer

WEB_SEARCH = "Given a web search query, retrieve relevant passages that answer the query"
_TASK = "Judge whether the Document meets the requirements based on the Query and the Instruct provided."
_SYSTEM = f'{_TASK} Note that the answer can only be "yes" or "no".'
_BEFORE = f"<|im_start|>system\n{_SYSTEM}<|im_end|>\n<|im_start|>user\n"
_AFTER = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
_END = "<|endoftext|>"


def is_judge(metadata: Metadata) -> bool:
    """Its checkpoint is a chat model's in all but its name, and at times its template."""
    templates = (metadata[key] for key in metadata if key.startswith("tokenizer.chat_template"))
    return _is_named(metadata, "rerank") or any(isinstance(text, str) and _TASK in text for text in templates)


def as_published(metadata: Metadata, purpose: Purpose) -> tuple[Metadata, Purpose]:
    """Early GGUF files of the embedder lack its pooling and its last token, and all lack its prompts."""
    if purpose.kind != "embedding" and is_judge(metadata):
        return metadata, replace(purpose, kind="rerank", pooling="last")
    if not _is_named(metadata, "embed"):
        return metadata, purpose
    if purpose.kind == "generation":
        purpose = replace(purpose, kind="embedding", pooling="last", normalise=True)
    if not purpose.prompts:
        purpose = replace(purpose, prompts={"query": f"Instruct: {WEB_SEARCH}\nQuery:", "document": ""})
    tokens = metadata.texts("tokenizer.ggml.tokens")
    if not metadata.flag("tokenizer.ggml.add_eos_token", False) and _END in tokens:
        ending = {"tokenizer.ggml.add_eos_token": True, "tokenizer.ggml.eos_token_id": tokens.index(_END)}
        metadata = Metadata({**metadata, **ending}, metadata.origin)
    return metadata, purpose


def answers(tokenizer: Tokenizer, name: str) -> list[tuple[str, int]]:
    spelt = {word: tokenizer.encode(word) for word in ("yes", "no")}
    if any(len(tokens) != 1 for tokens in spelt.values()):
        raise ModelFileError(f'{name} cannot rerank: its vocabulary lacks a token for "yes" or "no".')
    return [(word, token) for word, (token,) in spelt.items()]


class JudgeFramer:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._encode = tokenizer.encode
        self._before, self._after = (tokenizer.encode(text, parse_special=True) for text in (_BEFORE, _AFTER))

    def pair(self, instruction: str, query: str, document: str, limit: int) -> Framed:
        """The document's end is cut. A score that saw none of the document would mean nothing."""
        asking = f"<Instruct>: {instruction}\n<Query>: {query}\n<Document>:"
        tokens, room = self._encode(f"{asking} {document}"), limit - len(self._before) - len(self._after)
        if len(tokens) > room and (taken := len(self._encode(asking))) >= room:
            raise InputError(
                f"With the model's prompt, the query takes {taken + limit - room:,} tokens, which leaves no "
                f"room for a document in the context of {limit:,}. Shorten it, or ask for a larger context."
            )
        ids = self._before + tokens[:room] + self._after
        return Framed(ids, [0] * len(ids), max(len(tokens) - room, 0))


def _is_named(metadata: Metadata, role: str) -> bool:
    names = " ".join(str(metadata.get(f"general.{key}", "")) for key in ("name", "basename"))
    named = re.search(rf"qwen3[-_ ]?{role}", f"{names} {metadata.origin}", re.IGNORECASE)
    return metadata.get("general.architecture") == "qwen3" and named is not None
