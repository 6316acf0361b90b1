"""Adding and asking documents, in Chromium against a real server."""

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


def test_documents_are_added_asked_and_removed(visit, site, tmp_path):
    tab = visit(site, refusals=True)
    tab.page.on("dialog", lambda dialog: dialog.accept())
    (tmp_path / "inner").mkdir()
    for name in (f"inner/{NAME}", ".hidden.md"):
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
    tab.answer_with("/ask", done | {"answer": "So [1], not [2] or `x[1]`.", "citations": [citation]})
    tab.say("Why?")
    expect(tab.last.locator(".markdown button")).to_have_count(1)
    expect(tab.last.locator("mark")).to_be_hidden()
    tab.button("Citation 1").press("Enter")
    expect(tab.last.locator("mark")).to_have_text(quote)
    expect(tab.last.locator("mark")).to_be_in_viewport()
    expect(tab.last.locator("blockquote")).to_have_text(text)
    expect(tab.last.locator(".place")).to_have_text("a.pdfpage 3 · <u>One</u>")
    expect(tab.last.locator(".notice")).to_contain_text("a.pdf has changed.")
    tab.answer_with("/ask", done | {"answer": "None.", "citations": [], "declined": True})
    tab.say("How?")
    expect(tab.last).to_contain_text("The documents do not hold the answer.")
