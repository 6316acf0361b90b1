"""Whatever goes wrong, as a status, a message and the field at fault."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from stoker.cancel import Cancelled
from stoker.errors import ContextError, ModelFileError, NoMemoryError, StokerError

Json = dict[str, Any]
_LONGEST_MESSAGE = 2000
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(StokerError):
    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code
        self.message = message[:_LONGEST_MESSAGE]
        self.headers = dict(headers or {})

    def body(self) -> Json:
        """OpenAI's shape, which serves wherever a protocol has no other."""
        kind = "server_error" if self.status >= 500 else _TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}


def as_api_error(error: BaseException) -> ApiError:
    """A fault of the server's own is logged here, and its text is kept from the client."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, RequestValidationError):
        return invalid([{**each, "loc": each["loc"][1:]} for each in error.errors()])
    if isinstance(error, ValidationError):
        return invalid(error.errors())
    if isinstance(error, HTTPException):
        return ApiError(error.status_code, f"{error.detail}.", headers=error.headers)
    if isinstance(error, Cancelled):
        return ApiError(499, "The client closed the request.")
    if isinstance(error, ContextError):
        return ApiError(400, str(error), code="context_length_exceeded")
    if isinstance(error, ModelFileError):
        return ApiError(500, str(error), code="model_damaged")
    if isinstance(error, NoMemoryError):
        return ApiError(503, str(error), code="out_of_memory")
    if isinstance(error, StokerError):
        return ApiError(400, str(error))
    if isinstance(error, MemoryError):
        return ApiError(503, "The server has no memory left. Try again later.", code="out_of_memory")
    logging.getLogger("stoker").error("failure", exc_info=error)
    return ApiError(500, "The server failed. Its log has the cause, under this request's id.")


def invalid(faults: Sequence[Mapping[str, Any]]) -> ApiError:
    """Of Pydantic's faults, the deepest: where a field has several forms, that one came closest."""
    places = [[part for part in fault["loc"] if not _is_form(part)] for fault in faults]
    place = max((each for each in places if each[:1] == places[0][:1]), key=len)
    param = field_name(place)
    reasons = dict.fromkeys(
        fault["msg"].removeprefix("Value error, ").rstrip(".")
        for fault, where in zip(faults, places, strict=True)
        if where == place
    )
    return ApiError(400, f"{param or 'The body'}: {'; or '.join(reasons)}.", param=param)


def field_name(place: Sequence[str | int]) -> str | None:
    """Such as messages[0].content."""
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part:.80}" for part in place)
    return name.removeprefix(".") or None


def _is_form(part: str | int) -> bool:
    """Pydantic puts the type of a union's member among the names of fields."""
    plain = ("str", "int", "float", "bool", "none")
    return isinstance(part, str) and (
        part in (*plain, "ImageUrl") or "[" in part or part.startswith("constrained-")
    )
