"""Small models with a template in each dialect, a way to script them, and random schemas."""

import json
import re
from decimal import Decimal

import jsonschema
import numpy as np
from support.rewriting import rewrite

import stoker
from stoker.engine.requests.job import Job
from stoker.text.grammar.lazy import LazyCalls

CONTROL, VISIBLE = 3, 4
_TURNS = """{%- if tools %}<|start|>{{ tools | tojson }}</s>{% endif %}
{%- for m in messages %}<|start|>{{ m.role }}:{{ m.content }}
{%- for c in m.tool_calls %}{% set f = c.function %}CALL{% endfor %}</s>{% endfor %}
{%- if add_generation_prompt %}<|start|>assistant:{{ opening }}
{%- if think is defined %}{{ '<think>\\n' if think else '<think></think>' }}{% endif %}{% endif %}"""
_GEMMA_VALUE = """{% macro v(x) %}{% if x is string %}<|"|>{{ x }}<|"|>{% elif x is mapping -%}
{ {%- for k, y in x | dictsort %}{{ k }}:{{ v(y) }}{{ ',' if not loop.last }}{% endfor -%} }
{%- elif x is sequence %}[{% for y in x %}{{ v(y) }}{{ ',' if not loop.last }}{% endfor %}]
{%- else %}{{ x | tojson }}{% endif %}{% endmacro %}"""
_JSON_CALL = '{"name": "{{ f.name }}", "KEY": {{ f.arguments | tojson }}}'
_SHORT_ID = "{{ c.id if c.id | length == 9 else raise_exception('An id has nine characters') }}"
_CALLS = {
    "hermes": f"<tool_call>\n{_JSON_CALL.replace('KEY', 'arguments')}\n</tool_call>",
    "qwen35": """<tool_call>\n<function={{ f.name }}>\n{% for k, x in f.arguments | items %}
<parameter={{ k }}>\n{{ x | tojson if x is iterable and x is not string else x }}\n</parameter>
{% endfor %}</function>\n</tool_call>""",
    "llama": "{# <|start_header_id|>ipython #}" + _JSON_CALL.replace("KEY", "parameters"),
    "gemma": """<|tool_call>call:{{ f.name }}{{ v(f.arguments) }}<tool_call|>""",
    "mistral": "[TOOL_CALLS]{{ f.name }}[CALL_ID]" + _SHORT_ID + "[ARGS]{{ f.arguments | tojson }}",
    "mistral_list": "{{ '[TOOL_CALLS][' if loop.first else ', ' }}"
    + _JSON_CALL.replace("KEY", "arguments").removesuffix("}")
    + ', "id": "'
    + _SHORT_ID
    + "\"}{{ ']' if loop.last }}",
}
TEMPLATES = {name: _TURNS.replace("CALL", call) for name, call in _CALLS.items()}
TEMPLATES["gemma"] = _GEMMA_VALUE + TEMPLATES["gemma"].replace("<think>", "<|channel>thought").replace(
    "</think>", "<channel|>"
)
# These two pass over `tool_calls`.
_TEXT_ONLY = _TURNS.replace("\n{%- for c in m.tool_calls %}{% set f = c.function %}CALL{% endfor %}", "")
TEMPLATES["lfm2"] = "{# <|im_start|>List of tools: #}" + _TEXT_ONLY
TEMPLATES["granite3"] = (
    "{# <|start_of_role|><|tool_call|><response> #}{{ 'Think first.' if thinking }}" + _TEXT_ONLY
)
# It has no system turn and no tools, and its roles alternate.
TEMPLATES["plain"] = """{% for m in messages %}{% if m.role != loop.cycle('user', 'assistant') %}
{{- raise_exception('Out of turn') }}{% endif %}<|start|>{{ m.content }}</s>{% endfor %}<|start|>"""
_HERMES = ["<tool_call>", "</tool_call>", "<think>", "</think>"]
MARKERS = {
    "hermes": _HERMES,
    "qwen35": _HERMES,
    "llama": ["<|python_tag|>"],
    "gemma": ["<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"],
    "mistral": ["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"],
    "mistral_list": ["[TOOL_CALLS]"],
    "lfm2": ["<|tool_call_start|>", "<|tool_call_end|>", "<think>", "</think>"],
    "granite3": ["<|tool_call|>"],
    "plain": [],
}
# Some tokens reach across the parts of a grammar, or across a marker's end.
_WORDS = ['":', '",', '"}', "}}", "\n\n", ">\n", ">{", "</", "true", "10", "熊", "\n</parameter>\n", "▁the"]


def load(generated, folder, dialect, kind):
    """`kind` is the markers' token type, or None to make them plain text."""
    markers = MARKERS[dialect] if kind else []
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), "<|start|>", *markers, *_WORDS]
    metadata = {
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [2, 3, 3, *[6] * 256, 3, *[kind] * len(markers), *[1] * len(_WORDS)],
        "tokenizer.ggml.scores": [0.0] * len(tokens),
        "tokenizer.ggml.add_space_prefix": False,
        "tokenizer.chat_template": TEMPLATES[dialect],
        "llama.context_length": 4096,
    }
    tables = np.random.RandomState(0).normal(0, 0.05, (2, len(tokens), 256)).astype("f4")
    tensors = dict(zip(("token_embd.weight", "output.weight"), tables, strict=True))
    path = rewrite(generated, folder / f"{dialect}{kind}.gguf", metadata=metadata, tensors=tensors)
    return stoker.load(path, threads=1, progress=False)


