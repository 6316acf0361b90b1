"""Proxies on the loopback interface. Whatever host is asked for, they connect only to one port there."""

import os
import socket
import threading
from contextlib import contextmanager, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer


def forget_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@contextmanager
def socks_proxy(port):
    """RFC 1928, without a password. `proxy.hosts` are the names that it was asked for."""
    with ThreadingTCPServer(("127.0.0.1", 0), _Socks) as proxy:
        proxy.daemon_threads, proxy.hosts, proxy.port = True, [], port
        proxy.address = f"127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


class _Socks(StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        read = self.rfile.read
        read(read(2)[1])
        self.wfile.write(b"\x05\x00")
        assert read(4) == b"\x05\x01\x00\x03"  # connect, to a name
        self.server.hosts.append(read(read(1)[0]).decode())
        read(2)
        with socket.create_connection(("127.0.0.1", self.server.port)) as onward:
            self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
            threading.Thread(target=_copy, args=(self.connection, onward), daemon=True).start()
            _copy(onward, self.connection)


def _copy(source, destination):
    with suppress(OSError):
        while data := source.recv(65536):
            destination.sendall(data)
        destination.shutdown(socket.SHUT_WR)
