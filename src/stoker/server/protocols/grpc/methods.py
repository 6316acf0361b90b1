"""The protocol's six calls, with the HTTP server's key, models and log."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError

import stoker
from stoker.cancel import cancelled_by
from stoker.server.errors import ApiError
from stoker.server.protocols.grpc.inference import infer, signature
from stoker.server.protocols.grpc.schema import CLASSES, SERVICE
from stoker.server.service import Service
from stoker.server.work import Call

_VERSION = "1"  # a name has one model at a time
_PROBES = ("ServerLive", "ServerReady")
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    404: grpc.StatusCode.NOT_FOUND,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    499: grpc.StatusCode.CANCELLED,
    503: grpc.StatusCode.UNAVAILABLE,
}


class Methods:
    """A generic handler of gRPC's."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def service(self, details: Any) -> Any:
        name = details.method.removeprefix(f"/{SERVICE}/")
        if name not in _ANSWERS:
            return None
        if name in _PROBES or self._service.admits(dict(details.invocation_metadata).get("authorization")):
            return grpc.unary_unary_rpc_method_handler(partial(self._serve, name, _ANSWERS[name]))
        # A handler of streams is called before any message is read.
        return grpc.stream_unary_rpc_method_handler(lambda _, context: self._serve(name, _deny, b"", context))

    def _serve(self, name: str, answer: Callable[..., None], message: bytes, context: Any) -> bytes:
        with Call(self._service, f"grpc {name}", quiet=name in _PROBES) as call:
            context.set_trailing_metadata([("x-request-id", call.id)])
            try:
                if not context.add_callback(partial(_leave, call)):
                    _leave(call)
                response = CLASSES[f"{name}Response"]()
                ended = threading.Event()
                call.on_end(ended.set)
                with cancelled_by(ended):
                    answer(call, _parsed(name, message), response)
                return bytes(response.SerializeToString())
            except Exception as error:
                refusal = call.failed(error)
                context.set_code(_CODES.get(refusal.status, grpc.StatusCode.INTERNAL))
                context.set_details(refusal.message)
                return b""


def _leave(call: Call) -> None:
    if not call.ended:
        call.status = 499
        call.stop()


def _parsed(name: str, message: bytes) -> Any:
    try:
        return CLASSES[f"{name}Request"].FromString(message)
    except DecodeError:
        raise ApiError(400, f"The message is no {name}Request.") from None


def _deny(call: Call, request: Any, response: Any) -> None:
    raise ApiError(
        401,
        "This server needs its API key, in the metadata: authorization: Bearer KEY.",
        code="invalid_api_key",
    )


def _kind(call: Call, name: str, version: str) -> Any:
    kind = call.service.registry.kind_of(name)
    if version not in ("", _VERSION):
        raise ApiError(404, f"{name} has no version {version!r:.40}. Leave it out, or give {_VERSION}.")
    if kind == "chat":
        raise ApiError(400, f"{name} writes text, and is served only over HTTP.")
    return kind


def _server_metadata(call: Call, request: Any, response: Any) -> None:
    response.name, response.version = "stoker", stoker.__version__


def _model_ready(call: Call, request: Any, response: Any) -> None:
    """A model that loads on first use is ready: a client that waits for it would otherwise wait forever."""
    try:
        _kind(call, request.name, request.version)
    except ApiError:
        return
    response.ready = True


def _model_metadata(call: Call, request: Any, response: Any) -> None:
    lease = call.hold(kind := _kind(call, request.name, request.version), request.name)
    takes = signature(kind, lease.model)
    response.name, response.platform = lease.name, f"stoker_{kind}"
    response.versions.append(_VERSION)
    for listed, forms in ((response.inputs, takes.inputs), (response.outputs, takes.outputs)):
        for name, (datatype, shape) in forms.items():
            listed.add(name=name, datatype=datatype, shape=shape)


def _model_infer(call: Call, request: Any, response: Any) -> None:
    lease = call.hold(kind := _kind(call, request.model_name, request.model_version), request.model_name)
    response.model_name, response.model_version, response.id = lease.name, _VERSION, request.id
    infer(call, signature(kind, lease.model), lease.model, request, response)


_ANSWERS: dict[str, Callable[[Call, Any, Any], None]] = {
    "ServerLive": lambda call, request, response: setattr(response, "live", True),
    "ServerReady": lambda call, request, response: setattr(response, "ready", not call.service.draining),
    "ServerMetadata": _server_metadata,
    "ModelReady": _model_ready,
    "ModelMetadata": _model_metadata,
    "ModelInfer": _model_infer,
}
