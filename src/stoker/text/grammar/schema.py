"""Rewrites a JSON schema so that what llguidance allows for it is valid, or refuses it."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from stoker.checks import is_type
from stoker.errors import InputError, warn
from stoker.text.grammar.keywords import COMBINERS, ENFORCED, MAX_PROPERTIES, KeywordError, Schema, checked
from stoker.text.grammar.patterns import FORMATS, FREE_FORMATS, whole_match, without_lookaround

MAX_SIZE = 1 << 20  # characters of a schema, an expression or a grammar
MAX_DEPTH = 40
MAX_ALL_PROPERTIES = 5000
_TYPES = {"string", "number", "integer", "boolean", "null", "array", "object"}
_MAY_ADD_KEYS = ("patternProperties", "then", "else", "dependencies", "dependentSchemas")


def enforceable(schema: object, what: str = "The schema", *, lenient: bool = False) -> Schema:
    """From a dict, its text, or a Python type. References become entries of one `$defs`.

    `lenient` leaves out the keywords that it would refuse.
    """
    if is_type(schema):
        schema = _of_type(schema, what)
    try:
        text = schema.lstrip("\ufeff") if isinstance(schema, str) else json.dumps(schema, default=_as_dict)
        if len(text) > MAX_SIZE:
            raise InputError(f"it is longer than the limit of {MAX_SIZE:,} characters")
        root = json.loads(text, object_pairs_hook=_without_repeats)
        json.dumps(root, allow_nan=False, ensure_ascii=False).encode()
        rewriter = _Rewriter(root, what, lenient)
    except (ValueError, TypeError) as error:
        raise InputError(f"{what} cannot be read as JSON: {error}.") from None
    except RecursionError:
        raise InputError(f"{what} is nested more than {MAX_DEPTH} deep.") from None
    if isinstance(root, dict) and root.keys() & {"json_schema", "schema"}:
        raise InputError(f"{what} is wrapped as in OpenAI's response_format. Give what is under 'schema'.")
    return rewriter.run()


def _of_type(kind: Any, what: str) -> Any:
    if hasattr(kind, "model_json_schema"):
        return kind.model_json_schema()
    from pydantic import PydanticUserError, TypeAdapter

    try:
        return TypeAdapter(kind).json_schema()
    except PydanticUserError as error:
        raise InputError(f"{what} is a type that JSON cannot hold: {str(error).splitlines()[0]}") from None


def resolve(root: object, reference: str) -> Any:
    """What a reference such as #/$defs/name points at, or None."""
    if reference != "#" and not reference.startswith("#/"):
        return None
    for step in unquote(reference).split("/")[1:]:
        steps = {str(n): item for n, item in enumerate(root)} if isinstance(root, list) else root
        root = steps.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(steps, dict) else None
    return root


