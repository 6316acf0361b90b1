"""The OpenAPI document: FastAPI's, with the errors and the key that the gate adds."""

from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from stoker.server.config import Config
from stoker.server.errors import ApiError
from stoker.server.guards import BEARER
from stoker.server.http.protocol import Protocol, protocol_of

_TEXT = {"type": "string"}
_OPTIONAL_TEXT = {"anyOf": [_TEXT, {"type": "null"}]}
_FIELDS = {"message": _TEXT, "type": _TEXT, "param": _OPTIONAL_TEXT, "code": _OPTIONAL_TEXT}
_ERROR = {
    "title": "Error",
    "type": "object",
    "required": ["error"],
    "properties": {"error": {"type": "object", "properties": _FIELDS, "required": list(_FIELDS)}},
}
_LAST_TAGS = ("Documents", "Models", "Administration", "Operations")
_REFUSALS = {
    "4XX": "The request is refused. The message says why, and `param` names the field.",
    "503": "The model cannot be loaded, or there is no memory left.",
}


def openapi_document(app: FastAPI, config: Config, protocols: Sequence[Protocol]) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    components = document.setdefault("components", {})
    schemas = components.setdefault("schemas", {})
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    schemas["Error"] = _ERROR
    if config.api_key or config.admin_key:
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["paths"] = dict(sorted(document["paths"].items(), key=lambda item: _place(item[1])))
    for path, operations in document["paths"].items():
        protocol = protocol_of(path, protocols)
        access, is_usual = protocol.access, protocol.error_body is ApiError.body
        shape = {"$ref": "#/components/schemas/Error"} if is_usual else {"type": "object"}
        for operation in operations.values():
            responses = operation["responses"]
            if "HTTPValidationError" in str(responses.get("422")):
                del responses["422"]
            for status, text in _REFUSALS.items():
                responses.setdefault(
                    status, {"description": text, "content": {"application/json": {"schema": shape}}}
                )
            if (config.api_key and not access.keyless.fullmatch(path)) or (
                config.admin_key and access.admin.fullmatch(path)
            ):
                names = ["key" if header == BEARER else header.name for header in access.headers]
                operation["security"] = [{name: []} for name in names]
                for name in names:
                    components["securitySchemes"].setdefault(
                        name, {"type": "apiKey", "in": "header", "name": name}
                    )
    return document


def _place(operations: dict[str, Any]) -> int:
    tag = next(iter(operations.values())).get("tags", [""])[0]
    return _LAST_TAGS.index(tag) if tag in _LAST_TAGS else -1
