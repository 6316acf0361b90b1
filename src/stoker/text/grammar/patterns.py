"""Regular expressions as JSON Schema means them, in llguidance's syntax; and the formats of strings."""

import re

from stoker.errors import InputError

MAX_LENGTH = 10_000
ANY = "(?s:.*)"
_SPACES = r"\t-\r\x20\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_CLASSES = {"d": "0-9", "w": "0-9A-Za-z_", "s": _SPACES}
_PART = re.compile(r"\[\^?(?:\\.|[^\]\\])*\]|\\[pP]\{\w+\}|\\.|\(\?<?[=!]|.", re.DOTALL)
_CHARACTER = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[xu]\{\w+\}|[^dDwWsSpP])|[^\\]"
_IN_CLASS = re.compile(
    rf"({_CHARACTER})-({_CHARACTER})|(\\[pP](?:\{{[^}}]*\}}|.)|{_CHARACTER}|\\.)", re.DOTALL
)

_YEAR = "[1-9][0-9]{3}"
_FOURS = "(?:[2468][048]|[13579][26])"
_DATE = (
    f"(?:{_YEAR}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
    f"|(?:[1-9][0-9](?:0[48]|{_FOURS})|{_FOURS}00)-02-29)"
)
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_CLOCK}:[0-5][0-9](?:\.[0-9]{{1,9}})?(?:Z|[+-]{_CLOCK})"
_SPAN = "T(?:nH(?:nM(?:nS)?)?|nM(?:nS)?|nS)"
_LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,39}[A-Za-z0-9])?"
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_HEX = "[0-9a-fA-F]"
_GROUP = _HEX + "{1,4}"
_BASE_64 = "(?:d{4})*(?:d{2}==|d{3}=)?"
_ATOM = "[A-Za-z0-9_%+-]+"
_URI_PART = f"(?:[A-Za-z0-9._~!$&'()*+,;=:@-]|%{_HEX}{{2}})"


def _groups(least: int, most: int) -> str:
    return (
        f"(?:{_GROUP}(?::{_GROUP}){{{max(least - 1, 0)},{most - 1}}}){'' if least else '?'}" if most else ""
    )


# Each admits only valid strings, though not every odd one. llguidance's own admit February 29 of any year.
FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": f"P(?:(?:nY(?:nM(?:nD)?)?|nM(?:nD)?|nD)(?:{_SPAN})?|{_SPAN}|nW)".replace("n", "[0-9]{1,9}"),
    "email": rf"{_ATOM}(?:\.{_ATOM})*@{_LABEL}(?:\.{_LABEL}){{1,5}}",
    "hostname": rf"{_LABEL}(?:\.{_LABEL}){{0,5}}",
    "ipv4": rf"{_OCTET}(?:\.{_OCTET}){{3}}",
    "ipv6": "|".join([_groups(8, 8), *(f"{_groups(n, n)}::{_groups(0, 7 - n)}" for n in range(8))]),
    "uuid": "-".join(f"{_HEX}{{{count}}}" for count in (8, 4, 4, 4, 12)),
    **{
        f"uuid{version}": f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-[89abAB]{_HEX}{{3}}-{_HEX}{{12}}"
        for version in range(1, 9)
    },
    "base64": _BASE_64.replace("d", r"[A-Za-z0-9+\/]"),
    "uri": (
        rf"[a-z][a-z0-9+.-]*:(?:\/\/[A-Za-z0-9.-]*(?::[0-9]{{1,5}})?|{_URI_PART}+)(?:\/{_URI_PART}*)*"
        rf"(?:\?(?:{_URI_PART}|[\/?])*)?(?:#(?:{_URI_PART}|[\/?])*)?"
    ),
}
FORMATS["ipvanyaddress"] = f"{FORMATS['ipv4']}|{FORMATS['ipv6']}"
FREE_FORMATS = ("binary", "directory-path", "file-path", "password", "path")  # of Pydantic: any string suits
# What Zod's email and Pydantic's Decimal say with a negative lookahead, said without.
_AFFIRMED = {r"\.": "^[^.]|^$", r".*\.\.": r"^(?:\.?[^.])*\.?$", "^[-+.]*$": "[^-+.]"}


