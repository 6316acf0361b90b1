"""What chat completions and responses share: tools, formats and reasoning, and asking for a turn."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AliasChoices, Field, model_validator

from stoker.server.errors import ApiError, Json
from stoker.server.fields import TEXT_ONLY, Echoed, Fields, refuse
from stoker.server.generate import ANY_OBJECT, MAX_MESSAGES, switched
from stoker.server.protocols.parts import content_of, image_part
from stoker.server.protocols.sampling import MAX_ALTERNATIVES, Sampled
from stoker.text.tools.toolset import MAX_TOOLS, check_tools

if TYPE_CHECKING:
    from stoker import Model

_TEXTS = ("text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal")
_IMAGES = ("image_url", "input_image")


class ImageUrl(Echoed):
    url: str = Field(description="A data URL. The server fetches no address.")


class Part(Echoed):
    type: str = Field(examples=["text"])
    text: str | None = Field(None, validation_alias=AliasChoices("text", "refusal"))
    image_url: str | ImageUrl | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.type not in (*_TEXTS, *_IMAGES):
            refuse("type", f"{TEXT_ONLY}, not {self.type!r:.40}")
        if getattr(self, name := "image_url" if self.type in _IMAGES else "text") is None:
            refuse(name, f"A part of the type '{self.type}' needs it")
        return self

    def plain(self) -> str | Json:
        if self.type not in _IMAGES:
            return self.text or ""
        return image_part(
            self.image_url.url if isinstance(self.image_url, ImageUrl) else self.image_url or ""
        )


Parts = Annotated[list[Part], Field(max_length=MAX_MESSAGES, fail_fast=True)]


def plain_content(content: str | list[Part]) -> str | list[Json]:
    return content if isinstance(content, str) else content_of(part.plain() for part in content)


def text_of(content: str | list[Part]) -> str:
    if not isinstance(text := plain_content(content), str):
        raise ApiError(
            400, "input: Only a user's message or a tool's result can hold an image.", param="input"
        )
    return text


class NamedSchema(Fields):
    """It is enforced whatever `strict` says. The model is not shown it."""

    name: str | None = None
    description: str | None = None
    strict: bool | None = None
    schema_: dict[str, Any] | None = Field(default=None, alias="schema")

    @property
    def enforced(self) -> dict[str, Any]:
        return ANY_OBJECT if self.schema_ is None else self.schema_


class TurnRequest(Sampled):
    neutral: ClassVar[Mapping[str, tuple[object, ...]]] = {
        **Sampled.neutral,
        "reasoning_format": ("auto", "deepseek"),
    }

    tools: list[dict[str, Any]] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    top_logprobs: int = Field(0, ge=0, le=MAX_ALTERNATIVES)
    chat_template_kwargs: dict[str, Any] = Field({})
    enable_thinking: bool | None = Field(None)

    @model_validator(mode="before")
    @classmethod
    def _with_one_switch(cls, given: Any) -> Any:
        """DeepSeek's and GLM's services have an object for it, and Ollama another name."""
        match given:
            case {"thinking": {"type": str(kind)}, **rest}:
                return {"enable_thinking": kind != "disabled", **rest}
            case {"think": bool(thinks), **rest}:
                return {"enable_thinking": thinks, **rest}
        return given

    def turn_settings(
        self, model: "Model", tools: list[dict[str, Any]], choice: Any, schema: dict[str, Any] | None
    ) -> dict[str, Any]:
        """For `respond`, from tools and a choice among them in the shape of chat completions."""
        settings = self.settings(model)
        if schema is not None and (self.grammar or self.json_schema is not None):
            other = "grammar" if self.grammar else "json_schema"
            raise ApiError(400, f"{other}: The answer already has a format. Give one.", param=other)
        tools = [_checked(tool, f"tools[{index}]") for index, tool in enumerate(tools)]
        if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
            tools, choice = _allowed(tools, choice.get("allowed_tools"))
        if schema is not None and choice in ("auto", "none"):  # a forced call leaves no answer to format
            settings["schema"] = schema
        return settings | {
            "tools": tools or None,
            "tool_choice": choice,
            "parallel_tool_calls": self.parallel_tool_calls,
            "variables": switched(model, self.enable_thinking) | self.chat_template_kwargs,
        }


def _checked(tool: dict[str, Any], place: str) -> dict[str, Any]:
    """It keeps its order, which the template shows to the model. The library checks the rest."""
    if tool.get("type") != "function":
        message = f"{place}.type: Stoker has only tools of the type 'function', which the client runs."
        raise ApiError(400, message, param=f"{place}.type")
    if not isinstance(function := tool.get("function"), dict):
        return tool
    function = {key: value for key, value in function.items() if value is not None}
    for key, kind, name in (("description", str, "a string"), ("strict", bool, "true or false")):
        if not isinstance(function.get(key, kind()), kind):
            raise ApiError(400, f"{place}: Its {key} should be {name}.", param=place)
    return tool | {"function": function}


def _allowed(tools: list[dict[str, Any]], allowed: Any) -> tuple[list[dict[str, Any]], str]:
    named = dict(zip((function["name"] for function in check_tools(tools)), tools, strict=True))
    try:
        names = {each["function"]["name"] for each in allowed["tools"]}
        if allowed["mode"] in ("auto", "required") and names <= named.keys():
            return [tool for name, tool in named.items() if name in names], allowed["mode"]
    except (TypeError, LookupError):
        pass
    message = "tool_choice: Allowed tools need a mode, 'auto' or 'required', and functions among the tools."
    raise ApiError(400, message, param="tool_choice")
