"""`stoker batch` in one process, held to the server's answers and to the types of OpenAI's package."""

import hashlib
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from families import tiny
from families.cases import CONFIGS
from openai.types import Completion, CreateEmbeddingResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from support.batch_cases import completion, count_lines, midway, mixed, records, request, write_lines
from support.paths import TESTS
from support.processes import python, stoker
from support.rewriting import rewrite
from support.servers import serving

from stoker import InputError, StokerError
from stoker.batch.job import in_this_process, run_job
from stoker.batch.output import open_output
from stoker.batch.records import Answerer
from stoker.devices.cpu.jit.memory import allocate
from stoker.measure.synthetic import write_model
from stoker.server.config import Config
from stoker.sources.converted import conversions

GOLDEN = TESTS / "golden" / "batch"


def run(source, output, model, seed=0, note=lambda text: None, **settings):
    config = Config(models=[{"source": str(model), "name": "tiny"}], default_models=False, **settings)
    return run_job(source, output, config, seed, in_this_process, note)


@pytest.fixture(scope="module")
def finished(tmp_path_factory, generated):
    folder = tmp_path_factory.mktemp("finished")
    write_lines(folder / "in.jsonl", [completion(0), "{", completion(2), completion(3), completion(4)])
    run(folder / "in.jsonl", folder / "out.jsonl", generated)
    return folder


@pytest.fixture
def job(finished, tmp_path):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    return tmp_path / "in.jsonl", tmp_path / "out.jsonl"


def without(body, *names):
    if isinstance(body, dict):
        return {name: without(value, *names) for name, value in body.items() if name not in names}
    return [without(each, *names) for each in body] if isinstance(body, list) else body


def test_records_hold_the_servers_answers(smollm_q8, encoders, tmp_path):
    question, ranked = [{"role": "user", "content": "Name a colour."}], ["Bread.", "A stoker feeds the fire."]
    lines = [
        request("chat", "/v1/chat/completions", model="gpt-4o-mini", messages=question, max_tokens=4, seed=1),
        request("text", "/v1/completions", prompt="The sky is", max_tokens=3, n=2, logprobs=2, seed=2),
        request("items", "/v1/responses", input="Name a colour.", max_output_tokens=3, temperature=0),
        request("vectors", "/v1/embeddings", input=["仓库", "long " * 300]),
        request("jina", "/v1/rerank", query="Who feeds it?", documents=ranked),
        request("cohere", "/v2/rerank", query="Who feeds it?", documents=ranked, top_n=1),
        request("hot", "/v1/chat/completions", messages=question, temperature=3),
        request("long", "/v1/completions", prompt="word " * 600),
        request("absent", "/v1/embeddings", model="other", input="a"),
        request("empty", "/v1/rerank", query="a", documents=[]),
        request("unseeded", "/v1/completions", prompt="I like", max_tokens=4, temperature=2),
    ]
    flags, output = ["-m", smollm_q8, "-c", 256, *encoders], tmp_path / "out.jsonl"
    done = stoker("batch", write_lines(tmp_path / "in.jsonl", lines), output, *flags, "--json")
    assert done.returncode == 0, done.stderr
    assert without(json.loads(done.stdout), "first_failure") == {"lines": 11, "resumed": 0, "failed": 4}
    assert "line 1: There is no model 'gpt-4o-mini' here" in done.stderr
    assert "line 4: 1 of 2 inputs did not fit" in done.stderr
    lines[-1]["body"]["seed"] = int(hashlib.sha256(b"unseeded").hexdigest()[:8], 16)
    passing = ("id", "created", "created_at", "timings", "cached_tokens", "store")  # a job stores nothing
    with serving(*flags) as server:
        for line, record in zip(lines, records(output), strict=True):
            answer = server.http.post(line["url"], json=line["body"])
            assert list(record) == ["id", "custom_id", "response", "error"]
            assert list(record["response"]) == ["status_code", "request_id", "body"]
            assert (record["custom_id"], record["error"]) == (line["custom_id"], None)
            assert record["response"]["status_code"] == answer.status_code
            assert without(record["response"]["body"], *passing) == without(answer.json(), *passing)
    shapes = (ChatCompletion, Completion, Response, CreateEmbeddingResponse)
    for shape, record in zip(shapes, records(output), strict=False):
        shape.model_validate(record["response"]["body"])


