"""The replicas as a Ray Serve application: deploying it, watching it and taking it down."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ray import serve
from ray.exceptions import RayError
from ray.serve.config import RequestRouterConfig
from ray.serve.exceptions import RayServeException

from stoker import __version__
from stoker.batch.fingerprints import Fingerprints
from stoker.cluster.connecting import connected, reason_of
from stoker.cluster.nodes import check_nodes, node_cpus
from stoker.cluster.plans import Plan, asked_cpus, plan_for
from stoker.cluster.replica import Replica
from stoker.errors import StokerError
from stoker.server.config import Config
from stoker.server.logs import log

_ROUTER: Any = "ray.serve.experimental.consistent_hash_router:ConsistentHashRouter"
_WATCH_SECONDS = 1.0
_RAY_FAILURES = (RayError, RayServeException, RuntimeError, OSError)


class Replicas:
    """`handle` reaches them while they are `deployed`, and `running` counts those that Ray trusts."""

    handle: Any

    def __init__(self, address: str, count: int | None, config: Config, models: Fingerprints) -> None:
        self._address, self._count, self._config, self._models = address, count, config, models
        self.running = 0

    @contextmanager
    def deployed(self, name: str) -> Iterator[None]:
        """An application of this name was left by a server that was killed, and is replaced."""
        logging.getLogger("ray.serve").disabled = True  # its lines are not JSON
        with connected(self._address):
            plan = plan_for(node_cpus(), self._count, asked_cpus(self._config))
            if name in _applications():
                serve.delete(name)
            check_nodes(plan, self._models)
            log("deploying", application=name, replicas=plan.replicas, threads=plan.cpus)
            stopped = threading.Event()
            watcher = threading.Thread(target=self._watch, args=[name, stopped], daemon=True)
            try:
                self._deploy(name, plan)
                watcher.start()
                yield
            finally:
                stopped.set()
                with suppress(*_RAY_FAILURES):
                    if watcher.is_alive():
                        watcher.join(5)
                    serve.delete(name)
                    if not _applications() and not serve.status().proxies:  # others may want a proxy
                        serve.shutdown()  # type: ignore[no-untyped-call]

    def _deploy(self, name: str, plan: Plan) -> None:
        quiet = {"log_level": "WARNING", "enable_access_log": False}
        deployment: Any = serve.deployment(
            name="models",
            num_replicas=plan.replicas,
            ray_actor_options={"num_cpus": plan.cpus},
            max_ongoing_requests=1 << 16,  # it is each model's own queue that refuses
            request_router_config=RequestRouterConfig(request_router_class=_ROUTER),
            health_check_period_s=2,
            graceful_shutdown_wait_loop_s=0.2,
            graceful_shutdown_timeout_s=self._config.limits.drain_seconds,
            max_constructor_retry_count=2,
        )(Replica)
        try:
            # Ray's own proxy would take requests that no guard has seen.
            serve.start(proxy_location="Disabled")
            application = deployment.bind(self._config, __version__, self._models)
            self.handle = serve.run(application, name=name, route_prefix=None, logging_config=quiet)
        except _RAY_FAILURES as error:
            raise StokerError(f"Ray Serve could not start the replicas: {reason_of(error)}") from None
        self.running = plan.replicas

    def _watch(self, name: str, stopped: threading.Event) -> None:
        while not stopped.wait(_WATCH_SECONDS):
            try:
                application = _applications().get(name)
            except _RAY_FAILURES:  # replicas go on serving while Ray restarts its controller
                continue
            deployments = application.deployments.values() if application else ()
            running = sum(each.replica_states.get("RUNNING", 0) for each in deployments)
            if running != self.running and not stopped.is_set():
                level = logging.WARNING if running < self.running else logging.INFO
                self.running = running
                log("replicas", level, running=running)


def _applications() -> dict[str, Any]:
    return dict(serve.status().applications)
