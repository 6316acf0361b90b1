"""Reading and writing a Modelfile."""

import re
from collections.abc import Iterator
from typing import Any

from stoker.errors import InputError
from stoker.sources.ollama.parameters import as_ollama_names
from stoker.sources.preset import Preset

_BETWEEN = re.compile(r"(?:\s+|#.*)*+")
_HEAD = re.compile(r"(?i:(PARAMETER|MESSAGE)[ \t]+(\w+)|([A-Z]+))(?:[ \t]+|$)", re.MULTILINE)
# A quoted value may have several lines. It ends at the first quote that ends a line.
_VALUE = re.compile(r'"""((?s:.*?))"""[ \t]*$|"(?!"")((?s:.*?))"[ \t]*$|(?!")(.*)', re.MULTILINE)
_SINGLE = ("from", "adapter", "system", "template", "renderer")
_PASSED_OVER = ("parser", "requires", "draft")  # the template tells the first, and the last is only speed


def read_modelfile(text: str, origin: str) -> dict[str, Any]:
    """Its instructions, under the keys of a preset's TOML file."""
    read: dict[str, Any] = {}
    for line, word, name, value in _instructions(re.sub(r"\r\n?", "\n", text), origin):
        if word == "parameter" and name == "stop":
            read.setdefault("parameters", {}).setdefault("stop", []).append(value)
        elif word == "parameter" and name:
            read.setdefault("parameters", {})[name] = _typed(value)
        elif word == "message" and name in ("system", "user", "assistant"):
            read.setdefault("messages", []).append({"role": name, "content": value})
        elif word == "license":
            read[word] = "\n".join(filter(None, (read.get(word), value)))
        elif word in ("from", "adapter") and word in read:
            if word == "adapter":
                raise InputError(f"{origin}, line {line}: Stoker applies one adapter, and this is a second.")
            read["projector"] = value  # as a second FROM is
        elif word in _SINGLE:
            read[word] = value
        elif word not in _PASSED_OVER:
            given = f"{word.upper()} {name}".strip()
            raise InputError(
                f"{origin}, line {line}: {given} is no instruction. There are FROM, "
                "SYSTEM, PARAMETER, TEMPLATE, ADAPTER, LICENSE, and MESSAGE with system, user or assistant."
            )
    return read


def _instructions(text: str, origin: str) -> Iterator[tuple[int, str, str, str]]:
    at, line = 0, 1
    while (gap := _BETWEEN.match(text, at)) and gap.end() < len(text):
        line += gap[0].count("\n")
        if (head := _HEAD.match(text, gap.end())) is None:
            raise InputError(f"{origin}, line {line}: It should begin with an instruction, such as FROM.")
        if (value := _VALUE.match(text, head.end())) is None:
            raise InputError(f"{origin}, line {line}: Its quotes are never closed.")
        said = value[3].strip() if value[3] is not None else value[1] or value[2] or ""
        yield line, (head[1] or head[3]).lower(), (head[2] or "").lower(), said
        at, line = value.end(), line + value[0].count("\n")


def _typed(text: str) -> object:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def parameter_lines(preset: Preset) -> list[tuple[str, str]]:
    return [
        (name, _quoted(each) if isinstance(each, str) else str(each).lower())
        for name, value in as_ollama_names(preset).items()
        for each in (value if isinstance(value, list | tuple) else [value])
    ]


def write_modelfile(base: str, preset: Preset) -> str:
    texts = {"TEMPLATE": preset.go_template, "SYSTEM": preset.system, "LICENSE": preset.license}
    lines = [f"FROM {base}"]
    lines += [f"ADAPTER {preset.adapter}"] * bool(preset.adapter)
    lines += [f"RENDERER {preset.renderer}"] * bool(preset.renderer)
    lines += [f"PARAMETER {name} {value}" for name, value in parameter_lines(preset)]
    lines += [f"MESSAGE {each['role']} {_quoted(each.get('content') or '')}" for each in preset.messages]
    lines += [f"{word} {_quoted(text)}" for word, text in texts.items() if text]
    return "\n".join(lines) + "\n"


def _quoted(text: str) -> str:
    return f'"""{text}"""' if '"' in text or "\n" in text else f'"{text}"'
