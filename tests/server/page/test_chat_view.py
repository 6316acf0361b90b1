"""The chat, in Chromium against a real server."""

import base64
import io
import json
import math
import re

import pytest
from api.images.looking import GOLDEN as VISION
from PIL import Image
from playwright.sync_api import expect
from support.mock_registry import running_registry
from support.proxies import forget_proxies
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


def test_a_stopped_reply_is_counted_and_has_its_seed(visit, site):
    tab = visit(site)
    tab.settings(seed=11)
    tab.force("one two three " * 150)
    tab.say("Count.")
    expect(tab.last.locator(".markdown")).to_contain_text("one two")
    tab.page.locator(".composer textarea:visible").fill("A draft")
    tab.button("Stop").dblclick()
    expect(tab.last).to_contain_text("Stopped.")
    expect(tab.last.locator(".figures")).to_have_text(re.compile(r"\d+ tokens .*seed 11"))
    length = int(tab.last.locator(".figures").inner_text().split()[0])
    body = {"messages": [{"role": "user", "content": "Count."}], "max_tokens": 1}
    prompt = site.http.post("/v1/chat/completions", json=body).json()["usage"]["prompt_tokens"]
    expect(tab.page.locator("#context")).to_have_text(f"Context {prompt + length} / 512")
    expect(tab.page.get_by_role("textbox")).to_have_value("A draft")
    assert len(tab.sent()) == 1


def test_a_double_click_is_one_click_and_escape_cancels_an_edit(visit, site):
    tab = visit(site)
    tab.exchange("One?", "Yes.")
    tab.force("No. " * 50)
    tab.page.get_by_role("textbox").fill("Two?")
    tab.button("Send").dblclick()
    tab.wait()
    expect(tab.last.locator(".markdown")).to_have_text("No. " * 50)
    tab.button("Edit the message").last.dblclick()
    editor = tab.page.get_by_role("textbox", name="Edit the message")
    expect(editor).to_be_focused()
    tab.page.keyboard.type("Or three?")
    tab.page.reload()
    expect(editor).to_have_value("Two?Or three?")
    editor.press("Escape")
    expect(tab.texts()).to_have_text(["One?", "Yes.", "Two?", "No. " * 50])
    assert len(tab.sent()) == 2


def test_edits_and_new_tries_are_branches(visit, site):
    tab = visit(site)
    tab.exchange("One?", "Yes.")
    tab.exchange("Two?", "No.")
    tab.force("Perhaps.")
    tab.button("Try again").last.click()
    expect(tab.texts()).to_have_text(["One?", "Yes.", "Two?", "Perhaps."])
    tab.wait()
    tab.button("Edit the message").first.click()
    tab.force("Uno.")
    tab.page.get_by_role("textbox", name="Edit the message").fill("Spanish?")
    tab.button("Send the change").click()
    expect(tab.texts()).to_have_text(["Spanish?", "Uno."])
    tab.wait()
    assert tab.sent()[-1]["messages"] == [{"role": "user", "content": "Spanish?"}]
    tab.page.reload()
    tab.button("Earlier version").click()
    expect(tab.texts()).to_have_text(["One?", "Yes.", "Two?", "Perhaps."])
    tab.button("Earlier version").last.click()
    tab.exchange("Three?", "Maybe.")
    assert [each["content"] for each in tab.sent()[-1]["messages"]] == [
        "One?",
        "Yes.",
        "Two?",
        "No.",
        "Three?",
    ]


def test_an_answer_stays_while_new_tries_fail(visit, site):
    tab = visit(site, refusals=True)
    tab.exchange("One?", "Yes.")
    tab.page.route("**/chat/completions", lambda route: route.abort())
    for count in (2, 3):
        with tab.page.expect_event("requestfailed"):
            tab.button("Try again").click()
        expect(tab.last).to_contain_text("The connection to the server was lost")
        expect(tab.texts()).to_have_text(["One?", "Yes."])
        assert len(tab.sent()) == count
    tab.page.reload()
    expect(tab.texts()).to_have_text(["One?", "Yes."])