def without_lookaround(pattern: str) -> tuple[list[str], bool]:
    """Patterns that are all found in whatever this one is found in, and whether only in that."""
    kept: list[str] = []
    looks: list[tuple[str, list[str], bool]] = []  # its opening, its parts, and whether it is at the start
    depth, inside, has_branches = 0, None, False
    for part in _PART.findall(pattern) if len(pattern) <= MAX_LENGTH else [pattern]:
        depth += part.startswith("(") - (part == ")")
        if inside is None and re.fullmatch(r"\(\?<?[=!]", part):
            inside = depth
            looks.append((part, [], kept == ["^"]))
        elif inside is None:
            kept.append(part)
            has_branches |= part == "|" and not depth
        elif depth < inside:
            inside = None
        else:
            looks[-1][1].append(part)
    if inside is not None:
        return [pattern], True  # it is never closed, which `whole_match` says
    more = []
    for opening, parts, is_first in () if has_branches else looks:
        if is_first and opening == "(?=" and not {"|", "^", "(?=", "(?!", "(?<=", "(?<!"} & {*parts}:
            more.append("^" + "".join(parts))
        elif is_first and opening == "(?!" and "".join(parts) in _AFFIRMED:
            more.append(_AFFIRMED["".join(parts)])
    return ["".join(kept), *more], len(more) == len(looks)


def whole_match(pattern: str, what: str, *, search: bool) -> str:
    """An expression for the whole strings that `pattern` matches or, with `search`, is found in."""
    if len(pattern) > MAX_LENGTH:
        raise InputError(f"{what} is longer than the limit of {MAX_LENGTH:,} characters.")
    flags = re.match(r"\(\?([is]+)\)|", pattern)
    assert flags
    branches: list[list[str]] = [[]]
    depth = 0
    for part in _PART.findall(pattern, flags.end()):
        depth += part.startswith("(") - (part == ")")
        if depth < 0:
            raise InputError(f"{what} closes a parenthesis that it did not open.")
        if part == "|" and not depth:
            branches.append([])
        else:
            branches[-1].append(part)
    dot = "." if re.search(r"\(\?i?s", pattern) else r"[^\n\r\u2028\u2029]"
    wholes = []
    for parts in branches:
        starts, ends = parts[:1] in (["^"], [r"\A"]), parts[-1:] in (["$"], [r"\Z"], [r"\z"])
        body = "".join(dot if p == "." else _translated(p, what) for p in parts[starts : len(parts) - ends])
        wholes.append(f"{ANY * (search and not starts)}(?:{body}){ANY * (search and not ends)}")
    return f"(?{flags[1] or ''}:{'|'.join(wholes)})"


def literal(text: str) -> str:
    return "".join(c if c.isalnum() or not c.isascii() else f"\\x{ord(c):02x}" for c in text)


def _translated(part: str, what: str) -> str:
    if re.fullmatch(r"[$^]|\\[AZzbBk1-9]|\(\?.+", part):
        raise InputError(
            f"{what} cannot be enforced because of its {part}. Lookaround, back references, word "
            "boundaries and anchors inside an expression are not supported."
        )
    if part in ("[", "\\", "[]", "[^]"):
        raise InputError(f"{what} has an unfinished {part[0]}.")
    if re.search(r"\[:[a-z]+:\]$", part):
        raise InputError(f"{what} has a POSIX class in {part[:40]}. List its characters, as in [a-z].")
    if part.startswith("["):
        members = _IN_CLASS.findall(part[1:-1].removeprefix("^"))
        spelt = "".join("-".join(_member(end) for end in ends if end) for ends in members)
        return f"[{'^' * part.startswith('[^')}{spelt}]"
    return _escaped(part) if len(part) == 2 or part in "/\n\r" else part


def _member(part: str) -> str:
    """A character of a class, or a class within it."""
    return literal(part) if len(part) == 1 else _escaped(part) if len(part) == 2 else part


def _escaped(part: str) -> str:
    character = part[-1]
    if character.lower() in _CLASSES:  # llguidance's classes may nest
        return f"[{'^' * character.isupper()}{_CLASSES[character.lower()]}]"
    return part if character.isalnum() else literal(character)
