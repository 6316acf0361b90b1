"""Chat completions."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from stoker import Model, ReasoningDelta, TextDelta
from stoker.server.errors import Json
from stoker.server.fields import TEXT_ONLY, Echoed, Fields, refuse
from stoker.server.generate import (
    ANY_OBJECT,
    MAX_MESSAGES,
    Effort,
    Generation,
    Occasion,
    Request,
    effort_variables,
)
from stoker.server.protocols.logprobs import logprobs_in
from stoker.server.protocols.openai.answers import Answer, chunks, head_of, totals
from stoker.server.protocols.openai.turns import (
    NamedSchema,
    Parts,
    TurnRequest,
    plain_content,
)
from stoker.server.protocols.sampling import Limit


class CalledFunction(Echoed):
    name: str
    arguments: str | dict[str, Any] = "{}"


class MadeCall(Echoed):
    id: str | None = None
    type: Literal["function"] = "function"
    function: CalledFunction


class Message(Echoed):
    neutral: ClassVar[Json] = {"images": ([],)}
    refused: ClassVar = {
        "audio": TEXT_ONLY,
        "images": "Send them as parts of the type image_url",
        "function_call": "Use tool_calls",
    }

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Parts | None = None
    refusal: str | None = None
    name: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[MadeCall] | None = Field(None, max_length=MAX_MESSAGES, fail_fast=True)
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _suits_role(self) -> Self:
        if self.content is None and self.role != "assistant":
            refuse("content", f"A message with the role '{self.role}' needs it")
        if self.tool_calls and self.role != "assistant":
            refuse("tool_calls", "Only the assistant makes calls")
        return self

    def plain(self) -> Json:
        content = self.refusal if self.content is None else plain_content(self.content)
        rest = self.model_dump(exclude={"role", "content", "refusal"}, exclude_none=True)
        return {"role": self.role, "content": content, **rest}


class ResponseFormat(Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None
    schema_: dict[str, Any] | None = Field(
        default=None, alias="schema", description="llama.cpp's short form."
    )

    @model_validator(mode="after")
    def _has_one_schema(self) -> Self:
        count = (self.json_schema is not None) + (self.schema_ is not None)
        if count > (self.type != "text"):
            refuse("type", "Give one schema, with the type 'json_schema'")
        if self.type == "json_schema" and not count:
            refuse("json_schema", "The type 'json_schema' needs it")
        return self

    @property
    def enforced(self) -> Json | None:
        if self.json_schema:
            return self.json_schema.enforced
        return ANY_OBJECT if self.type == "json_object" and self.schema_ is None else self.schema_


class ChatRequest(TurnRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 32}]}
    )
    neutral: ClassVar = {
        **TurnRequest.neutral,
        "modalities": (["text"],),
        "functions": ([],),
    }
    refused: ClassVar = {
        **TurnRequest.refused,
        **dict.fromkeys(("audio", "modalities"), TEXT_ONLY),
        "functions": "Use tools",
        "function_call": "Use tool_choice",
        "web_search_options": "Stoker works offline",
    }
    hints: ClassVar = {**TurnRequest.hints, "verbosity": ("medium",)}
    limits = ("max_completion_tokens", "max_tokens", "n_predict")

    messages: list[Message] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    max_completion_tokens: Limit | None = None
    max_tokens: Limit | None = None
    n_predict: Limit | None = None
    n: int = Field(1, ge=1, le=2**31)
    logprobs: bool = False
    response_format: ResponseFormat = ResponseFormat(type="text")
    reasoning_effort: Effort | None = None
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_one_effort(cls, given: Any) -> Any:
        """OpenRouter has an object for it."""
        match given:
            case {"reasoning": dict(wanted), **rest}:
                return {
                    "reasoning_effort": wanted.get("effort"),
                    "enable_thinking": wanted.get("enabled"),
                    **rest,
                }
        return given

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            refuse("top_logprobs", "It needs logprobs to be true")
        for name in self.limits:
            if getattr(self, name) == 0:
                refuse(name, "It should be at least 1, or -1 for no limit")
        return self

    @model_validator(mode="after")
    def _has_a_turn_to_write(self) -> Self:
        last = self.messages[-1]
        if self.continue_final_message and self.add_generation_prompt:
            refuse("add_generation_prompt", "It begins a new turn, unlike continue_final_message. Give one")
        if last.role != "assistant" or last.tool_calls:
            if self.continue_final_message:
                refuse("continue_final_message", "The last message should be the assistant's, with no calls")
            if self.add_generation_prompt is False:
                refuse("add_generation_prompt", "The reply needs a turn to be written in. Leave it out")
        return self

    def plain_messages(self) -> list[Json]:
        """A last message of the assistant is continued, so an empty one begins a new turn."""
        anew = self.add_generation_prompt or self.continue_final_message is False
        more = (
            [{"role": "assistant", "content": ""}] if anew and self.messages[-1].role == "assistant" else []
        )
        return [*(message.plain() for message in self.messages), *more]

    def neutral_request(self) -> Request:
        schema = self.response_format.enforced

        def settings(model: Model) -> Json:
            given = self.turn_settings(model, self.tools, self.tool_choice, schema)
            effort = effort_variables(model, self.reasoning_effort, "reasoning_effort")
            logprobs = self.top_logprobs if self.logprobs else None
            return given | {"variables": effort | given["variables"], "logprobs": logprobs}

        source = "json_schema" if schema is None else "response_format"
        fields = {"schema": source, "variables": "chat_template_kwargs"}
        return Request(settings, self.plain_messages(), tools=self.tools, n=self.n, setting_fields=fields)


class ChatAnswer(Answer):
    def __init__(self, request: ChatRequest, occasion: Occasion) -> None:
        self._request, self._occasion = request, occasion
        self._generation = Generation(request.neutral_request(), occasion)

    def whole(self) -> Json:
        choices = [
            {
                "index": index,
                "message": reply.message | {"refusal": None},
                "logprobs": self._logprobs(index, *reply.events()),
                "finish_reason": self._generation.outcome(index).finish_reason,
            }
            for index, reply in enumerate(self._generation.replies)
        ]
        head = head_of(self._occasion, "chatcmpl", "chat.completion")
        return head | {"choices": choices} | totals(self._generation)

    def events(self) -> Iterator[Json]:
        head = head_of(self._occasion, "chatcmpl", "chat.completion.chunk")
        choices = map(self._pieces, range(self._request.n))
        return chunks(head, choices, self._generation, self._request.stream_options.include_usage)

    def _pieces(self, index: int) -> Iterator[Json]:
        def piece(delta: Json, logprobs: Json | None = None, reason: str | None = None) -> Json:
            return {"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": reason}

        yield piece({"role": "assistant", "content": ""})
        begun = 0
        for event in self._generation.events(index):
            if isinstance(event, TextDelta):
                yield piece({"content": event.text}, self._logprobs(index, event))
            elif isinstance(event, ReasoningDelta):
                yield piece({"reasoning_content": event.text})
            else:
                call: Json = {"index": event.index, "function": {"arguments": event.arguments}}
                if event.index == begun:  # clients join all that repeats, names and ids too
                    begun += 1
                    call |= {"id": event.id, "type": "function"}
                    call["function"]["name"] = event.name
                yield piece({"tool_calls": [call]})
        yield piece({}, reason=self._generation.outcome(index).finish_reason)

    def _logprobs(self, index: int, *events: Any) -> Json | None:
        if not self._request.logprobs:
            return None
        tokenizer = self._occasion.model.tokenizer
        return {"content": logprobs_in(self._generation.replies[index], events, tokenizer), "refusal": None}
