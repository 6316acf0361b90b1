"""Checks chat templates against transformers, and their tool calls against Stoker's parsers and grammars.

    python tools/check_templates.py FOLDER_OR_FILE...

It reads *.jinja, and the templates in *.gguf. It needs transformers.
"""

import copy
import json
import re
import sys
import warnings
from collections import Counter
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from text.vocabularies import BYTE_LEVEL, build, extended

from stoker.errors import StokerError
from stoker.files.gguf import open_gguf
from stoker.text.events import ReasoningDelta, ToolCallDelta
from stoker.text.grammar.matcher import Matcher, Pieces
from stoker.text.harmony.constraint import HarmonyConstraint
from stoker.text.harmony.reader import HarmonyReader
from stoker.text.reasoning import MARKERS
from stoker.text.templates.prompter import Prompter
from stoker.text.templates.template import ChatTemplate
from stoker.text.tools.dialects import DIALECTS
from stoker.text.turn import TurnReader

VISIBLE = {marker for dialect in DIALECTS for marker in dialect.markers} - {"<|tool_response>"}
VISIBLE |= {marker for markers in MARKERS for marker in (markers.opener, markers.closer)}
VISIBLE |= {"<|return|>", "<|call|>"}
TOKENIZER = build(extended(BYTE_LEVEL, sorted(VISIBLE - set(BYTE_LEVEL["tokens"])), 4))
PIECES = Pieces(TOKENIZER)

