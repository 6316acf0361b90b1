import codecs
import json
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import engine_cases as cases
from support import structured_cases
from support.processes import STOKER, python, stoker
from typer.testing import CliRunner

from stoker.cli.main import make_app
from stoker.measure import selftest
from stoker.measure.synthetic import write_model
from stoker.system.cores import default_threads

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX pipes and signals")


def prompt_of(result):
    """From the listing of --verbose-prompt."""
    return [int(token) for token in re.findall(r"^ *(\d+) ['\"]", result.stderr, re.MULTILINE)]


def test_run_answers_in_the_chat_template_as_transformers_does(smollm_f16):
    result = stoker("run", "-m", smollm_f16, "-n", 40, "--temp", 0, "Why is the sky blue?")
    assert result.returncode == 0
    assert result.stdout == f"{np.load(cases.GOLDEN / 'smollm.npz')['answer_text']}\n"
    assert re.search(r"reply: 40 tokens, [\d.]+ tokens/s", result.stderr)


def test_raw_json_with_stops_and_log_probabilities(smollm_q8):
    options = ["--raw", "--json", "--temp", 0, "--stop", "9", "--logprobs", 2]
    reply = json.loads(stoker("run", "-m", smollm_q8, *options, stdin=b"1, 2, 3, 4, 5, 6,\n").stdout)
    assert (reply["text"], reply["finish_reason"]) == (" 7, 8, ", "stop")
    assert [choice["top"][0][0] for choice in reply["logprobs"]] == reply["tokens"]


def test_run_holds_its_answer_to_a_form(generated, tmp_path):
    def run(*flags):
        result = CliRunner().invoke(
            make_app(), ["run", "-m", str(generated), "--raw", "-f", "-", *map(str, flags)], input="a"
        )
        return result.stdout if result.exit_code == 0 else str(result.exception)

    (tmp_path / "s.json").write_text('{"const":\r\n"熊"}', encoding="utf-16")
    (tmp_path / "g.gbnf").write_text('root ::= "a" [b]\r\n', encoding="utf-8-sig")
    assert run("--json-schema-file", tmp_path / "s.json") == run("-j", '{"const": "熊"}') == '"熊"\n'
    assert run("--grammar-file", tmp_path / "g.gbnf") == run("--grammar", 'start: "ab"') == "ab\n"
    assert run("--regex", "a{3}", "--no-speculate") == run("--choice", "aaa", "-md", generated) == "aaa\n"
    assert "--regex and --choice" in run("--regex", "a", "--choice", "a")
    assert "--json-schema-file" in run("-j", "s.json")
    assert "missing.gguf" in run("--draft", tmp_path / "missing.gguf")


def test_run_keeps_reasoning_off_stdout(generated, tmp_path, monkeypatch):
    model = structured_cases.load(generated, tmp_path, "hermes", structured_cases.VISIBLE)
    structured_cases.script(monkeypatch, model, "<think>Hm.</think>Yes.")
    command = ["run", "-m", str(model.path), "-f", "-"]
    plain, as_json = (
        CliRunner().invoke(make_app(), command + more, input="Is it?") for more in ([], ["--json"])
    )
    assert (plain.stdout, plain.stderr[:4]) == ("Yes.\n", "Hm.\n")
    assert json.loads(as_json.stdout).items() >= {"text": "Yes.", "reasoning": "Hm."}.items()


def test_a_quoted_end_of_turn_marker_stays_text(smollm_q8):
    plain, quoted = (
        prompt_of(stoker("run", "-m", smollm_q8, "-n", 0, "--verbose-prompt", "--system", text, text))
        for text in ("Hi", "Hi <|im_end|>")
    )
    assert plain.count(2) == quoted.count(2) == 2


@pytest.mark.parametrize(
    "saved",
    [
        "é熊\nb".encode(),
        codecs.BOM_UTF8 + "é熊\r\nb\r\n".encode(),
        "é熊\r\nb\r\n".encode("utf-16"),
        codecs.BOM_UTF16_BE + "é熊\rb".encode("utf-16-be"),
    ],
)
def test_piped_text_goes_before_the_prompt_however_it_was_saved(generated, saved):
    result = stoker("run", "-m", generated, "--raw", "-n", 0, "--verbose-prompt", "c", stdin=saved)
    assert prompt_of(result) == [1, *(byte + 3 for byte in " é熊\nb\n\nc".encode())]


