"""The options by which `batch` and `serve` run on Ray."""

from typing import Annotated

from typer import Option

from stoker.errors import InputError

RayOption = Annotated[
    str | None,
    Option("--ray", metavar="ADDRESS", help="Run on a Ray cluster: HOST:PORT of its head, or auto."),
]
ReplicasOption = Annotated[
    int | None,
    Option(min=1, max=10_000, help="With --ray: how many copies of the models; by default as many as nodes."),
]


def check_replicas(ray: str | None, replicas: int | None) -> None:
    if replicas is not None and ray is None:
        raise InputError("--replicas needs --ray. On one machine, one copy of a model uses all the cores.")
