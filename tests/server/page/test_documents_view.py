"""Adding and asking documents, in Chromium against a real server."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

NAME = "50% &lt; #1.md"
TEXT = "# Notes 🐼\n\nFrance lies in Europe. The capital of France is Paris. Its money is the euro.\n"
QUESTION = "What is the capital of France?"


def drop(page, path):
    mouse = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        mouse.send("Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 200, "data": data})


def test_documents_are_added_asked_and_removed(visit, site, tmp_path, chromium_only):
    tab = visit(site, refusals=True)
    tab.page.on("dialog", lambda dialog: dialog.accept())
    (tmp_path / "inner").mkdir()
    for name in (f"inner/{NAME}", ".hidden.md", "~$open.docx"):
        (tmp_path / name).write_text(TEXT, "utf-8")
    drop(tab.page, tmp_path)
    listed = tab.page.locator("#document-list li")
    expect(listed).to_have_text([f"{NAME}1 passage"])
    with tab.page.expect_file_chooser() as chooser:
        tab.page.get_by_role("button", name="Add documents").click()
    files = {"cut.pdf": b"%PDF-1.7 and no more", "bees.txt": b"Bees make honey from nectar."}
    chooser.value.set_files([{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()])
    expect(listed).to_have_count(2)
    cause = site.http.put("/v1/documents/cut.pdf", content=files["cut.pdf"]).json()["error"]["message"]
    expect(tab.page.locator("#reports .notice")).to_have_text([f"cut.pdf was not added{cause}"])

    cited = site.http.post("/v1/ask", json={"question": QUESTION}).json()["citations"][-1]
    tab.say(QUESTION)
    tab.wait()
    tab.page.reload()
    tab.button(f"Citation {cited['number']}").first.click()
    source = tab.last.locator(".source[open]")
    expect(source.locator("mark")).to_have_text(cited["quote"])
    expect(source.locator(".place")).to_have_text(f"{NAME}line {cited['lines'][0]} · Notes 🐼")
    expect(source).not_to_contain_text(".documents")
    with tab.page.expect_download() as download:
        tab.button("Open the file").click()
    assert (download.value.suggested_filename, download.value.path().read_text("utf-8")) == (NAME, TEXT)
    tab.say("And its money?")
    tab.wait()
    assert [each["question"] for each in tab.sent()[-1]["history"]] == [QUESTION]

    for name in (NAME, "bees.txt"):
        tab.button(f"Remove {name}").click()
        expect(listed.filter(has_text=name)).to_have_count(0)
    assert site.http.get("/v1/documents").json() == {"documents": []}


def test_a_citations_offsets_are_code_points_and_its_text_stays_text(visit, site):
    text, quote = "🐼𠮷 <i>before</i> <b>the 🐼 quote</b> after", "<b>the 🐼 quote</b>"
    place = {"source": "C:\\notes\\a.pdf", "page": 3, "lines": None, "heading": "<u>One</u>"}
    span = {"start": text.index(quote), "end": text.index(" after")}
    citation = {"number": 1, "passage": {"text": text}} | span | place
    done = {"type": "done", "warnings": ["a.pdf has changed."], "declined": False}
    tab = visit(site, "/#documents")
    listed = {"name": "a.pdf", "source": "a.pdf", "passages": 1, "warnings": []}
    tab.page.route("**/v1/documents", lambda route: route.fulfill(json={"documents": [listed]}))
    tab.answer_with("/ask", done | {"answer": "So [1], not [2] or `x[1]`.", "citations": [citation]})
    tab.say("Why?")
    expect(tab.last.locator(".markdown button")).to_have_count(1)
    expect(tab.last.locator("mark")).to_be_hidden()
    assert min(tab.button("Citation 1").bounding_box()[side] for side in ("width", "height")) >= 24
    tab.button("Citation 1").press("Enter")
    expect(tab.last.locator("mark")).to_have_text(quote)
    expect(tab.last.locator("mark")).to_be_in_viewport()
    expect(tab.last.locator("blockquote")).to_have_text(text)
    expect(tab.last.locator(".place")).to_have_text("a.pdfpage 3 · <u>One</u>")
    expect(tab.last.locator(".notice")).to_contain_text("a.pdf has changed.")
    tab.page.route("**/page/files", lambda route: route.fulfill(json={"address": "health"}))
    with tab.page.context.expect_page() as opened:
        tab.button("Open the file").click()
    opened.value.wait_for_url("**/health#page=3")
    opened.value.close()
    nearest = {"type": "passages", "passages": [place | {"text": "Close, but no."}]}
    tab.answer_with("/ask", nearest, done | {"answer": "None.", "citations": [], "declined": True})
    tab.say("How?")
    expect(tab.last).to_contain_text("The documents do not hold the answer.")
    expect(tab.last.locator(".sources")).to_contain_text("These passages came closest")


def pick(tab, files):
    chosen = [{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()]
    tab.page.locator("#picker").set_input_files(chosen)


@pytest.fixture
def shelf(site):
    yield site
    for each in site.http.get("/v1/documents").json()["documents"]:
        site.http.delete(f"/v1/documents/{each['name']}")


def test_a_reload_warns_of_uploads_and_one_question_covers_all_files(visit, shelf):
    files = {f"{number}.txt": b"Note number %d." % number for number in range(3)}
    tab = visit(shelf, "/#documents")
    held, warned = [], []
    tab.page.route("**/documents/1.txt", lambda route: held.append(route), times=1)
    tab.page.on("dialog", lambda dialog: (warned.append(dialog.type), dialog.dismiss()))
    tab.page.locator("#asking textarea").click()  # a browser warns only those who have touched the page
    with tab.page.expect_request("**/documents/1.txt"):
        pick(tab, files)
    with tab.page.expect_event("dialog"):
        tab.page.evaluate("setTimeout(() => location.reload())")
    held[0].continue_()
    outcome = tab.page.locator("#reports .outcome")
    expect(outcome).to_have_text("Added 3 documents.")
    assert warned == ["beforeunload"]
    for choice, more, told in (
        ("Skip all", {"new.txt": b"A new one."}, "Added 1 document. Skipped 3 files."),
        ("Replace all", {}, "Replaced 3 documents."),
    ):
        pick(tab, files | more)
        tab.button(choice).click()
        expect(outcome).to_have_text(told)


def test_a_phones_summary_counts_failures_and_causes_are_chinese(visit, shelf):
    tab = visit(shelf, "/#documents", refusals=True, locale="zh-CN", viewport={"width": 360, "height": 640})
    tab.say("有什么？")
    expect(tab.last.locator(".notice")).to_contain_text("文档库中还没有文档请先添加文档")
    too_large = {"error": {"message": "The body is larger than the limit of 268,435,456 bytes."}}
    tab.page.route("**/huge.txt", lambda route: route.fulfill(status=413, json=too_large))
    text = "仓库每周三盘点，盘点期间暂停收货和发货。".encode("gbk") * 3
    pick(tab, {"好.txt": text, "cut.pdf": b"%PDF-1.7 and no more", "a.exe": b"MZ", "huge.txt": b"."})
    outcome = tab.page.locator("#reports .outcome")
    expect(outcome).to_have_text("已添加 1 个文档。 3 个文件未能添加。")
    expect(outcome).to_be_in_viewport()
    expect(tab.page.locator("#reports .bad p")).to_have_text(
        [
            "cut.pdf 已损坏（文件不完整，或结构已损坏）。请重新获取。",
            "文档库不支持 a.exe 这种类型的文件。",
            "服务器最多接受 268 MB。请拆分，或用 stoker index 添加此文件。",
        ]
    )
    expect(tab.page.locator("#shelf")).not_to_contain_text(".documents")


def test_only_a_cited_file_is_given_and_only_a_pdf_or_picture_is_shown(shelf, tmp_path):
    page = b"<html><p>Bees make honey.</p><script>alert(1)</script>"
    source = shelf.http.put("/v1/documents/a.html", content=page).json()["source"]
    address = shelf.http.post("/page/files", json={"source": source}).json()["address"]
    given = shelf.http.get(f"/{address}")
    assert (given.content, given.headers["Content-Type"]) == (page, "application/octet-stream")
    assert given.headers["Content-Disposition"].startswith("attachment")
    (other := tmp_path / "other.txt").write_text("Not indexed.")
    assert shelf.http.post("/page/files", json={"source": str(other)}).status_code == 404
    assert shelf.http.get("/page/files/guessed/a.html").status_code == 404
    Path(source).write_bytes(page.replace(b"honey", b"money"))
    assert "has changed" in shelf.http.get(f"/{address}").json()["error"]["message"]
