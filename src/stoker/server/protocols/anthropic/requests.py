"""A request for a message, and the messages and tools that it amounts to."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from stoker import Model
from stoker.options import MAX_COUNT, MAX_SEED
from stoker.server.errors import Json
from stoker.server.fields import TEXT_ONLY, Echoed, Fields, passed_over, refuse
from stoker.server.generate import MAX_MESSAGES, Effort, Request, switched, template_of
from stoker.server.protocols.parts import content_of, image_part
from stoker.server.protocols.sampling import MAX_STOPS, Stop, unstated_seed
from stoker.text.tools.toolset import MAX_TOOLS

_NEEDED = {
    "text": ("text",),
    "thinking": ("thinking",),
    "tool_use": ("id", "name", "input"),
    "tool_result": ("tool_use_id",),
    "tool_reference": ("tool_name",),
    "search_result": ("content",),
    "document": ("source",),
    "image": ("source",),
    "redacted_thinking": (),
}
# Claude Code begins its system prompt with this. It differs in each request, and so would defeat the cache.
_BILLING = "x-anthropic-billing-header:"
_Blocks = Annotated[list["Block"], Field(max_length=MAX_MESSAGES, fail_fast=True)]


class Block(Echoed):
    type: str = Field(examples=["text"])
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: dict[str, Any] | None = None
    tool_use_id: str | None = None
    tool_name: str | None = None
    content: str | _Blocks | None = None
    is_error: bool = False
    title: str | None = None
    source: str | dict[str, Any] | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.type not in _NEEDED:
            refuse("type", f"{TEXT_ONLY}, not {self.type!r:.40}")
        for name in _NEEDED[self.type]:
            if getattr(self, name) is None:
                refuse(name, f"A block of the type '{self.type}' needs it")
        source = self.source if isinstance(self.source, dict) else {}
        if self.type == "document" and (
            source.get("type") != "text" or not isinstance(source.get("data"), str)
        ):
            refuse("source", f"{TEXT_ONLY}. Send the document's text, with the type 'text'")
        if self.type == "image" and not isinstance(source.get("data"), str):
            refuse(
                "source",
                "The server fetches no address and keeps no files. Send the image, with the type 'base64'",
            )
        return self

    @property
    def words(self) -> str | None:
        """None unless it is something to read."""
        if self.type == "document" and isinstance(self.source, dict):
            return "\n".join(filter(None, (self.title, self.source["data"])))
        if self.type == "search_result":
            return "\n".join(filter(None, (self.title, text_of(self.content))))
        return {"text": self.text, "tool_reference": self.tool_name}.get(self.type)


def text_of(content: str | list[Block] | None) -> str:
    if not isinstance(content, list):
        return content or ""
    return "\n".join(words for block in content if (words := block.words) is not None)


def plain_content(content: str | list[Block] | None, lead: str = "") -> str | list[Json]:
    if not isinstance(content, list) or all(block.type != "image" for block in content):
        return lead + text_of(content)
    pieces = [
        image_part(block.source["data"])
        if block.type == "image" and isinstance(block.source, dict)
        else block.words
        for block in content
    ]
    return content_of(filter(None, [lead, *pieces]))


class Message(Echoed):
    role: Literal["user", "assistant", "system"]
    content: str | _Blocks

    def plain(self, names: dict[str | None, str | None]) -> list[Json]:
        """`names` has the tool of each call so far, and gets those of this message."""
        blocks = self.content if isinstance(self.content, list) else []
        if self.role != "assistant":
            results = [
                {
                    "role": "tool",
                    "content": plain_content(block.content, "Error: " * block.is_error),
                    "tool_call_id": block.tool_use_id,
                    "name": names.get(block.tool_use_id),
                }
                for block in blocks
                if block.type == "tool_result"
            ]
            content = plain_content(self.content)
            return results + [{"role": self.role, "content": content}] * bool(content or not results)
        turn: Json = {"role": "assistant", "content": plain_content(self.content)}
        if thinking := "".join(block.thinking or "" for block in blocks if block.type == "thinking"):
            turn["reasoning_content"] = thinking
        if calls := [block for block in blocks if block.type == "tool_use"]:
            names |= {call.id: call.name for call in calls}
            turn["content"] = turn["content"] or None
            turn["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.input}}
                for call in calls
            ]
        return [turn]


class Tool(Echoed):
    type: str = "custom"
    name: str | None = None
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    strict: bool | None = None

    def plain(self) -> Json:
        function: Json = {"name": self.name, "description": self.description, "parameters": self.input_schema}
        function = {
            key: value for key, value in (function | {"strict": self.strict}).items() if value is not None
        }
        return {"type": "function", "function": function}


class ToolChoice(Fields):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool = False

    def plain(self) -> object:
        named = {"type": "function", "function": {"name": self.name}}
        return {"any": "required", "tool": named}.get(self.type, self.type)


class Thinking(Fields):
    harmless = frozenset({"budget_tokens", "display"})  # Anthropic too takes the budget only as a target

    type: Literal["enabled", "adaptive", "disabled"]


class Format(Fields):
    type: Literal["json_schema"]
    schema_: dict[str, Any] = Field(alias="schema")


class Output(Fields):
    format: Format | None = None
    effort: Effort | None = None


class CountRequest(Fields):
    harmless = frozenset(
        {"metadata", "service_tier", "cache_control", "inference_geo", "speed", "betas", "context_management"}
        | {"max_tokens", "stream", "temperature", "top_p", "top_k", "stop_sequences", "seed"}
    )
    neutral: ClassVar[Json] = {"mcp_servers": ([],)}
    refused: ClassVar = dict.fromkeys(("mcp_servers", "container"), "Stoker runs no tools. The client must")

    model: str | None = None
    messages: list[Message] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    system: str | _Blocks | None = None
    tools: list[Tool] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    tool_choice: ToolChoice = ToolChoice()
    thinking: Thinking = Thinking(type="disabled")
    output_config: Output = Output()
    output_format: Format | None = None

    @property
    def thinks(self) -> bool:
        return self.thinking.type != "disabled"

    def plain_messages(self) -> list[Json]:
        system = self.system
        if isinstance(system, list):
            system = [block for block in system if not (block.text or "").startswith(_BILLING)]
        elif system and system.startswith(_BILLING):
            system = system.partition("\n")[2]
        names: dict[str | None, str | None] = {}
        first = [{"role": "system", "content": text}] if (text := plain_content(system)) else []
        return first + [plain for message in self.messages for plain in message.plain(names)]

    def plain_tools(self) -> list[Json]:
        if kinds := dict.fromkeys(f"{tool.type!r:.40}" for tool in self.tools if tool.type != "custom"):
            passed_over(
                f"A tool of the type {' or '.join(kinds)}", "The model is shown only those with a schema"
            )
        return [tool.plain() for tool in self.tools if tool.type == "custom"]

    def variables(self, model: Model) -> Json:
        effort = self.output_config.effort
        has_effort = self.thinks and effort and "reasoning_effort" in template_of(model)
        return switched(model, self.thinks) | ({"reasoning_effort": effort} if has_effort else {})


class MessageRequest(CountRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 32}]}
    )
    harmless = CountRequest.harmless - {
        *("max_tokens", "stream", "temperature", "top_p", "top_k", "stop_sequences", "seed")
    }

    max_tokens: int | None = Field(None, ge=0, le=MAX_COUNT)
    stream: bool = False
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=0, le=MAX_COUNT)
    stop_sequences: list[Stop] | None = Field(None, max_length=MAX_STOPS)
    seed: int | None = Field(None, ge=0, le=MAX_SEED, description="Stoker's own.")

    def neutral_request(self) -> Request:
        tools, form = self.plain_tools(), self.output_config.format or self.output_format
        is_forced = self.tool_choice.type in ("any", "tool")  # which leaves no answer to format

        def settings(model: Model) -> Json:
            return self.model_dump(include={"max_tokens", "temperature", "top_p", "top_k"}) | {
                "stop": self.stop_sequences,
                "seed": unstated_seed(model) if self.seed is None else self.seed,
                "schema": form.schema_ if form and not is_forced else None,
                "tools": tools or None,
                "tool_choice": self.tool_choice.plain(),
                "parallel_tool_calls": not self.tool_choice.disable_parallel_tool_use,
                "variables": self.variables(model),
            }

        fields = {"schema": "output_config.format", "stop": "stop_sequences", "variables": "thinking"}
        return Request(settings, self.plain_messages(), tools=tools, setting_fields=fields)
