import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from text.vocabularies import BYTE_LEVEL, build

from stoker.errors import TemplateError
from stoker.text.templates.jinja import budget
from stoker.text.templates.template import ChatTemplate

TOKENIZER = build(BYTE_LEVEL)
BIG = "{% set big = 'a' * 1000000 %}{% set box = namespace(big=big) %}"


def render(source):
    return ChatTemplate(source, TOKENIZER).render([{"role": "user", "content": "a"}])


def repeat(step, start="'ab'"):
    return f"{{% set ns = namespace(x={start}) %}}{{% for i in range(99999) %}}{step}{{% endfor %}}"


def grow(expression, start="'ab'"):
    return repeat(f"{{% set ns.x = {expression} %}}", start)


TOO_LARGE = [
    *map(grow, ["ns.x + ns.x", "ns.x ~ ns.x", "ns.x * 2", "'%s%s' % (ns.x, ns.x)", "'{0}{0}'.format(ns.x)"]),
    *map(grow, ["[ns.x, ns.x]", "(ns.x, ns.x)", "{1: ns.x, 2: ns.x}", "dict(a=ns.x, b=ns.x)"]),
    *map(grow, ["ns.x | join(ns.x)", "ns.x.join(ns.x)", "ns.x | replace('', ns.x)", "ns.x | tojson"]),
    grow("[ns.x, ns.x] | sum(start=[])", "[1]"),
    repeat("{% set y %}{{ ns.x }}{{ ns.x }}{% endset %}{% set ns.x = y %}"),
    BIG + repeat("{{ big }}"),
    BIG + "{% macro m() %}" + repeat("{{ big }}") + "{% endmacro %}{{ m() }}",
    "{% macro m() %}{{ m(varargs, varargs) }}{% endmacro %}{{ m() }}",
    "{{ 'a' * 10**9 }}",
    "{{ 10**8 * [1] }}",
    "{{ 'a' | center(10**9) }}",
    "{{ 'a'.zfill(10**9) }}",
    "{{ '%999999999s' % 'a' }}",
    "{{ '%(a).999999999f' | format(a=1) }}",
    "{{ '%999999999s' is divisibleby 1 }}",
    "{{ '{:999999999}'.format(1) }}",
    "{{ ('{a:999999999}' | safe).format_map({'a': 1}) }}",
    "{{ 'a\nb' | indent(10**9) }}",
    "{{ [[1]] | tojson(indent=10**9) }}",
    "{{ [1] | batch(10**8, 0) | list }}",
    "{{ ['a'] | map('center', 10**9) | list }}",
    BIG + "{{ range(999) | list | tojson(separators=(big, '')) }}",
    BIG + "{{ big | list }}",
    "{{ ('{' | e ~ '{0:999999999}' ~ '}' | e).format(1) }}",  # Harmless as text, but not as its shadow.
    BIG + "{{ [big] * 999 }}",
    BIG + "{{ [(big | safe).upper] * 999 }}",
    BIG + "{{ ([box] * 999) | sort(attribute='big') }}",
    BIG + "{{ ([box] * 999) | join(attribute='big') }}",
    BIG + "{{ ('{0.big}' * 999).format(box) }}",
]
STOPPED = [
    *((source, "a value of more than") for source in TOO_LARGE),
    ("{{ 9 ** (9 ** 9) }}", "128 bits"),
    (grow("ns.x * ns.x", "3"), "128 bits"),
    ("{{ 0x" + "f" * 99 + " }}", "128 bits"),
    ("{{ 1 | round(10**9, 'ceil') }}", "rounds"),
    (grow("[ns.x]"), "nests values"),
    ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nests calls"),
    ("{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "nests calls"),
    (BIG + grow("namespace(before=ns.x, text=big ~ i)"), "holds more than"),
    (BIG + "{% macro m() %}" + repeat("{{ big ~ i }}") + "{% endmacro %}{{ m() }}", "holds more than"),
    (repeat("{% macro m() %}{% endmacro %}") + "{% set a = 1 %}" * 200, "holds more than"),
    ("{{ namespace(range(998) | batch(2)) }}", "256 attributes"),
    ("{{ cycler(*range(999)) }}", "256 arguments"),
    (BIG + "{{ big.rfind('ab' ~ big[:99999]) }}", "too long"),
    ("{{ range(10**6) }}", "Range too big"),
    ("{{ range(0, 2**70, 2**61) }}", "counts past"),
    ("{{ strftime_now('%999Y' * 999) }}", "date format"),
    ("{{ " + "(" * 2000 + "1" + ")" * 2000 + " }}", "nested too deeply"),
    ("{{ 1" + " + 1" * 2000 + " }}", "nested too deeply"),
    ("{% for a in b %}" * 40 + "{% endfor %}" * 40, "nested more than 16"),
    ("a" * 300_001, "300,000 characters"),
    ("{{ a }}" * 9000, "25,000 words"),
]
ENDLESS = [
    repeat("{% for j in range(99999) %}{% endfor %}"),
    "{% set r = range(99999) %}" + repeat("{% for j in r if false %}{% endfor %}"),
    "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(50) }}",
    "{{ range(99999) | reject('in', range(99999) | list) | list }}",
    "{{ ([[1]] * 50000) | sum(start=[]) }}",
]


@pytest.mark.parametrize(("source", "cause"), STOPPED, ids=range(len(STOPPED)))
def test_growth_is_stopped_before_it_takes_the_memory(source, cause, monkeypatch):
    monkeypatch.setattr(budget, "BASE_SECONDS", 60)  # So that a slow machine meets the same limit.
    tracemalloc.start()
    try:
        with pytest.raises(TemplateError, match=cause):
            render(source)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("source", ENDLESS, ids=range(len(ENDLESS)))
def test_endless_work_is_stopped_in_any_thread(source, monkeypatch):
    monkeypatch.setattr(budget, "BASE_SECONDS", 0.1)
    with ThreadPoolExecutor(1) as pool, pytest.raises(TemplateError, match="ran for more than"):
        pool.submit(render, source).result()


def test_compiling_runs_nothing():
    assert render("{% if not messages %}{{ 'a' | center(10**12) }}{{ 9 ** (9 ** 99) }}{% endif %}ok") == "ok"


def test_a_namespace_does_not_print_its_contents():
    assert len(render(BIG + "{{ [box] * 99 }}")) < 9999


def test_a_long_conversation_built_by_appending_is_within_the_limits():
    source = (
        "{% set ns = namespace(out='') %}{% for m in messages %}{% set ns.out = ns.out + m.content %}"
        "{% endfor %}{{ ns.out }}"
    )
    messages = [{"role": "user", "content": f"{index:05}" * 2000} for index in range(300)]
    assert ChatTemplate(source, TOKENIZER).render(messages) == "".join(m["content"] for m in messages)