class _Rewriter:
    """`alone` says that no other schema applies to a value, so that its unlisted keys can be left out."""

    def __init__(self, root: object, what: str, lenient: bool) -> None:
        self._root, self._what, self._lenient = root, what, lenient
        self._names: dict[tuple[str, bool], str] = {}
        self._definitions: Schema = {}
        self._copies = self._properties = 0
        self._unenforced: list[str] = []

    def run(self) -> Schema:
        schema = self._node(self._root, "#", 0, True)
        if self._unenforced and not self._lenient:
            warn(f"{self._what} is enforced but for {', '.join(self._unenforced[:3])}. Check the reply.")
        schema = schema if isinstance(schema, dict) else {"allOf": [schema]}
        return schema | ({"$defs": self._definitions} if self._definitions else {})

    def _refusal(self, keyword: str, path: str, why: str) -> InputError:
        return InputError(f"{self._what}'s {keyword[:60]!r} at {path[-100:]} {why}.")

    def _node(self, given: object, path: str, depth: int, alone: bool) -> Schema | bool:
        if isinstance(given, bool):
            return given
        if not isinstance(given, dict):
            raise InputError(f"{self._what} should have an object at {path[-100:]}, not {given!r:.40}.")
        if depth > MAX_DEPTH:
            raise InputError(f"{self._what} is nested more than {MAX_DEPTH} deep.")
        if given.get("not") in ({}, True):  # Zod's way to say that a value may be left out
            return False
        given = self._with_named_keys(given)
        if given.get("uniqueItems") is True and given.get("maxItems") not in (0, 1):
            self._unenforced.append(f"'uniqueItems' at {path[-100:]}")
        if self._lenient:
            alone = alone and given.keys().isdisjoint(_MAY_ADD_KEYS)
            given = self._loosened(given, path)
        try:
            node = checked(given, path == "#")
        except KeywordError as error:
            raise self._refusal(error.args[0], path, error.args[1]) from None
        self._properties += len({*node.get("properties", ()), *node.get("required", ())})
        if self._properties > MAX_ALL_PROPERTIES:
            raise InputError(
                f"{self._what} has more than the limit of {MAX_ALL_PROPERTIES:,} properties in all."
            )
        combined = any(key in node for key in (*COMBINERS, "const", "enum", "patternProperties"))
        alone = alone and (
            not combined or (len(node.keys() - {"type"}) == 1 and "patternProperties" not in node)
        )

        def child(value: object, *steps: object, alone: bool = alone) -> Schema | bool:
            return self._node(value, "/".join(map(str, (path, *steps))), depth + 1, alone)

        for key, value in node.items():
            if key == "properties":
                node[key] = {name: child(each, key, name) for name, each in value.items()}
            elif key == "patternProperties":
                node[key] = {self._pattern(p, key, path): child(each, key, p) for p, each in value.items()}
            elif key in ("items", "additionalProperties"):
                node[key] = child(value, key)
            elif key in ("prefixItems", "anyOf", "allOf", "oneOf"):
                each_alone = alone and (key in ("prefixItems", "anyOf") or len(value) == 1)
                options = map(self._inlined, value) if key == "oneOf" else value
                node[key] = [child(each, key, n, alone=each_alone) for n, each in enumerate(options)]
            elif key == "$ref":
                node[key] = self._reference(value, path, depth, alone)
        self._join_patterns(node, path)
        listed = node.get("properties")
        if (
            alone
            and listed
            and "minProperties" not in node
            and all(k in listed for k in node.get("required", ()))
        ):
            node.setdefault("additionalProperties", False)
        return {key: node[key] for key in ENFORCED if key in node}

    def _with_named_keys(self, given: Schema) -> Schema:
        """A dictionary whose keys are an enum or have a form, in the keywords that are enforced."""
        names, values = given.get("propertyNames"), given.get("additionalProperties", True)
        if isinstance(names, dict) and names.keys() == {"$ref"}:
            names = resolve(self._root, str(names["$ref"]))
        if not isinstance(names, dict) or given.keys() & {"properties", "patternProperties"}:
            return given
        rest = {key: value for key, value in given.items() if key != "propertyNames"}
        rest["additionalProperties"] = False
        match {key: value for key, value in names.items() if key in ENFORCED and key != "type"}:
            case {"enum": [*keys], **more} if not more:
                return rest | {"properties": dict.fromkeys(map(str, keys), values)}
            case {"pattern": str(pattern), **more} if more.keys() <= {"format"}:
                return rest | {"patternProperties": {pattern: values}}
            case {"format": str(name), **more} if name in FORMATS and not more:
                return rest | {"patternProperties": {f"^(?:{FORMATS[name]})$": values}}
            case lengths if lengths and lengths.keys() <= {"minLength", "maxLength"}:
                least, most = lengths.get("minLength", 0), lengths.get("maxLength", "")
                return rest | {"patternProperties": {f"^.{{{least},{most}}}$": values}}
        return given

    def _loosened(self, given: Schema, path: str) -> Schema:
        node = dict(given)
        named = node.pop("type", [])
        types = [str(name).lower() for name in (named if isinstance(named, list) else [named])]
        if types and _TYPES.issuperset(types):
            node["type"] = types if len(types) > 1 else types[0]
        if "oneOf" in node:
            node.setdefault("anyOf", node.pop("oneOf"))
        if node.pop("patternProperties", None):
            node.pop("additionalProperties", None)
        if "$ref" in node and resolve(self._root, str(node["$ref"])) is None:
            del node["$ref"]
        try:
            self._pattern(without_lookaround(str(node.get("pattern", "")))[0][0], "pattern", path)
        except InputError:
            del node["pattern"]
        while True:
            try:
                if checked(node, path == "#").get("format") not in (None, *FORMATS):
                    del node["format"]
                return node
            except KeywordError as error:
                if error.args[0] not in node:
                    return {}
                del node[error.args[0]]

    def _join_patterns(self, node: Schema, path: str) -> None:
        patterns: list[str] = []
        if "pattern" in node:
            parts, is_exact = without_lookaround(node["pattern"])
            patterns = [self._pattern(part, "pattern", path) for part in parts]
            if not is_exact:
                self._unenforced.append(f"the lookaround of 'pattern' at {path[-100:]}")
        if (name := node.pop("format", None)) in FORMATS:
            patterns.insert(0, f"^(?:{FORMATS[name]})$")
        elif name not in (None, *FREE_FORMATS) and not patterns and "allOf" not in node:
            # Zod spells its own formats out in patterns.
            self._unenforced.append(f"the 'format' {name!r:.40} at {path[-100:]}")
        if patterns:
            node["pattern"] = patterns[0]
        if patterns[1:]:
            node["allOf"] = [*node.get("allOf", ()), *({"pattern": each} for each in patterns[1:])]

    def _pattern(self, pattern: str, key: str, path: str) -> str:
        what = f"{self._what}'s {key!r} at {path[-100:]}"
        return f"^{whole_match(pattern, what, search=True)}$"

    def _reference(self, reference: str, path: str, depth: int, alone: bool) -> str:
        if (target := resolve(self._root, reference)) is None:
            raise self._refusal(
                "$ref", path, f"finds nothing at {reference!r:.60}. Use the form #/$defs/name"
            )
        if (reference, alone) not in self._names:
            name = self._names[reference, alone] = f"d{len(self._names)}"
            self._definitions[name] = self._node(target, reference, depth + 1, alone)
        return f"#/$defs/{self._names[reference, alone]}"

    def _inlined(self, option: object) -> object:
        """llguidance does not look behind a reference to see that the options of oneOf cannot overlap."""
        if not isinstance(option, dict) or list(option) != ["$ref"] or self._copies > MAX_PROPERTIES:
            return option
        target = resolve(self._root, str(option["$ref"]))
        if not isinstance(target, dict) or '"oneOf"' in json.dumps(target):
            return option
        self._copies += 1
        return target


def _as_dict(value: object) -> Schema:
    if not isinstance(value, Mapping):
        raise TypeError(f"it holds a {type(value).__name__}")
    return dict(value)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Schema:
    found: Schema = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r:.60} comes twice in one object")
        found[key] = value
    return found
