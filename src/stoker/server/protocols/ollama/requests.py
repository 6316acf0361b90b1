"""Requests to chat and to generate, and the neutral request that each amounts to."""

import dataclasses
import itertools
import json
import secrets
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from stoker import Model, Tokenizer
from stoker.api.chat.turns import prompt_budget
from stoker.errors import InputError, warn
from stoker.options import MAX_COUNT
from stoker.server.config import KeepAlive
from stoker.server.errors import Json
from stoker.server.fields import Echoed, Fields, naming, passed_over, refuse
from stoker.server.generate import (
    ANY_OBJECT,
    MAX_MESSAGES,
    Request,
    effort_variables,
    infill_prompt,
    switched,
)
from stoker.server.protocols.parts import content_of, image_part
from stoker.server.protocols.sampling import MAX_ALTERNATIVES, MAX_STOP_LENGTH, MAX_STOPS, unstated_seed
from stoker.sources.ollama.parameters import as_settings, cleared_by
from stoker.text.templates.ollama.go import as_jinja
from stoker.text.templates.pictures import MOST_IMAGES, words_of
from stoker.text.templates.template import ChatTemplate
from stoker.text.tools.toolset import MAX_TOOLS

_CONTEXTS_A_REPLY = 10
_MOST_CHARACTERS_A_TOKEN = 64
_TOKENS_OF_A_TEMPLATE, _TOKENS_OF_A_TURN = 2048, 64  # more than any adds
Images = Annotated[list[str], Field(max_length=MOST_IMAGES, fail_fast=True, description="In base64.")]


class Named(Fields):
    model: str = ""
    name: str = Field("", description="The older field for `model`.")

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        self.model = self.model or self.name
        return self


class Served(Named):
    keep_alive: KeepAlive | None = Field(None, description="How long the model stays loaded when idle.")
    options: dict[str, Any] = Field({})


class Asking(Served):
    harmless = frozenset({"shift"})
    neutral: ClassVar[Json] = {"_debug_render_only": (False,)}

    stream: bool = True
    format: Literal["", "json"] | dict[str, Any] = ""
    think: bool | Literal["low", "medium", "high", "max"] | None = None
    truncate: bool = Field(True, description="Whether the oldest turns may be left out of a full context.")
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=MAX_ALTERNATIVES)

    def sampling(self, model: Model) -> Json:
        with naming("options"):
            settings = as_settings(
                self.options, lambda name: passed_over(f"options.{name:.80}", "Stoker lacks it")
            )
            stops = settings.get("stop", ())
            if len(stops) > MAX_STOPS or max(map(len, stops), default=0) > MAX_STOP_LENGTH:
                raise InputError(f"stop may have {MAX_STOPS} strings of {MAX_STOP_LENGTH} characters.")
        # Memory is taken as a reply needs it, so num_ctx only bounds one that never ends, as in Ollama.
        context, cleared = settings.pop("context", None), cleared_by(self.options)
        is_bounded = "max_tokens" in model.internals.preset.settings
        if "max_tokens" in cleared if is_bounded else context:
            settings.setdefault("max_tokens", min(_CONTEXTS_A_REPLY * (context or model.context), MAX_COUNT))
        return {
            "seed": secrets.randbits(32) if "seed" in cleared else unstated_seed(model),
            **settings,
            "schema": ANY_OBJECT if self.format == "json" else None if self.format == "" else self.format,
            "logprobs": self.top_logprobs if self.logprobs else None,
        }

    def turn(self, model: Model, messages: list[Json], tools: list[Json]) -> Request:
        if isinstance(self.think, str):
            variables = effort_variables(model, self.think, "think")
        else:
            variables = switched(model, self.think)
        settings = self.sampling(model) | {"tools": tools or None, "variables": variables}
        if self.truncate:
            with naming("messages"):
                messages = _fitted(messages, model, settings)
        fields = {"schema": "format", "variables": "think", "stop": "options.stop"}
        return Request(lambda _: settings, messages, tools=tools, setting_fields=fields)


