"""The OpenAPI document: FastAPI's, with the errors and the key that the gate adds."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from stoker.server.config import Config

_TEXT = {"type": "string"}
_OPTIONAL_TEXT = {"anyOf": [_TEXT, {"type": "null"}]}
_FIELDS = {"message": _TEXT, "type": _TEXT, "param": _OPTIONAL_TEXT, "code": _OPTIONAL_TEXT}
_ERROR = {
    "title": "Error",
    "type": "object",
    "required": ["error"],
    "properties": {"error": {"type": "object", "properties": _FIELDS, "required": list(_FIELDS)}},
}
_REFUSALS = {
    "4XX": "The request is refused. The message says why, and `param` names the field.",
    "503": "The model cannot be loaded, or there is no memory left.",
}


def openapi_document(app: FastAPI, config: Config) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    components = document.setdefault("components", {})
    schemas = components.setdefault("schemas", {})
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    schemas["Error"] = _ERROR
    if config.api_key or config.admin_key:
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        shape = {"type": "object"} if path.endswith("/rerank") else {"$ref": "#/components/schemas/Error"}
        for operation in operations.values():
            responses = operation["responses"]
            if "HTTPValidationError" in str(responses.get("422")):
                del responses["422"]
            for status, text in _REFUSALS.items():
                responses.setdefault(
                    status, {"description": text, "content": {"application/json": {"schema": shape}}}
                )
            if (config.api_key and path != "/health") or (config.admin_key and path.startswith("/admin")):
                operation["security"] = [{"key": []}]
    return document
