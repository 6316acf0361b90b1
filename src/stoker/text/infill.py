"""A prompt for filling in the middle of a text, laid out as llama.cpp does."""

from collections.abc import Sequence

from stoker.errors import UnsupportedError, warn
from stoker.files.metadata import Metadata
from stoker.text.tokenizers.tokenizer import Tokenizer

# By the name in tokenizer.ggml.fim_*_token_id: the name in older files, and the token's usual texts.
_MARKS = {
    "pre": (
        "prefix",
        "<|fim_prefix|> <fim_prefix> <fim-prefix> <｜fim▁begin｜> <|code_prefix|> <PRE> ▁<PRE>",
    ),
    "suf": ("suffix", "<|fim_suffix|> <fim_suffix> <fim-suffix> <｜fim▁hole｜> <|code_suffix|> <SUF> ▁<SUF>"),
    "mid": ("middle", "<|fim_middle|> <fim_middle> <fim-middle> <｜fim▁end｜> <|code_middle|> <MID> ▁<MID>"),
    "rep": ("repository", "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>"),
    "sep": ("separator", "<|file_sep|>"),
}
_ROOM_TO_WRITE = 256  # tokens, if the request states no limit


def infill_marks(metadata: Metadata) -> dict[str, list[int]]:
    """Each as a list of its token, or of none. There are none at all if the model cannot fill a gap."""
    tokens = metadata.texts("tokenizer.ggml.tokens")
    usual = {text for _, texts in _MARKS.values() for text in texts.split()}
    numbers = {text: number for number, text in enumerate(tokens) if text in usual}
    marks = {}
    for mark, (older, texts) in _MARKS.items():
        stated = (metadata.get(f"tokenizer.ggml.{key}_token_id") for key in (f"fim_{mark}", older))
        found = (*stated, *map(numbers.get, texts.split()))
        marks[mark] = [each for each in found if isinstance(each, int) and each < len(tokens)][:1]
    return marks if marks["pre"] and marks["suf"] and marks["mid"] else {}


class Infill:
    def __init__(self, metadata: Metadata, tokenizer: Tokenizer, name: str) -> None:
        self._marks, self._tokenizer, self._name = infill_marks(metadata), tokenizer, name

    def prompt(
        self, prefix: str, suffix: str, files: Sequence[tuple[str, str]], context: int, most: int | None
    ) -> list[int]:
        """`files` are names and texts. What does not fit goes from the far ends, and the files go first."""
        if not self._marks:
            raise UnsupportedError(
                f"{self._name} was not trained to fill in the middle. Use a model for code."
            )
        marks, tokenizer = self._marks, self._tokenizer
        start = [tokenizer.bos] if tokenizer.adds_bos and tokenizer.bos is not None else []
        before, after, around = tokenizer.encode(prefix), tokenizer.encode(suffix), self._around(files)
        room = max(context - min(most or _ROOM_TO_WRITE, context // 2) - len(start) - 3, 0)
        if (excess := len(before) + len(after) + len(around) - room) > 0:
            warn(f"The {excess} tokens furthest from the gap are left out, for they do not fit the context.")
            after = after[: max(room // 4, room - len(before))]
            before = before[max(len(before) - room + len(after), 0) :]
            around = around[min(excess, len(around)) :]
        return [*start, *around, *marks["pre"], *before, *marks["suf"], *after, *marks["mid"]]

    def _around(self, files: Sequence[tuple[str, str]]) -> list[int]:
        if not files:
            return []
        encode, repository, separator = self._tokenizer.encode, self._marks["rep"], self._marks["sep"]
        tokens = [*repository, *encode("myproject\n")] if repository else []
        for name, text in files:
            tokens += [
                *separator,
                *encode(f"{name}\n" if separator else "\n\n--- snippet ---\n\n"),
                *encode(text),
            ]
        return tokens + ([*separator, *encode("filename\n")] if separator else [])
