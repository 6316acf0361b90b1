"""One request for text and one stream of events, beneath every protocol and batch job."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

from stoker import ContextError, Model, Outcome, Reply, ToolCallDelta
from stoker.cancel import stop_if_cancelled
from stoker.server.errors import ApiError, Json
from stoker.server.fields import naming, passed_over
from stoker.server.registry.slots import Lease
from stoker.server.work import Call
from stoker.text.events import Event
from stoker.text.reasoning import can_reason
from stoker.text.templates.pictures import words_of
from stoker.text.tools.toolset import check_tools

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
MAX_MESSAGES = 10_000
ANY_OBJECT = {"type": "object"}
# No real text comes near this, and tokenizing a larger one would take seconds.
_MOST_CHARACTERS_A_TOKEN = 64
_ALWAYS_COUNTED = 1 << 19
_LONGEST_INFILL = 1 << 22
# A prompt of more bytes a token than this hardly ever fits, so it is first counted a slice at a time.
_USUAL_BYTES_A_TOKEN = 8
_SLICE, _TOKENS_OF_A_CUT = 1 << 11, 16


@dataclass(frozen=True)
class Request:
    """It has `messages`, for the assistant's next turn, or else `prompts` to continue with no template."""

    settings: Callable[[Model], Json]  # the keyword arguments for `respond` or `generate`
    messages: Sequence[Json] = ()
    prompts: Sequence[str | list[int]] = ()
    tools: Sequence[Json] = ()  # as they were sent, to be measured: `settings` gives those to show
    n: int = 1  # replies to each prompt
    input_field: str = "messages"  # the one that a refusal names, unless it blames a setting
    setting_fields: Mapping[str, str] = field(default_factory=dict)  # where the protocol has another name


@dataclass(frozen=True)
class Occasion:
    """All that an answer needs beside its request. The same occasion gives the same answer."""

    model: Model
    name: str  # of the model
    id: str
    created: int
    most_choices: int = 128
    watch: Callable[[Reply], object] = bool  # is given each reply as it starts, so that it can be closed
    cancelled: Callable[[], bool] = bool

    @classmethod
    def of(cls, call: Call, name: str | None) -> Self:
        """It may wait for the model, which it holds until the call ends."""
        return cls.with_lease(call, call.hold("chat", name))

    @classmethod
    def with_lease(cls, call: Call, lease: Lease[Model]) -> Self:
        most = call.service.limits.choices
        return cls(lease.model, lease.name, call.id, int(time.time()), most, call.watch, lambda: call.ended)


class Totals(NamedTuple):
    prompt_tokens: int  # a prompt counts once, however many replies it has
    cached_tokens: int
    completion_tokens: int
    reasoning_tokens: int
    timed_tokens: int  # written in `generation_seconds`: a reply's first is in the prompt's time
    prompt_seconds: float
    generation_seconds: float

    def timings(self) -> Json:
        """In llama.cpp's shape."""
        prompt, cached, written, _, later, reading, writing = self
        return {
            "cache_n": cached,
            "prompt_n": prompt - cached,
            "prompt_ms": reading * 1000,
            "prompt_per_second": (prompt - cached) / reading if reading else 0.0,
            "predicted_n": written,
            "predicted_ms": writing * 1000,
            "predicted_per_second": later / writing if writing else 0.0,
        }

    @classmethod
    def of(cls, outcomes: Sequence[Outcome], n: int = 1) -> Self:
        """Each prompt has `n` of them."""
        groups = [outcomes[start : start + n] for start in range(0, len(outcomes), n)]
        return cls(
            sum(group[0].usage.prompt_tokens for group in groups),
            sum(min(each.usage.cached_tokens for each in group) for group in groups),
            sum(each.usage.completion_tokens for each in outcomes),
            sum(each.reasoning_tokens for each in outcomes),
            sum(each.timings.generation_steps + each.timings.accepted_tokens for each in outcomes),
            max(each.timings.prompt_seconds for each in outcomes),
            max(each.timings.generation_seconds for each in outcomes),
        )


