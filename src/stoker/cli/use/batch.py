"""`stoker batch`: a file of requests to a file of results."""

import json
from dataclasses import asdict
from typing import Annotated

import typer
from typer import Argument, Option

from stoker.cli.flags import served
from stoker.cli.flags.cluster import RayOption, ReplicasOption, check_replicas
from stoker.cli.flags.common import JsonOption
from stoker.cli.flags.groups import (
    ServedFlags,
)
from stoker.cli.output.display import note
from stoker.system.storage import expanded


def command(
    requests: Annotated[str, Argument(metavar="IN.jsonl", help="Requests, in OpenAI's batch format.")],
    results: Annotated[str, Argument(metavar="OUT.jsonl", help="A new file, or the one of a stopped job.")],
    model: served.ModelsOption = None,
    alias: served.AliasesOption = None,
    lora: served.AdaptersOption = None,
    embedder: served.EmbeddersOption = None,
    reranker: served.RerankersOption = None,
    config: Annotated[str | None, Option(help="A server's TOML file, for its models and limits.")] = None,
    seed: Annotated[
        int, Option("-s", "--seed", min=0, max=2**63, help="Changes the draws of requests that have no seed.")
    ] = 0,
    ray: RayOption = None,
    replicas: ReplicasOption = None,
    as_json: JsonOption = False,
    *,
    loading: ServedFlags,
) -> None:
    """Answer a file of requests in OpenAI's batch format. Run it again to resume."""
    from stoker.batch.job import Runner, in_this_process, run_job
    from stoker.server.config_file import configure

    check_replicas(ray, replicas)
    models = served.named_models(alias, model, embedding=embedder, rerank=reranker)
    models, loading = served.adapted_models(lora, models, loading)
    threads = {"threads": loading.pop("threads")} if "threads" in loading else {}
    settings = configure(expanded(config) if config else None, {"models": models, "chat": loading, **threads})
    runner: Runner = in_this_process
    if ray is not None:
        from stoker.cluster.connecting import import_ray

        import_ray(ray)
        from stoker.cluster.data import OnRay

        runner = OnRay(ray, replicas, note)
    summary = run_job(expanded(requests), expanded(results), settings, seed, runner, note)
    if as_json:
        print(json.dumps(asdict(summary)))
    else:
        answered = f"{results}: {summary.lines - summary.failed:,} answered"
        note(f"{answered}, {summary.failed:,} failed. {summary.first_failure or ''}".rstrip())
    if summary.failed and summary.failed == summary.lines:
        raise typer.Exit(1)
