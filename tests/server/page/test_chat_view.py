"""The chat, in Chromium against a real server."""

import json
import math
import re

import pytest
from playwright.sync_api import expect
from support.servers import serving

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=alert(1)> <script>alert(1)</script> [a](javascript:alert(1))"
CODE = "if a < b:\n    print('<b>')"


def chunk(**delta):
    return {"choices": [{"delta": delta}]}


def test_a_reply_its_figures_and_its_tokens_are_the_servers_and_outlast_a_reload(visit, site):
    tab = visit(site)
    tab.settings(system="Be brief.", temperature=0.7, seed=7, max_tokens=8)
    tab.say("Why is the sky blue?")
    tab.wait()
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Why is the sky blue?"},
    ]
    asked = {"temperature": 0.7, "seed": 7, "max_tokens": 8, "logprobs": True, "top_logprobs": 5}
    expected = site.http.post("/v1/chat/completions", json={"messages": messages, **asked}).json()
    [choice], usage = expected["choices"], expected["usage"]
    for _ in ("as it came", "after a reload"):
        expect(tab.last.locator(".markdown")).to_have_text(choice["message"]["content"])
        expect(tab.last.locator(".figures")).to_have_text(re.compile(r"8 tokens · [\d.]+ tokens/s .* seed 7"))
        expect(tab.last).to_contain_text("cut short")
        expect(tab.page.locator("#context")).to_have_text(f"Context {usage['total_tokens']} / 512")
        tab.button("Probabilities").press("Enter")
        tokens = choice["logprobs"]["content"]
        assert tab.last.get_by_role("option").all_text_contents() == [each["token"] for each in tokens]
        tab.page.keyboard.press("ArrowRight")
        shown = tab.last.locator(".alternatives span").all_text_contents()[:5]
        assert [float(each.strip("< %")) for each in shown] == pytest.approx(
            [100 * math.exp(each["logprob"]) for each in tokens[1]["top_logprobs"]], abs=0.11
        )
        expect(tab.last.locator(".chosen code")).to_have_text(tokens[1]["token"].replace(" ", "␣"))
        tab.page.reload()
    tab.say("And at night?")
    tab.wait()
    assert tab.sent()[1]["messages"][:-1] == [
        *messages,
        {"role": "assistant", "content": choice["message"]["content"]},
    ]


def test_markdown_is_drawn_and_html_stays_text(visit, site):
    tab = visit(site, permissions=["clipboard-read", "clipboard-write"])
    picture = "![b](https://example.org/b.png)"
    tab.force(f"# Hi\n{HOSTILE} {picture}\n- 熊猫🐼\n\n|c|\n|-:|\n|1|\n\n```py\n{CODE}\n```")
    tab.say(HOSTILE)
    tab.wait()
    reply = tab.last.locator(".markdown")
    expect(reply.locator("pre .keyword")).to_have_text("if")
    expect(reply.locator("p")).to_have_text(f"{HOSTILE} !b")
    expect(tab.last.locator(".question")).to_have_text(HOSTILE)
    assert [reply.get_by_role(role).inner_text() for role in ("heading", "listitem", "cell")] == [
        "Hi",
        "熊猫🐼",
        "1",
    ]
    assert reply.get_by_role("link").get_attribute("href") == "https://example.org/b.png"
    tab.button("Copy the code").click()
    expect(tab.page.locator("#announcer")).to_have_text("Copied")
    assert tab.page.evaluate("navigator.clipboard.readText()") == CODE
    tab.button("Probabilities").click()
    assert "熊猫🐼" in tab.last.locator(".tokens").text_content().replace("·", "")
    assert tab.last.locator("img, script, b").count() == 0


def test_stop_retry_edit_and_clear(visit, site):
    tab = visit(site)
    tab.force("one two three " * 150)
    tab.say("Count.")
    expect(tab.last.locator(".markdown")).to_contain_text("one two")
    tab.button("Stop").click()
    expect(tab.last).to_contain_text("Stopped.")
    assert tab.last.inner_text().count("three") < 150
    tab.force("No.")
    tab.button("Try again").click()
    expect(tab.page.locator(".markdown")).to_have_text(["No."])
    assert [each["messages"] for each in tab.sent()] == [[{"role": "user", "content": "Count."}]] * 2
    for name, draft in (("Edit the message", "Count."), ("New conversation", "")):
        tab.button(name).click()
        expect(tab.page.locator(".turn")).to_have_count(0)
        expect(tab.page.get_by_role("textbox")).to_have_value(draft)
        tab.button("Undo").click()
        expect(tab.page.locator(".markdown")).to_have_text(["No."])


