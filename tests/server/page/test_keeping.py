"""What the browser keeps, in Chromium."""

import json

import pytest
from playwright.sync_api import expect
from support.paths import TESTS

pytestmark = pytest.mark.slow

STORED = TESTS / "golden" / "page" / "version-1.json"
FULL = """IDBObjectStore.prototype.put = () => { throw new DOMException("Full", "QuotaExceededError"); };"""
EXPORTED = TESTS / "golden" / "page" / "version-2.json"


def with_version_1(tab):
    stored = {"chat": STORED.read_text("utf-8"), "settings": '{"system": "Be brief."}'}
    stored["asking"] = '[{"question": "Old?", "answer": "Yes.", "state": "done", "leftOut": false}]'
    tab.page.evaluate(
        "all => Object.keys(all).forEach(k => localStorage.setItem(`stoker.1.${k}`, all[k]))", stored
    )
    tab.page.evaluate("sessionStorage.clear()")
    tab.page.reload()


def titles(tab):
    return tab.page.locator("#history .name span")


def import_file(tab, content):
    tab.page.locator("#history [type=file]").set_input_files(
        {"name": "a.json", "mimeType": "", "buffer": content}
    )


def test_a_stored_conversation_of_version_1_is_read_and_fits_a_phone(visit, site):
    tab = visit(site, viewport={"width": 320, "height": 640})
    with_version_1(tab)
    expect(tab.page.locator(".turn:visible")).to_have_count(2)
    assert tab.page.evaluate("Object.keys(localStorage)") == ["stoker.1.settings"]
    tab.page.reload()
    expect(tab.page.locator("[name=system]")).to_have_value("Be brief.")
    expect(tab.page.locator("#asking .markdown")).to_have_text("Yes.")
    expect(tab.page.locator(".turn").first.locator(".markdown")).to_have_text("Hi 🐼")
    expect(tab.last).to_contain_text("closed before this reply was finished")
    expect(tab.last.locator("pre")).to_be_visible()
    tab.button("Probabilities").click()
    expect(tab.page.locator(".alternatives .chosen")).to_have_text("Hi62.5%")
    for part in ("html", "#chat-view .scroller"):
        assert tab.page.locator(part).evaluate("part => part.scrollWidth") <= 320


def test_version_1_stays_where_it_is_if_the_database_is_full(visit, site):
    tab = visit(site)
    tab.page.add_init_script(FULL)
    with_version_1(tab)
    expect(tab.page.locator(".turn:visible")).to_have_count(2)
    assert tab.page.evaluate("localStorage['stoker.1.chat']") == STORED.read_text("utf-8")
    tab.button("New conversation").click()
    tab.exchange("Hello.", "Hi.")
    expect(tab.page.locator("#toast")).to_contain_text("no room for this conversation")


def test_two_tabs_that_answer_at_once_keep_both(visit, site):
    tab = visit(site)
    tab.exchange("One?", "Yes.")
    other = tab.page.context.new_page()
    other.add_init_script("BroadcastChannel.prototype.addEventListener = () => {};")  # it hears too late
    other.goto(site.url)
    expect(other.locator(".markdown")).to_have_text(["Yes."])
    tab.exchange("Two?", "No.")
    reply = 'data: {"choices": [{"delta": {"content": "Si."}}]}\n\ndata: [DONE]\n\n'
    other.route("**/chat/completions", lambda route: route.fulfill(body=reply))
    other.get_by_role("textbox").fill("Dos?")
    other.keyboard.press("Enter")
    expect(tab.last.locator(".branches")).to_have_text("1 / 2")
    expect(tab.texts()).to_have_text(["One?", "Yes.", "Two?", "No."])
    tab.button("Later version").click()
    expect(tab.texts()).to_have_text(["One?", "Yes.", "Dos?", "Si."])


def test_two_tabs_add_to_one_system_prompt(visit, site):
    tab = visit(site)
    other = tab.page.context.new_page()
    other.goto(site.url)
    other.locator("body:not([inert])").wait_for(state="attached")
    tab.settings(system="Be brief.")
    expect(other.locator("#settings [name=system]")).to_have_value("Be brief.")


def test_choosing_the_open_conversation_lets_its_reply_go_on(visit, site):
    tab = visit(site, refusals=True)
    tab.page.route("**/chat/completions", lambda route: None)
    tab.say("Count.")
    tab.button("Conversations").click()
    titles(tab).click()
    tab.page.wait_for_timeout(300)
    expect(tab.page.locator(".turn.running")).to_have_count(1, timeout=1000)


def test_conversations_are_listed_searched_renamed_and_deleted(visit, site):
    tab = visit(site)
    tab.exchange("Bees?", "Honey.")
    tab.button("New conversation").click()
    tab.exchange("Cows?", "牛奶。")
    assert len(tab.sent()[-1]["messages"]) == 1
    tab.button("Conversations").click()
    expect(titles(tab)).to_have_text(["Cows?", "Bees?"])
    for sought, found in (("牛奶", "Cows?"), ("HONEY", "Bees?")):
        tab.page.get_by_role("searchbox").fill(sought)
        expect(titles(tab)).to_have_text([found])
    tab.button("Rename Bees?").click()
    tab.page.keyboard.type("<b>Hives</b>")
    tab.page.keyboard.press("Enter")
    titles(tab).get_by_text("<b>Hives</b>").click()
    tab.exchange("Wax?", "That too.")
    expect(tab.texts()).to_have_text(["Bees?", "Honey.", "Wax?", "That too."])
    tab.button("Conversations").click()
    tab.button("Delete <b>Hives</b>").click()
    expect(titles(tab)).to_have_text(["Cows?"])
    tab.page.keyboard.press("Escape")
    tab.button("Conversations").click()
    tab.button("Undo").click()
    expect(tab.texts()).to_have_count(4)
    tab.button("Delete Cows?").click()
    expect(titles(tab)).to_have_text(["<b>Hives</b>"])
    tab.page.reload()
    tab.button("Conversations").click()
    expect(titles(tab)).to_have_text(["<b>Hives</b>"])


def test_a_file_of_version_2_is_imported_once_and_exported_whole(visit, site):
    tab = visit(site)
    tab.button("Conversations").click()
    content = EXPORTED.read_bytes()
    for bad, cause in (
        (content[:-20], "cut short"),
        (content.replace(b'"version": 2', b'"version": 3'), "newer Stoker"),
        (content.replace(b'"parent": null', b'"parent": "b"'), "damaged"),
        (content.replace(b'"answer": "No."', b'"answer": 5'), "damaged"),
    ):
        import_file(tab, bad)
        expect(tab.page.locator("#history .notice")).to_contain_text(cause)
    for variant in (b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"), content):
        import_file(tab, variant)
        expect(tab.page.locator("#history .notice")).to_have_text("Imported 1 conversation")
    expect(titles(tab)).to_have_text(["Pandas 🐼"])
    tab.page.evaluate("() => { URL.createObjectURL = (blob) => ((window.exported = blob), '#chat'); }")
    tab.page.evaluate("() => { HTMLAnchorElement.prototype.click = () => {}; }")
    tab.button("Export all").click()
    tab.page.locator("body").evaluate(
        "async () => { while (!window.exported) await new Promise(requestAnimationFrame); }"
    )
    assert json.loads(tab.page.evaluate("exported.text()")) == json.loads(content)
    titles(tab).click()
    expect(tab.texts()).to_have_text(["One?", "Yes.", "Two?", "No."])