ARGUMENTS = {"count": 3, "filter": {"tags": ["a", "b"]}, "fresh": True, "note": '熊猫 "a"\n<b>', "sku": "12"}
PROPERTIES = {
    "count": {"type": "integer", "minimum": 1},
    "filter": {"type": "object", "properties": {"tags": {"type": "array", "items": {"type": "string"}}}},
    "fresh": {"type": "boolean"},
    "note": {"type": "string"},
    "sku": {"type": "string", "pattern": r"^\d+$"},
}
PARAMETERS = {
    "type": "object",
    "properties": {name: schema | {"description": f"The {name}."} for name, schema in PROPERTIES.items()},
    "required": ["sku"],
}
FUNCTION = {"name": "stock", "description": "查询库存 <5 & 在售", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]
SYSTEM, ASK = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Any bamboo? a < b\n"}
ANSWER = {"role": "assistant", "content": "Some 竹子."}
CALL = {
    "id": "abcdefghi",
    "type": "function",
    "function": {"name": "stock", "arguments": json.dumps(ARGUMENTS)},
}
CALLING = {"role": "assistant", "content": "", "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "abcdefghi", "name": "stock", "content": "In stock: 731"}
THOUGHT = {"reasoning_content": "Look it up.", "thinking": "Look it up."}
CASES = {
    "question": ([ASK], None, {}),
    "turns": ([ASK, ANSWER, ASK], None, {}),
    "system": ([SYSTEM, ASK, ANSWER, ASK], None, {}),
    "thinking on": ([ASK], None, {"enable_thinking": True}),
    "thinking off": ([ASK], None, {"enable_thinking": False}),
    "reasoning": ([ASK, ANSWER | THOUGHT, ASK], None, {}),
    "tools": ([SYSTEM, ASK], TOOLS, {}),
    "call": ([ASK, CALLING | THOUGHT, RESULT], TOOLS, {}),
    "two calls": ([ASK, CALLING | {"tool_calls": [CALL, CALL]}, RESULT, RESULT, ANSWER, ASK], TOOLS, {}),
}


def compare(template: ChatTemplate, messages: list[dict], tools: list | None, variables: dict) -> str:
    """Stoker gets arguments as a string, and transformers gets them parsed."""
    parsed = copy.deepcopy(messages)
    for call in (call for message in parsed for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = ARGUMENTS
    names = {"bos_token": "<s>", "eos_token": "</s>"}
    try:
        options = {"chat_template": template.source, "add_generation_prompt": True, **names, **variables}
        expected = render_jinja_template([parsed], tools=tools, **options)[0][0]
    except Exception:
        expected = None
    try:
        text = template.render(messages, tools=tools, **variables)
    except StokerError as error:
        return "both refuse" if expected is None else f"FAILED: {error}"
    if text != expected:
        return "FAILED: the text differs"
    ids = template.encode(messages, tools=tools, **variables)
    return "same" if ids == TOKENIZER.encode(text, parse_special=True) else "FAILED: the tokens differ"


def round_trip(prompter: Prompter) -> str:
    """The call as the template writes it is read back, and the grammar of a forced call accepts it."""
    history = prompter.encode([SYSTEM, ASK, CALLING | THOUGHT, RESULT], TOOLS, {}, opens=False)[0]
    text = TOKENIZER.decode(history, special=True)
    if "\\u67e5" in text:  # the template asks tojson for ASCII
        text = re.sub(r"\\u([0-9a-f]{4})", lambda found: chr(int(found[1], 16)), text)
    if lost := [part for part in ("Be brief.", "查询库存", "熊猫", "In stock: 731") if part not in text]:
        return f"FAILED: the prompt lacks {lost[0]}"
    dialect, end = prompter.dialect, text.index("In stock: 731")
    start = text.rfind('{"name"' if dialect.bare else dialect.opener, 0, text.rindex("熊猫"))
    if not 0 <= start < end:
        return "FAILED: the prompt lacks the call's opener"
    tokens = TOKENIZER.encode(text[start:end], parse_special=True)
    _, layout = prompter.turn([ASK], TOOLS, "required", False, {})
    if layout.channels:  # the prompt holds the start of the turn's first message
        tokens = TOKENIZER.encode(text[start:end].removeprefix("<|start|>assistant"), parse_special=True)
        matcher, kind = HarmonyConstraint(PIECES, layout, None), HarmonyReader
    else:
        matcher, kind = Matcher(PIECES, layout.tools.grammar(), "The call", layout.shown), TurnReader
    opening = [layout.thinking.markers.closer] if layout.thinking and layout.thinking.state == "open" else []
    reader, arguments, refused = kind(TOKENIZER, layout, ids=["1"]), "", False
    for token in TOKENIZER.encode("".join(opening)):
        assert all(isinstance(event, ReasoningDelta) for event in reader.push(token))
    for token in tokens:
        if not reader.stopped:
            arguments += "".join(e.arguments for e in reader.push(token) if isinstance(e, ToolCallDelta))
            if not (refused := refused or not matcher.allowed()[token]):
                matcher.accept(token)
    if not reader.whole_calls or json.loads(arguments) != ARGUMENTS:
        return f"FAILED: it was read as {arguments!r}"
    return (
        "read and accepted"
        if not refused and matcher.allowed()[TOKENIZER.eos]
        else "read, but spaced otherwise"
    )


def sources(paths: list[Path]):
    for path in sorted(file for each in paths for file in (each.iterdir() if each.is_dir() else [each])):
        if path.suffix == ".jinja":
            yield path.stem, path.read_text(encoding="utf-8")
        elif path.suffix == ".gguf" and (
            text := open_gguf(path).metadata.text("tokenizer.chat_template", "")
        ):
            yield path.stem, text


def main() -> int:
    warnings.simplefilter("ignore")
    counts: Counter[str] = Counter()
    for name, source in sources([Path(argument) for argument in sys.argv[1:]]):
        counts["templates"] += 1
        try:
            template = ChatTemplate(source, TOKENIZER)
        except StokerError as error:
            counts["FAILED"] += 1
            print(f"{name}: FAILED: {error}")
            continue
        results = {case: compare(template, *arguments) for case, arguments in CASES.items()}
        prompter = Prompter(template)
        try:
            results["calls"] = round_trip(prompter)
        except StokerError as error:
            results["calls"] = f"refused: {error}"
        counts.update(result.partition(":")[0] for result in results.values())
        dialect = prompter.own_dialect.name if prompter.own_dialect else "stand-in"
        failures = [
            f"{case}: {result}" for case, result in results.items() if "FAILED" in result and case != "calls"
        ]
        print(f"{name} ({dialect}): {results['calls']}", *failures, sep="\n    ")
    print(dict(counts))
    return bool(counts["FAILED"])


if __name__ == "__main__":
    sys.exit(main())
