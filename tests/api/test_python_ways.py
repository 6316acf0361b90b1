"""Coroutines, functions as tools, parsed replies and closing."""

import asyncio
import datetime
import enum
import functools
import pathlib
import threading
import uuid
import warnings
import weakref
from typing import Annotated, Literal

import pydantic
import pytest
from support import structured_cases as cases

import stoker
from stoker.api.functions import described
from stoker.engine.requests.job import Job

ASK = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def model(generated, tmp_path_factory):
    return cases.load(generated, tmp_path_factory.mktemp("ways"), "hermes", cases.VISIBLE)


def test_coroutines_get_the_same_replies_in_shared_steps(model):
    async def streamed(seed):
        return "".join([piece async for piece in model.respond(ASK, 30, seed=seed)])

    async def awaited(seed):
        return (await model.respond(ASK, 30, seed=seed)).text

    async def many():
        return await asyncio.gather(*map(streamed, range(20)), *map(awaited, range(20)))

    assert asyncio.run(many()) == 2 * [model.respond(ASK, 30, seed=seed).text for seed in range(20)]
    assert max(model.statistics().steps) > 1


def test_the_loop_runs_while_a_step_does_and_a_cancelled_task_ends_its_reply(model, monkeypatch):
    entered, released, choose = threading.Event(), threading.Event(), Job.choose

    def held(*given):
        entered.set()
        assert released.wait(60)
        return choose(*given)

    async def cancel(reply):
        task = asyncio.ensure_future(reply)
        while not entered.is_set():
            await asyncio.sleep(0.001)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        released.set()

    monkeypatch.setattr(Job, "choose", held)
    asyncio.run(cancel(reply := model.respond(ASK, min_tokens=3000)))
    assert reply.finish_reason == "cancelled"


def google(city: str, days: int = 1, *more, unit: Literal["C", "F"] = "C"):
    """Look up
    the weather.

    Args:
        city (str): Where, as
            people write it.
        days: How far ahead.
    """


def sphinx(city: str, days: int = 1, *, unit: Literal["C", "F"] = "C"):
    """Look up the weather.

    :param city: Where, as
        people write it.
    :param int days: How far ahead.
    """


def numpy(city: "str", days: int = 1, *, unit: Literal["C", "F"] = "C"):
    """Look up the weather.

    Parameters
    ----------
    city : str
        Where, as people write it.
    days
        How far ahead.
    """


@pytest.mark.parametrize("function", [google, sphinx, numpy])
def test_a_function_is_described_by_its_annotations_and_docstring(function):
    properties = {
        "city": {"description": "Where, as people write it.", "type": "string"},
        "days": {"default": 1, "description": "How far ahead.", "type": "integer"},
        "unit": {"default": "C", "enum": ["C", "F"], "type": "string"},
    }
    parameters = {"properties": properties, "required": ["city"], "type": "object"}
    assert described([function]) == [
        cases.tool(function.__name__, parameters, description="Look up the weather.")
    ]


def test_a_function_is_called_in_a_chat(model, monkeypatch):
    def copy(schema: Annotated[int, pydantic.Field(ge=3, le=3)]):
        """Its parameter is named like a method of Pydantic's."""

    cases.script(
        monkeypatch, model, '<tool_call>\n{"name": "copy", "arguments": {"schema": 3}}\n</tool_call>'
    )
    (call,) = model.chat(tools=[copy]).send("Hi").tool_calls
    assert (call.name, call.arguments) == ("copy", '{"schema": 3}')


def needs_a_lock(lock: threading.Event): ...


@pytest.mark.parametrize("tool", [lambda: 1, functools.partial(google, "Oslo"), needs_a_lock])
def test_a_function_that_cannot_be_described_is_refused(model, tool):
    with pytest.raises(stoker.InputError, match=r"needs a name|cannot be described"):
        model.respond(ASK, tools=[tool])


class Colour(enum.Enum):
    RED, BLUE = "red", "blue"


