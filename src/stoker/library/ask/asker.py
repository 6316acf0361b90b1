"""From a question to an answer: search, ask the model whether and what to answer, and check what it says."""

import dataclasses
import math
import secrets
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

from stoker.api.model import Model
from stoker.api.reply import FinishReason, Outcome, Reply, Usage, source_of
from stoker.checks import whole_number
from stoker.errors import InputError, warn
from stoker.library.ask import prompting
from stoker.library.ask.answer import Answer
from stoker.library.ask.checking import Checker
from stoker.library.ask.citations import Quotes
from stoker.library.ask.evidence import Match, weigh
from stoker.library.ask.sentences import unmarked
from stoker.library.ask.words import is_unspaced
from stoker.library.passage import Passage
from stoker.options import (
    MAX_SEED,
    SETTINGS,
    Form,
    refuse_unknown,
)
from stoker.text.events import Event, ReasoningDelta, TextDelta
from stoker.text.tokenizers.tokenizer import check_text

# The model's probability of refusing, above which the question is declined.
_MOST_DOUBT = {Match.WEAK: 0.2, Match.STRONG: 0.5, Match.FULL: 0.8}
_SHARED = ("seed", "variables", "cache", "speculate")  # the settings of all its requests
_MOST_SENTENCES = 40
_LONGEST_ANSWER = 1024  # pieces, without max_tokens: a small model may never end


def ask(
    search: Callable[[str, int], tuple[list[Passage], list[str]]],
    most_telling: Callable[[str, list[str]], str | None],
    question: str,
    model: Model,
    max_tokens: int | None,
    k: int,
    settings: Mapping[str, Any],
) -> Answer:
    """It searches and refuses bad input at once. The model runs when the answer is read."""
    check_text(question, "The question")
    if not question.strip():
        raise InputError("The question is empty.")
    if not hasattr(model, "chat_prompt"):
        raise InputError(f"The model should be one from stoker.load, not a {type(model).__name__}.")
    max_tokens = None if max_tokens is None else whole_number("max_tokens", max_tokens, 1)
    settings = _completed(settings, model)
    passages, changes = search(question, whole_number("k", k, 1))
    match, passages = weigh(question, passages)
    prompt = prompting.Prompt([], [], [])
    if passages:
        # A small model often answers from a neighbour of the right sentence, so that one is said again.
        read = [passage for passage in passages if passage.relevance is not None]
        sentences = Quotes(question, read).sentences[:_MOST_SENTENCES]
        key = most_telling(question, sentences) if len(sentences) > 1 else None
        prompt = prompting.fitted(question.strip(), passages, key, model, max_tokens, settings["variables"])
    source = _Answering(question, match, prompt, model, max_tokens, settings)
    for warning in changes + prompt.warnings:
        source.warn(warning)
    return Answer(source)


def _completed(settings: Mapping[str, Any], model: Model) -> dict[str, Any]:
    rest = {name: value for name, value in settings.items() if name != "variables"}
    refuse_unknown(rest, *SETTINGS)
    if constraints := Form().changed(**rest).where():
        raise InputError(f"An answer with citations takes no {next(iter(constraints))}. Leave it out.")
    model.defaults.changed(**rest)  # refuses bad ones, even if the model never runs
    rest = {"temperature": 0.0, "seed": secrets.randbits(32)} | {
        n: v for n, v in rest.items() if v is not None
    }
    rest["seed"] = whole_number("seed", rest["seed"], 0, MAX_SEED)
    return rest | {"variables": {"enable_thinking": False, **(settings.get("variables") or {})}}


