"""Translates a template of Ollama's, in Go's text/template, to Jinja, so that it runs in the same sandbox.

Every Go variable, and the dot of each block, becomes a field of the namespace `v`. A field such as
`.ToolCalls` becomes the key of OpenAI's shape, and one that is missing is an empty string.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from stoker.errors import TemplateError

_MAX_LENGTH = 50_000
_MAX_DEPTH = 40
_STRING = r"\"(?:[^\"\\\n]|\\.)*+\"|`[^`]*+`"
_ACTION = re.compile(rf"\{{\{{(-\s)?(/\*.*?\*/|(?:{_STRING}|[^\"`])*?)(\s-)?\}}\}}", re.DOTALL)
_WORD = re.compile(rf"{_STRING}|:=|[(|,=]|\)[.\w]*|[^\s()|,:=\"`]+")
_FIELDS = re.compile(r"(\$\w*|\))?((?:\.[A-Za-z]\w*)*|\.)", re.ASCII)
_SPACE = " \t\r\n"
_KEYS = {"Thinking": "reasoning_content", "ToolName": "name", "ToolCallID": "tool_call_id", "ID": "id"}
_OPERATORS = {"ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "and": "and", "or": "or"}
_DATES = {"currentDate": 0, "yesterdayDate": -1}
_CONSTANTS = {"true": "true", "false": "false", "nil": "none"}
# What a template may ask of its root. Each is written only if it does, for the source is searched for them.
_ROOT = {
    "Messages": '"messages": messages',
    "Tools": '"tools": tools or []',
    "Think": '"think": enable_thinking | default(true), "is_think_set": true',
    "ThinkLevel": '"think_level": reasoning_effort | default("")',
}
_START = (
    '{% macro json(x) %}{{ x | tojson(separators=(",", ":")) }}{% endmacro %}'
    "{% macro show(x) %}{{ x if x is string else json(x) }}{% endmacro %}"
    '{% set v = namespace(system="", prompt="", response="") %}'
)
_SYSTEM = (
    '"system": messages | selectattr("role", "eq", "system") | map(attribute="content") | join("\\n\\n")'
)
_EXCHANGE = '"system": v.system, "prompt": v.prompt, "response": v.response'
# A template that does not ask for the messages is run once for each exchange.
_EACH_EXCHANGE = (
    "{% for m in messages %}"
    '{% if v.response and m.role != "assistant" or v.prompt and m.role == "system" %}'
    '<>{% set v.system, v.prompt, v.response = "", "", "" %}{% endif %}'
    '{% if m.role == "system" %}{% set v.system = v.system ~ ("\\n\\n" if v.system) ~ m.content %}'
    '{% elif m.role == "user" %}{% set v.prompt = v.prompt ~ ("\\n\\n" if v.prompt) ~ m.content %}'
    '{% elif m.role == "assistant" %}{% set v.response = v.response ~ ("\\n\\n" if v.response) ~ m.content %}'
    "{% endif %}{% endfor %}"
)


def as_jinja(source: str) -> str:
    if len(source) > _MAX_LENGTH:
        raise _unreadable(f"it has more than {_MAX_LENGTH:,} characters")
    parts = list(_parts(source))
    asked = {name for part in parts if isinstance(part, list) for name in _fields_in(part)}
    root = [value for name, value in _ROOT.items() if name in asked]
    if "Messages" in asked:
        return _START + _Translation([_SYSTEM, *root]).of(parts)
    root = [_EXCHANGE, *(value for value in root if value != _ROOT["Tools"])]
    parts += [] if "Response" in asked else [[".Response"]]
    end = next(n for n, part in enumerate(parts) if isinstance(part, list) and "Response" in _fields_in(part))
    last = _Translation(root).of([*parts[:end], ["$.Response"]], is_cut=True)
    return _START + _EACH_EXCHANGE.replace("<>", _Translation(root).of(parts)) + last


def _parts(source: str) -> Iterator[str | list[str]]:
    """Texts, and the words of each action."""
    position, trims = 0, False
    while (start := source.find("{{", position)) >= 0:
        if (action := _ACTION.match(source, start)) is None:
            raise _unreadable("an action is not closed")
        text = source[position:start].lstrip(_SPACE * trims)
        yield text.rstrip(_SPACE * bool(action[1]))
        if not action[2].startswith("/*"):
            yield _WORD.findall(action[2])
        position, trims = action.end(), bool(action[3])
    yield source[position:].lstrip(_SPACE * trims)


def _fields_in(words: list[str]) -> list[str]:
    return [name for word in words if _FIELDS.fullmatch(word) for name in word.split(".")[1:]]


@dataclass
class _Block:
    ending: str
    dot: str
    variables: dict[str, str] = field(default_factory=dict)


class _Translation:
    def __init__(self, root: list[str]) -> None:
        self._out = [f"{{% set v.root = {{{', '.join(root)}}} %}}"]
        self._blocks = [_Block("", "v.root", {"$": "v.root"})]
        self._words: list[str] = []  # the rest of the action, from its end

    def of(self, parts: list[str | list[str]], *, is_cut: bool = False) -> str:
        for part in filter(None, parts):
            if isinstance(part, str):
                self._out.append(f"{{{{ {_literal(part)} }}}}")
                continue
            self._words = part[::-1]
            self._action()
            if self._words:
                raise _unreadable(f"{self._words[-1][:40]!r} is out of place")
        if self._blocks[1:] and not is_cut:
            raise _unreadable("a block has no end")
        return "".join([*self._out, *(block.ending for block in reversed(self._blocks))])

    def _action(self) -> None:
        keyword, blocks = self._take("if", "with", "range", "else", "end", "break", "continue"), self._blocks
        if keyword in ("else", "end") and len(blocks) == 1:
            raise _unreadable(f"{keyword} is outside any block")
        if keyword == "end":
            self._out.append(blocks.pop().ending)
        elif keyword == "else":
            self._out.append("{% else %}")
            blocks[-1].dot = blocks[-2].dot
            if chained := self._take("if", "with"):
                self._open(chained)
                inner = blocks.pop()  # one end closes both
                blocks[-1] = _Block(
                    inner.ending + blocks[-1].ending, inner.dot, blocks[-1].variables | inner.variables
                )
        elif keyword in ("break", "continue"):
            self._out.append(f"{{% {keyword} %}}")
        elif keyword:
            self._open(keyword)
        else:
            names, is_new = self._assigned()
            value = self._pipeline()
            if not names:
                self._out.append(f"{{{{ show({value}) }}}}")
            self._assign(names, is_new, [value])

    def _open(self, keyword: str) -> None:
        if len(self._blocks) > _MAX_DEPTH:
            raise _unreadable("it is nested too deeply")
        names, is_new = self._assigned()
        value = self._kept(self._pipeline())
        if keyword == "range":
            places = f"{value} | sort(case_sensitive=true) if {value} is mapping else range({value} | length)"
            self._out.append(f"{{% for place in ({places}) %}}")
            self._blocks.append(_Block("{% endfor %}", self._kept(f"{value}[place]")))
            self._assign(names, is_new, ["place", self._blocks[-1].dot])
        else:
            self._blocks.append(_Block("{% endif %}", value if keyword == "with" else self._blocks[-1].dot))
            self._assign(names, is_new, [value])
            self._out.append(f"{{% if {value} %}}")

    def _assigned(self) -> tuple[list[str], bool]:
        """The variables before `:=` or `=`, and whether they are new."""
        for count in (1, 2):
            if self._words[-2 * count :][:1] in ([":="], ["="]) and len(self._words) > 2 * count:
                taken = [self._words.pop() for _ in range(2 * count)]
                return taken[::2], taken[-1] == ":="
        return [], False

    def _assign(self, names: list[str], is_new: bool, values: list[str]) -> None:
        for name, value in zip(names[::-1], values[::-1], strict=False):
            if is_new:
                self._blocks[-1].variables[name] = self._kept(value)
            else:
                self._out.append(f"{{% set {self._variable(name)} = {value} %}}")

    def _kept(self, value: str) -> str:
        name = f"v.n{len(self._out)}"
        self._out.append(f"{{% set {name} = {value} %}}")
        return name

    def _pipeline(self, depth: int = 0) -> str:
        if depth > _MAX_DEPTH:
            raise _unreadable("it is nested too deeply")
        piped: list[str] = []
        while not piped or self._take("|"):
            is_call = self._words and self._words[-1].isidentifier() and self._words[-1] not in _CONSTANTS
            function, operands = self._words.pop() if is_call else "", []
            while self._words and self._words[-1][0] not in "|)":
                operands.append(self._operand(depth))
            piped = [_called(function, operands + piped)]
        return piped[0]

    def _operand(self, depth: int) -> str:
        word, value = self._words.pop(), ""
        if word == "(":
            value = self._pipeline(depth + 1)
            if not self._words:
                raise _unreadable("a bracket is not closed")
            word = self._words.pop()
        if word[0] in '"`':
            return _literal(_unquoted(word))
        if word in _CONSTANTS or re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", word):
            return _CONSTANTS.get(word, f"({word})")
        if word.isidentifier():
            return _called(word, [])
        if (found := _FIELDS.fullmatch(word)) is None:
            raise _unreadable(f"{word[:40]!r} is out of place")
        value = value or (self._variable(found[1]) if found[1] else self._blocks[-1].dot)
        for name in filter(None, found[2].split(".")):
            key = _KEYS.get(name) or re.sub("(?<=.)(?=[A-Z])", "_", name).lower()
            value = f'({value} or {{}}).get("{key}", "")'
        return value

    def _variable(self, name: str) -> str:
        for block in reversed(self._blocks):
            if name in block.variables:
                return block.variables[name]
        raise _unreadable(f"the variable {name[:40]} is not defined")

    def _take(self, *words: str) -> str:
        return self._words.pop() if self._words and self._words[-1] in words else ""


def _called(function: str, operands: list[str]) -> str:
    match function, operands:
        case "", [value]:
            return value
        case "eq", [first, *others] if others:
            return f"({first} in [{', '.join(others)}])"
        case _, [_, *_] if function in _OPERATORS:
            return f"({f' {_OPERATORS[function]} '.join(operands)})"
        case "not", [value]:
            return f"(not {value})"
        case "len", [value]:
            return f"({value} | length)"
        case "index", [value, *places]:
            return value + "".join(f"[{place}]" for place in places)
        case "slice", [value, *bounds] if len(bounds) <= 2:
            return f"{value}[{':'.join([*bounds, '', ''][:2])}]"
        case "json", [value]:
            return f"json({value})"
        case "print", [_, *_]:
            return f"({' ~ '.join(f'show({value})' for value in operands)})"
        case _ if function in _DATES:
            return f'strftime_now("%Y-%m-%d", {_DATES[function]})'
    # Often only a branch for tools has it, so the other conversations still work.
    return f'raise_exception("it uses {function[:40] or "a call"} in a way that Stoker does not know")'


def _unquoted(word: str) -> str:
    if word[0] == "`":
        return word[1:-1].replace("\r", "")
    try:
        return str(ast.literal_eval(word))  # Go's escapes are Python's
    except (SyntaxError, ValueError):
        raise _unreadable(f"the string {word[:40]} has a wrong escape") from None


def _literal(text: str) -> str:
    return repr(text)  # Jinja reads the escapes of Python


def _unreadable(cause: str) -> TemplateError:
    return TemplateError(f"The model's TEMPLATE in Ollama cannot be read: {cause}.")
