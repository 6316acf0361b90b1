"""The models to compare, with their inputs. All that can be refused is, before any weights are loaded."""

import hashlib
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stoker.errors import ContextError, InputError, warn
from stoker.families import describe, restated
from stoker.files.gguf import open_gguf
from stoker.measure.bench import Speed
from stoker.measure.evaluation.questions import Question
from stoker.measure.evaluation.quiz import Prompt, prompts
from stoker.measure.evaluation.text import Tally, Window, cut
from stoker.progress import Progress
from stoker.sources.resolving import resolve
from stoker.text.tokenizers.tokenizer import Tokenizer


@dataclass(eq=False)
class Entrant:
    name: str
    path: Path
    size: int
    bits_a_weight: float
    trained_context: int
    vocabulary: int
    vocabulary_digest: bytes
    windows: list[Window] = field(default_factory=list)
    text_tokens: int = 0  # that could be scored, were there no limit
    prompts: list[Prompt] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    chosen: list[int] = field(default_factory=list)
    speeds: list[Speed] = field(default_factory=list)

    def prepare(
        self, text: str | None, context: int, most: int | None, questions: Sequence[Question]
    ) -> None:
        tokenizer = Tokenizer(restated(open_gguf(self.path)).metadata)
        if text is not None:
            tokens = tokenizer.encode(re.sub(r"\r\n?", "\n", text))
            self.windows, self.text_tokens = cut(tokenizer, tokens, context, most)
        self.prompts = prompts(tokenizer, questions, self.name)
        for question, prompt in zip(questions, self.prompts, strict=True):
            if len(prompt.tokens) > self.trained_context:
                raise ContextError(
                    f"{question.place} has {len(prompt.tokens)} tokens, but the context of {self.name} "
                    f"holds {self.trained_context}. Shorten the question, or take it out."
                )

    def shares_vocabulary(self, other: "Entrant") -> bool:
        return self.vocabulary_digest == other.vocabulary_digest


def enter(sources: Sequence[str], progress: Progress) -> dict[str, Entrant]:
    """For each source. Those that name the same file share an entrant."""
    paths = {source: resolve(source, progress) for source in sources}
    names = [path.name for path in {path.resolve(): path for path in paths.values()}.values()]
    entrants: dict[Path, Entrant] = {}
    for source, path in paths.items():
        if path.resolve() not in entrants:
            is_plain = Path(source).name == path.name and names.count(path.name) == 1
            entrants[path.resolve()] = _entrant(path.name if is_plain else source, path)
    return {source: entrants[path.resolve()] for source, path in paths.items()}


def check_vocabularies(base: Entrant, entrants: Sequence[Entrant], *, insist: bool) -> None:
    if strangers := ", ".join(each.name for each in entrants if not each.shares_vocabulary(base)):
        message = f"There is no KL divergence from {base.name} for another vocabulary: {strangers}."
        if insist:
            raise InputError(f"{message} Without --base, they are compared by bits a byte.")
        warn(f"{message} Compare by bits a byte, not by perplexity.")


def share_tokens(base: Entrant, entrants: Sequence[Entrant]) -> None:
    """Predictions can be compared only on the same tokens."""
    for each in entrants:
        if each.shares_vocabulary(base):
            if each.windows != base.windows:
                message = f"{each.name} splits the text otherwise than {base.name}, whose tokens are used."
                warn(message)
            each.windows, each.text_tokens = base.windows, base.text_tokens


def _entrant(name: str, path: Path) -> Entrant:
    file = restated(open_gguf(path))
    spec, tensors = describe(file), file.tensors.values()
    bits = 8 * sum(tensor.nbytes for tensor in tensors) / sum(math.prod(tensor.shape) for tensor in tensors)
    digest = hashlib.sha256(json.dumps(list(file.metadata.texts("tokenizer.ggml.tokens"))).encode()).digest()
    return Entrant(name, file.path, file.size, bits, spec.trained_context, spec.embedding.rows, digest)
