"""What the browser keeps, in Chromium."""

import pytest
from playwright.sync_api import expect
from support.paths import TESTS

pytestmark = pytest.mark.slow

STORED = TESTS / "golden" / "page" / "version-1.json"
FILL_STORAGE = """() => {
    for (let size = 1 << 23, name = 0; size > 0; name++) {
        try { localStorage.setItem(name, "x".repeat(size)); } catch { size >>= 1; }
    }
}"""


def test_a_stored_conversation_of_version_1_is_read_and_fits_a_phone(visit, site):
    kept = [{"name": "stoker.1.chat", "value": STORED.read_text("utf-8")}]
    state = {"origins": [{"origin": site.url, "localStorage": kept}]}
    tab = visit(
        site, storage_state=state, viewport={"width": 320, "height": 640}, is_mobile=True, has_touch=True
    )
    expect(tab.page.locator(".turn").first.locator(".markdown")).to_have_text("Hi 🐼")
    expect(tab.last).to_contain_text("closed before this reply was finished")
    expect(tab.last.locator("pre")).to_be_visible()
    tab.button("Probabilities").tap()
    expect(tab.page.locator(".alternatives .chosen")).to_have_text("Hi62.5%")
    for part in ("html", "#chat-view .scroller"):
        assert tab.page.locator(part).evaluate("part => part.scrollWidth") == 320


def test_two_tabs_share_a_conversation_and_full_storage_is_told_of(visit, site):
    tab = visit(site)
    other = tab.page.context.new_page()
    other.goto(site.url)
    tab.force("One, two, three, four, five.")
    tab.say("Count.")
    expect(other.locator(".markdown")).to_have_text(["One, two, three, four, five."])
    other.close()
    tab.page.evaluate(FILL_STORAGE)
    tab.force("Six.")
    tab.say("More.")
    expect(tab.page.locator("#toast")).to_contain_text("probabilities of older replies will not be kept")
    tab.wait()
    tab.page.reload()
    expect(tab.page.locator(".markdown")).to_have_text(["One, two, three, four, five.", "Six."])
    tab.force("No.")
    tab.say("hello " * 400)
    expect(tab.page.locator("#toast")).to_contain_text("no room for this conversation")
