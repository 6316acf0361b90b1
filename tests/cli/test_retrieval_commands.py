"""`stoker embed` and `stoker rerank`, and how they read their texts."""

import codecs
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from support.embedding_cases import DOCUMENTS, LONG_TEXTS, QUERY, TEXTS, recorded
from support.processes import STOKER, stoker

from stoker import Embedder, InputError, StokerWarning, progress
from stoker.cli.flags import reading
from stoker.cli.flags.entries import checked_words, entry_groups

EXPECTED = recorded("defaults")
PLAIN = "仓库 one\n\n  \ntwo\u2028halves 🐼\n"
RECORDS = '{"id": 7, "text": "仓库 one"}\n\n  \n{"_id": "b", "text": "two\u2028halves 🐼"}\n'
SAVINGS = {
    "clean": lambda text: text.encode(),
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr-unended": lambda text: text.replace("\n", "\r").rstrip().encode(),
    "spaces": lambda text: text.replace("\n", " \t\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "joined": lambda text: b"".join(line.encode("utf-8-sig") + b"\n" for line in text.split("\n")),
}


def entries(path, content, format=None, field=None):
    path.write_bytes(content)
    return [entry for group in entry_groups([], str(path), format, field, "") for entry in group]


def rows(done):
    return [json.loads(line) for line in done.stdout.split("\n") if line]


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("read_bytes", [1, 5, 1000])
def test_files_as_people_save_them(tmp_path, monkeypatch, saving, read_bytes):
    monkeypatch.setattr(reading, "_READ_BYTES", read_bytes)
    for text, ids in ((PLAIN, [{}, {}]), (RECORDS, [{"id": 7}, {"id": "b"}])):
        found = entries(tmp_path / "texts", SAVINGS[saving](text))
        assert [(entry.text, entry.labels, entry.error) for entry in found] == [
            ("仓库 one", {"line": 1} | ids[0], None),
            ("two\u2028halves 🐼", {"line": 4} | ids[1], None),
        ]


@pytest.mark.parametrize(
    ("line", "error"),
    [
        (b'{"text": "cut', "not valid JSON"),
        (b"[1]", "object or a string"),
        (b'{"body": "a"}', "no field 'text'. Choose another with --field; it has: body"),
        (b'{"text": null}', "should be a string"),
        (b'{"text": "\\ud800"}', "string of Unicode text"),
        (b'{"text": "a", "id": NaN}', "id is not valid"),
        ('{"text": "仓库仓库 caf'.encode() + b'\xe9"}', "Save the file as UTF-8"),
        (b"[" * 100_000, "not valid JSON"),
    ],
    ids=range(8),
)
def test_a_bad_line_spoils_no_other(tmp_path, line, error):
    first, bad, last = entries(tmp_path / "texts", b'{"text": "a"}\n' + line + b'\n"c"')
    assert (first.text, first.error, last.text, last.error) == ("a", None, "c", None)
    assert bad.labels == {"line": 2}
    assert error in bad.error


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", bytes(range(9)) * 40, "not plain text"),
        ("a.txt", b'[{"text": "a"}]', "one JSON document"),
        ("a.json", b'[\n  "a",\n  "b"\n]', "one JSON document"),
        ("a.csv", b"id,text\n1,a\n", "is a table"),
    ],
)
def test_other_kinds_of_file_are_refused(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        entries(tmp_path / name, content)


@pytest.mark.parametrize("before", [0, 3, 20_000])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("仓库每周三盘点。", "gbk"),
        ("倉庫每週三盤點。", "big5"),
        ("The café costs £5.", "cp1252"),
        ("Mended.", "utf-16-le"),
    ],
)
def test_a_whole_text_and_its_lines_are_read_in_any_usual_encoding(tmp_path, text, encoding, before):
    lines = ["The lamp is lit."] * before + [text, "The end."]
    with pytest.warns(StokerWarning, match="is not UTF-8"):
        found = entries(tmp_path / "a.txt", "\r\n".join(lines).encode(encoding))
    assert [entry.text for entry in found] == lines
    with pytest.warns(StokerWarning, match="is not UTF-8"):
        assert reading.read_text(str(tmp_path / "a.txt")).splitlines() == lines


@pytest.mark.parametrize(
    "text", ["\x1b[31mred\x1b[0m\n" * 9, "a\n" * 65_535 + "b熊\n"], ids=["colours", "cut"]
)
def test_utf8_is_never_taken_for_anything_else(tmp_path, text):
    assert [entry.text for entry in entries(tmp_path / "a.txt", text.encode())] == text.split()
    assert reading.read_text(str(tmp_path / "a.txt")) == text


@pytest.mark.parametrize("end", ["", "\n", "\nb\n"])
@pytest.mark.parametrize("unit", ["abc", "熊"])
def test_the_limit_on_a_line_is_exact_and_in_bytes(tmp_path, monkeypatch, unit, end):
    monkeypatch.setattr(reading, "MAX_BYTES", 3000)
    monkeypatch.setattr(reading, "_READ_BYTES", 128)
    assert entries(tmp_path / "a.txt", f"a\n{unit * 1000}{end}".encode())[1].text == unit * 1000
    with pytest.raises(InputError, match="has a line longer"):
        entries(tmp_path / "a.txt", f"a\n{unit * 1000}!{end}".encode())