class CalledFunction(Echoed):
    name: str
    arguments: str | dict[str, Any] = Field({})


class MadeCall(Echoed):
    id: str | None = None
    function: CalledFunction


class Message(Echoed):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str = ""
    images: Images = Field([])
    thinking: str = ""
    tool_calls: list[MadeCall] = Field([], max_length=MAX_MESSAGES, fail_fast=True)
    tool_name: str = ""
    tool_call_id: str = ""

    @field_validator("role", mode="before")
    @classmethod
    def _in_any_case(cls, role: object) -> object:
        return role.lower() if isinstance(role, str) else role


class ChatRequest(Asking):
    neutral: ClassVar = {**Asking.neutral, "images": ([],)}
    refused: ClassVar = {"images": "Put them in the message that they belong to"}
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"messages": [{"role": "user", "content": "Hi"}], "options": {"num_predict": 32}}]
        }
    )

    messages: list[Message] = Field([], max_length=MAX_MESSAGES, fail_fast=True)
    tools: list[dict[str, Any]] = Field([], max_length=MAX_TOOLS, fail_fast=True)

    @property
    def is_empty(self) -> bool:
        return not self.messages

    def neutral_request(self, model: Model) -> Request:
        tools = [
            {"type": "function", "function": _without_nulls(tool.get("function"))} for tool in self.tools
        ]
        return self.turn(model, self._plain_messages(), tools)

    def _plain_messages(self) -> list[Json]:
        """Calls and results need no ids here, but some templates pair them by those."""
        plain, numbers = [], itertools.count()
        unanswered: dict[str, str] = {}  # names by id
        for message in self.messages:
            turn: Json = {"role": message.role, "content": _content(message.content, message.images)}
            if message.thinking and message.role == "assistant":
                turn["reasoning_content"] = message.thinking
            if message.tool_calls and message.role == "assistant":
                calls = [(call.id or f"call{next(numbers):05}", call.function) for call in message.tool_calls]
                unanswered = {id: function.name for id, function in calls}
                turn["content"] = message.content or None
                turn["tool_calls"] = [
                    {"id": id, "type": "function", "function": function.model_dump()}
                    for id, function in calls
                ]
            if message.role == "tool":
                fitting = (id for id, name in unanswered.items() if message.tool_name in ("", name))
                id = message.tool_call_id if message.tool_call_id in unanswered else next(fitting, "")
                name = unanswered.pop(id, message.tool_name)
                turn |= {"tool_call_id": id or message.tool_call_id or None, "name": name or None}
            plain.append(turn)
        return plain