def script(monkeypatch, model, text):
    """The model writes this text and ends, as far as it is allowed to. Then it is on its own."""
    tokens = [*model.tokenizer.encode(text, parse_special=True), model.tokenizer.eos]

    def with_favourite(job, logits):
        """Only the logits change, so the token is drawn by the sampler that the request's settings choose."""
        if job.tokens[len(job.prompt) :] == tokens[: job.made] and job.made < len(tokens):
            logits = logits.copy()
            logits[tokens[job.made]] += 1e6
        return _sample(job, logits)

    monkeypatch.setattr(Job, "_sample", with_favourite)
    monkeypatch.setattr(Job, "stride", lambda job, pace: None)


_sample = Job._sample


def without_lazy_grammar(monkeypatch):
    """As when a call's grammar proves too complex, so that its reader sees whatever the model writes."""
    monkeypatch.setattr(LazyCalls, "passes", lambda self, token: True)


def hasty(model):
    """Settings under which a random model soon closes what it opens."""
    pieces = {token: model.tokenizer.piece(token) for token in range(model.tokenizer.size)}
    closing = (b'"', b"]", b"}", b",", b"</s>", b'<|"|>', b"\n</parameter>\n", b"</think>", b"<channel|>")
    biases = {token: 3.5 for token, piece in pieces.items() if piece in closing}
    return {"logit_bias": biases, "temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}


def tool(name, parameters, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def _decimal(number):
    """JSON allows a longer exponent than Decimal does."""
    return Decimal(re.sub(r"([eE][+-]?)0*(\d{9})\d+", r"\1\2", number))


def validate(text, schema):
    """With exact numbers, as the standard has them."""
    validator = jsonschema.Draft202012Validator
    exact = json.loads(json.dumps(schema), parse_float=Decimal)
    validator(exact, format_checker=validator.FORMAT_CHECKER).validate(json.loads(text, parse_float=_decimal))


def random_schema(chance, depth=2):
    def some(**keywords):
        return {key: value for key, value in keywords.items() if chance.random() < 0.5}

    def below():
        return random_schema(chance, depth - 1)

    low = chance.choice([-250, -7, -1.5, -0.25, 0, 0.1, 3, 99.5])
    high = round(low + chance.choice([1, 2.75, 12, 1000]), 2)
    bounds = some(
        **{chance.choice(["minimum", "exclusiveMinimum"]): low},
        **{chance.choice(["maximum", "exclusiveMaximum"]): high},
    )
    patterns = [r"^\d{2,4}$", r"^[\w-]{1,3} .$", r"a/b|^c$", r"^[^\d&x]\.(ab|c)?$", r"^\D{2}$", "é$"]
    formats = ["date", "time", "date-time", "email", "ipv4", "ipv6", "uuid"]
    leaves = [
        lambda: {"type": "integer", **bounds, **some(multipleOf=chance.choice([2, 7]))},
        lambda: {"type": "number", **bounds},
        lambda: {"type": "number", "minimum": low, "maximum": high, "multipleOf": chance.choice([0.25, 0.1])},
        lambda: {"type": "string", "maxLength": 5, **some(minLength=2)},
        lambda: {"type": "string", "pattern": chance.choice(patterns), "maxLength": 6},
        lambda: {"type": "string", "format": chance.choice(formats), **some(maxLength=36)},
        lambda: {
            "type": chance.sample(["null", "boolean", "integer", "string"], 2),
            "maxLength": 4,
            **bounds,
        },
        lambda: {"enum": chance.sample([1, -2.5, "1", "None", "熊\n", True, None, [1], {"a b": "c"}], 3)},
    ]
    branches = [
        lambda: {"type": "array", "items": below(), "maxItems": 3, **some(minItems=chance.randint(0, 2))},
        lambda: {"type": "array", "prefixItems": [below(), below()], "items": False, **some(minItems=2)},
        lambda: random_object(chance, depth),
        lambda: {"type": "object", "additionalProperties": below(), **some(maxProperties=2, required=["a"])},
        lambda: {chance.choice(["anyOf", "anyOf", "oneOf", "allOf"]): [below(), below()]},
        lambda: {"$ref": "#/$defs/chain"},
    ]
    return chance.choice(leaves + branches * (2 if depth else 0))()


def random_object(chance, depth=2):
    names = chance.sample(["a", "b", "B c", "熊"], chance.randint(1, 3))
    properties = {name: random_schema(chance, depth - 1) for name in names}
    return {"type": "object", "properties": properties, "required": names[chance.random() < 0.5 :]}


CHAIN = {
    "$defs": {
        "chain": {
            "type": "object",
            "properties": {"next": {"anyOf": [{"$ref": "#/$defs/chain"}, {"type": "null"}]}},
            "required": ["next"],
        }
    }
}
