"""Source code and settings, under the definition or section that holds them, without secrets."""

import itertools
import re
from pathlib import Path

from stoker.library.document import Document
from stoker.library.readers.source import SETTINGS, read_text
from stoker.library.readers.structure.outline import outlined
from stoker.library.readers.text import plain

_OPENING = re.compile(
    r"(?:[a-z]+(?:\([a-z]+\))? +){0,4}?"
    r"(?:def|class|function|func|fn|fun|interface|struct|enum|trait|impl|module|sub)"
    r" +(?:\([^()]*\) *)?(?P<defined>[\w$.:]*[\w$])"
    r"|\[\[?(?P<section>[\w .:\"'/-]+)\]\]?$"
    r"|(?P<key>[\w.-]+):$"
    r"|(?:[\w<>\[\],:*&]+ +){1,5}[*&]*(?P<typed>[\w:]+)\([^;]*\{$"
)
_KEYWORDS = ("if", "else", "for", "while", "switch", "catch", "try", "finally", "return", "except", "do")
_LEAD_INS = ("#", "//", "/*", "*", "@", ";", "--")  # comments and decorators belong to what follows
_NAME = (
    r"(?i:(?:pass(?:word|wd|phrase)|pwd|secret|token|(?:api|access|private|secret|auth)[_-]?key|密码)[\"']?)"
)
_QUOTED_SECRET = re.compile(rf"({_NAME} *(?:[:=]=?|=>) *([\"']))(?:(?!\2)[^\\\n]|\\.)+")
_BARE_SECRET = re.compile(rf"({_NAME}(?: *[:=] *|>))(?![\"'\s{{\[<]|(?i:true|false|null|yes|no)\b)[^\n<]+")
_URL_SECRET = re.compile(r"(://[^\s/:@]{0,100}:)[^\s/@]{1,200}(?=@)")
_SCRIPTS = (".sh", ".bash", ".zsh", ".bat", ".cmd")  # whose values need no quotes


def read(path: Path) -> Document:
    text, warnings = read_text(path)
    text = _URL_SECRET.sub(r"\1…", _QUOTED_SECRET.sub(r"\1…", text))
    if path.suffix.lower() in (*SETTINGS, *_SCRIPTS):
        text = _BARE_SECRET.sub(r"\1…", text)
    lines = text.split("\n")
    starts: dict[int, tuple[int | None, str]] = {}  # with the level and the title of the section that opens
    nesting: list[int] = []  # the indents of the open sections
    for number, line in enumerate(lines):
        if not (words := line.strip()):
            continue
        indent = len(line) - len(line.lstrip())
        opening = _OPENING.match(words) if indent <= 4 and len(words) < 300 else None
        name = opening[str(opening.lastgroup)] if opening else ""
        follows_gap = number == 0 or not lines[number - 1].strip()
        if name and name not in _KEYWORDS:
            nesting = [*(each for each in nesting if each < indent), indent]
            while (
                number
                and lines[number - 1].lstrip().startswith(_LEAD_INS)
                and starts.get(number, (None,))[0] is None
            ):
                number -= 1
            starts[number] = (len(nesting), name)
        elif follows_gap:
            leaves = (
                nesting and indent == 0 and not path.suffix.lower().endswith(("ini", "toml", "cfg", "conf"))
            )
            starts[number], nesting = ((1, ""), []) if leaves else ((None, ""), nesting)
    edges = sorted(starts)
    drafts = list(plain.line_drafts(text, lines, itertools.pairwise([*edges, len(lines)])))
    for draft, edge in zip(drafts, edges, strict=True):
        draft.kind, (draft.level, draft.title) = "item", starts[edge]
    return outlined(drafts, warnings)