class Generation:
    """Making one checks the request and starts its replies, those to the first prompt first. It blocks."""

    def __init__(self, request: Request, occasion: Occasion) -> None:
        self._request, self.occasion = request, occasion
        self._prompts: dict[int, tuple[str, list[int]]] = {}
        self.replies: list[Reply] = []
        with naming(request.input_field, **request.setting_fields):
            self._check_messages()
            self._settings = request.settings(occasion.model)
            self._enforced = enforced_tools(self._settings)
            if (count := (len(request.prompts) or 1) * request.n) > occasion.most_choices:
                param = "n" if request.n > 1 else request.input_field
                message = f"{param}: That makes {count} choices, and the limit is {occasion.most_choices}."
                raise ApiError(400, message, param=param)
            for index in range(count):
                self.replies.append(self._start(*divmod(index, request.n)))
                occasion.watch(self.replies[-1])

    def events(self, index: int = 0) -> Iterator[Event]:
        """A call that no grammar enforces may yet prove to be text, so it is given only once it is whole."""
        pieces: dict[int, list[str]] = {}
        places: dict[int, int] = {}
        for event in self.replies[index].events():
            if not isinstance(event, ToolCallDelta):
                yield event
                continue
            arguments = event.arguments
            if event.name not in self._enforced:
                pieces.setdefault(event.index, []).append(arguments)
                if arguments != "}" or not is_json(arguments := "".join(pieces[event.index])):
                    continue
            yield ToolCallDelta(places.setdefault(event.index, len(places)), event.id, event.name, arguments)

    def outcome(self, index: int = 0) -> Outcome:
        if (outcome := self.replies[index].outcome).finish_reason == "cancelled":
            raise ApiError(499, "The request was cancelled before its reply's end.", code="cancelled")
        return outcome

    def totals(self) -> Totals:
        return Totals.of(list(map(self.outcome, range(len(self.replies)))), self._request.n)

    def prompt(self, number: int) -> tuple[str, list[int]]:
        """One of the request's `prompts`, as text and as tokens."""
        if number not in self._prompts:
            given, tokenizer = self._request.prompts[number], self.occasion.model.tokenizer
            if isinstance(given, str):
                self._check_length([given])
                self._prompts[number] = given, tokenizer.encode(given, add_special=True, parse_special=True)
            elif len(given) > (context := self.occasion.model.context):
                raise ContextError(
                    f"The prompt has {len(given)} tokens, but the context holds {context}. Shorten it."
                )
            else:
                self._prompts[number] = tokenizer.decode(given, special=True), given
        return self._prompts[number]

    def _start(self, number: int, choice: int) -> Reply:
        model = self.occasion.model
        if self._request.prompts:
            return model.generate(self.prompt(number)[1], choice_index=choice, **self._settings)
        return model.respond(self._request.messages, choice_index=choice, **self._settings)

    def _check_messages(self) -> None:
        """A template may leave out some of the tools and of the assistant's turns, such as old reasoning."""
        messages, tools = self._request.messages, self._request.tools
        own = [each for each in messages if each["role"] == "assistant"]
        texts = [words_of(each) for each in messages if each["role"] != "assistant"]
        self._check_length(texts, sum(len(json.dumps(each, ensure_ascii=False)) for each in (*own, *tools)))

    def _check_length(self, texts: Sequence[str], more_characters: int = 0) -> None:
        length, context = sum(map(len, texts)) + more_characters, self.occasion.model.context
        if length > max(context * _MOST_CHARACTERS_A_TOKEN, _ALWAYS_COUNTED):
            raise ContextError(
                f"The prompt has {length:,} characters, but the context holds {context} tokens. Shorten it."
            )
        if sum(len(text.encode()) for text in texts) <= max(context * _USUAL_BYTES_A_TOKEN, 16 * _SLICE):
            return
        counted = 0
        for piece in (text[at : at + _SLICE] for text in texts for at in range(0, len(text), _SLICE)):
            stop_if_cancelled()
            tokens = self.occasion.model.tokenizer.encode(piece, parse_special=True)
            if (counted := counted + max(len(tokens) - _TOKENS_OF_A_CUT, 0)) > context:
                raise ContextError(
                    f"The prompt has {length:,} characters and over {counted} tokens, "
                    f"but the context holds {context} tokens. Shorten it."
                )


def template_of(model: "Model") -> str:
    """Its source. A model of Ollama's may have one that is not in its file."""
    return model.internals.template.source if model.internals.template else ""


def switched(model: "Model", thinks: bool | None) -> Json:
    """The variables that turn reasoning on or off, as far as the model has a switch."""
    if thinks is None:
        return {}
    template = template_of(model)
    if "enable_thinking" in template:
        return {"enable_thinking": thinks}
    return {"reasoning_effort": "none"} if "reasoning_effort" in template and not thinks else {}


def effort_variables(model: "Model", effort: Effort | None, field: str) -> Json:
    """Most templates that reason have only a switch, which every effort but "none" turns on."""
    if effort is None:
        return {}
    template = template_of(model)
    known = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
    variables = {name: value for name, value in known.items() if name in template}
    reasons = can_reason(template)
    if not variables and reasons and effort == "none":
        raise ApiError(400, f"{field}: This model cannot be kept from reasoning. Leave it out.", param=field)
    if not variables and not reasons and effort != "none":
        passed_over(field, "This model does not reason")
    return variables


def enforced_tools(settings: Json) -> set[str]:
    """The names of those whose calls cannot turn out malformed."""
    functions = check_tools(settings.get("tools") or [])
    return {
        each["name"]
        for each in functions
        if each.get("strict") or settings.get("tool_choice", "auto") != "auto"
    }


def is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def infill_prompt(
    model: Model, prefix: str, suffix: str, files: Sequence[tuple[str, str]], most: int | None
) -> list[int]:
    if (length := sum(map(len, (prefix, suffix, *(text for _, text in files))))) > _LONGEST_INFILL:
        raise ContextError(f"The texts have {length:,} characters, and the limit is {_LONGEST_INFILL:,}.")
    return model.internals.infill.prompt(prefix, suffix, files, model.internals.engine.capacity, most)
