import json
import shutil
from contextlib import ExitStack

import pytest
from support.servers import serving

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"]
PATIENCE = 120_000  # milliseconds
# The browser logs these itself for a refusal or a lost connection, which some tests cause.
NETWORK_MESSAGE = "Failed to load resource"


@pytest.fixture(scope="package")
def site(smollm_q8, tmp_path_factory):
    library = tmp_path_factory.mktemp("library") / "library.db"
    with serving("-m", smollm_q8, "-c", 512, "--library", library) as running:
        yield running


@pytest.fixture(scope="package")
def browser():
    from playwright.sync_api import expect, sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "These tests need Chromium on the PATH."
    expect.set_options(timeout=PATIENCE)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=FLAGS) as one,
    ):
        yield one


class Visit:
    """A tab, with all that it has requested and complained of."""

    def __init__(self, context, url):
        self.requests, self.complaints = [], []
        context.set_default_timeout(PATIENCE)
        context.on("request", lambda request: self.requests.append(request))
        context.on("weberror", lambda fault: self.complaints.append(str(fault.error)))
        context.on("console", lambda line: line.type == "error" and self.complaints.append(line.text))
        self.page = context.new_page()
        self.page.goto(url)
        self.last = self.page.locator(".turn:visible").last

    def sent(self):
        return [each.post_data_json for each in self.requests if each.url.endswith("/chat/completions")]

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def say(self, text):
        box = self.page.locator(".composer textarea:visible")
        box.fill(text)
        box.press("Enter")

    def wait(self):
        self.page.locator(".turn:visible:last-child:not(.running)").wait_for()

    def settings(self, **values):
        self.page.locator("#open-settings").click()
        for name, value in values.items():
            self.page.locator(f"#settings [name={name}]").fill(str(value))
        self.page.keyboard.press("Escape")

    def force(self, reply):
        """Has the model itself write this next, by a grammar."""

        def add_grammar(route):
            grammar = f"start: {json.dumps(reply, ensure_ascii=False)}"
            route.continue_(post_data=json.dumps(route.request.post_data_json | {"grammar": grammar}))

        self.page.route("**/chat/completions", add_grammar, times=1)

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
