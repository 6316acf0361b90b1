"""A request for a response, and the messages and tools that it amounts to."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from stoker import Model
from stoker.options import MAX_COUNT
from stoker.server.errors import ApiError, Json
from stoker.server.fields import Echoed, Fields, passed_over, refuse
from stoker.server.generate import MAX_MESSAGES, Effort, Request, effort_variables
from stoker.server.protocols.openai.turns import (
    NamedSchema,
    Parts,
    TurnRequest,
    plain_content,
    text_of,
)

_NEEDED = {
    "message": ("role", "content"),
    "function_call": ("call_id", "name", "arguments"),
    "function_call_output": ("call_id", "output"),
    "reasoning": (),
}
_LOGPROBS = "message.output_text.logprobs"


class Item(Echoed):
    type: Literal["message", "function_call", "function_call_output", "reasoning"] = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | Parts | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    output: str | Parts | None = None
    summary: Parts = Field(default=[])

    @model_validator(mode="before")
    @classmethod
    def _is_no_reference(cls, given: Any) -> Any:
        if isinstance(given, dict) and (given.get("type") == "item_reference" or given.keys() == {"id"}):
            refuse("id", "No such item is stored. Send the item itself")
        return given

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for name in _NEEDED[self.type]:
            if getattr(self, name) is None:
                refuse(name, f"An item of the type '{self.type}' needs it")
        return self


class Format(NamedSchema):
    type: Literal["text", "json_object", "json_schema"]

    @model_validator(mode="after")
    def _suits_type(self) -> Self:
        if (self.schema_ is not None) != (self.type == "json_schema"):
            refuse("schema", "It goes with the type 'json_schema', which needs it")
        return self


class TextOptions(Fields):
    hints: ClassVar = {"verbosity": ("medium",)}

    format: Format = Format(type="text")


class Reasoning(Fields):
    neutral: ClassVar = {"context": ("auto",), "mode": ("standard",)}
    # The whole text is given.
    harmless = frozenset({"summary", "generate_summary"})

    effort: Effort | None = None


class ResponseRequest(TurnRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"input": "Hi", "max_output_tokens": 32}]})
    # max_tool_calls counts only the calls of built-in tools.
    harmless = TurnRequest.harmless - {"metadata", "store"} | {"max_tool_calls", "client_metadata"}
    neutral: ClassVar = {
        **TurnRequest.neutral,
        "background": (False,),
        "context_management": ([],),
        "truncation": ("disabled", "auto"),  # an input that does not fit is refused either way
    }
    refused: ClassVar = {
        **TurnRequest.refused,
        "conversation": "Stoker has no conversation objects. Use previous_response_id",
        "background": "Stoker answers while the client waits. Leave it out",
        "prompt": "Stoker stores no prompts. Use instructions and input",
    }
    limits = ("max_output_tokens",)

    input: str | Annotated[list[Item], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]
    instructions: str | None = None
    max_output_tokens: int | None = Field(None, ge=1, le=MAX_COUNT)
    text: TextOptions = TextOptions()
    reasoning: Reasoning = Reasoning()
    include: list[str] = Field([], fail_fast=True)  # the others are of built-in tools
    store: bool = True
    previous_response_id: str | None = None
    metadata: dict[str, str] = Field({})

    @property
    def alternatives(self) -> int | None:
        return self.top_logprobs if self.top_logprobs or _LOGPROBS in self.include else None

    @property
    def enforced(self) -> Json | None:
        return None if self.text.format.type == "text" else self.text.format.enforced

    def neutral_request(self) -> Request:
        def settings(model: Model) -> Json:
            given = self.turn_settings(model, *self.chat_tools(), self.enforced)
            effort = effort_variables(model, self.reasoning.effort, "reasoning.effort")
            return given | {"variables": effort | given["variables"], "logprobs": self.alternatives}

        source = "json_schema" if self.enforced is None else "text.format"
        fields = {"schema": source, "variables": "chat_template_kwargs"}
        return Request(
            settings, self.messages(), tools=self.tools, input_field="input", setting_fields=fields
        )

    def chat_tools(self) -> tuple[list[Json], object]:
        """The tools, and the choice among them."""
        choice = self.tool_choice
        if isinstance(choice, dict) and isinstance(allowed := choice.get("tools"), list):
            allowed = [_nested(tool) if isinstance(tool, dict) else tool for tool in allowed]
            choice = {
                "type": choice.get("type"),
                "allowed_tools": {"mode": choice.get("mode"), "tools": allowed},
            }
        elif isinstance(choice, dict):
            choice = _nested(choice)
        for index, tool in enumerate(self.tools):
            if tool.get("type") == "function" and not isinstance(tool.get("name"), str):
                message = f"tools[{index}].name: A function needs one, beside its type and parameters."
                raise ApiError(400, message, param=f"tools[{index}].name")
        tools, functions = self.tools, [tool for tool in self.tools if tool.get("type") == "function"]
        if functions and len(functions) < len(tools):
            kinds = dict.fromkeys(f"{tool.get('type')!r:.40}" for tool in tools)
            del kinds["'function'"]
            passed_over(f"A tool of the type {' or '.join(kinds)}", "The model is shown only functions")
            tools = functions
        return list(map(_nested, tools)), choice

    def messages(self) -> list[Json]:
        """The items of one turn join to one message, and so do all instructions at the start."""
        items = [Item(role="user", content=self.input)] if isinstance(self.input, str) else self.input
        messages: list[Json] = [{"role": "system", "content": self.instructions}] if self.instructions else []
        items = [item for item in items if item.type != "reasoning" or item.content or item.summary]
        names: dict[str | None, str | None] = {}
        for index, item in enumerate(items):
            if item.type == "function_call_output":
                if item.call_id not in names:
                    field = f"input[{index}].call_id"
                    raise ApiError(400, f"{field}: No function_call before it has this id.", param=field)
                result = {"tool_call_id": item.call_id, "name": names[item.call_id]}
                messages.append({"role": "tool", **result, "content": plain_content(item.output or "")})
            elif item.type != "message" or item.role == "assistant":
                names |= {item.call_id: item.name} if item.type == "function_call" else {}
                _add_to_turn(messages, item)
            elif item.role != "user" and [each["role"] for each in messages[:2]] in (
                ["system"],
                ["developer"],
            ):
                messages[0]["content"] += f"\n\n{text_of(item.content or '')}"
            else:
                read = plain_content if item.role == "user" else text_of
                messages.append({"role": item.role, "content": read(item.content or "")})
        return messages


def _add_to_turn(messages: list[Json], item: Item) -> None:
    turn = messages[-1] if messages and messages[-1]["role"] == "assistant" else None
    answered = turn is not None and turn["content"] is not None and "tool_calls" not in turn
    if turn is None or (answered and item.type != "function_call"):
        messages.append(turn := {"role": "assistant", "content": None})
    if item.type == "function_call":
        function = {"name": item.name, "arguments": item.arguments}
        turn.setdefault("tool_calls", []).append(
            {"id": item.call_id, "type": "function", "function": function}
        )
    else:
        key = "reasoning_content" if item.type == "reasoning" else "content"
        turn[key] = (turn.get(key) or "") + text_of(item.content or item.summary)


def _nested(tool: Json) -> Json:
    return {
        "type": tool.get("type"),
        "function": {key: value for key, value in tool.items() if key != "type"},
    }
