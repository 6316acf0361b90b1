"""`stoker inspect`: what a GGUF file holds."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import typer

from stoker.cli.options import JsonOption, ModelArgument, ModelOption, one_model
from stoker.convert.source import DEFAULT_MODEL, resolve
from stoker.progress import progress_bar

if TYPE_CHECKING:
    from stoker.files.gguf import GGUFFile

_ITEMS_SHOWN = 8
_CHARACTERS_SHOWN = 100
_WIDEST_COLUMN = 48


def command(
    name: ModelArgument = None, model: ModelOption = DEFAULT_MODEL, as_json: JsonOption = False
) -> None:
    """Show a model's metadata, and the types, shapes, offsets and sizes of its tensors."""
    from stoker.files.gguf import open_gguf

    with progress_bar() as progress:
        path = resolve(one_model(name, model), progress)
    report = _report(open_gguf(path))
    typer.echo(json.dumps(report, indent=2, allow_nan=False) if as_json else "\n".join(_lines(report)))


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
    yield from map(_printable, report["files"])
    yield f"GGUF version {report['version']}, alignment {report['alignment']}, {report['bytes']:,} bytes"
    yield from _table(("Key", "Value"), [(key, _shown(value)) for key, value in report["metadata"].items()])
    if not report["tensors"]:
        yield "\nNo tensors."
        return
    columns = ["shard"] * (len(report["files"]) > 1) + ["offset", "bytes"]
    yield from _table(
        ("Tensor", "Type", "Shape", *map(str.title, columns)),
        [
            (tensor["name"], tensor["type"], " x ".join(map(str, tensor["shape"])), *map(tensor.get, columns))
            for tensor in report["tensors"]
        ],
    )
    totals = [(name, *total.values()) for name, total in report["types"].items()]
    totals.append(("All", *(sum(total[column] for total in totals) for column in (1, 2, 3))))
    yield from _table(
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


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """Text to the left, numbers to the right."""
    cells = [list(headings), *([_cell(value) for value in row] for row in rows)]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    sides = ["<" if isinstance(value, str) else ">" for value in (rows[0] if rows else headings)]
    yield ""
    for row in cells:
        yield "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)
        ).rstrip()


def _cell(value: object) -> str:
    if isinstance(value, str):
        return _printable(value)
    return f"{value:.2f}" if isinstance(value, float) else f"{value:,}"


def _printable(text: str) -> str:
    """Text from a file, with whatever a terminal might obey spelled out."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