def test_a_line_past_the_limit_is_refused_without_being_put_together(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 8 << 20)
    (path := tmp_path / "a.txt").write_bytes(b"a" * (9 << 20))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="has a line longer than 8 MiB"):
            list(reading.line_groups(str(path)))
        assert tracemalloc.get_traced_memory()[1] < 10 << 20  # each joining is a second copy
    finally:
        tracemalloc.stop()


def test_the_format_and_the_field_can_be_chosen(tmp_path):
    assert entries(tmp_path / "a.jsonl", b'{"q": "a"}', "lines")[0].text == '{"q": "a"}'
    assert entries(tmp_path / "a.txt", b'{"q": "a"}', field="q")[0].text == "a"


def test_lines_that_may_be_json_strings_are_remarked_on(tmp_path, capsys):
    strings = b'\xef\xbb\xbf"\\u4ed3"\r\n\r\n"a \\"b\\""\r\n'
    assert entries(tmp_path / "a.txt", strings)[0].text == r'"\u4ed3"'
    assert capsys.readouterr().err.count("add --format jsonl") == 1
    assert [entry.text for entry in entries(tmp_path / "a.txt", strings, "jsonl")] == ["仓", 'a "b"']
    entries(tmp_path / "a.txt", strings, "lines")
    entries(tmp_path / "a.txt", b'"Coal"\n"More," he said, "now"\n')
    assert capsys.readouterr().err == ""


def test_the_name_of_a_file_or_a_model_is_not_taken_for_a_text():
    for word, flag in ((__file__, "-f"), ("intfloat/e5-small-v2", "-m")):
        with pytest.raises(InputError, match=f"put {flag} before it"):
            checked_words([word], [], model_is_named=False)
        assert checked_words([], [word], model_is_named=False) == [word]


def test_progress_is_counted_on_stderr(monkeypatch, capsys):
    clock = iter([0, 0.5, 2, 3, 20])
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": clock.__next__}))
    counter = progress.Counter("Embedded")
    for share in (0.25, 0.5, 0.75, None):
        counter.add(share)
    assert capsys.readouterr() == ("", "Embedded: 2 (50%), 1 a second\nEmbedded: 4, 0 a second\n")


def test_embed_answers_each_line_as_it_comes_and_goes_on_past_a_bad_one():
    lines = [json.dumps({"id": "a", "text": TEXTS[0]}), "{oops", json.dumps(LONG_TEXTS[1])]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*STOKER, "embed"], text=True, **pipes) as process:
        answers = []
        for line in lines:
            print(line, file=process.stdin, flush=True)
            answers.append(json.loads(process.stdout.readline()))
        rest, notes = process.communicate(timeout=60)
    vectors = np.array([answers[0].pop("embedding"), answers[2].pop("embedding")], np.float32)
    assert np.array_equal(vectors, Embedder().embed([TEXTS[0], LONG_TEXTS[1]], too_long="cut"))
    assert answers[0] == {"index": 0, "line": 1, "id": "a", "tokens": 9, "cut": 0}
    assert (answers[1]["line"], answers[2]) == (2, {"index": 2, "line": 3, "tokens": 256, "cut": 44})
    assert (process.returncode, rest) == (1, "")
    for note in (
        "Line 2: It is not valid JSON",
        "Warning: 1 of 2 texts",
        "Error: 1 of 3 texts have no result",
    ):
        assert notes.count(note) == 1


def test_rerank_prints_a_table_or_json():
    best = np.argsort(-EXPECTED["scores"][:5])[:2].tolist()
    heading, *table = stoker("rerank", QUERY, *DOCUMENTS[:5], "--top-k", 2).stdout.splitlines()
    assert heading.split() == ["rank", "score", "document"]
    assert [line.split(None, 2)[2] for line in table] == [DOCUMENTS[index] for index in best]

    lines = "".join(json.dumps({"id": -place, "text": text}) + "\n" for place, text in enumerate(DOCUMENTS))
    done = stoker("rerank", "-q", QUERY, "--json", "--too-long", "refuse", stdin=lines.encode())
    failed, *ranked = rows(done)
    assert (done.returncode, failed["id"]) == (1, -5)
    assert "but the context holds 512" in failed["error"]
    assert [row["index"] for row in ranked][:2] == best
    for row in ranked:
        assert (row["id"], row["document"]) == (-row["index"], DOCUMENTS[row["index"]])
        assert abs(row["score"] - EXPECTED["scores"][row["index"]]) < 0.15


def test_onnx_options_are_refused_for_other_models():
    done = stoker("embed", "a", "--optimization", "all")
    assert (done.returncode, done.stdout) == (1, "")
    assert "optimization can apply only to an ONNX model" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot look at a pipe without reading it")
def test_piped_texts_beside_typed_ones_are_not_passed_over_in_silence():
    assert "left unread" in stoker("rerank", "who", "feeds", stdin=b"The stoker does.\n").stderr
