import json
import math
from pathlib import Path

import gguf
import pytest
import typer
from convert.checkpoints import GOLDEN, expected, tensor_digests
from files.handmade import write_sample
from typer.testing import CliRunner

from stoker.cli.flags.groups import with_groups
from stoker.cli.manage import inspect, pull
from stoker.errors import ModelFileError


def run(module, *arguments):
    app = typer.Typer()
    app.command()(with_groups(module.command))
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False).stdout


@pytest.fixture
def model(tmp_path):
    def add(writer):
        writer.add_float32("not_a_number", math.nan)
        writer.add_array("long", [math.inf] * 1000)
        writer.add_string("key\x1b]0;title\x07", "[bold]text[/bold]\x1b[2J\x9b\u202e\n")

    return write_sample(tmp_path / "model.gguf", add=add)


def test_pull_prints_the_path_alone(home):
    path = Path(run(pull, f"{GOLDEN / 'smollm'}:F16").removesuffix("\n"))
    assert tensor_digests(path) == expected("smollm")["tensors"]["F16"]


def test_pull_with_no_name_fetches_all_that_the_server_and_a_library_take_by_default(model, monkeypatch):
    from stoker.library import stages
    from stoker.server.config import Config
    from stoker.sources.store import pulling

    fetched = []
    monkeypatch.setattr(pulling, "pull", lambda source, progress, **more: fetched.append(source) or model)
    assert run(pull) == f"{model}\n"
    served = [each.source for each in Config().with_defaults().models]
    checking = [stages.LIBRARY_CHECKER, stages.LIBRARY_READER]
    assert fetched == [*served, stages.LIBRARY_EMBEDDER, stages.LIBRARY_RERANKER, *checking]
    run(pull, "-m", served[0])
    assert fetched[7:] == served[:1]


def test_pull_does_not_vouch_for_a_damaged_file(model):
    model.write_bytes(model.read_bytes()[:-1])
    with pytest.raises(ModelFileError, match="cut short"):
        run(pull, model)


def test_inspect_as_json(model):
    report = json.loads(run(inspect, model, "--json"), parse_constant=pytest.fail)
    assert report["metadata"]["not_a_number"] == "NaN"
    assert report["metadata"]["long"] == {"length": 1000, "first": ["Infinity"] * 8}
    assert report["metadata"]["nested"] == [[1.5], [2.5, 3.5]]
    assert [(t["name"], t["type"], t["shape"], t["offset"], t["bytes"]) for t in report["tensors"]] == [
        (t.name, t.tensor_type.name, t.shape[::-1].tolist(), t.data_offset, t.n_bytes)
        for t in gguf.GGUFReader(model).tensors
    ]
    assert report["types"]["F32"] == {"tensors": 2, "values": 31, "bytes": 124}


def test_inspect_as_text(model):
    text = run(inspect, model)
    assert all(line.isprintable() for line in text.split("\n"))
    assert "[bold]text[/bold]" in text
    assert "熊猫🐼" in text
    assert "(1,000 items)" in text
    rows = [line.split() for line in text.splitlines()]
    offset = gguf.GGUFReader(model).tensors[2].data_offset
    assert ["quantized", "Q8_0", "2", "x", "64", f"{offset:,}", "136"] in rows
    assert ["Q8_0", "1", "128", "136", "8.50"] in rows


def test_inspect_a_vocabulary(tmp_path):
    assert "No tensors." in run(inspect, write_sample(tmp_path / "vocab.gguf", {}))
