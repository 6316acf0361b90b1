"""What the tests of OpenAI's routes share."""

import json

from support.structured_cases import tool

ASK = [{"role": "user", "content": "Why is the sky blue?"}]
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "熊猫"]}}, "required": ["city"]}
WEATHER = tool("weather", CITY, description="查询库存 <5 & 在售")


def events(response):
    """The data of each server-sent event, which must be whole UTF-8."""
    assert response.status_code == 200, response.text
    lines = [
        line.removeprefix("data: ") for line in response.content.decode().split("\n") if line[:5] == "data:"
    ]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]


def refusal(response):
    """The field that it names, and its message."""
    assert response.status_code == 400, response.text
    error = response.json()["error"]
    assert error["type"] == "invalid_request_error"
    return error["param"], error["message"]
