"""The way that each request takes: directly to this machine, and elsewhere by the user's proxy."""

import ipaddress
import socket
import urllib.request
from contextlib import suppress
from fnmatch import fnmatch

import httpx2
import socksio

_LOCAL_NAMES = ("localhost.localdomain", "localhost4", "localhost6", "ip6-localhost", "ip6-loopback")


class Transport(httpx2.BaseTransport):
    """httpx2's own choice sends loopback to the proxy, and fails on a `socks://` one, even unused."""

    def __init__(self, *, keep_alive: bool = True) -> None:
        self._limits = httpx2.Limits(max_keepalive_connections=None if keep_alive else 0)
        self._by_proxy: dict[str | None, httpx2.HTTPTransport] = {}

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        proxy = proxy_for(request.url)
        if proxy not in self._by_proxy:
            try:
                self._by_proxy[proxy] = httpx2.HTTPTransport(proxy=proxy, limits=self._limits)
            except (ValueError, httpx2.InvalidURL):  # whose message may hold the proxy's password
                raise httpx2.ProxyError(
                    "the proxy's address should be like http://host:port or socks5://host:port"
                ) from None
            except OSError as error:
                raise httpx2.ConnectError(f"the certificates cannot be read: {error}") from None
        try:
            return self._by_proxy[proxy].handle_request(request)
        except socksio.ProtocolError:
            raise httpx2.ProxyError("the proxy does not answer in SOCKS5") from None
        except httpx2.ConnectError as error:
            if proxy is None:
                raise
            raise httpx2.ProxyError(
                f"through the proxy {httpx2.URL(proxy).netloc.decode()}: {error}"
            ) from None

    def close(self) -> None:
        for transport in self._by_proxy.values():
            transport.close()


def proxy_for(url: httpx2.URL) -> str | None:
    """From the environment, or else the system's settings."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or is_this_machine(url.host) or _is_exempt(url, proxies.get("no", "")):
        return None
    scheme, _, address = proxy.strip().rpartition("://")
    # GNOME writes socks:// for any SOCKS proxy, and Python reads any of Windows' as socks4://.
    return f"{'socks5' if scheme.lower() in ('socks', 'socks4') else scheme or 'http'}://{address}"


def is_this_machine(host: str) -> bool:
    """By its spelling alone: a look-up would tell the name, and DNS answers 127.0.0.1 for blocked hosts."""
    host = host.lower().removesuffix(".")
    if host.rpartition(".")[2] == "localhost" or host in (*_LOCAL_NAMES, socket.gethostname().lower()):
        return True
    try:  # `inet_aton` also reads 127.1 and 2130706433
        address = ipaddress.ip_address(host if ":" in host else socket.inet_aton(host))
    except (OSError, ValueError):
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _is_exempt(url: httpx2.URL, no_proxy: str) -> bool:
    """The standard library knows names and their endings, but no networks, wildcards or URLs."""
    for entry in no_proxy.lower().replace(",", " ").split():
        with suppress(ValueError):
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip("[]"), strict=False):
                return True
        if fnmatch(url.host, entry) or entry in (
            f"{url.scheme}://{at}" for at in (url.host, url.netloc.decode())
        ):
            return True
    return bool(urllib.request.proxy_bypass(url.netloc.decode()))
