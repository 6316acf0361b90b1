"""A Go template in the manner of Ollama's library, and conversations, for tools/make_ollama_goldens.py."""

from datetime import date
from pathlib import Path

GOLDEN = Path(__file__).parents[2] / "golden" / "ollama" / "prompts.json"
DAY = date(2026, 3, 1)

GO_TEMPLATE = """{{- /* a comment, with }} in it */ -}}
{{- $asked := -1 }}
{{- range $n, $m := .Messages }}{{ if eq $m.Role "user" }}{{ $asked = $n }}{{ end }}{{ end }}
{{- range $n, $_ := .Messages }}
{{- $is_last := le (len (slice $.Messages $n)) 1 }}
{{- if eq .Role "system" "developer" }}{{ continue }}
{{- else if eq .Role "user" }}
{{- if and (eq $n $asked) $.Tools }}[AVAILABLE_TOOLS]{{ range $.Tools }}{{ .Function.Name }}(
{{- range $name, $schema := .Function.Parameters.Properties }}{{ $name }}: {{ $schema.Description }};
{{- end -}}
) {{ json .Function.Parameters.Required }}{{ end }}[/AVAILABLE_TOOLS]{{ end -}}
[INST]{{ if and $.System (not (gt $n 1)) }}{{ $.System }}{{ "\\n\\u00e9'" }}{{ end }}{{ .Content }}[/INST]
{{- if and $is_last $.IsThinkSet (not $.Think) }}{{ `{{no "thought"}}` }}{{ end }}
{{- else if ne .Role "tool" }}
{{- with .Thinking }}[THINK]{{ . }}[/THINK]{{ else with .Content }}{{ . }}{{ end }}
{{- range .ToolCalls }}[TOOL_CALLS]{{ .Function.Name }}[ARGS]{{ .Function.Arguments }}{{ else }}.{{ end }}</s>
{{- else }}[TOOL_RESULTS]{{ .Content }}[/TOOL_RESULTS]{{ end }}
{{- end }}{{ if lt (len .Messages) 2 }} {% {{ (index .Messages 0).Role }} #} 你好{{ end }}"""

_PROPERTIES = {
    "city": {"type": "string", "description": "Its name"},
    "days": {"type": "integer", "description": "How many"},
    "parts": {"type": "array", "description": "Which", "items": {"type": "string"}},
    "unit": {"type": "string", "description": "Of heat", "enum": ["C", "F"]},
}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES, "required": ["city"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "Forecasts", "parameters": _PARAMETERS},
    }
]
_ARGUMENTS = {"city": "北京", "days": 2, "parts": ["wind"]}
_CALL = {"id": "call00001", "type": "function", "function": {"name": "weather", "arguments": _ARGUMENTS}}
_SYSTEM, _USER = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Rain in 北京?"}
_ANSWER = {"role": "assistant", "content": "No."}
_CALLED = [
    {"role": "assistant", "content": "", "reasoning_content": "Look it up.", "tool_calls": [_CALL]},
    {"role": "tool", "content": "dry", "tool_call_id": "call00001"},
]
CONVERSATIONS = {
    "question": {"messages": [_USER]},
    "thinking": {"messages": [_USER], "enable_thinking": True},
    "not-thinking": {"messages": [_USER], "enable_thinking": False},
    "history": {"messages": [_SYSTEM, _USER, _ANSWER, _USER]},
    "tools": {"messages": [_SYSTEM, _USER], "tools": TOOLS},
    "result": {"messages": [_USER, *_CALLED], "tools": TOOLS},
    "later": {"messages": [_USER, *_CALLED, _ANSWER, _USER], "tools": TOOLS},
}
_PLAIN = ["question", "thinking", "not-thinking", "history"]
# For each renderer of Ollama's, the conversations that its publisher's template has a place for.
BUILT_IN = {
    "gemma4-large": list(CONVERSATIONS),
    "gemma4-small": list(CONVERSATIONS),
    "harmony": list(CONVERSATIONS),
    "lfm2": [*_PLAIN, "tools"],
    "qwen3.5": _PLAIN,
}
