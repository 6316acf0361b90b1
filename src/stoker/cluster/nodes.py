"""A Ray cluster's nodes, and whether they can run a plan."""

from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from stoker import __version__
from stoker.batch.fingerprints import Fingerprints, check_fingerprints
from stoker.cluster.connecting import reason_of
from stoker.cluster.plans import Plan
from stoker.errors import InputError, StokerError
from stoker.server.config import Config

_FREEING_SECONDS = 20  # for the CPUs of a job that has just ended


def node_cpus() -> list[int]:
    return [_cpus(node) for node in _living()]


def check_nodes(plan: Plan, models: Fingerprints) -> None:
    """Ray would wait for CPUs for ever, and start a failing replica again and again."""
    group = placement_group([{"CPU": plan.cpus}] * plan.replicas)
    try:
        if not group.wait(_FREEING_SECONDS):
            raise InputError(
                f"The cluster has too few free CPUs for {plan}. "
                "Lower --replicas or --threads, or wait for its other work."
            )
    finally:
        remove_placement_group(group)
    nodes = [node for node in _living() if _cpus(node) >= plan.cpus]
    task = ray.remote(check_this_node)
    checks = [
        task.options(num_cpus=0, label_selector=only_on(node["NodeID"])).remote(__version__, models)
        for node in nodes
    ]
    for node, check in zip(nodes, checks, strict=True):
        try:
            ray.get(check)
        except ray.exceptions.RayError as error:
            raise StokerError(
                f"On the node {node['NodeName']}: {reason_of(error)}\n"
                f"Each node needs Stoker {__version__}, and the same models under the same paths or names."
            ) from None


def check_this_node(version: str, models: Fingerprints) -> None:
    if version != __version__:
        raise StokerError(f"It has Stoker {__version__}.")
    check_fingerprints(models)


def only_on(node_id: str) -> dict[str, str]:
    return {"ray.io/node-id": node_id}


def with_granted_threads(config: Config) -> Config:
    """In a worker. Ray's grant comes before any model's own setting."""
    granted = ray.get_runtime_context().get_assigned_resources()  # type: ignore[no-untyped-call]
    threads = max(int(granted.get("CPU", 1)), 1)
    models = tuple(model.model_copy(update={"threads": threads}) for model in config.models)
    return config.model_copy(update={"threads": threads, "models": models})


def _living() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]


def _cpus(node: dict[str, Any]) -> int:
    return int(node["Resources"].get("CPU", 0))