class GenerateRequest(Asking):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"prompt": "Hi", "options": {"num_predict": 32}}]}
    )

    prompt: str = ""
    images: Images = Field([])
    suffix: str = Field("", description="The text after the gap that is to be filled.")
    system: str = ""
    template: str = Field("", description="In Go, in place of the model's own.")
    context: list[int] = Field([], max_length=1 << 20, fail_fast=True, description="From an earlier answer.")
    raw: bool = Field(False, description="Continue the prompt, with no template.")

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.raw and (self.template or self.system or self.context):
            refuse("raw", "It leaves no place for a template, a system prompt or a context")
        if self.images and (self.raw or self.suffix):
            refuse("images", "They need the chat template, so leave out raw and suffix")
        return self

    @property
    def is_empty(self) -> bool:
        return not (self.prompt or self.suffix or self.images)

    def with_template(self, model: Model) -> Model:
        if not self.template:
            return model
        twin = model.internals.with_preset(model.internals.preset)
        with naming("template"):
            twin.template = ChatTemplate(as_jinja(self.template), model.tokenizer)
        return Model(twin)

    def neutral_request(self, model: Model) -> Request:
        prompt: str | list[int] = self.prompt
        settings = self.sampling(model)
        if self.images:
            warn("The answer's context holds no images. To follow up, send them again or use /api/chat.")
        with naming("suffix" if self.suffix else "context"):
            if self.suffix:
                prompt = infill_prompt(model, self.prompt, self.suffix, (), settings.get("max_tokens"))
            elif self.images or (not self.raw and model.has_chat_template):
                roles = itertools.cycle(("user", "assistant"))
                texts = [*_texts_in(self.context, model.tokenizer), _content(self.prompt, self.images)]
                system = [{"role": "system", "content": self.system}] * bool(self.system)
                turns: list[Json] = [{"role": next(roles), "content": text} for text in texts]
                return dataclasses.replace(self.turn(model, system + turns, []), input_field="prompt")
            else:  # a model with no template is given its text as it is
                prompt = "".join([*_texts_in(self.context, model.tokenizer), self.prompt])
                if self.system:
                    passed_over("system", "This model has no chat template")
        return Request(
            lambda _: settings, prompts=[prompt], input_field="prompt", setting_fields={"schema": "format"}
        )

    def context_after(self, answer: str, tokenizer: Tokenizer) -> list[int]:
        """Each text of the conversation, and the end token after it. So any template can render it again."""
        if self.raw or tokenizer.eos is None:
            return []
        texts = ([*tokenizer.encode(text), tokenizer.eos] for text in (self.prompt, answer))
        return list(itertools.chain(self.context, *texts))


def _content(text: str, images: list[str]) -> str | list[Json]:
    return content_of([*map(image_part, images), text])


def _texts_in(context: list[int], tokenizer: Tokenizer) -> list[str]:
    ends = [place for place, token in enumerate(context) if token == tokenizer.eos]
    if context and (len(ends) % 2 or ends[-1:] != [len(context) - 1]):
        raise InputError(
            "context is not one that this model gave on this server. Leave it out, or use /api/chat."
        )
    return [tokenizer.decode(context[start + 1 : end]) for start, end in itertools.pairwise([-1, *ends])]


def _without_nulls(function: object) -> object:
    if not isinstance(function, dict):
        return function
    kept = {key: value for key, value in function.items() if value is not None}
    if isinstance(parameters := kept.get("parameters"), dict):  # Go writes what is unset as null or ""
        kept["parameters"] = {key: value for key, value in parameters.items() if value not in (None, "")}
    return kept


def _fitted(messages: list[Json], model: Model, settings: Json) -> list[Json]:
    """Without its oldest turns if the context is full, as with Ollama. System messages stay.

    Their number doubles, so that several requests in a row begin alike, and hit the prefix cache.
    """
    capacity = model.internals.engine.capacity
    budget = prompt_budget(capacity, settings.get("max_tokens"), 0)

    def fits(kept: list[Json]) -> bool:
        texts = [each | {"content": words_of(each)} for each in kept]
        size = len(json.dumps([texts, settings["tools"], model.internals.preset.conversation(texts[:1])]))
        has_images = any(isinstance(each["content"], list) for each in kept)
        if not has_images and 2 * size + _TOKENS_OF_A_TEMPLATE + _TOKENS_OF_A_TURN * len(kept) <= budget:
            return True
        if size > 6 * _MOST_CHARACTERS_A_TOKEN * capacity:
            return False
        return len(model.chat_prompt(kept, tools=settings["tools"], **settings["variables"])) <= budget

    starts = [place for place, message in enumerate(messages) if message["role"] == "user"]
    kept, count = messages, 0
    while count < len(starts) - 1 and not fits(kept):
        count = min(2 * count or 1, len(starts) - 1)
        lasting = [each for each in messages[: starts[count]] if each["role"] in ("system", "developer")]
        kept = lasting + messages[starts[count] :]
    if count:
        warn(f"The context is full, so the oldest {count} of {len(starts)} turns are left out.")
    return kept
