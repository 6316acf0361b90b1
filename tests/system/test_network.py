"""Only the choice of a way: nothing is sent."""

import httpx2
import pytest
from support.proxies import forget_proxies

from stoker.system.network import proxy_for

PROXY = "http://127.0.0.1:3128"


@pytest.fixture(autouse=True)
def proxied(monkeypatch):
    forget_proxies(monkeypatch)
    monkeypatch.setenv("http_proxy", PROXY)


def way(host, scheme="http"):
    return proxy_for(httpx2.URL(f"{scheme}://{host}:8080/v1"))


def test_every_spelling_of_this_machine_is_direct():
    names = "localhost LocalHost. app.localhost localhost.localdomain ip6-localhost"
    numbers = "127.0.0.1 127.8.9.1 127.1 2130706433 0x7f.1 0.0.0.0 0"
    long_numbers = "[::1] [0:0:0:0:0:0:0:1] [::ffff:127.0.0.1] [::]"
    assert [host for host in f"{names} {numbers} {long_numbers}".split() if way(host)] == []


@pytest.mark.parametrize("host", ["localhost.example", "127.0.0.1.example", "192.0.2.1", "[2001:db8::1]"])
def test_other_hosts_go_by_the_proxy(host):
    assert way(host) == PROXY


@pytest.mark.parametrize(
    ("entry", "host"),
    [
        (".lan.example", "box.lan.example"),
        ("*.lan.example", "box.lan.example"),
        ("box.example:8080", "box.example"),
        ("http://box.example", "box.example"),
        ("192.0.2.0/24", "192.0.2.7"),
        ("2001:db8::1", "[2001:db8::1]"),
    ],
)
def test_no_proxy(monkeypatch, entry, host):
    monkeypatch.setenv("no_proxy", f"first.example, {entry}")
    assert (way(host), way("other.example")) == (None, PROXY)


def test_a_scheme_has_its_own_proxy_or_that_for_all(monkeypatch):
    assert way("box.example", "https") is None
    monkeypatch.setenv("all_proxy", "127.0.0.1:7890")
    assert (way("box.example"), way("box.example", "https")) == (PROXY, "http://127.0.0.1:7890")
