"""Writing a GGUF model anew, with its matrices in another type."""

import math
from collections import defaultdict
from typing import BinaryIO

from stoker.convert.quantizing.calibration import Calibration, measure, passages
from stoker.convert.quantizing.importance import Importance
from stoker.convert.quantizing.pieces import Pieces
from stoker.convert.recipes import FLOAT_TYPES, RECIPES, is_trained_quantized, tensor_types, wanted_types
from stoker.devices.cpu.device import Cpu
from stoker.devices.cpu.kernels.quantizing.encoder import is_searched
from stoker.errors import InputError, warn
from stoker.families import describe
from stoker.files.gguf import GGUFFile
from stoker.files.reader import TensorReader
from stoker.files.rewriting import new_header, padded_bytes
from stoker.progress import Progress, silent
from stoker.system.cores import default_threads
from stoker.text.tokenizers.tokenizer import Tokenizer

_CALIBRATION_KEY = "quantize.stoker.calibration_tokens"
_QUANTIZATION_VERSION = 2


class Quantizer:
    """Making one refuses all that the header can show to be wrong."""

    def __init__(
        self,
        file: GGUFFile,
        type_name: str,
        *,
        calibration: Calibration | None = None,
        allow_requantize: bool = False,
        threads: int | None = None,
        progress: Progress = silent,
    ) -> None:
        self._file, self._type_name, self._progress = file, type_name, progress
        self._spec = describe(file)
        self._cpu = Cpu.chosen(threads or default_threads())
        self._kinds = tensor_types(file, type_name)
        if not allow_requantize:
            _refuse_quantized(file)
        self._passages = (
            passages(calibration, Tokenizer(file.metadata), self._spec.trained_context) if calibration else []
        )
        numbers = {
            "general.file_type": RECIPES[type_name].file_type,
            "general.quantization_version": _QUANTIZATION_VERSION,
        } | ({_CALIBRATION_KEY: sum(map(len, self._passages))} if calibration else {})
        self._header = new_header(file, self._kinds, _is_outdated, numbers)
        self.size = len(self._header) + sum(padded_bytes(file, *item) for item in self._kinds.items())

    def write(self, out: BinaryIO) -> None:
        file, spec, task = self._file, self._spec, f"Quantizing to {self._type_name}"
        self._warn_of_fallbacks()
        with TensorReader() as reader:
            pieces = Pieces(reader, self._cpu)
            tallies = measure(file, spec, self._passages, pieces, self._progress) if self._passages else {}
            importance = Importance(file, spec, pieces, tallies)
            done = out.write(self._header)
            for name, kind in self._kinds.items():
                tensor = file.tensors[name]
                rows = tensor.shape[-2] if len(tensor.shape) > 1 else 1
                for expert in range(math.prod(tensor.shape[:-2])):
                    columns = importance.of(name, expert) if is_searched(kind.name) else None
                    for piece in pieces.of(tensor, range(expert * rows, (expert + 1) * rows), kind, columns):
                        done += out.write(piece.data)
                        self._progress(task, done, self.size)
                done += out.write(bytes(-done % file.alignment))

    def _warn_of_fallbacks(self) -> None:
        changes: defaultdict[str, list[str]] = defaultdict(list)
        for name, wanted in wanted_types(self._file, self._type_name).items():
            if wanted != (kind := self._kinds[name]):
                changes[f"{wanted.name} to {kind.name}"].append(name)
        if changes:
            names = [name for group in changes.values() for name in group]
            widths = sorted({self._file.tensors[name].shape[-1] for name in names})
            counts = ", ".join(f"{len(group)} from {change}" for change, group in changes.items())
            warn(
                f"Rows of {' or '.join(map(str, widths))} values are not whole blocks, so their tensors "
                f"fall back to larger types: {counts}."
            )


def _refuse_quantized(file: GGUFFile) -> None:
    kinds = {tensor.type.name for tensor in file.tensors.values() if not is_trained_quantized(file, tensor)}
    if found := sorted(kinds - set(FLOAT_TYPES)):
        raise InputError(
            f"{file.path.name} is already quantized ({', '.join(found)}), and a second time adds to its "
            "error. Start from the F16 or BF16 model, or add --allow-requantize."
        )


def _is_outdated(key: str) -> bool:
    """The copy is one file, and owes nothing to an earlier calibration."""
    return key.startswith(("split.", "quantize."))
