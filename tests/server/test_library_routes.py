import json
import sys
from pathlib import Path

import pytest
from support.servers import serving

RULES = "# Rules\n\nThe reading room opens at nine.\nA late book costs 40 cents a day.\n"
QUESTION = "How much does a late book cost a day?"


@pytest.fixture(scope="module")
def http(tmp_path_factory, smollm_q8):
    library = tmp_path_factory.mktemp("served") / "notes.db"
    with serving("-m", smollm_q8, "-c", 1024, "--library", library) as server:
        assert server.http.put("/v1/documents/规则.md", content=RULES.encode()).json()["name"] == "规则.md"
        yield server.http


def sources(http, query):
    return [result["source"] for result in http.post("/v1/search", json={"query": query}).json()["results"]]


def test_a_stream_adds_up_to_the_whole_answer_whose_citation_stands_in_the_upload(http):
    whole = http.post("/v1/ask", json={"question": QUESTION, "seed": 1}).json()
    (citation,) = whole["citations"]
    assert "40" in whole["answer"]
    assert "[1]" in whole["answer"]
    assert (citation["quote"], citation["lines"]) == ("A late book costs 40 cents a day.", [4, 4])
    assert citation["passage"]["text"][citation["start"] : citation["end"]] == citation["quote"]

    stream = http.post("/v1/ask", json={"question": QUESTION, "seed": 1, "stream": True}).text
    first, *events, last = (json.loads(event.removeprefix("data: ")) for event in stream.split("\n\n")[:-1])
    assert first == {"type": "passages", "passages": whole["passages"]}
    assert "".join(event["text"] for event in events if event["type"] == "text") == whole["answer"]
    assert [event["citation"] for event in events if event["type"] == "citation"] == [citation]
    assert last | {"usage": None} == whole | {"type": "done", "usage": None}


def test_a_history_is_taken_and_the_question_comes_back(http):
    history = [{"question": "When does the reading room open?", "answer": "At nine. [1]"}]
    result = http.post("/v1/ask", json={"question": QUESTION, "history": history}).json()
    assert (result["question"], "40" in result["answer"]) == (QUESTION, True)
    assert http.post("/v1/ask", json={"question": QUESTION, "history": ["At nine."]}).status_code == 400


def test_an_unrelated_question_is_declined(http):
    result = http.post("/v1/ask", json={"question": "Who won the football cup?"}).json()
    assert (result["declined"], result["citations"]) == (True, [])


def test_a_document_is_put_kept_through_a_bad_replacement_and_deleted(http):
    put = http.put("/v1/documents/ferry.txt", content="The ferry takes 40 cars.".encode("utf-16")).json()
    assert put in http.get("/v1/documents").json()["documents"]
    refusal = http.put("/v1/documents/ferry.txt", content=b"")
    assert refusal.status_code == 400
    assert refusal.json()["error"]["message"].startswith("ferry.txt")
    assert sources(http, "ferry")[0] == put["source"]
    assert [http.delete("/v1/documents/ferry.txt").status_code for _ in range(2)] == [200, 404]
    assert put["source"] not in sources(http, "ferry")


@pytest.mark.parametrize(
    ("name", "status"),
    [("..%5Cup.txt", 400), (".hidden.txt", 400), ("nul.txt", 400), ("n" * 300 + ".txt", 400), ("a.raw", 415)],
)
def test_a_name_is_a_plain_one_of_a_known_type(http, name, status):
    assert http.put(f"/v1/documents/{name}", content=b"Some words.").status_code == status


def test_names_that_are_not_utf8_do_not_become_one(http):
    assert http.put("/v1/documents/M%EF%BF%BDller.txt", content=b"Mine.").status_code == 200
    for name in ("M%FCller.txt", "M%F6ller.txt"):
        for refusal in (
            http.put(f"/v1/documents/{name}", content=b"His."),
            http.delete(f"/v1/documents/{name}"),
        ):
            assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "name")
    assert http.delete("/v1/documents/M%EF%BF%BDller.txt").status_code == 200


def test_a_search_says_that_a_file_has_changed(http):
    source = http.put("/v1/documents/barge.txt", content=b"The barge takes 9 tons.").json()["source"]
    Path(source).write_text("The barge has sunk.")
    response = http.post("/v1/search", json={"query": "barge"})
    assert "9 tons" not in response.text
    assert "barge.txt has changed" in response.headers["Stoker-Warning"]
    http.delete("/v1/documents/barge.txt").raise_for_status()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows keeps a file that is open")
def test_a_library_that_is_deleted_under_the_server_takes_nothing(tmp_path, smollm_q8):
    with serving("-m", smollm_q8, "-c", 256, "--library", tmp_path / "notes.db") as server:
        (tmp_path / "notes.db").unlink()
        response = server.http.put("/v1/documents/a.txt", content=b"Some words.")
    assert (response.status_code, response.json()["error"]["code"]) == (503, "library_lost")
    assert not (tmp_path / "notes.db.documents").exists()


@pytest.mark.parametrize(
    ("field", "value"), [("question", " "), ("k", 0), ("temperature", -1), ("grammar", "root ::= [a]")]
)
def test_a_bad_field_is_named(http, field, value):
    response = http.post("/v1/ask", json={"question": QUESTION, field: value})
    assert (response.status_code, response.json()["error"]["param"]) == (400, field)


def test_a_server_with_no_library_says_how_to_get_one(server):
    response = server.http.post("/v1/search", json={"query": "ferry"})
    assert response.status_code == 404
    assert "--library" in response.json()["error"]["message"]
