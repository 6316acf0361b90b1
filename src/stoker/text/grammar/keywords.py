"""What Stoker does with each JSON Schema keyword: enforces it, reads it as a note, or refuses it."""

import difflib
import json
import math
import re
from decimal import Decimal
from typing import Any

Schema = dict[str, Any]
MAX_PROPERTIES = 1000
MAX_ITEMS = 10_000
MAX_MULTIPLE = 100_000  # of multipleOf's digits, without the point: each remainder is a state
_EXACT = 2**53  # llguidance holds numbers as doubles

_NOTES = """$anchor $comment $defs $id $schema contentEncoding contentMediaType contentSchema default
    definitions deprecated description discriminator example examples id nullable readOnly title uniqueItems
    writeOnly""".split()  # noqa: SIM905 - the rewriter warns of uniqueItems
_REFUSED = """$dynamicAnchor $dynamicRef $recursiveAnchor $recursiveRef $vocabulary contains dependencies
    dependentRequired dependentSchemas else if maxContains minContains not propertyNames then unevaluatedItems
    unevaluatedProperties x-guidance""".split()  # noqa: SIM905
_NUMBER = (int, float)
COMBINERS = ("$ref", "allOf", "anyOf", "oneOf")
# In the order that they are written: llguidance applies those before a combiner apart from those after it.
ENFORCED: dict[str, tuple[type, ...]] = {
    "type": (str, list),
    **dict.fromkeys(("minimum", "maximum", "multipleOf"), _NUMBER),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), (*_NUMBER, bool)),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), (int,)),
    **dict.fromkeys(("minProperties", "maxProperties"), (int,)),
    **dict.fromkeys(("pattern", "format"), (str,)),
    **dict.fromkeys(("properties", "patternProperties"), (dict,)),
    **dict.fromkeys(("additionalProperties", "additionalItems"), (dict, bool)),
    **dict.fromkeys(("required", "prefixItems"), (list,)),
    "items": (dict, bool, list),
    "const": (dict, list, str, bool, type(None), *_NUMBER),
    "enum": (list,),
    "$ref": (str,),
    **dict.fromkeys(("allOf", "anyOf", "oneOf"), (list,)),
}
_NEEDS_CODE = re.compile(r"[\x00-\x07\x0b\x0e-\x1f\x7f]")  # JSON has only \u escapes for these
_WIDTHS = {"int32": 2**31, "int64": 2**63}


class KeywordError(Exception):
    """Its arguments are the keyword, and what is wrong with it."""


def checked(given: Schema, is_root: bool) -> Schema:
    """One schema's own keywords, without notes, as draft 2020-12 spells them."""
    node = _known(given, is_root)
    _modernize(node)
    _check_sizes(node)
    _step_inside(node)
    return node


def _known(given: Schema, is_root: bool) -> Schema:
    idle: dict[str, list[object]] = {"propertyNames": [True, {}, {"type": "string"}]}
    for key, value in given.items():
        if key in ENFORCED:
            if type(value) not in ENFORCED[key] or (key == "required" and not _all_text(value)):
                raise KeywordError(key, f"cannot be {value!r:.40}")
        elif key in _REFUSED:
            if value not in idle.get(key, ()):
                raise KeywordError(key, "cannot be enforced. Leave it out, and check the reply")
        elif key not in _NOTES and not key.startswith("x-"):
            # Any other is a note, as the standard says. A schema in its place shows a forgotten "properties".
            if near := difflib.get_close_matches(key[:60], [*ENFORCED, *_REFUSED], 1, 0.75):
                raise KeywordError(key, f"is not a JSON Schema keyword. It may be a slip for {near[0]!r}")
            if given.keys().isdisjoint(ENFORCED) or (isinstance(value, dict) and "type" in value):
                raise KeywordError(
                    key, "is not a JSON Schema keyword. A key's schema goes under 'properties'"
                )
    if not is_root and not str(given.get("$id", "#")).startswith("#") and '"$ref"' in json.dumps(given):
        raise KeywordError("$id", "changes what references mean, which is not supported")
    node = {key: value for key, value in given.items() if key in ENFORCED}
    if given.get("contentEncoding") == "base64" and "pattern" not in node:
        node["format"] = "base64"
    if given.get("nullable") is True and node.get("type") not in (None, "null"):  # OpenAPI's spelling
        types = node["type"] if isinstance(node["type"], list) else [node["type"]]
        node["type"] = types + ["null"] * ("null" not in types)
    return node


def _modernize(node: Schema) -> None:
    if isinstance(node.get("items"), list) and "prefixItems" not in node:
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", True)
    if "additionalItems" in node:
        raise KeywordError("additionalItems", "has no effect unless 'items' is a list")
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if node.get("format") in (*_WIDTHS, "float", "double") and (half := _WIDTHS.get(node.pop("format"))):
        node["minimum"] = max(node.get("minimum", -half), -half)
        node["maximum"] = min(node.get("maximum", half), half - 1)


def _check_sizes(node: Schema) -> None:
    for key, sign in (("minimum", -1), ("exclusiveMinimum", -1), ("maximum", 1), ("exclusiveMaximum", 1)):
        if (size := node.get(key, 0) * sign) >= _EXACT:  # the bounds of 64-bit integers are common
            digits = str(int(min(size, 2**63)) - 1)  # three digits and zeros are exact as a double
            node[key] = sign * max(int(digits[:3].ljust(len(digits), "0")), _EXACT - 1)
        else:
            _check_value(key, node.get(key))
    for key in ("multipleOf", "const", "enum"):
        _check_value(key, node.get(key))
    step = Decimal(str(node.get("multipleOf", 1))).normalize()
    if not 0 < step.scaleb(max(-int(step.as_tuple().exponent), 0)) <= MAX_MULTIPLE:
        raise KeywordError("multipleOf", f"must be above 0, and its digits at most {MAX_MULTIPLE:,}")
    for key in ("minItems", "maxItems"):
        if node.get(key, 0) > MAX_ITEMS:
            raise KeywordError(key, f"is past the limit of {MAX_ITEMS:,}")
    for key in ("properties", "required"):
        if len(node.get(key, ())) > MAX_PROPERTIES:
            raise KeywordError(key, f"has more than the limit of {MAX_PROPERTIES:,} names")
    if node.get("minProperties", 0) > len(set(node.get("required", ()))) + 1:
        raise KeywordError("minProperties", "cannot be enforced, for keys might repeat")


def _all_text(values: list[Any]) -> bool:
    return all(isinstance(value, str) for value in values)


def _check_value(key: str, value: object) -> None:
    if isinstance(value, _NUMBER) and abs(value) > _EXACT:
        raise KeywordError(key, "has a number past 2^53, which cannot be enforced")
    if isinstance(value, str) and _NEEDS_CODE.search(value):
        raise KeywordError(key, f"has a control character in {value!r:.40}, which cannot be written")
    if isinstance(value, dict) and len(value) > MAX_PROPERTIES:
        raise KeywordError(key, f"has more than the limit of {MAX_PROPERTIES:,} names")
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            _check_value(key, each)


def _step_inside(node: Schema) -> None:
    """Between 1 and 1.5, llguidance allows 1 even if that bound is exclusive. So the bound moves off it."""
    for key, sign in (("exclusiveMinimum", 1), ("exclusiveMaximum", -1)):
        size = node.get(key, 0.5) * sign
        if node.get("type") != "integer" and size >= 0 and size == int(size):
            node[key] = sign * max(round(size + 1e-9, 9) if size else 1e-15, math.nextafter(size, math.inf))
