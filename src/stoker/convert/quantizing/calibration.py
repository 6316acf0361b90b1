"""Running a model on the user's text, to learn which inputs of each matrix are large."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from stoker.convert.quantizing.pieces import Pieces
from stoker.convert.recipes import tensor_types
from stoker.devices.cpu.survey import Survey, Tally
from stoker.engine.engine import Advance, Engine
from stoker.errors import InputError, ModelFileError, warn
from stoker.files.gguf import GGUFFile
from stoker.files.tensors import TensorInfo
from stoker.models.decoder import Decoder, DecoderSpec
from stoker.models.parts import Linear, Vector
from stoker.progress import Progress
from stoker.text.tokenizers.tokenizer import Tokenizer

DEFAULT_TOKENS = 4096
LEAST_TOKENS = 128
_ADVISED_TOKENS = 1024
_PASSAGE_TOKENS = 256
_PASSAGES_A_STEP = 4  # each step reads all weights again, and holds the KV of these
_EXCERPT_CHARACTERS = 16 * _PASSAGE_TOKENS
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Calibration:
    text: str
    most_tokens: int = DEFAULT_TOKENS


def passages(calibration: Calibration, tokenizer: Tokenizer, context: int) -> list[list[int]]:
    """Sequences to run. From a text that is too long, they are taken at even distances."""
    text, length = calibration.text, min(_PASSAGE_TOKENS, calibration.most_tokens, context)
    count, room = calibration.most_tokens // length, max(length - tokenizer.adds_bos, 1)
    if sampled := len(text) > count * _EXCERPT_CHARACTERS:  # tokenizing it all would be time lost
        starts = (place * len(text) // count for place in range(count))
        cuts = [tokenizer.encode(text[start : start + _EXCERPT_CHARACTERS])[:room] for start in starts]
    else:
        tokens = tokenizer.encode(text)
        cuts = [tokens[start : start + room] for start in range(0, len(tokens), room)]
    chosen = [cut for cut in _spread(cuts, count) if cut]
    used = sum(map(len, chosen))
    if sampled or len(cuts) > count:
        warn(
            f"Calibrating on {used:,} tokens, taken evenly from a longer text. "
            "For more, raise --calibration-tokens."
        )
    elif used < LEAST_TOKENS:
        raise InputError(
            f"The calibration text has {used} tokens. It needs {LEAST_TOKENS}, and does best with thousands."
        )
    elif used < _ADVISED_TOKENS:
        warn(f"The calibration text has only {used} tokens, so it counts for less. A few thousand do best.")
    return [tokenizer.with_bos(cut)[-length:] for cut in chosen]


def measure(
    file: GGUFFile, spec: DecoderSpec, texts: Sequence[Sequence[int]], pieces: Pieces, progress: Progress
) -> dict[str, Tally]:
    """The inputs of each matrix, by its tensor's name."""
    cpu, context = pieces.cpu, max(map(len, texts))
    spec = replace(spec, head=replace(spec.head, rows=1))  # its input matters, and its logits do not
    steps = [texts[first : first + _PASSAGES_A_STEP] for first in range(0, len(texts), _PASSAGES_A_STEP)]
    batch = context * len(steps[0])
    supply = _AsQ8(file, pieces, progress)
    with cpu.loading(file, [p for p in spec.parts if isinstance(p, Vector)]) as weights:
        survey = Survey(cpu, weights, batch, spec, supply)
    engine = Engine(Decoder(spec, weights, cpu, batch=batch, graph=survey), context)
    supply.total = survey.weight_bytes * len(steps)
    for step in steps:
        with ExitStack() as streams:
            engine.step([Advance(streams.enter_context(engine.stream()), ids, len(ids)) for ids in step])
    if not all(np.isfinite(tally.squares).all() for tally in survey.tallies.values()):
        raise ModelFileError(f"{file.path.name} computes NaN or infinity, so its weights are damaged.")
    _warn_of_idle_experts(spec, survey.tallies)
    return survey.tallies


class _AsQ8:
    """Supplies a survey. As Q8_0, a model runs several times as fast, and its inputs hardly change."""

    def __init__(self, file: GGUFFile, pieces: Pieces, progress: Progress) -> None:
        kinds = tensor_types(file, "Q8_0")
        self.tensors = {name: replace(tensor, type=kinds[name]) for name, tensor in file.tensors.items()}
        self.total = self._done = 0
        self._stored, self._pieces, self._progress = file.tensors, pieces, progress

    def rows(self, tensor: TensorInfo, rows: range) -> Iterator[NDArray[np.uint8]]:
        return self._pieces.of(self._stored[tensor.name], rows, tensor.type)

    def supplied(self, nbytes: int) -> None:
        self._done += nbytes
        self._progress("Calibrating", self._done, self.total)

    def row(self, table: Linear, index: int) -> NDArray[np.float32]:
        return self._pieces.floats(self._stored[table.tensor], range(index, index + 1)).ravel()


def _spread(items: Sequence[_Item], most: int) -> list[_Item]:
    count = min(most, len(items))
    return [items[place * len(items) // count] for place in range(count)]


def _warn_of_idle_experts(spec: DecoderSpec, tallies: dict[str, Tally]) -> None:
    stacks = [linear for linear in spec.linears if linear.experts and ".ffn_down" in linear.name]
    if idle := sum(int(np.count_nonzero(tallies[linear.tensor].tokens == 0)) for linear in stacks):
        warn(
            f"The text never reached {idle:,} of the {sum(linear.experts for linear in stacks):,} experts "
            "in all layers, so those are not calibrated. A longer or more varied text reaches more."
        )