def test_a_full_context_has_a_way_out_and_a_way_back(visit, site):
    tab = visit(site, refusals=True, viewport={"width": 900, "height": 400})
    tab.answer_with("/chat/completions", chunk(content="word\n\n" * 250), "[DONE]")
    tab.say("Ramble.")
    tab.wait()
    tab.say("Hello.")
    expect(tab.last.locator(".notice")).to_have_text(re.compile("does not fit the model’s context.*512"))
    tab.force("Hi.")
    tab.button("Leave out older messages").click()
    expect(tab.last.locator(".markdown")).to_have_text("Hi.")
    expect(tab.last.locator(".markdown")).to_be_in_viewport()
    expect(tab.page.locator(".turn").first).to_contain_text("no longer sees")
    assert tab.sent()[-1]["messages"] == [{"role": "user", "content": "Hello."}]
    tab.wait()
    tab.force("one two three " * 200)
    tab.say("Count.")
    expect(tab.last).to_contain_text("cut short")
    tab.force("One.")
    tab.button("Leave out older messages").click()
    expect(tab.last.locator(".markdown")).to_have_text("One.")
    assert tab.sent()[-1]["messages"] == [{"role": "user", "content": "Count."}]
    tab.wait()
    tab.button("Send them again from now on").click()
    tab.say("All?")
    tab.wait()
    assert tab.sent()[-1]["messages"][0]["content"] == "Ramble."


def test_what_is_too_long_by_itself_is_named_and_marked_as_unseen(visit, site):
    tab = visit(site, refusals=True)
    tab.exchange("One?", "Yes.")
    tab.say("word " * 700)
    expect(tab.last.locator(".notice")).to_contain_text("This message is too long")
    expect(tab.button("Leave out older messages")).to_have_count(0)
    tab.exchange("Two?", "No.")
    expect(tab.page.locator(".turn").nth(1)).to_contain_text("The model has not seen this message")
    assert [each["content"] for each in tab.sent()[-1]["messages"]] == ["One?", "Yes.", "Two?"]
    tab.settings(system="word " * 700)
    tab.say("Three?")
    expect(tab.last.locator(".notice")).to_contain_text("The system prompt is too long")


def test_a_message_that_was_stopped_at_once_goes_with_the_next(visit, site):
    tab = visit(site)
    tab.page.route("**/chat/completions", lambda route: None, times=1)  # it never arrives
    with tab.page.expect_request("**/chat/completions"):
        tab.say("The report.")
    tab.page.keyboard.press("Escape")
    expect(tab.last).to_contain_text("Stopped.")
    tab.exchange("Sum it up.", "Good.")
    assert tab.sent()[-1]["messages"] == [{"role": "user", "content": "The report.\n\nSum it up."}]


def test_a_reload_during_a_reply_keeps_it_and_names_the_cause(visit, site):
    tab = visit(site, refusals=True)
    tab.force("one two three " * 150)
    tab.say("Count.")
    expect(tab.last.locator(".markdown")).to_contain_text("one two")
    tab.page.reload()
    expect(tab.last.locator(".notes")).to_have_text("The page was closed before this reply was finished.")
    expect(tab.last.locator(".markdown")).to_contain_text("one two")
    expect(tab.page.locator("#context")).to_contain_text(re.compile(r"Context [1-9]\d+ / 512"))


def test_values_stay_as_written_and_formulas_are_drawn(visit, site):
    values = r"2*3*4 sun*flower*99 \\nas01\backup __init__.py"
    tab = visit(site)
    reply = f"{values}\n\n**注意：**这是\n\n$$\\frac{{a}}{{b}} \\href{{https://example.org}}{{c}}$$"
    tab.answer_with("/chat/completions", chunk(content=reply), "[DONE]")
    tab.say("Well?")
    expect(tab.last.locator(".markdown p").first).to_have_text(values)
    expect(tab.last.locator("strong")).to_have_text("注意：")
    tab.wait()
    above, below = tab.page.evaluate(
        "[...document.querySelectorAll('mfrac mi')].map(part => part.getBoundingClientRect().toJSON())"
    )
    assert above["top"] < above["bottom"] <= below["top"]
    assert tab.last.locator("[href]").count() == 0


