"""Text within a message or a tool that published templates drop, whatever the order of roles."""

import json
from typing import Literal

import pytest
from pydantic import BaseModel, Field
from text.templates.test_shaping import GEMMA, OURS, QWEN3, in_order, prompt, prompter, said, template

QUOTATIONS = [
    "First find </think> and then cut.",
    "First comes `<think>`, and `</think>` ends it. Then cut.",
    "First:\n```\n<think>\nHm\n</think>\n```\nThen cut.",
    'First `text.split("</think>")`, or "</think>"; then cut.',
]


class Address(BaseModel):
    street: str = Field(description="The road.")
    forward_to: "Address | None" = None


class Parcel(BaseModel):
    description: str = Field(description="What it holds.")
    type: Literal["letter", "crate"]
    to: Address
    speed: Literal["express", "slow"] | None = None
    weight: int | Literal["unweighed"] = 0


def tools_with(**function):
    return [{"type": "function", "function": {"name": "send", **function}}]


def after(answer):
    return [said("user", "How?"), said("assistant", answer), said("user", "Why?")]


@pytest.mark.parametrize("name", OURS)
def test_an_answer_that_speaks_of_the_end_of_reasoning_is_whole(name):
    for answer in QUOTATIONS:
        assert answer in prompt(prompter(name), after(answer))


@pytest.mark.parametrize(
    "start", ["<think>\nPondering.\n</think>\n\n", "Pondering.\n</think>\n\n", "Pondering.</think>"]
)
def test_reasoning_that_a_client_kept_in_the_text_is_still_left_out(start):
    for answer in QUOTATIONS:
        expected = template(QWEN3).render(after("ANSWER")).replace("ANSWER", answer)
        assert prompt(prompter(QWEN3), after(start + answer)) == expected


def test_an_answer_that_speaks_of_it_is_continued_outside_the_reasoning():
    messages = [said("user", "How?"), said("assistant", "Find </think> and", reasoning_content="Hm")]
    assert prompt(prompter(QWEN3), messages).endswith("<think>\nHm\n</think>\n\nFind </think> and")


@pytest.mark.parametrize("name", OURS)
def test_all_of_a_schema_from_pydantic_is_shown(name):
    text = prompt(prompter(name), [said("user", "?")], tools_with(parameters=Parcel.model_json_schema()))
    for part in ("What it holds.", "crate", "street", "forward_to", "express", "unweighed"):
        assert part in text


def test_gemma_s_first_templates_write_a_parameter_named_type_as_the_later_ones_do():
    properties = {name: {"type": "string"} for name in ("type_of", "type", "typed", "description", "a")}
    tools = tools_with(description="Posts.", parameters={"properties": properties, "required": ["type"]})
    later = template("gemma4_v10").render([said("user", "?")], tools=tools)
    declaration = later[later.index("<|tool>") : later.index("<tool|>")]
    assert declaration in prompt(prompter(GEMMA), [said("user", "?")], tools)


def test_a_template_that_writes_json_gets_the_schema_as_it_is():
    tools = tools_with(parameters=Parcel.model_json_schema())
    assert json.dumps(tools[0]) in prompt(prompter(QWEN3), [said("user", "?")], tools)


@pytest.mark.parametrize("name", OURS)
def test_a_tool_needs_no_description_no_parameters_and_no_single_type(name):
    nullable = {"type": "object", "properties": {"city": {"type": ["string", "null"]}}}
    assert "send" in prompt(prompter(name), [said("user", "?")], tools_with())
    tools = tools_with(description="Posts.", parameters=nullable)
    assert in_order(prompt(prompter(name), [said("user", "?")], tools), ["Posts.", "city"])


def test_definitions_that_multiply_do_not_fill_the_prompt():
    def level(number):
        below = {"$ref": f"#/$defs/{number + 1}"}
        return {
            "type": "object",
            "properties": dict.fromkeys("abcdefgh", below) | {"u": {"anyOf": [below] * 2}},
        }

    schema = level(0) | {"$defs": {str(number): level(number) for number in range(1, 12)}}
    text = prompt(prompter(GEMMA), [said("user", "?")], tools_with(parameters=schema))
    assert len(text) < 20 * len(json.dumps(schema))
