"""Runs the models in turn, with one in memory at a time, and gathers their results."""

import gc
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from stoker.api.loading import load
from stoker.api.model import Model
from stoker.checks import whole_number
from stoker.measure.bench import measure
from stoker.measure.evaluation.entrants import Entrant, check_vocabularies, enter, share_tokens
from stoker.measure.evaluation.questions import Question
from stoker.measure.evaluation.quiz import choose, prompt_text
from stoker.measure.evaluation.spool import Spool, spooling
from stoker.measure.evaluation.text import Mean, mean, window_logits
from stoker.progress import Progress, silent

USUAL_WINDOW = 512


@dataclass(frozen=True)
class Settings:
    context: int | None = None  # of a window; 0 is the longest that all the models were trained for
    most_windows: int | None = None
    most_questions: int | None = None
    prompt_tokens: int = 128
    new_tokens: int = 32
    repetitions: int = 3

    def __post_init__(self) -> None:
        lows = {"-c": 0, "--chunks": 1, "--limit": 1, "-p": 0, "-n": 0, "-r": 1}
        for (flag, low), value in zip(lows.items(), vars(self).values(), strict=True):
            if value is not None:
                whole_number(flag, value, low)


@dataclass(frozen=True)
class Result:
    """A measure is None if it was not asked for, or has no meaning for this model."""

    name: str
    path: str
    bytes: int
    bits_a_weight: float
    prompt_speed: float | None
    generation_speed: float | None
    perplexity: Mean | None
    bits_a_byte: Mean | None
    kl_divergence: Mean | None
    top_token_agreement: Mean | None
    accuracy: Mean | None
    windows: int
    tokens_scored: int
    tokens_in_all: int


@dataclass(frozen=True)
class Comparison:
    models: list[Result]
    base: str | None
    one_vocabulary: bool
    window: int | None
    questions_asked: int
    questions_in_all: int
    chance: float | None


def compare(
    sources: Sequence[str],
    base_source: str | None,
    text: str | None,
    questions: Sequence[Question],
    settings: Settings,
    progress: Progress = silent,
    **loading: Any,
) -> Comparison:
    """Against `base_source`, or else the largest file. `loading` goes to `stoker.load`."""
    entered = enter([base_source, *sources] if base_source else sources, progress)
    entrants = list(dict.fromkeys(entered.values()))
    base = entered[base_source] if base_source else max(entrants, key=lambda each: each.size)
    trained = min(each.trained_context for each in entrants)
    window = min(USUAL_WINDOW, trained) if settings.context is None else settings.context or trained
    count = min(settings.most_questions or len(questions), len(questions))
    asked = [questions[place * len(questions) // count] for place in range(count)]  # files go by subject
    if text is not None:
        check_vocabularies(base, entrants, insist=bool(base_source))
    for each in entrants:
        each.prepare(text, window, settings.most_windows, asked)
    share_tokens(base, entrants)

    followers = [
        each for each in entrants if each.windows and each is not base and each.shares_vocabulary(base)
    ]
    runner = _Runner(asked, settings, progress, loading)
    with spooling(4 * base.vocabulary * len(base.windows[0].inputs)) if followers else nullcontext() as spool:
        if spool:
            for start in range(0, len(base.windows), spool.windows):
                for each in (base, *followers):
                    runner.run(each, slice(start, start + spool.windows), spool, writes=each is base)
    for each in entrants:
        if not followers or each not in (base, *followers):
            runner.run(each, slice(0, None))
    return Comparison(
        [_result(each, asked) for each in entrants],
        base.name if followers else None,
        all(each.shares_vocabulary(base) for each in entrants),
        None if text is None else window,
        count,
        len(questions),
        sum(1 / len(question.choices) for question in asked) / count if count else None,
    )


@dataclass(frozen=True)
class _Runner:
    questions: Sequence[Question]
    settings: Settings
    progress: Progress
    loading: dict[str, Any]

    def run(self, entrant: Entrant, part: slice, spool: Spool | None = None, *, writes: bool = False) -> None:
        """Some of the text's windows; with the first of them, the speed and the questions too."""
        gc.collect()  # the last model's weights, before this one's are taken
        settings = self.settings
        lengths = [len(w.inputs) for w in entrant.windows[:1]] + [len(p.tokens) for p in entrant.prompts]
        context = max(settings.prompt_tokens + 1, settings.new_tokens + 2, *lengths)
        model = load(entrant.path, context=context, progress=self.progress, **self.loading)
        if not part.start:
            if settings.prompt_tokens or settings.new_tokens:
                self.progress(f"{entrant.name}: speed", 0, 0)
                entrant.speeds = measure(
                    model, settings.prompt_tokens, settings.new_tokens, settings.repetitions
                )
            self._ask(entrant, model)
        done, total = (sum(w.size for w in entrant.windows[:stop]) for stop in (part.start, None))
        if spool:
            spool.rewind()
        for window in entrant.windows[part]:
            self.progress(f"{entrant.name}: text", done, total)
            done += window.size
            for logits, targets in window_logits(model.internals.engine, window):
                if spool and writes:
                    spool.write(logits)
                entrant.tally.add(logits, targets, spool.read_like(logits) if spool and not writes else None)

    def _ask(self, entrant: Entrant, model: Model) -> None:
        sizes, done = [len(prompt_text(question).encode()) for question in self.questions], 0
        total = sum(sizes)
        for prompt, size in zip(entrant.prompts, sizes, strict=True):
            self.progress(f"{entrant.name}: questions", done, total)
            entrant.chosen.append(choose(model.internals.engine, prompt))
            done += size


def _result(entrant: Entrant, questions: Sequence[Question]) -> Result:
    tally, speeds = entrant.tally, {speed.test: speed.median for speed in entrant.speeds}
    right = [float(chosen == q.answer) for chosen, q in zip(entrant.chosen, questions, strict=True)]
    return Result(
        entrant.name,
        str(entrant.path),
        entrant.size,
        entrant.bits_a_weight,
        prompt_speed=speeds.get("prompt"),
        generation_speed=speeds.get("generation"),
        perplexity=tally.perplexity if entrant.windows else None,
        bits_a_byte=tally.bits_a_byte(sum(w.size for w in entrant.windows)) if entrant.windows else None,
        kl_divergence=mean(tally.divergences) if tally.divergences else None,
        top_token_agreement=mean(tally.agreements) if tally.agreements else None,
        accuracy=mean(right) if right else None,
        windows=len(entrant.windows),
        tokens_scored=len(tally.surprises),
        tokens_in_all=entrant.text_tokens,
    )
