"""`stoker eval`: several models side by side."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stoker.cli.flags import common
from stoker.cli.flags.groups import (
    Given,
    flags_of,
)
from stoker.cli.flags.reading import read_text
from stoker.cli.output.display import note
from stoker.errors import InputError, StokerError
from stoker.options import (
    Loading,
)
from stoker.progress import progress_bar
from stoker.system.storage import atomic_path, expanded


def command(
    names: Annotated[
        list[str] | None,
        Argument(metavar="MODEL...", help="GGUF files, folders, or hub names such as org/repo:F16."),
    ] = None,
    models: Annotated[
        list[str] | None,
        Option("-m", "--model", "-hf", metavar="MODEL", help="Another way to name one. Repeatable."),
    ] = None,
    base: Annotated[
        str | None,
        Option(metavar="MODEL", help="The model that KL divergence is from; by default the largest."),
    ] = None,
    text: Annotated[
        str | None,
        Option("-f", "--text", "--file", metavar="FILE", help="The text to judge by; - is standard input."),
    ] = None,
    choices: Annotated[
        list[str] | None,
        Option(
            "--choices",
            "--mmlu",
            metavar="FILE",
            help="Multiple-choice questions: CSV, JSONL, or a folder of them.",
        ),
    ] = None,
    answers: Annotated[
        str | None,
        Option(help="How the questions give their answers, if in doubt: letter, from-0, from-1 or text."),
    ] = None,
    context: Annotated[
        int | None,
        Option(
            "-c",
            "--ctx-size",
            "--context",
            help="The tokens of a window of text: 512, or with 0 the model's.",
        ),
    ] = None,
    chunks: Annotated[int | None, Option(help="Score only this many windows of the text.")] = None,
    limit: Annotated[int | None, Option(help="Ask only this many questions, evenly spread.")] = None,
    prompt_tokens: Annotated[
        int, Option("-p", "--n-prompt", help="Tokens to time reading; 0 skips it.")
    ] = 128,
    new_tokens: Annotated[int, Option("-n", "--n-gen", help="Tokens to time generating; 0 skips it.")] = 32,
    repetitions: Annotated[int, Option("-r", "--repetitions", help="Runs of each timing.")] = 3,
    chart: Annotated[str | None, Option(metavar="FILE", help="Also save the chart, as an .svg file.")] = None,
    as_json: common.JsonOption = False,
    *,
    loading: Annotated[
        Given, flags_of(Loading, only=["threads", "batch", "kv_type", "weight_cache", "device", "gpu_layers"])
    ],
) -> None:
    """Compare models' size, speed and quality, on your own text or questions."""
    from dataclasses import asdict

    from stoker.cli.output import charts, comparing
    from stoker.measure.evaluation.comparison import Settings, compare
    from stoker.measure.evaluation.questions import read_questions

    sources = [*(names or ()), *(models or ())]
    if not sources:
        raise InputError("Name the models to compare, as in: stoker eval F16.gguf Q4_K_M.gguf -f notes.txt")
    _need("--text", text, {"--base": base, "-c": context, "--chunks": chunks})
    _need("--choices", choices, {"--answers": answers, "--limit": limit})
    _need("--text or --choices", text or choices, {"--chart": chart})
    settings = Settings(
        context, None if chunks == -1 else chunks, limit, prompt_tokens, new_tokens, repetitions
    )
    chart_path = None if chart is None else _chart_path(chart)
    content = None if text is None else read_text(text)
    questions = [question for file in choices or () for question in read_questions(expanded(file), answers)]
    if content is None and not questions:
        note("Only size and speed are measured. For quality, add --text FILE or --choices FILE.")
    with progress_bar() as progress:
        comparison = compare(sources, base, content, questions, settings, progress, **loading)
    captions, plots = (
        list(comparing.captions(comparison, settings, largest=not base)),
        comparing.charts(comparison),
    )
    if as_json:
        print(json.dumps(asdict(comparison) | {"notes": captions}, indent=2))
    else:
        drawn = (line for plot in plots if len(plot.points) > 1 for line in charts.text_lines(plot))
        print("\n".join([*captions, *comparing.table_lines(comparison), *drawn]).lstrip("\n"))
    if chart_path:
        try:
            with atomic_path(chart_path) as partial:
                partial.write_bytes(charts.svg(plots))
        except OSError as error:
            raise StokerError(f"Cannot write {chart_path}: {error.strerror}.") from None


def _need(flag: str, value: object, dependants: dict[str, object]) -> None:
    for name, given in dependants.items():
        if given is not None and not value:
            raise InputError(f"{name} needs {flag}.")


def _chart_path(name: str) -> Path:
    path = expanded(name)
    if path.suffix.lower() != ".svg" or path.is_dir():
        raise InputError(f"--chart writes an SVG file, so it needs a name such as chart.svg, not {name}.")
    if not path.parent.is_dir():
        raise InputError(f"--chart cannot write {name}: there is no folder {path.parent}.")
    return path
