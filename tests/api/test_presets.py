"""Models that are opened by their names in Ollama, with what their manifests say."""

import gguf
import numpy as np
import pytest
from support.ollama_store import pulled
from support.paths import TESTS
from support.processes import stoker as command
from support.rewriting import rewrite
from support.servers import serving

import stoker
from stoker.errors import ModelFileError, TemplateError, UnsupportedError
from stoker.sources.defaults import DEFAULT_EMBEDDER
from stoker.sources.resolving import resolve

BLOB = TESTS / "golden" / "ollama" / "gemma3-ollama.gguf"
TEMPLATE = "{{ range .Messages }}{{ .Role }}:{{ .Content }};{{ end }}assistant:"
EXAMPLE = [{"role": "user", "content": "1"}, {"role": "assistant", "content": "2"}]
QUESTION = [{"role": "user", "content": "3"}]
BOS, LETTER_A = 1, 3 + ord("a")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "models"))
    return tmp_path / "models"


@pytest.fixture
def load(folder):
    def load(context=None, **layers):
        pulled(folder, "library/tiny/latest", **{"model": BLOB, "template": TEMPLATE} | layers)
        return stoker.load("tiny", 1, context, progress=False)

    return load


def prompt(model, messages):
    return model.tokenizer.decode(model.chat_prompt(messages))


def test_the_system_prompt_and_the_messages_come_first(load):
    model = load(system="S", messages=EXAMPLE)
    assert prompt(model, QUESTION) == "system:S;user:1;assistant:2;user:3;assistant:"
    assert prompt(model, [{"role": "system", "content": "T"}, *QUESTION]).startswith("system:T;user:1;")
    length = len(model.chat_prompt(QUESTION))
    assert model.respond(QUESTION, 1).usage.prompt_tokens == length
    assert model.chat().send("3", 1).usage.prompt_tokens == length


def test_parameters_are_defaults(load):
    model = load(params={"temperature": 1.5, "top_k": 7, "seed": 5, "num_predict": 6})
    plain, reply = stoker.load(BLOB, 1, progress=False), model.generate("a")
    assert reply.tokens == plain.generate("a", 6, temperature=1.5, top_k=7, seed=5).tokens
    assert (model.defaults.temperature, model.defaults.top_k, reply.seed) == (1.5, 7, 5)
    asked = {"temperature": 0.3, "top_k": 40, "seed": 9}
    assert model.generate("a", 8, **asked).tokens == plain.generate("a", 8, **asked).tokens


@pytest.mark.parametrize(
    ("stated", "asked", "expected"), [(64, None, 64), (64, 128, 128), (8192, None, 1024)]
)
def test_num_ctx_is_the_context_up_to_the_models_own(load, stated, asked, expected):
    assert load(asked, params={"num_ctx": stated}).context == expected


def test_stops_are_texts_or_control_tokens(load):
    model = load(params={"stop": ["aaa", "<s>"]})
    for token, length in ((LETTER_A, 3), (BOS, 0)):
        reply = model.respond(QUESTION, 9, logit_bias={token: 1000})
        assert (reply.text, reply.finish_reason, reply.usage.completion_tokens) == ("", "stop", length)
    assert model.respond(QUESTION, 5, logit_bias={LETTER_A: 1000}, stop=["b"]).text == "aaaaa"
    assert model.respond(QUESTION, choices=["aaaa"]).text == "aaaa"


def test_the_adapter_layer_is_applied(load, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "adapter.gguf", "gemma3")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 4)
    for half, shape in (("a", (4, 64)), ("b", (64, 4))):
        values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        writer.add_tensor(f"blk.0.attn_v.weight.lora_{half}", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    model, plain = load(adapter=tmp_path / "adapter.gguf", system="S"), stoker.load(BLOB, 1, progress=False)
    adapted = plain.with_lora(tmp_path / "adapter.gguf", progress=False)
    assert np.array_equal(model.logits([1, 5, 9]), adapted.logits([1, 5, 9]))
    assert not np.array_equal(model.logits([1, 5, 9]), plain.logits([1, 5, 9]))
    assert prompt(model, QUESTION).startswith("system:S;")


def test_errors_name_the_model_and_not_its_blob(load, tmp_path):
    with pytest.raises(TemplateError, match=r"^tiny:latest has no chat template"):
        load(template="{{ .Prompt }}").respond(QUESTION)
    other = rewrite(BLOB, tmp_path / "other.gguf", metadata={"general.architecture": "mllama"})
    with pytest.raises(UnsupportedError, match=r"^tiny:latest has the architecture 'mllama'"):
        load(model=other)
    with pytest.raises(ModelFileError, match="sha256-"):  # a path stays whole
        load(model="not a model")


def test_an_embedder_takes_its_num_ctx(folder):
    path = resolve(DEFAULT_EMBEDDER)
    pulled(folder, "library/all-minilm/latest", model=path, params={"num_ctx": 16})
    embedder = stoker.Embedder("all-minilm", threads=1, progress=False)
    assert embedder.context == 16
    assert np.array_equal(
        embedder.embed(["Hi"]), stoker.Embedder(path, threads=1, progress=False).embed(["Hi"])
    )


def test_the_server_serves_it_by_its_name(folder):
    parameters = {"num_predict": 8, "seed": 5, "temperature": 2}
    pulled(folder, "library/tiny/latest", model=BLOB, template=TEMPLATE, system="S", params=parameters)
    with serving("-m", "tiny", "-t", "1") as server:
        answer = server.openai().chat.completions.create(model="tiny:latest", messages=QUESTION)
    expected = stoker.load("tiny:latest", 1, progress=False).respond(QUESTION)
    assert answer.choices[0].message.content == expected.text
    assert answer.usage.total_tokens == expected.usage.total_tokens


def test_run_takes_the_name_first_and_leaves_the_folder_as_it_is(folder, home, smollm_q8):
    def state():
        return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in folder.rglob("*")}

    system = "You are Mario. Your name is Mario."
    pulled(folder, "library/mario/latest", model=smollm_q8, system=system, params={"temperature": 0})
    before, asked = state(), ["What is your name?", "-n", "12", "-t", "1"]
    result = command("run", "mario", *asked)
    assert "Mario" in result.stdout
    assert result.stdout == command("run", "-m", smollm_q8, *asked, "--system", system, "--temp", "0").stdout
    assert state() == before
    assert not list(home.rglob("*.gguf"))