def test_small_windows_and_a_reset_that_is_undone(visit, site):
    tab = visit(site, viewport={"width": 740, "height": 340})
    tab.exchange("Count.", "One, two, three, four.")
    tab.button("Probabilities").click()
    expect(tab.page.locator(".alternatives")).to_be_in_viewport(ratio=0.99)
    tab.page.set_viewport_size({"width": 1366, "height": 640})
    tab.settings(system="Be brief.")
    tab.button("Settings").click()
    sheet = tab.page.locator("#settings")
    sheet.dispatch_event("pointerdown", {"clientX": 1362, "clientY": 300})  # as its scrollbar does
    tab.button("Reset").click()
    expect(tab.page.get_by_label("System prompt")).to_have_value("")
    tab.button("Undo").click()
    tab.page.mouse.click(100, 300)
    expect(sheet).to_be_hidden()
    tab.page.reload()
    expect(tab.page.locator("[name=system]")).to_have_value("Be brief.")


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


def test_chinese_labels_and_an_enter_that_picks_a_character(visit, site, chromium_only):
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
        expect(tab.last).to_contain_text("Ask whoever started the server for its key")
        tab.button("Enter the API key").click()
        tab.force("*Hi.*")
        key.fill(" sesame ")
        key.press("Enter")
        expect(tab.last.locator("em")).to_have_text("Hi.")
        tab.page.reload()
        expect(tab.last.locator("em")).to_have_text("Hi.")
        tab.button("Models").click()
        tab.button("two").click()
        tab.page.route("**/chat/completions", lambda route: None, times=1)  # it never arrives
        tab.say("And you?")
        expect(tab.last).to_contain_text("Loading the model")
        tab.page.keyboard.press("Escape")
        expect(tab.last).to_contain_text("Stopped.")
        assert [each["model"] for each in tab.sent()[1:]] == ["one", "two"]
        tab.page.get_by_role("link", name="Documents").click()
        expect(tab.page.get_by_text("stoker serve --library")).to_be_visible()
        tab.page.get_by_role("link", name="Chat").click()
    tab.say("Still there?")
    expect(tab.last).to_contain_text("The connection to the server was lost")
    expect(tab.page.get_by_text("The server is not answering")).to_be_visible()


def test_a_model_is_pulled_and_chosen(visit, generated, home, tmp_path, monkeypatch):
    forget_proxies(monkeypatch)
    with running_registry(tmp_path / "published") as registry:
        registry.publish("library/tiny/1b", model=generated, template="{{ .System }}|{{ .Prompt }}>")
        places = {"STOKER_OLLAMA_REGISTRY": registry.url, "HF_ENDPOINT": registry.url}
        with serving(
            **places, OLLAMA_MODELS=str(tmp_path / "ollama"), HF_HOME=str(tmp_path / "hf")
        ) as server:
            tab = visit(server, refusals=True, locale="zh-CN")
            tab.button("模型").click()
            for name, told in (("absent", "未能下载 absent.*找不到模型"), ("tiny:1b", "tiny:1b 已就绪")):
                tab.page.get_by_label("获取其他模型").fill(name)
                tab.button("下载").click()
                expect(tab.page.locator("#models .notice")).to_have_text(re.compile(told))
            expect(tab.page.locator("#model-name")).to_have_text("tiny:1b")


def test_the_reference_can_try_a_route(visit, site):
    tab = visit(site, "/docs")
    tab.page.locator(".opblock-summary-path[data-path='/health']").click()
    tab.button("Try it out").click()
    tab.button("Execute").click()
    expect(tab.page.locator(".live-responses-table")).to_contain_text('"library": true')


