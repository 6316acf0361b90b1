import threading
from contextlib import contextmanager

import pytest
import uvicorn
from support import structured_cases

from stoker.server.app import create_app
from stoker.server.config import Config, ModelConfig


@contextmanager
def _in_this_process(config):
    app = create_app(config)
    server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, ws="none"))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    while not server.started:
        assert thread.is_alive()
        thread.join(0.01)
    try:
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


class Scripted:
    """A server in this process, so that its model `tiny` can be told what to write."""

    def __init__(self, url, model, monkeypatch):
        self.url, self.model, self.prompts, self._monkeypatch = url, model, [], monkeypatch
        submit = type(model.internals.runner).submit

        def noted(runner, request):
            self.prompts.append(model.tokenizer.decode(request.prompt.ids.tolist(), special=True))
            return submit(runner, request)

        monkeypatch.setattr(type(model.internals.runner), "submit", noted)

    def says(self, text):
        structured_cases.script(self._monkeypatch, self.model, text)


@pytest.fixture(scope="module")
def _scripted_server(generated, tmp_path_factory):
    model = structured_cases.load(
        generated, tmp_path_factory.mktemp("tiny"), "hermes", structured_cases.VISIBLE
    )
    served = (ModelConfig(source=str(model.path), name="tiny"),)
    limits = {"stored_bytes": 60_000}
    with _in_this_process(Config(models=served, default_models=False, threads=1, limits=limits)) as url:
        yield url, model


@pytest.fixture
def scripted(_scripted_server, monkeypatch):
    return Scripted(*_scripted_server, monkeypatch)
