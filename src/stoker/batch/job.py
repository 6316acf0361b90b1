"""A batch job from start to end: what it needs, what is left of it, and its records in order."""

import hashlib
import itertools
import re
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from stoker import __version__
from stoker.batch.entries import URLS, Source
from stoker.batch.fingerprints import Fingerprints, fingerprints, portable
from stoker.batch.identity import Job, change, described, described_models, is_same_release
from stoker.batch.output import Output, open_output
from stoker.batch.records import Answerer, Record
from stoker.errors import InputError
from stoker.progress import Counter, progress_bar
from stoker.server.config import Config, ModelConfig, name_of
from stoker.server.errors import ApiError
from stoker.server.logs import capturing_warnings
from stoker.server.registry.registry import Registry
from stoker.sources.default_model import default_model
from stoker.sources.defaults import DEFAULT_MODEL, FORMER_DEFAULT_MODEL

_MOST_WARNINGS = 20


@dataclass(frozen=True)
class Work:
    """What is left to do. Only the models that it uses are not lazy."""

    source: Source
    config: Config
    models: Fingerprints
    seed: int
    day: date  # that the job began, which chat templates take for today
    done: int
    total: int


Runner = Callable[[Work], Generator[Record, None, None]]
Note = Callable[[str], None]


@dataclass
class Summary:
    lines: int
    resumed: int = 0  # of those, written by an earlier run
    failed: int = 0
    first_failure: str | None = None

    def add_failure(self, message: str) -> None:
        self.failed, self.first_failure = self.failed + 1, self.first_failure or message


def in_this_process(work: Work) -> Generator[Record, None, None]:
    answerer = Answerer(work.config, work.seed, work.day)
    with capturing_warnings():
        yield from answerer.records(itertools.islice(work.source.entries(), work.done, None))


def run_job(requests: Path, results: Path, config: Config, seed: int, runner: Runner, note: Note) -> Summary:
    source = Source(requests, config.limits)
    with open_output(results) as output:
        given = config
        config, digest, total = _survey(source, given)
        if other := _other_default(given, config, output.begun):
            models_given = (*given.models, ModelConfig(source=other, name=name_of(other)))
            config, digest, total = _survey(source, given.model_copy(update={"models": models_given}))
        day = date.today()
        with suppress(KeyError, TypeError, ValueError):  # the first release kept none
            day = date.fromisoformat((output.begun or {})["day"])
        job = described(__version__, digest, seed, config) | {"day": day.isoformat()}
        _check_same(output, job, config)
        with progress_bar() as progress:
            models = fingerprints(config, progress)
        job["models"] = described_models(config, models)
        _check_same(output, job, config)
        summary = Summary(total)
        for entry, kept in output.kept(source.entries()):
            summary.resumed += 1
            if failure := _failure_in(kept, entry.number):
                summary.add_failure(failure)
        if summary.resumed < total:
            if summary.resumed:
                note(f"Resuming after {summary.resumed:,} of {total:,} lines.")
            if summary.resumed and output.begun and not is_same_release(output.begun, job):
                note(
                    f"Warning: Another release of Stoker began {results.name}, so from here on its bits may "
                    "differ from what that one would have written."
                )
            with closing(runner(Work(source, config, models, seed, day, summary.resumed, total))) as records:
                first = next(records)  # a job that cannot start leaves no file
                output.begin(job)
                _write(itertools.chain([first], records), output, summary, note)
        return summary


def _survey(source: Source, config: Config) -> tuple[Config, str, int]:
    """The config for this input, its digest, and the number of its entries."""
    kept = {name: getattr(config, name) for name in ("models", "default_models", "chat", "threads", "limits")}
    config = portable(Config(**kept).with_defaults())
    registry, used, digest, total = Registry(config), set(), hashlib.sha256(), 0
    asked: tuple[str, Any] = ("", None)
    for entry in source.entries():
        digest.update(entry.digest.encode())
        total += 1
        if not entry.fault and asked != (asked := (entry.url, entry.body.get("model"))):
            with suppress(ApiError):
                if isinstance(name := asked[1], str | None):
                    used.add(registry.choose(URLS[entry.url].batched[entry.url].kind, name)[0].config.name)
    models = tuple(model.model_copy(update={"lazy": model.name not in used}) for model in config.models)
    return config.model_copy(update={"models": models}), digest.hexdigest(), total


def _other_default(given: Config, surveyed: Config, begun: Job | None) -> str | None:
    """The chat model in place of the default: the one that the job began with, or the best on disk."""
    if not given.default_models or any(model.kind == "chat" for model in given.models):
        return None
    if begun and any(model.get("name") == name_of(FORMER_DEFAULT_MODEL) for model in begun["models"]):
        return FORMER_DEFAULT_MODEL
    if any(model.kind == "chat" and not model.lazy for model in surveyed.models):
        with progress_bar() as progress:
            if (source := default_model(progress)) != DEFAULT_MODEL:
                return source
    return None


def _check_same(output: Output, job: Job, config: Config) -> None:
    if output.begun and (other := change(output.begun, job, config)):
        raise InputError(
            f"{output.path} was begun with {other}. "
            "Go back to that, or remove it to start again, or name another output."
        )


def _failure_in(record: dict[str, Any], number: int) -> str | None:
    match record:
        case {"error": {"message": str(message)}}:
            return message
        case {"response": {"body": {"error": {"message": str(message)}}}}:
            return f"Line {number}: {message}"
    return None


def _write(records: Iterable[Record], output: Output, summary: Summary, note: Note) -> None:
    """Warnings that differ only in their numbers are shown once."""
    counter, shown = Counter("Lines"), set[str]()
    try:
        for done, record in enumerate(records, summary.resumed + 1):
            output.append(record.line)
            if record.failure:
                summary.add_failure(record.failure)
            for warning in record.warnings:
                if (kind := re.sub(r"\d[\d,]*", "", warning)) not in shown and len(shown) < _MOST_WARNINGS:
                    shown.add(kind)
                    counter.clear()
                    note(f"Warning, first on line {record.number}: {warning}")
            counter.add(done / summary.lines)
    finally:
        counter.clear()
