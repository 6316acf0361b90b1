"""The instructions in the matmul's innermost loops, for targets that cannot be timed here.

    python benchmarks/instructions.py

A cell gives those for each byte of weights beside one token, and then those for each 64 products in a prompt.
"""

import inspect
import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from devices.cpu.targets.machines import ELSEWHERE
from measuring import row

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.compiler import assembly
from stoker.devices.cpu.kernels.formats import FORMATS
from stoker.devices.cpu.kernels.matmul.loops import _matmul

TYPES = ("Q4_K", "Q6_K", "Q8_0", "IQ4_XS")


def counted(target, kind):
    builder = Builder(target)
    inspect.unwrap(_matmul)(builder, FORMATS[kind])
    blocks = re.split(r"(?m)^(?:\.?LBB\w+|. %bb\.\d+):", assembly(builder.source("kernel"), target.machine))
    loops = [block for block in blocks if re.search("sdot|vpdpbusd|vpmaddubsw", block)]
    # The rows' part of crossing multiplies too, but takes no input.
    lone, tile, *_ = (
        len(re.findall(r"(?m)^\t[a-z{]", x)) for x in loops if re.search("sdot|broadcast|1to16", x)
    )
    format = FORMATS[kind]
    tokens = (format.runs == 1 and target.held_tokens) or target.tile_tokens
    return (
        f"{lone / format.packed.size:.2f}, {tile / (tokens * target.tile_panels * format.run_values / 4):.2f}"
    )


def main():
    row("Target", *TYPES)
    row(*["---"] * (1 + len(TYPES)))
    for name, target in ELSEWHERE.items():
        row(name, *(counted(target, kind) for kind in TYPES))


if __name__ == "__main__":
    main()
