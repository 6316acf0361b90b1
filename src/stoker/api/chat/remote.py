"""An OpenAI-compatible server as a chat's back end."""

import ipaddress
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import httpx2

from stoker.api.chat.remote_reply import RemoteSource
from stoker.api.reply import Reply
from stoker.errors import ContextError, InputError, StokerError
from stoker.options import (
    SETTINGS,
    options_of,
)
from stoker.system import network

# Each setting's names in a request. Beyond OpenAI's are those that both llama.cpp's server and vLLM read.
FIELDS = {
    **{
        name: option.fields.split() or [name]
        for name, option in options_of(*SETTINGS).items()
        if option.remote
    },
    **{name: [name] for name in ("tools", "tool_choice", "parallel_tool_calls")},
    "variables": ["chat_template_kwargs"],
}
_OVERFLOW = re.compile(
    r"context.length.exceeded|exceed\w*.(the.)?(available.)?context|maximum (context|model) length"
    r"|prompt is too long|longer than the model's context|the context holds|no room for a reply"
    r"|loaded with context length of only|input token count .{0,20}exceeds|`max_new_tokens` must be <=",
    re.IGNORECASE,
)
_CONNECT_SECONDS = 10  # a reply has no limit: a server on a CPU may read a prompt for minutes
_MOST_BODY_BYTES = 8 << 20
_MOST_SHOWN = 300
_BAN = -100  # OpenAI's bias for a banned token; JSON has no infinity


class Server:
    """With no `model`, it takes the only one that the server has. No message holds the key."""

    def __init__(self, url: str, model: str | None = None, api_key: str | None = None) -> None:
        address = _base_address(url)
        self.url = str(address.copy_with(userinfo=b"", query=None))
        self._key = (api_key or "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError("The API key holds a character that no key has. Copy it again.")
        if self._key and address.userinfo:
            raise InputError("There is both an API key and a user in the URL. Give one.")
        self._client = httpx2.Client(
            base_url=address.copy_with(query=None),
            params=address.params,
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            transport=network.Transport(keep_alive=False),  # servers drop a connection that waits for a user
        )
        self.model = model or self._only_model()

    def respond(
        self, messages: Sequence[Mapping[str, Any]], max_tokens: int | None = None, **settings: Any
    ) -> Reply:
        body = {
            "model": self.model,
            "messages": _without_old_reasoning(messages),
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        for name, value in (settings | {"max_tokens": max_tokens}).items():
            if name not in FIELDS:
                raise InputError(f"The setting {name} cannot be sent to a server.")
            if name == "logit_bias" and isinstance(value, Mapping):
                value = {str(token): _BAN if bias == -math.inf else bias for token, bias in value.items()}
            if value is not None:
                body |= dict.fromkeys(FIELDS[name], value)
        response = self._request("POST", "chat/completions", body)
        return Reply(RemoteSource(response, settings.get("seed"), max_tokens, self._failure))

    def _only_model(self) -> str:
        listing = _body(self._request("GET", "models"))
        try:
            models = json.loads(listing)["data"]
            names = [str(model["id"]) for model in models if model.get("kind", "chat") == "chat"]
            if all(model.get("owned_by") == "stoker" for model in models):
                del names[1:]  # the first is its default
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise self._failure("gave no list of models", listing) from None
        if len(names) != 1:
            raise self._failure(f"has {len(names)} models, so name one with -m", ", ".join(names))
        return names[0]

    def _request(self, method: str, path: str, body: object = None) -> httpx2.Response:
        try:
            request = self._client.build_request(method, path, json=body)
        except (TypeError, ValueError) as error:
            raise InputError(f"The request cannot be written as JSON: {error}.") from None
        try:
            response = self._client.send(request, stream=True)
        except httpx2.HTTPError as error:
            raise self._failure("cannot be reached", str(error) or type(error).__name__) from None
        if response.is_success:
            return response
        what = f"answered {response.status_code} {response.reason_phrase}".strip()
        if response.status_code in (401, 403):
            what += " (check --api-key)"
        moved = response.is_redirect and f"it is now at {response.headers.get('location', '').split('?')[0]}"
        text = _body(response)
        raise self._failure(what, moved or text)

    def _failure(self, what: str, text: str = "") -> StokerError:
        """`text` is the server's own, often JSON."""
        cause = " ".join(_message_in(text).split())
        cause = (cause.replace(self._key, "[the key]") if self._key else cause)[:_MOST_SHOWN]
        kind = ContextError if _OVERFLOW.search(text) else StokerError
        return kind(f"The server at {self.url} {what}{f': {cause}' if cause else '.'}")


def _base_address(typed: str) -> httpx2.URL:
    """From a host, a base URL, or the whole URL of the endpoint."""
    typed = typed.strip()
    try:
        url = httpx2.URL(typed if "://" in typed else f"http://{typed}")
        if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 1) < 65536:
            raise ValueError
    except (httpx2.InvalidURL, ValueError):
        raise InputError("The URL should look like http://localhost:8080/v1.") from None
    if "://" not in typed and (url.port == 443 or not (url.port or _is_nearby(url.host))):
        url = url.copy_with(scheme="https")
    path = url.path.rstrip("/")
    if not path.endswith("/chat/completions") and not re.search(r"/v\d\w*(/|$)", path):
        path += "/v1"
    return url.copy_with(path=path.removesuffix("/chat/completions"), fragment=None)


def _is_nearby(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return "." not in host or host.endswith(".local") or network.is_this_machine(host)


def _body(response: httpx2.Response) -> str:
    content = b""
    try:
        for chunk in response.iter_bytes():
            if len(content := content + chunk) > _MOST_BODY_BYTES:
                break
    except httpx2.HTTPError:
        pass  # the caller refuses what came, or shows it
    finally:
        response.close()
    return content.decode(errors="replace")


def _message_in(text: str) -> str:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return "it sent a web page" if re.match(r"\s*<(!doctype|html)", text, re.IGNORECASE) else text
    for key in ("error", "detail", "message"):
        if isinstance(value, dict) and value.get(key):
            value = value[key]
    return value if isinstance(value, str) else text


def _without_old_reasoning(messages: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Servers want it back only with the tool calls of the present turn, and some refuse it elsewhere."""
    start = max((index for index, message in enumerate(messages) if message["role"] == "user"), default=0)
    return [
        {key: value for key, value in message.items() if index > start or key != "reasoning_content"}
        for index, message in enumerate(messages)
    ]
