"""The weight formats that the kernels run, by their GGUF names."""

from stoker.kernels.formats.base import Format
from stoker.kernels.formats.floats import BrainFloat16, Float16, Float32
from stoker.kernels.formats.k_quants import Q2K, Q3K, Q4K, Q5K, Q6K
from stoker.kernels.formats.small_blocks import Q4, Q5, Q8, Q4WithMin, Q5WithMin

_FLOATS = (Float32, Float16, BrainFloat16)
_QUANTIZED = (Q4, Q4WithMin, Q5, Q5WithMin, Q8, Q4K, Q5K, Q6K, Q2K, Q3K)
FORMATS: dict[str, Format] = {kind.name: kind() for kind in (*_FLOATS, *_QUANTIZED)}
