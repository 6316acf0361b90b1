"""`stoker inspect`: what a GGUF file holds, or how it fits an amount of memory."""

import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stoker.cli.flags import common
from stoker.cli.flags.groups import (
    Given,
    flags_of,
)
from stoker.cli.output.columns import printable, table
from stoker.errors import InputError
from stoker.options import (
    Loading,
)
from stoker.progress import Progress, progress_bar
from stoker.sources.default_model import default_model
from stoker.sources.resolving import read_header, resolve

if TYPE_CHECKING:
    from stoker.files.gguf import GGUFFile

_ITEMS_SHOWN = 8
_CHARACTERS_SHOWN = 100


def command(
    name: common.ModelArgument = None,
    model: common.ChatModelOption = None,
    fit: Annotated[
        str | None, typer.Option(metavar="MEMORY", help="Show what fits in this much memory, such as 8G.")
    ] = None,
    context: Annotated[
        int | None,
        typer.Option(
            "-c", "--ctx-size", "--context", help="With --fit: by default 4096 tokens; 0 takes the model's."
        ),
    ] = None,
    gpu_memory: Annotated[
        str | None, typer.Option(metavar="MEMORY", help="With --fit: count on this much room on a GPU too.")
    ] = None,
    as_json: common.JsonOption = False,
    *,
    loading: Annotated[
        Given, flags_of(Loading, only=["batch", "kv_type", "device", "gpu_layers", "cpu_experts"])
    ],
) -> None:
    """Show a model's metadata and tensors, or with --fit the memory that it needs."""
    from stoker.files.gguf import open_gguf
    from stoker.system.sizes import parse_size

    options = Loading(**loading)
    if fit is None and (context is not None or gpu_memory or options.where()):
        raise InputError("-c, -b, --kv-type and the flags of a GPU need --fit MEMORY, as in --fit 8G.")
    memory = None if fit is None else parse_size(fit, "--fit")

    def opened(source: str, progress: Progress) -> "GGUFFile":
        return (
            open_gguf(resolve(source, progress)) if memory is None else read_header(source, memory, progress)
        )

    with progress_bar() as progress:
        model = common.one_model(name, model)
        file = opened(default_model(progress, opened) if model is None else model, progress)
    if memory is None:
        report = _report(file)
        lines = _lines(report)
    else:
        from stoker.api.devices import card_room
        from stoker.cli.output.fit import fit_lines, fit_report
        from stoker.measure.fitting import fitting

        room = card_room(options) if gpu_memory is None else parse_size(gpu_memory, "--gpu-memory")
        result = fitting(file, memory, context, options, None if options.device == "cpu" else room)
        report, lines = fit_report(result), fit_lines(result)
    typer.echo(json.dumps(report, indent=2, allow_nan=False) if as_json else "\n".join(lines))


def _report(file: "GGUFFile") -> dict[str, Any]:
    totals: dict[str, dict[str, int]] = {}
    for tensor in file.tensors.values():
        total = totals.setdefault(tensor.type.name, {"tensors": 0, "values": 0, "bytes": 0})
        total["tensors"] += 1
        total["values"] += math.prod(tensor.shape)
        total["bytes"] += tensor.nbytes
    return {
        "files": [str(path) for path in file.paths],
        "version": file.version,
        "alignment": file.alignment,
        "bytes": file.size,
        "metadata": {key: _plain(value) for key, value in file.metadata.items()},
        "tensors": [
            {
                "name": tensor.name,
                "type": tensor.type.name,
                "shape": tensor.shape,
                "shard": file.paths.index(tensor.path) + 1,
                "offset": tensor.offset,
                "bytes": tensor.nbytes,
            }
            for tensor in file.tensors.values()
        ],
        "types": dict(sorted(totals.items(), key=lambda item: -item[1]["bytes"])),
    }


def _plain(value: Any) -> Any:
    """A value as JSON can hold it. A long array becomes its length and its first items."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # "NaN", "Infinity" or "-Infinity"
    if isinstance(value, str | int | float):
        return value
    first = value[:_ITEMS_SHOWN]
    items = [_plain(item) for item in (first if isinstance(first, list) else first.tolist())]
    return items if len(items) == len(value) else {"length": len(value), "first": items}


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield from map(printable, report["files"])
    yield f"GGUF version {report['version']}, alignment {report['alignment']}, {report['bytes']:,} bytes"
    yield from table(("Key", "Value"), [(key, _shown(value)) for key, value in report["metadata"].items()])
    if not report["tensors"]:
        yield "\nNo tensors."
        return
    columns = ["shard"] * (len(report["files"]) > 1) + ["offset", "bytes"]
    yield from table(
        ("Tensor", "Type", "Shape", *map(str.title, columns)),
        [
            (tensor["name"], tensor["type"], " x ".join(map(str, tensor["shape"])), *map(tensor.get, columns))
            for tensor in report["tensors"]
        ],
    )
    totals = [(name, *total.values()) for name, total in report["types"].items()]
    totals.append(("All", *(sum(total[column] for total in totals) for column in (1, 2, 3))))
    yield from table(
        ("Type", "Tensors", "Values", "Bytes", "Bits a value"),
        [(name, count, values, nbytes, 8 * nbytes / values) for name, count, values, nbytes in totals],
    )


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return f"[{', '.join(map(_shown, value['first']))}, ...] ({value['length']:,} items)"
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, str) and len(value) > _CHARACTERS_SHOWN:
        return f"{_shown(value[:_CHARACTERS_SHOWN])}... ({len(value):,} characters)"
    return f"{value:.7g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
