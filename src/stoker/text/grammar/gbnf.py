"""GBNF as Lark with the same sentences.

GBNF has no lexer, while llguidance's takes the longest text that it can and never gives any back. So a
grammar becomes one terminal or, if it has recursion, rules whose terminals are single characters.
"""

import graphlib
import re

from stoker.errors import InputError

_PART = re.compile(
    r"""(?P<space>\s+|\#.*)
    |(?P<rule>[\w-]+)\s*::=
    |(?P<name>[\w-]+)
    |"(?P<text>(?:\\.|[^"\\])*)"
    |\[(?P<set>(?:\\.|[^\]\\])*)\]
    |(?P<repeat>[*+?]|\{\s*[0-9]{1,9}\s*(?:,\s*[0-9]{0,9}\s*)?\})
    |(?P<mark>.)""",
    re.VERBOSE,
)
_CHARACTER = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|.)|[^\\]"
_RANGE = re.compile(f"({_CHARACTER})(?:-({_CHARACTER}))?")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}
_ANY = "/(?s:.)/"
_NOTHING = '""'
_MOST_DEPTH = 25

Part = re.Match[str]


def from_gbnf(text: str) -> str:
    rules = _rules(text)
    if "root" not in rules:
        raise InputError("The grammar has no rule named root, which is where GBNF begins.")
    uses = {name: [part["name"] for part in parts if part["name"]] for name, parts in rules.items()}
    try:
        graphlib.TopologicalSorter(uses).prepare()
        recursive = False
    except graphlib.CycleError:
        recursive = True
    names = {name: f"{'r' if recursive else 'T'}{number}" for number, name in enumerate(rules)}
    lines = [f"{names[name]}: {_body(parts, names, recursive)}" for name, parts in rules.items()]
    return "\n".join([f"start: {names['root']}", *lines])


def _rules(text: str) -> dict[str, list[Part]]:
    """As in llama.cpp, the last of two rules with one name holds."""
    rules: dict[str, list[Part]] = {}
    parts = None
    for part in _PART.finditer(text):
        if part["rule"]:
            parts = rules[part["rule"]] = []
        elif not part["space"]:
            if parts is None:
                raise _refusal(part, "a rule should begin with its name and ::=")
            parts.append(part)
    return rules


def _body(parts: list[Part], names: dict[str, str], recursive: bool) -> str:
    groups: list[list[list[str]]] = [[[]]]  # each open one's alternatives, and their items
    for part in parts:
        items = groups[-1][-1]
        if part[0] == "|":
            groups[-1].append([])
        elif part[0] == "(":
            if len(groups) > _MOST_DEPTH:
                raise _refusal(part, f"groups are nested more than {_MOST_DEPTH} deep")
            groups.append([[]])
        elif part[0] == ")" and len(groups) > 1:
            group = _alternatives(groups.pop())
            groups[-1][-1].append(f"({group})")
        elif part["repeat"] and items:
            items[-1] = _repeated(items[-1], part)
        else:
            items.append(_item(part, names, recursive))
    if len(groups) > 1:
        raise _refusal(parts[-1], "a ) is missing")
    return _alternatives(groups[0])


def _alternatives(group: list[list[str]]) -> str:
    return " | ".join(" ".join(items) or _NOTHING for items in group)


def _repeated(item: str, part: Part) -> str:
    count = "".join(part[0].split())
    if re.fullmatch(r"\{(0+,)?0+\}", count):
        return _NOTHING
    return f"({item}){count}" if item[-1] in "*+?}" else f"{item}{count}"


def _item(part: Part, names: dict[str, str], recursive: bool) -> str:
    if part["name"]:
        if part["name"] not in names:
            raise _refusal(part, f"there is no rule named {part['name'][:60]}")
        return names[part["name"]]
    if part["text"] is not None:
        characters = [_code(each, part) for each in re.findall(_CHARACTER, part["text"])]
        if len(characters) < 2 or not recursive:
            return f"/{''.join(characters)}/" if characters else _NOTHING
        return f"({' '.join(f'/{each}/' for each in characters)})"
    if part[0] in (".", "[^]"):
        return _ANY
    if members := part["set"]:
        ranges = _RANGE.findall(members.removeprefix("^"))
        spelt = "".join("-".join(_code(end, part) for end in ends if end) for ends in ranges)
        return f"/[{'^' * members.startswith('^')}{spelt}]/"
    if part[0] in "<!":
        raise _refusal(part, "tokens such as <think> or <[1000]> are not supported. Write text in quotes")
    raise _refusal(part, f"{part[0]} is not closed" if part[0] in '"[' else f"{part[0]} is out of place")


def _code(written: str, part: Part) -> str:
    """One character, as an expression spells it."""
    character = written[-1]
    if len(written) > 2:
        character = chr(int(written[2:], 16))
    elif len(written) == 2 and character.isalnum():
        if character not in _CONTROLS:
            raise _refusal(part, f"GBNF has no escape {written}")
        character = _CONTROLS[character]
    return character if character.isalnum() else f"\\x{{{ord(character):x}}}"


def _refusal(part: Part, why: str) -> InputError:
    line = part.string.count("\n", 0, part.start()) + 1
    return InputError(f"The grammar cannot be read as GBNF: in line {line}, {why}.")
