"""`stoker serve`: models behind an HTTP server."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from stoker.cli.flags import served
from stoker.cli.flags.cluster import RayOption, ReplicasOption, check_replicas
from stoker.cli.flags.common import (
    ModelArgument,
)
from stoker.cli.flags.groups import (
    ServedFlags,
    ServedSamplingFlags,
)
from stoker.system.storage import expanded


def command(
    source: ModelArgument = None,
    model: served.ModelsOption = None,
    alias: served.AliasesOption = None,
    lora: served.AdaptersOption = None,
    embedder: served.EmbeddersOption = None,
    reranker: served.RerankersOption = None,
    scorer: Annotated[
        served.Texts,
        Option(metavar="MODEL", help="An ONNX model that scores vectors, over gRPC. Repeatable."),
    ] = None,
    store: Annotated[
        bool, Option("--store", help="Also serve every listed model, as when none is named.")
    ] = False,
    keep_alive: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="How long such a model stays loaded when idle; by default 5m. -1 is for ever.",
        ),
    ] = None,
    models_dir: Annotated[
        str | None, Option(metavar="FOLDER", help="A folder of models that the admin routes may load.")
    ] = None,
    library: Annotated[
        str | None,
        Option("-l", "--library", metavar="FILE", help="A library of documents to search and ask."),
    ] = None,
    config: Annotated[
        str | None, Option(metavar="FILE", help="A TOML file of settings. Flags win over it.")
    ] = None,
    host: Annotated[str | None, Option(help="The address to listen on; by default 127.0.0.1.")] = None,
    port: Annotated[int | None, Option(help="By default 8080; 0 takes a free one.")] = None,
    grpc_port: Annotated[int | None, Option(help="Also serve the Open Inference Protocol here.")] = None,
    api_key: Annotated[str | None, Option(envvar="STOKER_API_KEY", help="What clients must send.")] = None,
    admin_key: Annotated[
        str | None, Option(envvar="STOKER_ADMIN_KEY", help="A key of their own for the admin routes.")
    ] = None,
    no_api_key: Annotated[bool, Option("--no-api-key", help="Serve other machines with no key.")] = False,
    allow_host: Annotated[
        served.Texts, Option(help="A name by which clients reach the server. Repeatable.")
    ] = None,
    allow_origin: Annotated[
        served.Texts, Option(help="A site whose pages may use the server. Repeatable.")
    ] = None,
    queue: Annotated[
        int | None, Option(help="The most requests that one model holds; by default 128.")
    ] = None,
    log_prompts: Annotated[bool, Option("--log-prompts", help="Put each request's body in the log.")] = False,
    ray: RayOption = None,
    replicas: ReplicasOption = None,
    *,
    loading: ServedFlags,
    sampling: ServedSamplingFlags,
) -> None:
    """Serve models over HTTP, with the APIs of OpenAI, Ollama and Anthropic, and a web page."""
    from stoker.server.config_file import configure
    from stoker.server.running import serve

    check_replicas(ray, replicas)
    model = [source, *(model or ())] if source else model
    models = served.named_models(alias, model, embedding=embedder, rerank=reranker, scorer=scorer)
    models, loading = served.adapted_models(lora, models, loading)
    flags = _given(
        models=models,
        threads=loading.pop("threads", None),
        chat=loading,
        sampling=sampling,
        store=store,
        keep_alive=keep_alive,
        limits=_given(queue=queue),
        models_dir=_path(models_dir),
        library=_path(library),
        host=host,
        port=port,
        grpc_port=grpc_port,
        api_key=api_key,
        admin_key=admin_key,
        no_api_key=no_api_key,
        allowed_hosts=list(allow_host or ()),
        allowed_origins=list(allow_origin or ()),
        log_prompts=log_prompts,
    )
    if ray is None:
        serve(configure(_path(config), flags, may_serve_store=True))
    else:
        from stoker.cluster.serving import serve_on_ray

        serve_on_ray(configure(_path(config), flags), ray, replicas)


def _path(text: str | None) -> Path | None:
    return None if text is None else expanded(text)


def _given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None and value is not False}
