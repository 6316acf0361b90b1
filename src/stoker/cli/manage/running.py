"""`stoker ps` and `stop`: the models that a server has loaded."""

import datetime
import json
from typing import Annotated, Any

from typer import Argument, Option, echo

from stoker.cli.flags.common import JsonOption, model_names
from stoker.cli.output.columns import Figure, table
from stoker.cli.output.display import note
from stoker.errors import InputError, StokerError
from stoker.system.sizes import megabytes

Url = Annotated[
    str | None, Option("--url", metavar="URL", help="A server; by default each that you run here.")
]
Key = Annotated[str | None, Option(envvar="STOKER_API_KEY", help="The server's key.")]
_TIMEOUT_SECONDS = 30
_YEAR_SECONDS = 365 * 24 * 3600


def ps(url: Url = None, api_key: Key = None, as_json: JsonOption = False) -> None:
    """List the models that a server has loaded."""
    loaded = _loaded(url, api_key)
    if as_json:
        echo(json.dumps({"models": loaded}, indent=2))
    elif not loaded:
        note("No model is loaded.")
    else:
        rows = [
            (
                each["name"].removesuffix(":latest"),
                Figure(megabytes(each["size"])),
                Figure(f"{each.get('size_vram', 0) / max(each['size'], 1):.0%}"),
                each.get("context_length", 0),
                each.get("requests", 0),
                _time_left(each["expires_at"]),
                each["server"],
            )
            for each in loaded
        ]
        echo(
            "\n".join(
                table(("Name", "Memory", "GPU", "Context", "Requests", "Stays", "Server"), rows)
            ).lstrip("\n")
        )


def stop(
    name: Annotated[str, Argument(metavar="MODEL", autocompletion=model_names, help="One that is loaded.")],
    url: Url = None,
    api_key: Key = None,
) -> None:
    """Unload a server's model. Its running requests finish, and the next one loads it again."""
    servers, failures = _servers(url), []
    for server in servers:
        try:
            _ask(server, api_key, "/api/generate", {"model": name, "keep_alive": 0})
            note(f"{name} is unloaded at {server}.")
        except StokerError as error:
            failures.append(error)
    if len(failures) == len(servers):
        raise failures[0]


def _servers(url: str | None) -> list[str]:
    from stoker.system.servers import running

    if url is not None:
        return [(url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")]
    if not (found := running()):
        raise InputError("You run no server on this machine. Start one with stoker serve, or give --url.")
    return found


def _loaded(url: str | None, key: str | None) -> list[dict[str, Any]]:
    return [
        each | {"server": server}
        for server in _servers(url)
        for each in _ask(server, key, "/api/ps")["models"]
    ]


def _ask(server: str, key: str | None, path: str, body: object = None) -> Any:
    import httpx2

    from stoker.system.network import Transport

    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        with httpx2.Client(transport=Transport(), headers=headers, timeout=_TIMEOUT_SECONDS) as client:
            response = client.request("POST" if body else "GET", server + path, json=body)
        answer = response.json()
        if response.is_success and (body or isinstance(answer["models"], list)):
            return answer
        raise StokerError(f"The server at {server} answered {response.status_code}: {answer['error']!s:.400}")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise StokerError(f"The server at {server} cannot be reached: {error}") from None
    except (ValueError, LookupError, TypeError):
        raise StokerError(f"The server at {server} does not answer as Stoker or Ollama does.") from None


def _time_left(expiry: str) -> str:
    seconds = (datetime.datetime.fromisoformat(expiry) - datetime.datetime.now(datetime.UTC)).total_seconds()
    if seconds > _YEAR_SECONDS:
        return "for ever"
    return f"{seconds / 60:.0f} min" if seconds >= 90 else f"{max(seconds, 0):.0f} s"