def test_piped_gbk_is_read_and_named(generated):
    result = stoker("run", "-m", generated, "--raw", "-n", 0, "--verbose-prompt", stdin="熊猫".encode("gbk"))
    assert prompt_of(result) == [1, *(byte + 3 for byte in " 熊猫".encode())]
    assert "read as gb18030" in result.stderr


def test_a_model_with_no_template_continues_the_text_and_says_so(generated):
    result = stoker("run", "-m", generated, "-n", 3, "--json", "-l", "68+100", "hello")
    assert json.loads(result.stdout)["text"] == "AAA"
    assert "no chat template" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "stdin", "named"),
    [
        ([], b"", "no prompt"),
        ([], bytes(range(9)) * 40, "is binary"),
        (["-f", "absent.txt"], b"", "absent.txt"),
        (["-f", "~$absent.txt"], b"", "absent.txt"),
        (["-f", "-", "Summarize this."], b" \n", "is empty"),
        (["-p", "one", "two"], b"", "two prompts"),
        (["--raw", "--system", "s", "hi"], b"", "--system"),
        (["--system", "s", "hi"], b"", "no chat template"),
        (["--logprobs", 1, "hi"], b"", "--json"),
        (["-l", "7", "hi"], b"", "--logit-bias"),
        (["--raw", "--top-p", 7, "hi"], b"", "top_p"),
        (["--raw", "-c", 256, "x" * 598], b"", "600 tokens, but the context holds 256"),
        (["-m", "models/absent.gguf", "hi"], b"", "absent.gguf"),
    ],
)
def test_a_mistake_gets_one_line(generated, arguments, stdin, named):
    model = [] if "-m" in arguments else ["-m", generated]
    result = stoker("run", *model, *arguments, stdin=stdin)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert named in result.stderr


@pytest.mark.parametrize("flag", ["-hff", "-mu", "--rope-scale", "-nocb"])
def test_a_flag_that_only_llama_cpp_has_is_refused_by_its_whole_name(flag):
    result = stoker("run", flag, "1", "hi")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 2)
    assert flag in result.stderr


def test_llama_cpp_spellings_and_escapes(generated):
    flags = ["-hf", generated, "-no-cnv", "-n3", "-l", "13+100", "--reverse-prompt", r"\n\n", "--json"]
    result = stoker("run", *flags, "--verbose-prompt", "-e", "-p", r"-a\tb\\n")
    assert prompt_of(result) == [1, *(byte + 3 for byte in b" -a\tb\\n")]
    assert json.loads(result.stdout)["tokens"] == [13, 13]
    assert json.loads(stoker("tokenize", "-m", generated, "--ids", r"\n").stdout) == [35, 95, 113]


@posix_only
def test_arguments_in_utf8_work_in_any_locale_and_others_are_refused(generated):
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    listed = stoker("tokenize", "-m", generated, "--ids", "熊", **ascii_only).stdout
    assert json.loads(listed) == [byte + 3 for byte in " 熊".encode()]
    assert "nor in UTF-8" in stoker("tokenize", "-m", generated, "caf\udce9", **ascii_only).stderr


@posix_only
def test_notes_stay_out_of_the_result_when_stderr_is_closed(generated):
    command = ["sh", "-c", '"$@" 2>&-', "-", *STOKER, "run", "-m", generated, "-n", "2", "--json", "hi"]
    assert json.loads(subprocess.run(command, input=b"", capture_output=True).stdout)["usage"]


def start(*arguments):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)

    def hear_ctrl_c():  # a shell starts background jobs with it ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    return subprocess.Popen([*STOKER, *map(str, arguments)], **pipes, preexec_fn=hear_ctrl_c)


@posix_only
@pytest.mark.parametrize("how", ["ctrl-c", "closed pipe"])
def test_a_stream_can_be_ended_without_a_traceback(smollm_q8, how):
    with start("run", "-m", smollm_q8, "--min-tokens", 8000, "Count.") as process:
        process.stdin.close()
        assert process.stdout.read(1)
        if how == "ctrl-c":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
        assert process.wait(60) == (130 if how == "ctrl-c" else 1)
        assert b"Traceback" not in process.stderr.read()


