"""An option that is added to a record, and nowhere else, reaches everything that takes options."""

import json
import re
import shutil

import pytest
from support.paths import ROOT
from support.processes import python

import stoker

NEW_FIELDS = {
    "    optimization: str | None = _option(": """
    lanes: int = _option(2, int, "How many lanes.", "--lanes", within=(1, 9), changes_bits=True)""",
    "    frequency_penalty: float = _option(": """
    top_a: float = _option(0.0, float, "A new sampler.", "--top-a", within=(0, 1), stated="top_a")""",
}
PROBE = """
    import json, typer
    from stoker.api.chat.remote import FIELDS
    from stoker.batch import identity
    from stoker.cli.chat.settings import assignment
    from stoker.cli.main import make_app
    from stoker.engine.model_defaults import model_defaults
    from stoker.files.metadata import Metadata
    from stoker.server.config import ModelConfig
    from stoker.server.protocols.openai.chat import ChatRequest

    commands = typer.main.get_command(make_app()).commands
    having = lambda flag: [n for n, c in commands.items() if any(flag in each.opts for each in c.params)]
    print(json.dumps([
        having("--lanes"), having("--top-a"), assignment("top-a 0.5"), FIELDS["top_a"],
        ModelConfig(source="a", lanes=3).options(),
        ChatRequest(messages=[{"role": "user", "content": "a"}], top_a=0.5).top_a,
        identity._SETTINGS["lanes"],
        model_defaults(Metadata({"general.sampling.top_a": 0.25}, "a")).top_a,
    ]))
"""


def test_a_new_option_is_one_field(tmp_path):
    copy = shutil.copytree(ROOT / "src" / "stoker", tmp_path / "stoker")
    source = (copy / "options.py").read_text(encoding="utf-8")
    for place, field in NEW_FIELDS.items():
        source = source.replace(place, f"{field}\n{place}")
    (copy / "options.py").write_text(source, encoding="utf-8")
    assert json.loads(python(PROBE, PYTHONPATH=str(tmp_path))) == [
        ["run", "chat", "serve", "batch", "ask", "bench"],
        ["run", "chat", "serve", "ask"],
        {"top_a": 0.5},
        ["top_a"],
        {"lanes": 3},
        0.5,
        2,
        0.25,
    ]


@pytest.mark.parametrize("name", ["min.p", "presence.penalty", "mlock"])
def test_an_option_is_named_only_where_it_is_declared_and_used(name):
    files = [file for suffix in ("py", "js", "html") for file in (ROOT / "src").rglob(f"*.{suffix}")]
    assert 2 <= sum(bool(re.search(rf"\b{name}\b", file.read_text("utf-8"))) for file in files) <= 5


def test_a_misspelt_option_of_loading_is_refused_before_any_model_is_looked_for():
    with pytest.raises(stoker.InputError, match=r"no setting 'kv_typ'. Did you mean 'kv_type'\?"):
        stoker.load("absent.gguf", kv_typ="Q8_0")
