"""What all requests share, over HTTP or gRPC."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Annotated

from fastapi import Depends, Request

from stoker.server.config import Config
from stoker.server.guards import BEARER, Guards
from stoker.server.logs import capturing_warnings
from stoker.server.metrics import Metrics
from stoker.server.registry.registry import Registry

_MOST_THREADS = 1 << 14  # they start as needed: it is the models' queues that bound them


class Service:
    """A router's lifespan finds it at `app.state.service`, and a route by an argument of type `Serving`."""

    def __init__(self, config: Config) -> None:
        self.config = config.with_defaults()
        self.limits = config.limits
        self.guards = Guards(config)
        self.registry = Registry(config)
        self.metrics = Metrics(self.registry)
        self.threads = ThreadPoolExecutor(_MOST_THREADS, "stoker-request")
        self.draining = False
        self._is_open = False

    @contextmanager
    def open(self) -> Iterator[None]:
        """Loads the models. The application's lifespan does this, unless its owner has."""
        if self._is_open:
            yield
            return
        with capturing_warnings(), self.registry.open():
            self._is_open = True
            try:
                yield
            finally:
                self._is_open = False

    def admits(self, authorization: str | None) -> bool:
        """Whether a request with this header may use the models."""
        config = self.config
        return config.api_key is None or BEARER.bears(authorization, config.api_key, config.admin_key)


async def _service(request: Request) -> Service:
    service: Service = request.scope["stoker.call"].service
    return service


Serving = Annotated[Service, Depends(_service)]
