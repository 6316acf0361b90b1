"""`stoker serve --ray`: this process keeps the socket and the guards, and Ray Serve runs the models."""

import os
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from starlette.middleware import Middleware

from stoker.batch.fingerprints import fingerprints, portable
from stoker.cluster.connecting import import_ray
from stoker.errors import InputError
from stoker.progress import progress_bar
from stoker.server.app import create_app
from stoker.server.config import Config
from stoker.server.registry.registry import Registry
from stoker.server.running import serve

_ONE_PROCESS = {
    "grpc_port": "--grpc-port",
    "library": "--library",
    "models_dir": "--models-dir",
    "admin_key": "--admin-key",
}


def serve_on_ray(config: Config, address: str, count: int | None) -> None:
    flags = [flag for name, flag in _ONE_PROCESS.items() if getattr(config, name) is not None]
    flags += ["--store"] * config.store + ["--scorer"] * any(
        model.kind == "scorer" for model in config.models
    )
    if flags:
        raise InputError(f"{flags[0]} does not work with --ray. Serve it from a second server, without Ray.")
    app = create_app(config.model_copy(update={"models": (), "default_models": False}))
    import_ray(address)
    from stoker.cluster.forwarding import Forwarder
    from stoker.cluster.replicas import Replicas

    served = _for_replicas(config)
    with progress_bar() as progress:
        replicas = Replicas(address, count, served, fingerprints(served, progress))
    name = f"stoker-{socket.gethostname()}-{config.host}-{config.port or f'process-{os.getpid()}'}"
    app.user_middleware.append(Middleware(Forwarder, replicas))  # the innermost
    app.state.service.registry = _Elsewhere(served, replicas.deployed(name))
    serve(config, app)


class _Elsewhere(Registry):
    """Loads nothing here. It is opened once the port is held, so a second server cannot take its replicas."""

    def __init__(self, config: Config, deployment: AbstractContextManager[None]) -> None:
        super().__init__(config)
        self._deployment = deployment

    @contextmanager
    def open(self) -> Iterator[None]:
        with self._deployment:
            yield


def _for_replicas(config: Config) -> Config:
    """With no key and no address. What is certain to be served is loaded and checked on every node."""
    named = {model.name for model in config.models}
    models = tuple(
        model.model_copy(update={"lazy": bool(named) and model.name not in named})
        for model in config.with_defaults().models
    )
    kept = {name: getattr(config, name) for name in ("chat", "sampling", "threads", "limits", "log_prompts")}
    return portable(Config(models=models, default_models=False, **kept))
