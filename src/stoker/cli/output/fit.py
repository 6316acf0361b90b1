"""What `stoker inspect --fit` prints."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from stoker.cli.output.columns import Figure, printable, table
from stoker.devices.placement import Placement
from stoker.measure.fitting import Fit, Fitting
from stoker.system.sizes import megabytes


def fit_report(result: Fitting) -> dict[str, Any]:
    def plain(fit: Fit) -> dict[str, Any]:
        sizes = asdict(fit.needs) | {"total": fit.needs.total, "margin": fit.needs.margin}
        return {"bytes": sizes, "fits": fit.fits, "longest_context": fit.longest_context}

    return {
        "model": str(result.path),
        "memory": result.memory,
        "context": result.context,
        "trained_context": result.trained_context,
        "kv_type": result.kv_type,
        **plain(result.as_it_is),
        "types": {name: plain(fit) for name, fit in result.types.items()},
        "choice": result.choice,
    } | ({} if result.gpu_room is None else {"gpu": _gpu_report(result)})


def _gpu_report(result: Fitting) -> dict[str, Any]:
    placed = result.on_gpu or Placement(frozenset())
    sizes = {
        "weights": placed.weights,
        "state": placed.state,
        "buffers": placed.buffers,
        "total": placed.nbytes,
    }
    return {
        "room": result.gpu_room,
        "layers": placed.layers,
        "cpu_experts": placed.cpu_experts,
        "bytes": sizes,
    }


def fit_lines(result: Fitting) -> Iterator[str]:
    own, needs = result.as_it_is, result.as_it_is.needs
    yield f"{printable(result.path.name)} in {megabytes(result.memory)}, at a context of {result.context:,}"
    if result.gpu_room is not None:
        placed, room = result.on_gpu, megabytes(result.gpu_room)
        yield (
            f"A GPU with room for {room} takes {placed}, in {megabytes(placed.nbytes)}. The rest is below."
            if placed
            else f"A GPU with room for {room} takes none of it."
        )
    parts = {
        "Weights": needs.weights,
        f"KV cache, {result.kv_type}": needs.state,
        "A step's buffers": needs.buffers,
        "Tokenizer": needs.tokenizer,
        "Python and kernels": needs.program,
        "Total": needs.total,
        "Margin kept free": needs.margin,
    }
    yield from table(("Part", "Memory"), [(part, _size(size)) for part, size in parts.items()])
    verdict = (
        "It fits." if own.fits else f"It is {megabytes(needs.total + needs.margin - result.memory)} over."
    )
    if own.longest_context == result.trained_context:
        yield f"\n{verdict} All {result.trained_context:,} tokens that it was trained for fit."
    elif own.longest_context:
        yield f"\n{verdict} The longest context that fits is {own.longest_context:,} tokens."
    else:
        yield f"\n{verdict} No context fits."
    if result.context > result.trained_context:
        yield f"It was trained for only {result.trained_context:,} tokens. Past those, its answers degrade."
    yield from table(
        ("Type", "Weights", "Total", "Fits", "Longest context"),
        [
            (name, _size(f.needs.weights), _size(f.needs.total), "yes" if f.fits else "no", f.longest_context)
            for name, f in result.types.items()
        ],
    )
    yield f"\n{_advice(result)}"


def _advice(result: Fitting) -> str:
    if result.choice:
        return f"Choose {result.choice}. Download it, or make it from the original weights: stoker quantize."
    if any(fit.longest_context for fit in result.types.values()):
        halving = " or --kv-type Q8_0" * (result.kv_type == "F16")
        return f"No type fits at this context. Try a shorter -c{halving}."
    return (
        "No type fits. Use a smaller model. This one would be read from the disk as it runs, which is slow."
    )


def _size(size: int) -> Figure:
    return Figure(megabytes(size))
