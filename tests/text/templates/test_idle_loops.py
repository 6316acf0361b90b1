import jinja2
import pytest
from text.vocabularies import BYTE_LEVEL, build

from stoker.text.templates.jinja.budget import Budget
from stoker.text.templates.template import ChatTemplate

WORK = "{{ i }}{% if i == 2 %}{% set ns.done = true %}{% endif %}"
LEFT_EARLY = [
    f"{{% if not ns.done %}}{WORK}{{% endif %}}",
    f"{{% if ns.done %}}{{% elif i == 0 %}}a{{% else %}}{WORK}{{% endif %}}",
]
RUN_TO_THE_END = [
    f"{{% if not ns.done %}}{WORK}{{% endif %}}.",
    f"{{% if not ns.done %}}{WORK}{{% else %}}.{{% endif %}}",
    f"{{% if not ns.done %}}{WORK}{{% elif i == 5 %}}.{{% endif %}}",
    f"{{% if ns.done %}}.{{% else %}}{WORK}{{% endif %}}",
    "{% if not loop.first %}{{ i }}{% endif %}",
    "{% if i.real %}{% else %}{{ i }}{% endif %}",
    "{% if not i.real %}{{ i }}{% endif %}",
]


@pytest.mark.parametrize("body", LEFT_EARLY + RUN_TO_THE_END)
def test_a_loop_is_left_once_it_can_only_idle(body, monkeypatch):
    ticks = []
    monkeypatch.setattr(Budget, "tick", lambda self: ticks.append(1))
    source = f"{{% set ns = namespace(done=false) %}}{{% for i in range(500, -1, -1) %}}{body}{{% endfor %}}"
    source = source.replace("i == ", "500 - i == ")
    text = ChatTemplate(source, build(BYTE_LEVEL)).render([{"role": "user", "content": "a"}])
    assert text == jinja2.Template(source).render()
    assert (len(ticks) < 500) == (body in LEFT_EARLY)
