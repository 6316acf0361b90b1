"""How much the error in each column of a matrix matters: the mean square of the input that it meets.

Calibration measures that. The weights alone hint at it in three ways. An input is large where the norm
before it has a large weight. A hidden neuron is loud where its rows of the gate and up matrices are.
And training shrinks the columns that meet very large inputs, above all in attention's values.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker.convert.quantizing.pieces import Pieces
from stoker.devices.cpu.survey import Tally
from stoker.files.gguf import GGUFFile
from stoker.models.blocks.attention import Attention
from stoker.models.blocks.base import Sum
from stoker.models.blocks.convolution import GatedConvolution
from stoker.models.blocks.delta_net import DeltaNet
from stoker.models.blocks.feed_forward import Experts, FeedForward, Together
from stoker.models.blocks.mamba import Mamba
from stoker.models.decoder import DecoderSpec
from stoker.models.parts import Linear, Norm

_SAMPLE_STRETCHES, _STRETCH_ROWS = 4, 32
_FAINTEST_COLUMN = 0.01  # of the median column's energy
# Beside what was measured, the hints keep this share, for inputs that only other texts awaken;
# and they count as so many tokens more, for short texts and rare experts.
_HINTS_SHARE, _HINTS_TOKENS = 0.05, 32
_WIDEST_RATIO = 1e12

Columns = NDArray[np.float64]


@dataclass(frozen=True)
class _Clues:
    witness: Linear  # whose faint columns count
    norm: Norm | None = None  # before the matrix, or before its network
    network: FeedForward | None = None  # that the matrix ends


class Importance:
    def __init__(self, file: GGUFFile, spec: DecoderSpec, pieces: Pieces, tallies: Mapping[str, Tally]):
        self._tensors, self._pieces, self._tallies = file.tensors, pieces, tallies
        tables = (spec.embedding, spec.layer_inputs and spec.layer_inputs.table)  # which meet no input
        self._clues = {linear.tensor: _Clues(linear) for linear in spec.linears if linear not in tables}
        self._clues[spec.head.tensor] = _Clues(spec.head, spec.norm)
        for block in spec.blocks:
            self._clues |= {linear.tensor: clues for linear, clues in _clues_in(block.mechanism, block.norm)}

    def of(self, tensor: str, expert: int) -> NDArray[np.float32] | None:
        """In no particular unit. None where all columns count alike."""
        if tensor not in self._clues:
            return None
        importance, tally = self._hinted(self._clues[tensor], expert), self._tallies.get(tensor)
        if tally and (tokens := int(tally.tokens[expert])):
            importance = _relative(tally.squares[expert]) + importance * (
                _HINTS_SHARE + _HINTS_TOKENS / tokens
            )
        return importance.astype(np.float32)

    def _hinted(self, clues: _Clues, expert: int) -> Columns:
        """Hints only ever raise a column above the median: neglecting one wrongly would cost far more."""
        gains = self._norm_gains(clues.norm) if clues.norm else None
        if network := clues.network:
            gains = self._loudness(network.gate, expert, gains) * self._loudness(network.up, expert, gains)
        faintness = np.minimum(_relative(self._column_energies(clues.witness, expert)), 1) + _FAINTEST_COLUMN
        hinted: Columns = 1 / (faintness * np.sqrt(faintness))
        return hinted if gains is None else hinted * np.maximum(_relative(gains), 1)

    def _norm_gains(self, norm: Norm) -> Columns:
        return np.square(self._pieces.floats(self._tensors[norm.weights.name], range(1)).ravel(), dtype=float)

    def _loudness(self, linear: Linear, expert: int, gains: Columns | None) -> Columns:
        columns = np.ones(linear.columns) if gains is None else _relative(gains)
        tensor = self._tensors[linear.tensor]
        return _relative(self._pieces.row_energies(tensor, _rows(linear, expert), columns.astype(np.float32)))

    def _column_energies(self, linear: Linear, expert: int) -> Columns:
        rows, tensor = _rows(linear, expert), self._tensors[linear.tensor]
        energies = np.zeros(linear.columns)
        for start in range(0, len(rows), max(-(-len(rows) // _SAMPLE_STRETCHES), _STRETCH_ROWS)):
            for row in np.square(self._pieces.floats(tensor, rows[start:][:_STRETCH_ROWS]), dtype=float):
                energies += row
        return energies


def _rows(linear: Linear, expert: int) -> range:
    first = expert * linear.shape[-2] + linear.first
    return range(first, first + linear.rows)


def _relative(energies: Columns) -> Columns:
    """To their median. Damage among them is reported when its own tensor is written."""
    finite = np.nan_to_num(energies, nan=0, posinf=0)
    unit = max(float(np.median(finite)), float(finite.max()) / _WIDEST_RATIO)
    return finite / unit if unit else np.ones_like(finite)


def _clues_in(mechanism: object, norm: Norm | None) -> Iterator[tuple[Linear, _Clues]]:
    match mechanism:
        case Attention(query=query, key=key, value=value):
            yield from ((x, _Clues(value or key or query, norm)) for x in (query, key, value) if x)
        case DeltaNet(channels=channels):
            readers = (channels, mechanism.gate, mechanism.alpha, mechanism.beta)
            yield from ((linear, _Clues(channels, norm)) for linear in readers)
        case Mamba(channels=channels) | GatedConvolution(channels=channels):  # one tensor has all its readers
            yield channels, _Clues(channels, norm)
        case FeedForward(gate=gate, up=up, down=down):
            yield from ((linear, _Clues(up, norm)) for linear in (gate, up))
            yield down, _Clues(down, norm, mechanism)
        case Experts(networks=networks, shared=shared):
            yield from _clues_in(networks, norm)
            yield from _clues_in(shared and shared.network, norm)
        case Together(networks=networks):
            for network in networks:
                yield from _clues_in(network, norm)
        case Sum(blocks=blocks):
            for block in blocks:
                yield from _clues_in(block.mechanism, block.norm)
