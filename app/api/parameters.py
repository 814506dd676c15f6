"""Rejects unknown request parameters, because ignoring a misspelt one would silently return the wrong list."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

from fastapi import Request
from fastapi.routing import APIRoute
from pydantic import BaseModel

from item2vec.index.core.errors import InputError

IGNORED_PREFIXES = ("_", "utm_")  # cache busters and tracking tags that get appended to URLs
MAX_QUOTED_LENGTH = 64
MAX_OBJECT_FIELDS = 100  # per JSON object; far more than any request model has


def is_unknown_parameter(name: str, known_names: Collection[str]) -> bool:
    return name not in known_names and not name.startswith(IGNORED_PREFIXES)


def _get_query_names(route: APIRoute) -> list[str]:
    """Return the names of the query parameters of `route`, expanding pydantic models into their fields."""
    names: list[str] = []
    for argument in route.dependant.query_params:
        annotation = argument.field_info.annotation
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            names += [field.alias or name for name, field in annotation.model_fields.items()]
        else:
            names.append(argument.alias)
    return names


def _format_hint(name: str, route: APIRoute, known_names: list[str]) -> str:
    if close_matches := get_close_matches(name.lower(), known_names, n=1):
        return f"Did you mean `{close_matches[0]}`?"
    if known_names:
        return f"It accepts {', '.join(known_names)}."
    if route.body_field:
        return "Send its parameters as JSON, in the body."
    return "It accepts no query parameters."


def _check_query(request: Request, route: APIRoute) -> None:
    known_names = _get_query_names(route)
    for name in request.query_params:
        if is_unknown_parameter(name, known_names):
            field = name[:MAX_QUOTED_LENGTH]
            hint = _format_hint(field, route, known_names)
            raise InputError(f"{field}: this route has no such query parameter. {hint}", field)


def _has_oversized_object(document: Any) -> bool:
    pending = [document]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            if len(value) > MAX_OBJECT_FIELDS:
                return True
            pending.extend(value.values())
        elif isinstance(value, list):
            pending.extend(value)
    return False


async def _check_body(request: Request) -> None:
    """Raise `InputError` if a JSON object in the body has more than `MAX_OBJECT_FIELDS` fields.

    Pydantic also rejects unknown fields, but allocates an error for each: 140 MB for a body of the maximum size.
    """
    if (await request.body()).count(b":") <= MAX_OBJECT_FIELDS:
        return
    try:
        document = await request.json()
    except (ValueError, RecursionError):
        return  # the route reports the parse error
    if _has_oversized_object(document):
        raise InputError(
            f"body: an object has over {MAX_OBJECT_FIELDS} fields. See /docs for the accepted fields.", "body"
        )


async def reject_unknown_parameters(request: Request) -> None:
    """Raise `InputError` for an unknown query parameter or an oversized JSON object. Every route depends on this."""
    route: APIRoute = request.scope["route"]
    if request.query_params:
        _check_query(request, route)
    if route.body_field:
        await _check_body(request)