def test_images_are_pasted_dropped_sent_and_kept(visit):
    data = base64.b64encode((VISION / "wide.png").read_bytes()).decode()
    give = """(box, [data, kind]) => {
        const files = new DataTransfer();
        const bytes = Uint8Array.from(atob(data), (c) => c.charCodeAt());
        files.items.add(new File([bytes], "a.png", { type: "image/png" }));
        const event = new Event(kind, { bubbles: true, cancelable: true });
        box.dispatchEvent(Object.assign(event, { clipboardData: files, dataTransfer: files }));
    }"""
    with serving("-m", f"{VISION / 'gemma3'}:F32") as server:
        tab = visit(server)
        for count, kind in enumerate(("paste", "drop"), 1):
            tab.page.get_by_role("textbox").evaluate(give, [data, kind])
            expect(tab.page.locator(".composer img")).to_have_count(count)
        tab.button("Remove this image").first.click()
        tab.exchange("What?", "A sign.")
        tab.page.reload()
        expect(tab.last.get_by_role("img", name="Image")).to_have_js_property("naturalWidth", 801)
        tab.exchange("More?", "No.")
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
        assert [each["content"] for each in tab.sent()[-1]["messages"]] == [
            [image, {"type": "text", "text": "What?"}],
            "A sign.",
            "More?",
        ]


def drop(tab, *files):
    """Each has a name, a type and bytes."""
    script = """(body, given) => {
        const files = new DataTransfer();
        for (const [name, type, data] of given)
            files.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt())], name, { type }));
        body.dispatchEvent(Object.assign(new Event("drop", { bubbles: true }), { dataTransfer: files }));
    }"""
    given = [(name, kind, base64.b64encode(data).decode()) for name, kind, data in files]
    tab.page.locator("body").evaluate(script, given)


def test_pictures_that_are_dropped_on_the_chat_never_go_to_the_library(visit, site):
    tab = visit(site)
    Image.new("RGB", (8, 8)).save(tiff := io.BytesIO(), "TIFF")
    drop(tab, ("a.heic", "", b"x"))
    expect(tab.page.locator("#toast")).to_contain_text("a.heic is not a PNG")
    with tab.page.expect_response("**/documents/dropped.txt"):
        drop(
            tab, ("b.tif", "image/tiff", tiff.getvalue()), ("dropped.txt", "text/plain", b"Bees make honey.")
        )
    expect(tab.page.locator("#reports")).to_contain_text("dropped.txt")
    expect(tab.page.locator("#chat-view .composer .undrawn")).to_have_text("Image")
    sent = [each.url.rpartition("/")[2] for each in tab.requests if each.method == "PUT"]
    assert sent == ["dropped.txt"]
    site.http.delete("/v1/documents/dropped.txt")


def test_images_can_be_left_out_by_an_edit_or_when_they_are_too_large_together(visit, tmp_path):
    picture = ("a.png", "image/png", (VISION / "wide.png").read_bytes())
    (settings := tmp_path / "stoker.toml").write_text(f"[limits]\nbody_bytes = {2 * len(picture[2])}")
    with serving("-m", f"{VISION / 'gemma3'}:F32", "--config", settings) as server:
        tab = visit(server, refusals=True)
        for question in ("One?", "Two?"):
            drop(tab, picture)
            expect(tab.page.locator(".composer img")).to_have_count(1)
            tab.force("Yes.")
            tab.say(question)
            tab.wait()
        expect(tab.last.locator(".notice")).to_contain_text("The conversation is too large")
        tab.force("No.")
        tab.button("Leave out older messages").click()
        expect(tab.last.locator(".markdown")).to_have_text("No.")
        tab.wait()
        tab.last.get_by_role("button", name="Edit the message").click()
        tab.button("Remove this image").click()
        tab.force("Gone.")
        tab.button("Send the change").click()
        expect(tab.last.locator(".markdown")).to_have_text("Gone.")
        assert tab.sent()[-1]["messages"] == [{"role": "user", "content": "Two?"}]
