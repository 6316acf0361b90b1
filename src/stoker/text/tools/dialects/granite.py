"""Granite 3: <|tool_call|>[{"name": "add", "arguments": {"a": 1}}, ...]. Granite 4 writes as Hermes does."""

from collections.abc import Mapping, Sequence
from typing import Any

from stoker.text.tools.dialects.base import as_json
from stoker.text.tools.dialects.mistral import MistralList


class Granite3(MistralList):
    name = "Granite 3"
    opener = "<|tool_call|>"
    closer = ""
    markers = (opener,)

    def suits(self, template: str) -> bool:
        return self.opener in template and "<|start_of_role|>" in template

    def as_text(self, functions: Sequence[Mapping[str, Any]]) -> str:
        return as_json([{"name": each["name"], "arguments": each.get("arguments", {})} for each in functions])
