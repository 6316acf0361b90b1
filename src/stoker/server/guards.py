"""Who may ask: the key, and the Host and Origin headers that keep web pages out."""

import hmac
import ipaddress
import re
import socket
from fnmatch import fnmatchcase
from typing import NamedTuple

from starlette.datastructures import Headers

from stoker.errors import InputError
from stoker.server.config import Config, is_loopback
from stoker.server.errors import ApiError

_NO_PATH = re.compile("(?!)")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d{1,5})?", re.ASCII)
# No one on the internet can point these at this machine.
_OWN_NAMES = ("localhost", "*.localhost", "host.docker.internal", "host.containers.internal")


class KeyHeader(NamedTuple):
    name: str
    scheme: str = ""  # the word before the key

    def bears(self, value: str | None, *keys: str | None) -> bool:
        scheme, _, given = (value or "").partition(" ") if self.scheme else ("", "", value or "")
        offered = given.strip().encode(errors="replace")
        return scheme.lower() == self.scheme.lower() and any(
            key and hmac.compare_digest(offered, key.encode()) for key in keys
        )


BEARER, API_KEY = KeyHeader("Authorization", "Bearer"), KeyHeader("x-api-key")


class Access(NamedTuple):
    """Where a protocol's clients put the key, and which of its paths need another key than the usual."""

    headers: tuple[KeyHeader, ...] = (BEARER,)
    keyless: re.Pattern[str] = _NO_PATH  # anyone may read these
    admin: re.Pattern[str] = _NO_PATH  # these change which models there are


class Guards:
    def __init__(self, config: Config) -> None:
        local = is_loopback(config.host)
        if not local and config.api_key is None and not config.no_api_key:
            raise InputError(
                f"Other machines can reach {config.host}, so the server needs --api-key. "
                "To let anyone use it, add --no-api-key."
            )
        if config.api_key and config.no_api_key:
            raise InputError("There is an API key, and also --no-api-key. Leave one out.")
        self._config = config
        names = [*_OWN_NAMES, config.host, *(_name_in(host) or host for host in config.allowed_hosts)]
        if not local and not config.allowed_hosts:
            # A page that borrows a name for this address still has no key.
            names += ["*"] if config.api_key else [socket.gethostname(), f"{socket.gethostname()}.local"]
        self._hosts = [name.lower() for name in names]

    def check(self, method: str, path: str, headers: Headers, client: str, access: Access) -> None:
        host = headers.get("host", "localhost").lower()
        if not self._knows(host):
            message = (
                f"This server does not answer to the host {host!r:.80}. Its operator can add --allow-host."
            )
            raise ApiError(403, message, code="host_not_allowed")
        origin, allowed = headers.get("origin", "").lower(), self._config.allowed_origins
        is_known = origin in ("", f"http://{host}", f"https://{host}", *allowed) or "*" in allowed
        if not is_known and not re.fullmatch(self._config.local_origins or "(?!)", origin):
            message = (
                f"Pages from {origin!r:.80} may not use this server. Its operator can add --allow-origin."
            )
            raise ApiError(403, message, code="origin_not_allowed")
        if method not in ("GET", "HEAD") or not access.keyless.fullmatch(path):
            self._check_key(bool(access.admin.fullmatch(path)), access, headers, client)

    def _knows(self, host: str) -> bool:
        """An address is safe: only a name can be turned towards this machine after a page has loaded."""
        name = _name_in(host)
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return bool(name) and any(fnmatchcase(name, known) for known in self._hosts)
        return True

    def _check_key(self, for_admin: bool, access: Access, headers: Headers, client: str) -> None:
        key, admin_key = self._config.api_key, self._config.admin_key
        keys = [admin_key] if for_admin and admin_key else [key, admin_key] if key else []
        if keys and not any(each.bears(headers.get(each.name), *keys) for each in access.headers):
            what = "admin" if keys == [admin_key] else "API"
            name, scheme = access.headers[0]
            form = f"{name}: {scheme}".strip()
            message = f"The {what} key is wrong or missing. Send it as the header {form} KEY."
            challenge = {"WWW-Authenticate": scheme} if scheme else None
            raise ApiError(401, message, code="invalid_api_key", headers=challenge)
        if for_admin and not keys and not is_loopback(client):
            message = (
                "Without --admin-key or --api-key, models can be changed only from the server's machine."
            )
            raise ApiError(403, message, code="admin_not_allowed")


def _name_in(host: str) -> str:
    match = _HOST.fullmatch(host.lower())
    return match[1] or match[2] if match else ""
