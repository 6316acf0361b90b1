"""`stoker quantize`: write a model as a smaller GGUF or ONNX file."""

import json
import math
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from stoker.cli.flags.common import JsonOption
from stoker.cli.flags.groups import (
    ThreadsFlag,
)
from stoker.cli.flags.reading import read_text
from stoker.cli.output.display import inert

_TYPES = "F16, BF16, Q8_0, Q6_K, Q5_K_M, Q5_K_S, Q4_K_M, Q4_K_S, Q4_0 or Q3_K_M; for ONNX, int8."


def command(
    source: Annotated[str, Argument(help="A GGUF or ONNX file, a folder, or a hub name such as org/repo.")],
    destination: Annotated[str, Argument(help="The file to write; for ONNX, a folder will do too.")],
    type_name: Annotated[str, Argument(metavar="TYPE", help=_TYPES)],
    calibrate: Annotated[
        str | None,
        Option(metavar="FILE", help="Weigh the error by the activations on this text; - is standard input."),
    ] = None,
    calibration_tokens: Annotated[
        int | None, Option(help="The most tokens of that text to run; by default 4096.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace the destination if it exists.")] = False,
    allow_requantize: Annotated[
        bool, Option("--allow-requantize", help="Accept a source that is already quantized.")
    ] = False,
    as_json: JsonOption = False,
    *,
    loading: ThreadsFlag,
) -> None:
    """Write a model as a smaller GGUF or ONNX file."""
    from stoker.api.quantizing import quantize
    from stoker.files.gguf import open_gguf
    from stoker.progress import silent
    from stoker.sources.onnx_files import find

    text = None if calibrate is None else read_text("-") + "\n" if calibrate == "-" else Path(calibrate)
    path = quantize(
        source,
        destination,
        type_name,
        calibrate=text,
        calibration_tokens=calibration_tokens,
        force=force,
        allow_requantize=allow_requantize,
        threads=loading.get("threads"),
    )
    if type_name.lower() == "int8":
        size = find(path, silent).nbytes()
        line = inert(f"{path}: {size / 1e6:,.1f} MB")
        typer.echo(json.dumps({"path": str(path), "bytes": size}) if as_json else line)
        return
    file = open_gguf(path)
    tensors = file.tensors.values()
    bits = 8 * sum(tensor.nbytes for tensor in tensors) / sum(math.prod(tensor.shape) for tensor in tensors)
    kinds = dict(Counter(tensor.type.name for tensor in tensors).most_common())
    if as_json:
        result = {"path": str(file.path), "bytes": file.size, "bits_per_weight": bits, "tensor_types": kinds}
        typer.echo(json.dumps(result))
    else:
        mix = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
        typer.echo(
            inert(f"{file.path}: {file.size / 1e6:,.1f} MB, {bits:.2f} bits a weight (tensors: {mix})")
        )
