"""The instructions for each dot product in the matmul's loops, for targets that cannot be timed here.

    python benchmarks/instructions.py

A cell gives those of the largest tile, which reads prompts, and then those of all loops that multiply.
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
    counts = [
        (dots, len(re.findall(r"(?m)^\t[a-z{]", block)))
        for block in blocks
        if (dots := len(re.findall("sdot|vpdpbusd|vpmaddubsw", block)))
    ]
    (tile_dots, tile), (dots, total) = max(counts), map(sum, zip(*counts, strict=True))
    return f"{tile / tile_dots:.2f}, {total / dots:.2f}"


def main():
    row("Target", *TYPES)
    row(*["---"] * (1 + len(TYPES)))
    for name, target in ELSEWHERE.items():
        row(name, *(counted(target, kind) for kind in TYPES))


if __name__ == "__main__":
    main()
