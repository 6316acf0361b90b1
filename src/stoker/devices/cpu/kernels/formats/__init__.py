"""The weight formats that the kernels run, by their GGUF names."""

from stoker.devices.cpu.kernels.formats.base import Format
from stoker.devices.cpu.kernels.formats.codebooks import IQ1M, IQ1S, IQ2S, IQ2XS, IQ2XXS, IQ3S, IQ3XXS
from stoker.devices.cpu.kernels.formats.floats import BrainFloat16, Float16, Float32
from stoker.devices.cpu.kernels.formats.k_quants import Q2K, Q3K, Q4K, Q5K, Q6K
from stoker.devices.cpu.kernels.formats.small_blocks import Q4, Q5, Q8, Q4WithMin, Q5WithMin
from stoker.devices.cpu.kernels.formats.tables import IQ4NL, IQ4XS, MXFP4
from stoker.devices.cpu.kernels.formats.ternary import TQ1, TQ2

_FLOATS = (Float32, Float16, BrainFloat16)
_QUANTIZED = (Q4, Q4WithMin, Q5, Q5WithMin, Q8, Q4K, Q5K, Q6K, Q2K, Q3K, IQ4NL, IQ4XS, MXFP4)
_WIDENED = (IQ1S, IQ1M, IQ2XXS, IQ2XS, IQ2S, IQ3XXS, IQ3S, TQ1, TQ2)
FORMATS: dict[str, Format] = {kind.name: kind() for kind in (*_FLOATS, *_QUANTIZED, *_WIDENED)}
WIDENED = tuple(kind.name for kind in _WIDENED)
"""Those whose panels are larger than their rows in a file."""
