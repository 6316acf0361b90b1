"""The gRPC port, beside the HTTP one."""

import importlib
import os

from stoker.errors import StokerError, UnsupportedError
from stoker.server.service import Service

_MOST_CALLS = 8192  # each has a thread, from its first byte


def require_extra() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its lines would not be JSON
    try:
        importlib.import_module("stoker.server.protocols.grpc.methods")
    except ImportError as error:
        raise UnsupportedError(
            f"A gRPC port needs the grpc extra ({error}). Install it with: pip install grpcio protobuf"
        ) from None


class Listener:
    def __init__(self, service: Service, host: str, port: int) -> None:
        require_extra()
        import grpc

        from stoker.server.protocols.grpc.methods import Methods

        options = {
            "grpc.max_receive_message_length": min(service.limits.body_bytes, 2**31 - 1),
            "grpc.so_reuseport": 0,  # or a second server would silently take half of the calls
        }
        self._server = grpc.server(
            service.threads, [Methods(service)], options=options.items(), maximum_concurrent_rpcs=_MOST_CALLS
        )
        try:
            self.port: int = self._server.add_insecure_port(
                f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            )
        except RuntimeError:
            raise StokerError(
                f"gRPC cannot listen on port {port} of {host}. If it is in use, give another --grpc-port."
            ) from None
        self._server.start()

    def stop(self, grace: float) -> None:
        """New calls are refused at once. Those that run get `grace` seconds, and are then cancelled."""
        self._server.stop(grace).wait()


def start(service: Service, host: str, port: int) -> Listener:
    return Listener(service, host, port)