def test_a_full_context_has_a_way_out(visit, site):
    tab = visit(site, refusals=True)
    tab.answer_with("/chat/completions", chunk(content="word " * 600), "[DONE]")
    tab.say("Ramble.")
    tab.wait()
    tab.say("Hello.")
    expect(tab.last.locator(".notice")).to_have_text(re.compile("does not fit the model’s context.*512"))
    tab.force("Hi.")
    tab.button("Leave out older messages").click()
    expect(tab.last.locator(".markdown")).to_have_text("Hi.")
    expect(tab.page.locator(".turn").first).to_contain_text("no longer sees")
    assert tab.sent()[-1]["messages"] == [{"role": "user", "content": "Hello."}]


def test_reasoning_is_folded_and_each_failure_is_named(visit, site):
    tab = visit(site, refusals=True)
    tab.answer_with("/chat/completions", chunk(reasoning_content="Let me see."), chunk(content="It is"))
    tab.say("Well?")
    expect(tab.last).to_contain_text("The connection to the server was lost")
    expect(tab.last.locator(".markdown")).to_have_text("It is")
    expect(tab.page.get_by_text("Let me see.")).to_be_hidden()
    tab.page.get_by_text("Reasoning").click()
    expect(tab.page.get_by_text("Let me see.")).to_be_visible()
    for status, title in ((429, "The server is busy"), (503, "The model is not ready")):
        refusal = {"status": status, "json": {"error": {"message": "<i>Why</i>"}}}
        tab.page.route("**/completions", lambda route, _, refusal=refusal: route.fulfill(**refusal), times=1)
        tab.button("Try again").click()
        expect(tab.last.locator(".notice")).to_contain_text(f"{title}<i>Why</i>")
    tab.settings(top_p=3)
    tab.button("Try again").click()
    expect(tab.page.get_by_label("Top-p")).to_be_focused()


def test_chinese_labels_and_an_enter_that_picks_a_character(visit, site):
    tab = visit(site, locale="zh-CN")
    box = tab.page.get_by_role("textbox", name="消息")
    expect(box).to_be_focused()
    tab.page.keyboard.type("a")
    tab.page.keyboard.press("Shift+Enter")
    keyboard = tab.page.context.new_cdp_session(tab.page)
    keyboard.send("Input.imeSetComposition", {"text": "ni", "selectionStart": 2, "selectionEnd": 2})
    keyboard.send(
        "Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13}
    )
    keyboard.send("Input.insertText", {"text": "你"})
    box.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})  # as Safari sends it
    expect(box).to_have_value("a\n你")
    tab.force("好")
    box.press("Enter")
    expect(tab.page.locator("#announcer")).to_have_text("好")
    assert [each["messages"] for each in tab.sent()] == [[{"role": "user", "content": "a\n你"}]]


def test_a_server_with_a_key_two_models_and_no_library_that_goes_away(visit, smollm_q8, tmp_path):
    source = json.dumps(str(smollm_q8))
    models = (f'[[models]]\nname = "{name}"\nsource = {source}\nlazy = true\n' for name in ("one", "two"))
    (config := tmp_path / "server.toml").write_text("".join(models), "utf-8")
    with serving("--config", config, "--api-key", "sesame") as guarded:
        tab = visit(guarded, refusals=True)
        key = tab.page.get_by_label("API key", exact=True)
        key.fill("barley")
        key.press("Enter")
        expect(tab.page.get_by_role("alert")).to_have_text("The server did not accept that key.")
        tab.button("Cancel").click()
        tab.say("Hello.")
        tab.button("Enter the API key").click()
        tab.force("*Hi.*")
        key.fill(" sesame ")
        key.press("Enter")
        expect(tab.last.locator("em")).to_have_text("Hi.")
        tab.page.reload()
        expect(tab.last.locator("em")).to_have_text("Hi.")
        tab.button("Settings").click()
        tab.page.locator("[name=model]").select_option("two")
        tab.button("Close").click()
        tab.page.route("**/chat/completions", lambda route: None, times=1)  # it never arrives
        tab.say("And you?")
        expect(tab.last).to_contain_text("Loading the model")
        tab.page.keyboard.press("Escape")
        expect(tab.last).to_contain_text("Stopped.")
        assert [each["model"] for each in tab.sent()[1:]] == ["one", "two"]
        tab.page.get_by_role("link", name="Documents").click()
        expect(tab.page.get_by_text("stoker serve --library")).to_be_visible()
        tab.page.go_back()
    tab.say("Still there?")
    expect(tab.last).to_contain_text("The connection to the server was lost")
    expect(tab.page.get_by_text("The server is not answering")).to_be_visible()


def test_the_reference_can_try_a_route(visit, site):
    tab = visit(site, "/docs")
    tab.page.locator(".opblock-summary-path[data-path='/health']").click()
    tab.button("Try it out").click()
    tab.button("Execute").click()
    expect(tab.page.locator(".live-responses-table")).to_contain_text('"library": true')
