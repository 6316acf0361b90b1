import json
import os
import shutil
from contextlib import ExitStack

import pytest
from support.servers import serving

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"]
IS_FIREFOX = os.environ.get("STOKER_TEST_BROWSER") == "firefox"
PATIENCE = int(os.environ.get("STOKER_TEST_PATIENCE", "120000"))  # milliseconds
# The browser logs these itself for a refusal or a lost connection, which some tests cause.
NETWORK_MESSAGE = "Failed to load resource"
# Firefox lets no test see or change a request's body, so the page's `fetch` does both.
WATCH_FETCH = """{
    const own = fetch;
    window.fetch = (path, options) => {
        if (!/completions$|ask$/.test(path)) return own(path, options);
        const sent = [...JSON.parse(sessionStorage.sent ?? "[]"), JSON.parse(options.body)];
        const body = JSON.stringify({ ...sent.at(-1), ...JSON.parse(sessionStorage.more ?? "{}") });
        sessionStorage.sent = JSON.stringify(sent);
        sessionStorage.removeItem("more");
        return own(path, { ...options, body });
    };
}"""


@pytest.fixture(scope="package")
def site(smollm_q8, tmp_path_factory):
    library = tmp_path_factory.mktemp("library") / "library.db"
    with serving("-m", smollm_q8, "-c", 512, "--library", library) as running:
        yield running


@pytest.fixture(scope="package")
def browser():
    from playwright.sync_api import expect, sync_playwright

    names = ("firefox", "firefox-esr") if IS_FIREFOX else ("chromium", "chromium-browser")
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, f"These tests need {names[0]} on the PATH."
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        kind, options = playwright.chromium, {"args": FLAGS}
        if IS_FIREFOX:  # its own build, over WebDriver BiDi
            prefs = {"network.dns.forceResolve": "127.0.0.1"}  # so that it reaches no other host
            kind, options = playwright.firefox, {"channel": "moz-firefox", "firefox_user_prefs": prefs}
        with kind.launch(executable_path=program, **options) as one:
            yield one


@pytest.fixture
def chromium_only():
    if IS_FIREFOX:
        pytest.skip("It needs Chromium's own protocol, or its imitation of a phone.")


class Visit:
    """A tab, with all that it has requested and complained of."""

    def __init__(self, context, url):
        self.requests, self.complaints = [], []
        context.set_default_timeout(PATIENCE)
        context.on("request", lambda request: self.requests.append(request))
        context.on("weberror", lambda fault: self.complaints.append(str(fault.error)))
        context.on("console", lambda line: line.type == "error" and self.complaints.append(line.text))
        self.page = context.new_page()
        self.page.add_init_script(WATCH_FETCH)
        self.page.goto(url)
        self.page.locator("body:not([inert])").wait_for(state="attached")
        self.last = self.page.locator(".turn:visible").last

    def sent(self):
        return json.loads(self.page.evaluate("sessionStorage.sent"))

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def say(self, text):
        box = self.page.locator("body:not([inert]) .composer textarea:visible")
        box.fill(text)
        box.press("Enter")

    def wait(self):
        self.page.locator(".turn:visible:last-child:not(.running)").wait_for()

    def exchange(self, question, reply):
        self.force(reply)
        self.say(question)
        self.last.locator(".markdown").get_by_text(reply).wait_for()
        self.wait()

    def texts(self):
        return self.page.locator(".turn:visible :is(.question, .markdown)")

    def settings(self, **values):
        self.page.locator("#open-settings").click()
        for name, value in values.items():
            self.page.locator(f"#settings [name={name}]").fill(str(value))
        self.page.keyboard.press("Escape")

    def force(self, reply):
        """Has the model itself write this next, by a grammar."""
        more = {"grammar": f"start: {json.dumps(reply, ensure_ascii=False)}"}
        self.page.evaluate("more => { sessionStorage.more = more; }", json.dumps(more))

    def answer_with(self, path, *events):
        """Stands in for the server's next stream, for what the small model cannot be made to do."""
        data = (event if isinstance(event, str) else json.dumps(event) for event in events)
        body = "".join(f"data: {each}\n\n" for each in data)
        self.page.route(f"**{path}", lambda route: route.fulfill(body=body), times=1)


@pytest.fixture
def visit(browser):
    """Opens a page as a new user. Nothing may leave its origin, and nothing may go wrong in its console."""
    opened = []
    with ExitStack() as contexts:

        def open_page(server, path="/", refusals=False, **options):
            context = contexts.enter_context(browser.new_context(**{"locale": "en-US"} | options))
            opened.append((Visit(context, server.url + path), server.url, refusals))
            return opened[-1][0]

        yield open_page
        for tab, origin, refusals in opened:
            assert [each.url for each in tab.requests if not each.url.startswith(f"{origin}/")] == []
            assert [each for each in tab.complaints if not (refusals and NETWORK_MESSAGE in each)] == []