def test_a_killed_job_resumes_to_the_same_bytes(generated, tmp_path):
    source = write_lines(tmp_path / "in.jsonl", [completion(n, 1 if n < 3 else 24) for n in range(90)])
    whole, output = tmp_path / "whole.jsonl", tmp_path / "out.jsonl"
    run(source, whole, generated, threads=2)
    flags = ["-m", generated, "-a", "tiny", "-t", 1, "-b", 32]
    config = tmp_path / "only.toml"
    config.write_text("default_models = false")
    with midway(source, output, *flags, "--config", config) as process:
        if sys.platform != "win32":
            process.send_signal(signal.SIGSTOP)
        with pytest.raises(InputError, match="Another job is writing"):
            run(source, output, generated)
    assert 0 < (kept := count_lines(output)) < 90
    assert run(source, output, generated).resumed == kept
    assert output.read_bytes() == whole.read_bytes()


def test_an_output_has_one_writer_and_any_reader(tmp_path):
    path = tmp_path / "结果.jsonl"
    with open_output(path) as output:
        output.append(b"{}\n")
        with pytest.raises(InputError, match="Another job is writing"), open_output(path):
            pass
        assert path.read_bytes() == b"{}\n"
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(InputError, match="there is no folder"), open_output(tmp_path / "typo" / "out"):
        pass


@pytest.mark.skipif(sys.platform == "win32", reason="Windows keeps a file that is open")
def test_an_output_that_is_removed_meanwhile_is_an_error(tmp_path):
    with pytest.raises(InputError, match="was removed"), open_output(tmp_path / "out.jsonl") as output:
        output.path.unlink()


@pytest.mark.parametrize(("cut", "tail", "kept"), [(0, b"", 5), (1, b"", 4), (40, b"\0" * 99 + b"}\n", 4)])
def test_a_torn_end_is_written_again(job, generated, cut, tail, kept):
    source, output = job
    whole = output.read_bytes()
    output.write_bytes(whole[: len(whole) - cut] + tail)
    summary = run(source, output, generated)
    assert (summary.resumed, summary.failed, output.read_bytes()) == (kept, 1, whole)


def test_another_job_never_touches_the_output(job, generated, tmp_path):
    source, output = job
    lines = output.read_bytes().splitlines(keepends=True)

    def refused(message, content, *arguments, **settings):
        output.write_bytes(content)
        with pytest.raises(InputError, match=message):
            run(*(arguments or (source, output, generated)), **settings)
        assert output.read_bytes() == content

    torn = lines[0] + lines[1][:9]
    write_model(tmp_path / "other.gguf", types=["Q8_0"])
    refused("other models", torn, source, output, tmp_path / "other.gguf")
    refused("other models, or other settings", torn, chat={"kv_type": "Q8_0"})
    refused("another --seed", torn, seed=1)
    refused("another input", torn, write_lines(tmp_path / "b.jsonl", [completion(0)]), output, generated)
    refused("Line 2 .* is not what this job wrote", lines[0] + lines[2])
    refused("Line 6 .* is not what this job wrote", b"".join(lines) + b"my notes")
    refused("Line 1 .* is not what this job wrote", b"my notes")
    refused("exists, and no job", torn, source, source, generated)
    Path(f"{output}.job").write_text("mine")
    refused("is not a job's file", b"")
    Path(f"{output}.job").unlink()
    refused("exists, and no job", torn)


def may_differ(notes):
    return any("bits may differ" in note for note in notes)


def edit_job(output, edit):
    path = Path(f"{output}.job")
    content = json.loads(path.read_bytes())
    edit(content["job"])
    path.write_text(json.dumps(content))


def keep_first_line(output):
    output.write_bytes(output.read_bytes().splitlines(keepends=True)[0])


def other_options(job):
    job["limits"] = {"gone": 1, "choices": 7, "nesting": job["limits"]["nesting"]}
    job["models"][0]["gone"] = True
    job["models"].insert(0, {"name": "an earlier default", "kind": "rerank", "aliases": []})


@pytest.mark.parametrize("edit", [len, other_options])
def test_a_job_of_version_1_resumes_and_says_that_the_bits_may_differ(tmp_path, generated, edit):
    shutil.copytree(GOLDEN, tmp_path, dirs_exist_ok=True)
    source, output, notes = tmp_path / "in.jsonl", tmp_path / "version-1.jsonl", []
    edit_job(output, edit)
    with pytest.raises(InputError, match="other limits"):
        run(source, output, generated, limits={"nesting": 9})
    assert run(source, output, generated, note=notes.append).resumed == 1
    assert [record["custom_id"] for record in records(output)] == ["a", "b"]
    assert output.read_bytes().startswith((GOLDEN / output.name).read_bytes())
    assert may_differ(notes)