class _Answering:
    """Up to three requests with one prompt, which the prefix cache computes once."""

    def __init__(
        self,
        question: str,
        match: Match,
        prompt: prompting.Prompt,
        model: Model,
        max_tokens: int | None,
        settings: dict[str, Any],
    ) -> None:
        self.seed: int = settings["seed"]
        self.passages = prompt.passages
        self.declined = False
        self.warnings: list[str] = []
        self._question, self._match, self._messages = question, match, prompt.messages
        self._model, self._max_tokens, self._settings = model, max_tokens, settings
        self._replies: list[Reply] = []
        self._reason: FinishReason = "stop"
        self._is_cancelled = False

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        warn(message)

    def cancel(self) -> None:
        self._is_cancelled = True
        for reply in self._replies:
            source_of(reply).cancel()  # `close` would wait for its reader, which a finalizer must not

    def outcome(self) -> Outcome:
        if not self._replies:
            return Outcome(self._reason, Usage(0, 0))
        first, last = (source_of(self._replies[place]).outcome() for place in (0, -1))
        written = sum(source_of(reply).outcome().usage.completion_tokens for reply in self._replies[1:])
        usage = Usage(first.usage.prompt_tokens, written, first.usage.cached_tokens)
        timings = dataclasses.replace(last.timings, prompt_seconds=first.timings.prompt_seconds)
        if len(self._replies) == 1:
            return Outcome(self._reason, usage, timings)
        return Outcome(self._reason, usage, timings, last.tokens, last.logprobs)

    def events(self) -> Generator[Event, None, None]:
        checker = Checker(self._question, self.passages)
        if self.passages and (banned := self._go_ahead()) is not None:
            yield from self._written(checker, banned)
            if self._reason == "stop" and not checker.has_cited and self._may_quote(checker):
                yield from self._quoted(checker)
        if self._is_cancelled:
            self._reason = "cancelled"
        elif self._reason == "length" and not checker.has_cited:
            yield TextDelta(unmarked(checker.held.strip()))
            self.warn("The answer was cut before it had a citation. Allow more tokens.")
        elif not checker.has_cited:
            self.declined = True
            yield TextDelta(prompting.no_answer(self._question))
        else:
            if checker.uncited:
                self.warn(
                    f"No quote supports {checker.uncited} of the answer's sentences, which have no marker."
                )
            if checker.left_out:
                self.warn(f"Left out {checker.left_out} of the model's sentences, for lack of support.")
            if self._reason == "length":
                self.warn("The answer was cut at its limit of tokens.")

    def _request(self, max_tokens: int | None, **settings: Any) -> Reply:
        shared = {name: self._settings[name] for name in _SHARED if name in self._settings}
        shared["temperature"] = 0.0
        reply = self._model.respond(self._messages, max_tokens, **shared | settings)
        self._replies.append(reply)
        if self._is_cancelled:
            reply.close()
        return reply

    def _go_ahead(self) -> dict[int, float] | None:
        """None if the model doubts that there is an answer, and otherwise the bias that has it give one.

        An answer has many beginnings and the refusal has one, so the likeliest token alone would mislead.
        """
        probe = self._request(2, logprobs=20)
        if not probe.logprobs or probe.reasoning:
            return None if self._is_cancelled else {}
        first, *_ = probe.logprobs
        starts = {
            token: math.exp(logprob)
            for token, logprob in first.top
            if self._model.tokenizer.piece(token).strip() == prompting.REFUSAL.split()[0].encode()
        }
        if first.token in starts and not prompting.REFUSAL.startswith(probe.text.strip()):
            return {}  # such as "Not before May"
        if sum(starts.values()) > _MOST_DOUBT[self._match]:
            return None
        return {first.token: -math.inf} if first.token in starts else {}

    def _written(self, checker: Checker, banned: dict[int, float]) -> Iterator[Event]:
        biases = {**self._settings.get("logit_bias", {}), **banned}
        pieces = 0
        with self._request(self._max_tokens, **self._settings | {"logit_bias": biases}) as reply:
            for event in reply.events():
                if isinstance(event, ReasoningDelta):
                    yield event
                elif isinstance(event, TextDelta):
                    pieces += 1
                    yield from checker.push(event.text)
                if checker.verdict:
                    break
                if self._max_tokens is None and pieces >= _LONGEST_ANSWER:
                    self._reason = "length"
                    break
            else:
                self._reason = reply.finish_reason
        if not self._is_cancelled:
            yield from checker.finish()

    def _may_quote(self, checker: Checker) -> bool:
        """Whether the fault is more likely in the model's wording than in the documents."""
        if checker.verdict in ("refuses", "invents"):
            return False
        crosses_languages = bool(is_unspaced(self._question)) != bool(is_unspaced(self.passages[0].text))
        return self._match >= Match.STRONG or crosses_languages

    def _quoted(self, checker: Checker) -> Iterator[TextDelta]:
        """The model's choice, by grammar, among the sentences closest to the question."""
        quotes = {" ".join(quote.text.split()): quote for quote in checker.quotes.closest()}
        choices = [*quotes] if self._match >= Match.STRONG else [*quotes, prompting.REFUSAL]
        if quotes and (quote := quotes.get(self._chosen(choices))):
            yield from checker.quoting(quote)

    def _chosen(self, choices: list[str]) -> str:
        if len(choices) == 1:
            return choices[0]
        text = ""
        with self._request(None, choices=choices) as reply:
            for piece in reply:
                text += piece
                if len(fitting := [choice for choice in choices if choice.startswith(text)]) == 1:
                    return fitting[0]
        return text