class Person(pydantic.BaseModel):
    age: Annotated[int, pydantic.Field(ge=0, le=99, json_schema_extra={"unit": "years"})]


@pytest.mark.parametrize(
    "kind",
    [
        pathlib.Path,
        pydantic.UUID4,
        uuid.UUID,
        bytes,
        pydantic.Base64Bytes,
        pydantic.SecretStr,
        pydantic.IPvAnyAddress,
        datetime.date,
        list[Person],
        Person | None,
        dict[Colour, bool],
        dict[uuid.UUID, bool],
        tuple[bool, Colour],
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_a_reply_is_parsed_as_its_type(model, kind, seed):
    with warnings.catch_warnings(action="error"):
        reply = model.respond(ASK, 2000, schema=kind, seed=seed, **cases.hasty(model))
        assert reply.parsed == pydantic.TypeAdapter(kind).validate_json(reply.text)


def test_a_set_is_taken_with_a_word_on_what_is_not_enforced(model, monkeypatch):
    cases.script(monkeypatch, model, '["a", "b", "a"]')
    with pytest.warns(stoker.StokerWarning, match="uniqueItems"):
        assert model.respond(ASK, schema=set[str]).parsed == {"a", "b"}


# As z.toJSONSchema of Zod 4 writes z.email(), and a password's rule.
EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
PASSWORD = r"^(?=.*[A-Z])(?=.*\d)[A-Za-z\d]{3,5}$"


@pytest.mark.parametrize(
    "more", [{"format": "email", "pattern": EMAIL}, {"pattern": EMAIL}, {"pattern": PASSWORD}]
)
@pytest.mark.parametrize("seed", range(4))
def test_a_lookahead_at_the_start_is_enforced_in_a_forced_call(model, monkeypatch, more, seed):
    cases.script(
        monkeypatch, model, '<tool_call>\n{"name": "f", "arguments": {"a": "' + ["", "a.", "ab", "."][seed]
    )
    text = {"type": "string", "maxLength": 9, **more}
    schema = {"type": "object", "properties": {"a": text}, "required": ["a"]}
    dots = {"logit_bias": {model.tokenizer.encode(".")[0]: 5}, "temperature": 1, "top_k": 0, "min_p": 0}
    with warnings.catch_warnings(action="error"):
        reply = model.respond(
            ASK, 300, tools=[cases.tool("f", schema)], tool_choice="required", seed=seed, **dots
        )
    cases.validate(reply.tool_calls[0].arguments, schema)


def test_a_reply_that_is_not_whole_is_not_parsed(model, monkeypatch):
    cases.script(monkeypatch, model, "123456")
    assert model.respond(ASK, schema={"type": "integer"}, stop="4").parsed == 123456
    with pytest.raises(stoker.StokerError, match="cut at its limit"):
        model.respond(ASK, 3, schema=int).parsed  # noqa: B018
    cases.script(monkeypatch, model, "Hello")
    with pytest.raises(stoker.StokerError, match="no JSON"):
        model.respond(ASK).parsed  # noqa: B018


def test_closing_cancels_replies_and_frees_the_weights(generated):
    with stoker.load(generated, threads=1, progress=False) as model:
        engine, twin = weakref.ref(model.internals.engine), model.with_lora(None)
        reply = model.generate([1], min_tokens=200)
        next(reply.events())
    assert reply.finish_reason == "cancelled"
    with pytest.raises(stoker.InputError, match="closed"):
        model.generate([1])
    assert len(twin.generate([1], 2, min_tokens=2).tokens) == 2
    twin.close()
    twin.close()
    assert engine() is None


def test_retrying_replaces_the_last_reply_unless_it_fails(model, monkeypatch):
    chat = model.chat()
    for text, ask in (("One", lambda: chat.send("Hi")), ("Two", chat.retry)):
        cases.script(monkeypatch, model, text)
        assert ask().text == text
    with pytest.raises(stoker.InputError):
        chat.retry(temperature=-1)
    assert chat.messages == [*ASK, {"role": "assistant", "content": "Two"}]