def test_a_template_writes_the_day_that_the_job_began(generated, tmp_path):
    dated = {"tokenizer.chat_template": "{{ strftime_now('%B') }} {{ messages[-1].content }}"}
    model, output = rewrite(generated, tmp_path / "dated.gguf", metadata=dated), tmp_path / "out.jsonl"
    asked = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    source = write_lines(tmp_path / "in.jsonl", [request(id, "/v1/chat/completions", **asked) for id in "ab"])
    run(source, output, model)
    assert json.loads(Path(f"{output}.job").read_text())["job"]["day"]
    counts = []
    for day in ("2020-05-01", "2020-09-01"):
        keep_first_line(output)
        edit_job(output, lambda job, day=day: job.update(day=day))
        run(source, output, model)
        counts.append(records(output)[1]["response"]["body"]["usage"]["prompt_tokens"])
    assert counts[1] - counts[0] == len("September") - len("May")  # its tokens are bytes


def test_only_another_release_is_said_to_change_the_bits(job, generated, tmp_path, monkeypatch):
    source, output = job
    whole, notes = output.read_bytes(), []
    keep_first_line(output)
    run(source, output, generated, note=notes.append, chat={"kv_type": "f16"})
    assert not may_differ(notes)
    keep_first_line(output)
    monkeypatch.setattr("stoker.batch.job.__version__", "9.0")
    write_model(tmp_path / "other.gguf", types=["Q8_0"])
    with pytest.raises(InputError, match="other models"):
        run(source, output, tmp_path / "other.gguf")
    run(source, output, generated, note=notes.append)
    assert (may_differ(notes), output.read_bytes()) == (True, whole)


@pytest.mark.parametrize("knows_origin", [True, False])
def test_a_model_that_is_converted_anew_is_still_the_same(tmp_path, monkeypatch, knows_origin):
    monkeypatch.setenv("STOKER_HOME", str(tmp_path / "home"))
    folder = tiny.write_checkpoint(tmp_path / "model", CONFIGS["qwen2"], tiny.recorded("qwen2")["shapes"])
    source = write_lines(tmp_path / "in.jsonl", [completion(0, 1), completion(1, 1)])
    output, notes = tmp_path / "out.jsonl", []
    run(source, output, folder)
    keep_first_line(output)
    edit_job(output, lambda job: job["models"][0].update(sha256="of the earlier conversion"))
    if not knows_origin:
        edit_job(output, lambda job: job["models"][0].pop("origin"))
    with pytest.raises(InputError, match="other models"):
        run(source, output, folder)
    monkeypatch.setattr(conversions, "CONVERTER_VERSION", conversions.CONVERTER_VERSION + 1)
    if knows_origin:
        tuned = shutil.copytree(folder, tmp_path / "tuned") / "model.safetensors"
        tuned.write_bytes(tuned.read_bytes()[:-4] + bytes(4))
        with pytest.raises(InputError, match="other models"):
            run(source, output, tuned.parent)
    assert run(source, output, folder, note=notes.append).resumed == 1
    assert (count_lines(output), may_differ(notes)) == (2, True)


@pytest.mark.parametrize(
    "body",
    [
        {"prompt": [5] * 65, "max_tokens": 1},
        {"prompt": [5] * 64, "max_tokens": 1},
        {"prompt": [5] * 60, "max_tokens": 9, "min_tokens": 9},
        {"prompt": [5] * 60, "max_tokens": 9, "logit_bias": {"100": 100}},
        {"prompt": [5] * 65, "max_tokens": 0, "echo": True, "logprobs": 1},
    ],
)
def test_too_little_memory_stops_a_job_and_changes_no_byte(generated, tmp_path, monkeypatch, body):
    fits = request("fits", "/v1/completions", prompt=[5] * 9, max_tokens=4)
    never = request("never", "/v1/completions", prompt=[5] * 9999)
    source = write_lines(tmp_path / "in.jsonl", [fits, never, request("long", "/v1/completions", **body)])
    whole, output = tmp_path / "whole.jsonl", tmp_path / "out.jsonl"
    assert run(source, whole, generated).failed == 1
    with monkeypatch.context() as patch:
        patch.setattr("stoker.api.formats.gguf.writers.state_budget", lambda name, needs, **more: needs.state)
        patch.setattr("stoker.engine.cache.commons.weights_held", int)
        with pytest.raises(StokerError, match="Line 3 needs more memory"):
            run(source, output, generated)
    assert run(source, output, generated).resumed == 2
    assert output.read_bytes() == whole.read_bytes()


