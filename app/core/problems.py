"""Converts every error to an `application/problem+json` response (RFC 9457)."""

from http import HTTPStatus
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from item2vec.index.core.errors import Item2VecError
from item2vec.index.core.parameters import format_validation_error

PROBLEM_MEDIA_TYPE = "application/problem+json"


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = None


OPENAPI_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {
        "description": HTTPStatus(status).phrase,
        "content": {PROBLEM_MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
    for status in (401, 404, 409, 413, 422, 503)
}
OPENAPI_RESPONSES[400] = {"description": "The HTTP request is malformed, or its URL exceeds 64 KB."}
OPENAPI_RESPONSES[431] = {"description": "The request has too many headers, or they are too large."}


def serialize_problem(status: int, detail: str, field: str | None = None) -> bytes:
    """Return a problem document as JSON. Lone surrogates, which orjson rejects, are replaced."""
    problem = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": detail,
        "field": field,
    }
    return orjson.dumps(
        {
            name: value.encode(errors="replace").decode() if isinstance(value, str) else value
            for name, value in problem.items()
        }
    )


def make_problem_response(status: int, detail: str, field: str | None = None, headers: Any = None) -> Response:
    status_headers = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}.get(status, {})
    return Response(
        serialize_problem(status, detail, field), status, {**status_headers, **(headers or {})}, PROBLEM_MEDIA_TYPE
    )


async def _handle_exception(_: Request, error: Exception) -> Response:
    if isinstance(error, Item2VecError):
        return make_problem_response(error.http_status, str(error), error.field)
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        field = ".".join(name for name in first_error["loc"][1:] if isinstance(name, str)) or first_error["loc"][0]
        hint = " Send JSON, with Content-Type: application/json." if field == "body" else ""
        return make_problem_response(422, f"{field}: {format_validation_error(first_error)}.{hint}", field)
    assert isinstance(error, HTTPException)
    if error.status_code == 400:  # FastAPI's status for a body that cannot be decoded
        return make_problem_response(422, "body: it cannot be parsed. Send JSON in UTF-8.", "body")
    return make_problem_response(error.status_code, f"{error.detail}. /docs lists the routes.", headers=error.headers)


def install_exception_handlers(app: FastAPI) -> None:
    for error_class in (Item2VecError, RequestValidationError, HTTPException):
        app.add_exception_handler(error_class, _handle_exception)
