"""Restates the parts of a tool's schema that a template would not show to the model.

Those of Gemma 4 and gpt-oss write a schema in a notation of their own, which has no references and no unions.
The grammar of a call still follows the schema as it was given.
"""

from contextlib import suppress
from typing import Any

from stoker.text.templates.conversation import Message
from stoker.text.templates.trials import Trials
from stoker.text.templates.veils import Veils
from stoker.text.tools.dialects.base import as_json

_TAKEN_FOR_KEYWORDS = ("description", "type", "properties", "required", "nullable")
_MOST_GROWTH = 4  # times a schema's length: definitions that each use the next twice would fill any context
_DEEPEST_REFERENCES = 6  # a template nests a call for each level


def shown_whole(tool: Message, trials: Trials, veils: Veils) -> Message:
    function = tool["function"]
    if not isinstance(root := function.get("parameters"), dict):
        return tool
    return tool | {"function": function | {"parameters": _Restating(root, trials, veils).of(root, ())}}


class _Restating:
    def __init__(self, root: dict[str, Any], trials: Trials, veils: Veils) -> None:
        self._root, self._trials, self._veils = root, trials, veils
        self._room = _MOST_GROWTH * len(as_json(root))
        self._is_quoting = False

    def of(self, schema: Any, within: tuple[str, ...]) -> Any:
        """`within` are the references that led here."""
        if not isinstance(schema, dict):
            return schema
        if isinstance(reference := schema.get("$ref"), str) and (target := self._target(reference, within)):
            return self.of(target | _without(schema, "$ref"), (*within, reference))
        schema = dict(schema)
        if isinstance(options := schema.get("anyOf"), list):
            if not self._is_quoting and not self._trials.shows_unions:
                return self._of_union(_without(schema, "anyOf"), options, within)
            schema["anyOf"] = [self.of(each, within) for each in options]
        if "items" in schema:
            schema["items"] = self.of(schema["items"], within)
        if isinstance(properties := schema.get("properties"), dict):
            schema["properties"] = {
                self._name(key): self.of(each, within) for key, each in properties.items()
            }
            if isinstance(required := schema.get("required"), list):
                names = dict(zip(properties, schema["properties"], strict=True))
                schema["required"] = [
                    names.get(key, key) if isinstance(key, str) else key for key in required
                ]
        return schema

    def _of_union(self, rest: dict[str, Any], options: list[Any], within: tuple[str, ...]) -> Any:
        others = [each for each in options if each != {"type": "null"}]
        if len(others) == 1 and isinstance(others[0], dict):
            return self.of(others[0] | rest | ({"nullable": True} if len(options) > 1 else {}), within)
        self._is_quoting = True  # JSON shows the unions within, and JSON in JSON would double its escapes
        listed = f"Any of: {as_json([self.of(each, within) for each in options])}"
        self._is_quoting = False
        described = f"{rest.get('description') or ''} {listed}".lstrip()
        return self.of(rest | {"description": described}, within)

    def _target(self, reference: str, within: tuple[str, ...]) -> dict[str, Any] | None:
        """None where the reference stays, as one to a schema around it must."""
        is_bounded = self._room > 0 and len(within) < _DEEPEST_REFERENCES and reference not in within
        if not is_bounded or not reference.startswith("#/") or self._trials.shows_definitions:
            return None
        target: Any = self._root
        with suppress(LookupError, TypeError):
            for key in reference.split("/")[1:]:
                target = target[key.replace("~1", "/").replace("~0", "~")]
            self._room -= len(as_json(target))
            return target if isinstance(target, dict) else None
        return None

    def _name(self, name: str) -> str:
        is_dropped = name in _TAKEN_FOR_KEYWORDS and not self._trials.shows_any_parameter
        return name + self._veils.over("") if is_dropped else name


def _without(schema: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in schema.items() if name != key}
