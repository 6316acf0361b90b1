"""From a question to an answer: search, ask the model whether and what to answer, and check what it says."""

import dataclasses
import functools
import math
import re
import secrets
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from stoker.api.chat.turns import Message
from stoker.api.model import Model
from stoker.api.reply import FinishReason, Outcome, Reply, Usage, source_of
from stoker.checks import whole_number
from stoker.errors import InputError, warn
from stoker.library.ask import prompting
from stoker.library.ask.answer import Answer
from stoker.library.ask.checking import Checker
from stoker.library.ask.choosing.readings import Reader
from stoker.library.ask.choosing.statements import candidates
from stoker.library.ask.choosing.weighing import Weighing
from stoker.library.ask.evidence import worth_reading
from stoker.library.ask.following import Exchange, checked_history, standing_alone
from stoker.library.ask.phrases import phrases_for
from stoker.library.ask.support import Support
from stoker.library.ask.words import is_english, words_of
from stoker.library.language import is_latin
from stoker.library.passage import Passage
from stoker.library.stages import Stages, Unavailable
from stoker.options import MAX_SEED, SETTINGS, Form, refuse_unknown
from stoker.text.events import Event, ReasoningDelta, TextDelta
from stoker.text.tokenizers.tokenizer import check_text

if TYPE_CHECKING:
    from stoker.api.retrieval.classifier import Classifier
    from stoker.engine.sampler import TokenLogprob

_MOST_DOUBT = 0.8  # the model's chance of refusing
_USUAL_DOUBT = 0.03  # where its first token does not tell
_WORD = re.compile(rb" ?[A-Z][a-z]+")  # not the A of A股
_SHARED = ("seed", "variables", "cache", "speculate")  # the settings of all its requests
_LONGEST_ANSWER = 1024  # pieces, without max_tokens: a small model may never end


def ask(
    search: Callable[[str, int], tuple[list[Passage], list[str]]],
    is_near: Callable[[str, Passage], bool],
    stages: Stages,
    question: str,
    model: Model,
    max_tokens: int | None,
    k: int,
    history: Sequence[Exchange],
    settings: Mapping[str, Any],
) -> Answer:
    """It searches and refuses bad input at once. The model answers when the answer is read."""
    check_text(question, "The question")
    if not question.strip():
        raise InputError("The question is empty.")
    if not hasattr(model, "chat_prompt"):
        raise InputError(f"The model should be one from stoker.load, not a {type(model).__name__}.")
    max_tokens = None if max_tokens is None else whole_number("max_tokens", max_tokens, 1)
    settings = _completed(settings, model)
    k = whole_number("k", k, 1)
    if history := checked_history(history):
        question = standing_alone(question, history[-1], model)
    passages, changes = search(question, k)
    passages = worth_reading(question, passages)
    # A passage has no relevance if the reranker is left out, cannot be had, or cannot read it.
    reranker = stages.reranker() if passages and passages[0].relevance is not None else None

    @functools.cache
    def checker() -> "Classifier | None":
        try:
            return stages.checker()
        except Unavailable as error:
            source.warn(f"{error} The answer is checked only by its words.")
            return None

    @functools.cache
    def reader() -> Reader | None:
        try:
            return Reader(question, stages.reader()) if reranker and is_english(question) else None
        except Unavailable as error:
            source.warn(f"{error} The answer has no second opinion.")
            return None

    weighing = Weighing(question, passages, candidates(question, passages, is_near), reranker, reader)
    prompt = prompting.Prompt([], [], [])
    if passages:
        # A small model often answers from a neighbour of the right sentence, so that one is said again.
        key = weighing.likeliest.text if reranker and weighing.likeliest else None
        prompt = prompting.fitted(question.strip(), passages, key, model, max_tokens, settings["variables"])
        weighing.keep(prompt.passages)
    support = Support(question, prompt.passages, weighing, checker if reranker else None)
    source = _Answering(support, prompt.messages, model, max_tokens, settings)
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
    """Up to two requests with one prompt, which the prefix cache computes once."""

    def __init__(
        self,
        support: Support,
        messages: list[Message],
        model: Model,
        max_tokens: int | None,
        settings: dict[str, Any],
    ) -> None:
        self.seed: int = settings["seed"]
        self.question = support.question
        self.passages = list(support.passages)
        self.declined = False
        self.warnings: list[str] = []
        self._support, self._messages = support, messages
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
        logprobs = last.logprobs if "logprobs" in self._settings else ()
        return Outcome(self._reason, usage, timings, last.tokens, logprobs)

    def events(self) -> Generator[Event, None, None]:
        checker = Checker(self._support)
        if not self._support.is_hopeless and (banned := self._go_ahead()) is not None:
            yield from self._written(checker, banned)
            has_failed = self._reason == "stop" and not checker.has_cited and checker.verdict != "refuses"
            if has_failed and not self._is_cancelled and self._support.needs_answer:
                yield from checker.quoting()
        if self._is_cancelled:
            self._reason = "cancelled"
        elif self._reason == "length" and not checker.has_cited:
            self.warn("The answer was cut before it had a citation. Allow more tokens.")
        elif not checker.has_cited:
            self.declined = True
            yield TextDelta(phrases_for(self.question).no_answer)
        else:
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
        self._support.weighing.doubt = _USUAL_DOUBT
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
        doubt = self._support.weighing.doubt = sum(starts.values())
        if doubt > _MOST_DOUBT or self._support.is_hopeless:
            return None
        return dict.fromkeys(self._false_starts(first, starts), -math.inf)

    def _false_starts(self, first: "TokenLogprob", refusing: Collection[int]) -> list[int]:
        """The refusal, and English words with which a model answers in the document's language."""
        pieces = {token: self._model.tokenizer.piece(token) for token, _ in first.top}
        english = [token for token, x in pieces.items() if _WORD.fullmatch(x) and not words_of(x.decode())]
        if first.token in english and not is_latin(self.question) and first.token not in refusing:
            return english
        return [first.token] * (first.token in refusing)

    def _written(self, checker: Checker, banned: dict[int, float]) -> Iterator[Event]:
        biases = {**self._settings.get("logit_bias", {}), **banned}
        pieces, settings = 0, {"logprobs": 0} | self._settings | {"logit_bias": biases}
        with self._request(self._max_tokens, **settings) as reply:
            for event in reply.events():
                if isinstance(event, ReasoningDelta):
                    yield event
                elif isinstance(event, TextDelta):
                    pieces += 1
                    logprob = math.fsum(each.logprob for each in reply.logprobs_of(event))
                    self._support.weighing.hear(event.text, logprob)
                    yield from checker.push(event.text)
                if checker.verdict:
                    break
                if self._max_tokens is None and pieces >= _LONGEST_ANSWER:
                    self._reason = "length"
                    break
            else:
                self._reason = reply.finish_reason
        if not self._is_cancelled:
            yield from checker.finish(is_cut=self._reason == "length")
