"""What `stoker eval` says of a comparison: its captions, its table, and what its charts show."""

from collections.abc import Callable, Iterator
from typing import Any

from stoker.cli.output.charts import Chart, Point
from stoker.cli.output.columns import Figure, printable, table
from stoker.measure.evaluation.comparison import Comparison, Settings
from stoker.measure.evaluation.text import Mean
from stoker.system.sizes import megabytes


def captions(comparison: Comparison, settings: Settings, *, largest: bool) -> Iterator[str]:
    if comparison.window:
        for model in comparison.models[: 1 if comparison.one_vocabulary else None]:
            whose = "" if comparison.one_vocabulary else f", for {printable(model.name)}"
            part = f"only the first {model.tokens_scored:,} of " * (model.tokens_scored < model.tokens_in_all)
            windows = f"cut into {model.windows:,} windows of up to {comparison.window:,}"
            windows = windows if model.windows > 1 else "in one window"
            yield f"Text{whose}: {part}{model.tokens_in_all:,} tokens, {windows}."
    if comparison.base:
        yield f"Base: {printable(comparison.base)}{', the largest file' * largest}."
    if asked := comparison.questions_asked:
        part = f"only {asked:,}, evenly spread, of " * (asked < comparison.questions_in_all)
        yield f"Questions: {part}{comparison.questions_in_all:,}. Guessing would get {comparison.chance:.1%}."
    timed = {"reading": settings.prompt_tokens, "generating": settings.new_tokens}
    if tests := " and ".join(f"{test} {count:,}" for test, count in timed.items() if count):
        yield f"Speed: tokens a second, {tests}."
    if comparison.window or asked:
        yield "After ± comes the standard error."


def table_lines(comparison: Comparison) -> Iterator[str]:
    columns: dict[str, tuple[str, Callable[[Any], str]]] = {
        "Size": ("bytes", megabytes),
        "Bits": ("bits_a_weight", "{:.2f}".format),
        "Prompt": ("prompt_speed", "{:,.1f}".format),
        "Generation": ("generation_speed", "{:,.1f}".format),
        "Perplexity": ("perplexity", lambda mean: _with_error(mean, ".2f" if mean.value < 1e6 else ".2e")),
        "Bits a byte": ("bits_a_byte", lambda mean: _with_error(mean, ".3f")),
        "KL divergence": (
            "kl_divergence",
            lambda mean: _with_error(mean, ".4f" if mean.value > 1e-3 else ".1e"),
        ),
        "Same top token": ("top_token_agreement", lambda mean: _with_error(mean, ".1%")),
        "Accuracy": ("accuracy", lambda mean: _with_error(mean, ".1%")),
    }
    if comparison.one_vocabulary:
        del columns["Bits a byte"]
    cells: dict[str, list[object]] = {
        "": list(range(1, len(comparison.models) + 1)),
        "Model": [model.name for model in comparison.models],
    }
    for heading, (field, written) in columns.items():
        values = [getattr(model, field) for model in comparison.models]
        if any(value is not None for value in values):
            cells[heading] = [Figure("-" if value is None else written(value)) for value in values]
    return table(list(cells), list(zip(*cells.values(), strict=True)))


def charts(comparison: Comparison) -> list[Chart]:
    """One for the text, by the best measure that all the models have, and one for the questions."""

    def chart(title: str, field: str, scale: int = 1) -> Chart:
        means = [getattr(model, field) or Mean(0, 0) for model in comparison.models]  # the base diverges by 0
        pairs = zip(comparison.models, means, strict=True)
        return Chart(
            title, [Point(m.name, m.bytes / 1e6, scale * y.value, scale * (y.error or 0)) for m, y in pairs]
        )

    made = []
    if comparison.base and comparison.one_vocabulary:
        made.append(chart("KL divergence from the base (lower is better)", "kl_divergence"))
    elif comparison.window:
        made.append(chart("Bits a byte of the text (lower is better)", "bits_a_byte"))
    if comparison.questions_asked:
        made.append(chart("Accuracy, % (higher is better)", "accuracy", 100))
    return made


def _with_error(mean: Mean, style: str) -> str:
    return f"{mean.value:{style}}" + ("" if mean.error is None else f" ± {mean.error:{style}}")