def test_a_failed_allocation_is_no_record(job, generated, monkeypatch):
    source, output = job
    keep_first_line(output)
    monkeypatch.setattr(Answerer, "_answer", lambda *given: allocate((1 << 62,), np.uint8))
    with pytest.raises(StokerError, match="Line 3 needs more memory"):
        run(source, output, generated)
    assert count_lines(output) == 2


def test_each_bad_line_gets_its_record(generated, tmp_path):
    good = completion(0, 1)
    cases = [
        (good, "job-0", None),
        (good, "job-0", "duplicate_custom_id"),
        ('{"custom_id": "cut", "url": "/v1', "cut", "invalid_json"),
        ("[1, 2]", None, "invalid_json"),
        (good | {"custom_id": 7}, None, "invalid_request"),
        (good | {"custom_id": "get", "method": "GET"}, "get", "invalid_request"),
        (good | {"custom_id": "url", "url": ["/admin"]}, "url", "invalid_url"),
        (good | {"custom_id": "more", "model": "x"}, "more", "invalid_request"),
        (good | {"custom_id": "nan", "body": {"temperature": float("nan")}}, "nan", "invalid_json"),
        (good | {"custom_id": "big", "body": {"prompt": "a" * 9000}}, "big", "body_too_large"),
        (json.dumps(good | {"custom_id": "\ud800"}), None, "invalid_json"),
        (good | {"custom_id": "gbk", "body": {"prompt": "GBK"}}, "gbk", "invalid_json"),
        (request("stream", "/v1/completions", prompt="a", stream=True), "stream", None),
        (completion(1, 1), "job-1", None),
    ]
    source = write_lines(tmp_path / "in.jsonl", [line for line, _, _ in cases])
    source.write_bytes(source.read_bytes().replace(b"GBK", "仓库".encode("gbk")))
    summary = run(source, tmp_path / "out.jsonl", generated, limits={"body_bytes": 4000})
    written = records(tmp_path / "out.jsonl")
    assert [(r["custom_id"], r["error"] and r["error"]["code"]) for r in written] == [c[1:] for c in cases]
    assert [r["response"]["status_code"] for r in written if r["response"]] == [200, 400, 200]
    assert all(
        r["error"]["message"].startswith(f"Line {n}: ") for n, r in enumerate(written, 1) if r["error"]
    )
    assert (summary.failed, summary.first_failure) == (12, "Line 2: Line 1 has the same custom_id.")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_from_windows_gives_the_same_bytes(job, generated, tmp_path, encoding):
    source, output = job
    saved = tmp_path / "saved.jsonl"
    saved.write_bytes((source.read_text().replace("\n", " \r\n") + "\r\n\r\n").encode(encoding))
    run(saved, tmp_path / "again.jsonl", generated)
    assert (tmp_path / "again.jsonl").read_bytes() == output.read_bytes()


def test_an_input_that_changes_stops_the_job(job, generated, tmp_path):
    def meddling(work):
        os.utime(work.source.path, (1, 1))
        yield from in_this_process(work)

    config = Config(models=[{"source": str(generated)}])
    with pytest.raises(InputError, match="changed while the job was reading it"):
        run_job(job[0], tmp_path / "new.jsonl", config, 0, meddling, print)
    assert not list(tmp_path.glob("new*"))


def test_one_process_needs_no_ray(small_models, tmp_path):
    program = """
        import sys
        sys.modules["ray"] = None
        from stoker.cli.main import main
        arguments, sys.stderr = sys.argv[1:], sys.stdout
        for more in (["--ray", "auto"], ["--ray", "local"], ["--replicas", "2"], []):
            sys.argv[1:] = arguments + more
            try:
                main()
            except SystemExit as exit:
                print("status", exit.code or 0)
    """
    source = write_lines(tmp_path / "in.jsonl", mixed(1))
    missing, local, alone, plain, _ = python(program, "batch", source, tmp_path / "o", *small_models).split(
        "status"
    )
    assert "pip install 'stoker[ray]'" in missing
    assert "--ray takes HOST:PORT" in local
    assert "--replicas needs --ray" in alone
    assert "1 answered, 0 failed" in plain