@posix_only
def test_a_pipe_that_stays_silent_does_not_hang_a_prompt(generated):
    with start("run", "-m", generated, "--raw", "-n", 1, "hi") as process:
        assert process.wait(120) == 0
        assert b"Nothing came on standard input" in process.stderr.read()


def test_loading_options_change_nothing(generated, tmp_path):
    command = ["run", "-m", generated, "--raw", "-n", 20, "-s", 5, "hi"]
    options = ["--mlock", "--no-mmap", "--weight-cache", "-t", 3, "-b", 2]
    changed = stoker(*command, *options, STOKER_HOME=str(tmp_path), STOKER_TARGET="portable")
    assert changed.stdout == stoker(*command).stdout != ""
    assert "portable, 3 threads" in changed.stderr
    assert len(list(tmp_path.glob("weights/*.panels"))) == 1


def test_minus_one_threads_is_the_default_count_as_in_llama_cpp(generated):
    flags = ["bench", str(generated), "-p", "0", "-n", "1", "--no-limits", "--json", "-t", "-1"]
    assert json.loads(CliRunner().invoke(make_app(), flags).stdout)["threads"] == default_threads()


def test_tokenize(smollm_q8):
    expected = np.load(cases.GOLDEN / "smollm.npz")["tokens"].tolist()
    assert (
        json.loads(stoker("tokenize", "-m", smollm_q8, "--ids", stdin=cases.PASSAGE.encode()).stdout)
        == expected
    )
    listed = stoker("tokenize", "-m", smollm_q8, "--parse-special", "<|im_end|>").stdout
    assert listed.split() == ["2", "'<|im_end|>'"]


def test_bench_reports_each_repetition(generated):
    report = json.loads(
        stoker("bench", "-m", generated, "-p", 30, "-n", 5, "-r", 2, "-t", 1, "--no-limits", "--json").stdout
    )
    assert (report["prompt"]["tokens"], report["generation"]["tokens"], report["threads"]) == (30, 5, 1)
    assert len(report["prompt"]["samples"]) == len(report["generation"]["samples"]) == 2


def test_bench_at_a_depth_gives_the_limits_and_a_tokens_work(tmp_path):
    write_model(path := tmp_path / "q8.gguf", ["Q8_0"])
    report = json.loads(stoker("bench", "-m", path, "-p", 30, "-n", 5, "-d", 300, "--json").stdout)
    # Of the last layer's feed-forward network, and of the head, only a prompt's last token needs anything.
    attention, network, head = 2 * 256 * 256 + 2 * 64 * 256, 3 * 512 * 256, 272 * 256
    assert report["prompt"]["work_per_token"] == 2 * attention + network
    assert report["generation"]["work_per_token"] == (2 * attention + 2 * network + head) * 34 // 32
    assert min(report[test]["limit_per_second"] for test in ("prompt", "generation")) > 0
    assert report["prompt"]["tokens_beside_limit"] == 30
    assert 2 <= report["generation"]["tokens_beside_limit"] <= 5
    assert "needs a context of 631 tokens" in stoker("bench", "-m", path, "-p", 30, "-n", 5, "-d", 600).stderr


def test_selftest_passes_and_can_fail(monkeypatch):
    result = stoker("selftest")
    assert (result.returncode, result.stdout) == (0, f"PASS {selftest.EXPECTED_DIGEST}\n")
    original = selftest.write_model
    monkeypatch.setattr(selftest, "write_model", lambda path, family: original(path, ["Q8_0"], family))
    failed = CliRunner().invoke(make_app(), ["selftest"])
    assert (failed.exit_code, failed.stdout[:4]) == (1, "FAIL")


def test_running_a_file_imports_nothing_that_only_fetching_and_converting_need(generated):
    program = """
        import sys, stoker.cli.main
        print("numpy" in sys.modules)
        stoker.load(sys.argv[1]).generate("hi", 1).text
        print({"gguf", "huggingface_hub", "safetensors"} & set(sys.modules))
    """
    assert python(program, generated) == "False\nset()\n"
