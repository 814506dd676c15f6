"""The fast path: serves cheap list requests on the event loop, without FastAPI's per-request overhead.

It validates with the routes' own models and calls the same `RecommendationService`. It leaves any invalid, unusual or
expensive request to the routes, which also write the error response.
"""

from collections.abc import Collection
from typing import Any, get_origin
from urllib.parse import parse_qsl

import orjson
from pydantic import ValidationError

from item2vec.app.api.list_routes import LIST_ROUTES, ListRoute
from item2vec.app.api.parameters import is_unknown_parameter
from item2vec.app.api.schemas import CartQuery, ListQuery
from item2vec.app.core.auth import NO_ROLES
from item2vec.app.core.problems import PROBLEM_MEDIA_TYPE, serialize_problem
from item2vec.app.core.service import NO_STORE_HEADER, RawHeaders, RecommendationService
from item2vec.index.core.cache import ByteCache
from item2vec.index.core.errors import InputError, Item2VecError, UnknownItemError
from item2vec.index.core.parameters import MAX_ID_LENGTH, MAX_RESULTS
from item2vec.index.pipeline.requests.kinds import ListRequest
from item2vec.index.pipeline.requests.options import ListOptions
from item2vec.index.serving.snapshot import Snapshot

MAX_INLINE_CART_ITEMS, MAX_INLINE_BODY_BYTES, MAX_INLINE_EXCLUSIONS, MAX_INLINE_LIST_LENGTH = 30, 16_384, 200, 20
OPTIONS_CACHE_BYTES, OPTIONS_BYTES_PER_QUERY_BYTE = 2**21, 8

# Keyed by the method, the first path segment, and whether an item id follows it.
ROUTE_TABLE = {(route.method, route.kind.name, route.has_item_id): route for route in LIST_ROUTES}
_REPEATABLE_PARAMETERS = {
    name for name, field in CartQuery.model_fields.items() if get_origin(field.annotation) is list
}
_FIELD_NAMES_BY_MODEL = {route.parameter_model: frozenset(route.parameter_model.model_fields) for route in LIST_ROUTES}
_options_by_query = ByteCache[bytes, ListOptions](OPTIONS_CACHE_BYTES)  # a shop's pages repeat a few query strings


def _parse_query_string(query: bytes, known_names: Collection[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in parse_qsl(query.decode("latin-1"), keep_blank_values=True):
        if is_unknown_parameter(name, known_names):
            raise InputError("The query string has an unknown parameter, which the route reports.")
        if name in _REPEATABLE_PARAMETERS:
            values.setdefault(name, []).append(value)
        else:
            values[name] = value
    return values


def _parse_query_options(route: ListRoute, query: bytes) -> ListOptions:
    uses_cache = route.parameter_model is ListQuery
    if uses_cache and (options := _options_by_query.get(query)) is not None:
        return options
    options = route.parameter_model.model_validate(
        _parse_query_string(query, _FIELD_NAMES_BY_MODEL[route.parameter_model])
    )
    if uses_cache and not (options.user_id or options.visitor_id):
        _options_by_query.put(query, options, OPTIONS_BYTES_PER_QUERY_BYTE * len(query))
    return options


def _parse_body_options(route: ListRoute, query: bytes, headers: dict[bytes, bytes], body: bytes) -> ListOptions:
    if query:
        _parse_query_string(query, known_names=())
    if len(body) > MAX_INLINE_BODY_BYTES or headers.get(b"content-type", b"").partition(b";")[0] != b"application/json":
        raise InputError("The body exceeds MAX_INLINE_BODY_BYTES or is not application/json, so the route reads it.")
    return route.parameter_model.model_validate(orjson.loads(body))


def _is_within_inline_limits(route: ListRoute, snapshot: Snapshot, options: ListOptions) -> bool:
    """Return whether the options declared as `inline="within_limits"` have values cheap enough for the event loop."""
    if not options.model_fields_set <= route.inline_options:
        return False
    if options.offset > MAX_RESULTS or len(options.exclude) > MAX_INLINE_EXCLUSIONS:
        return False
    if (options.explain or options.diversity) and options.offset + options.k > MAX_INLINE_LIST_LENGTH:
        return False
    if options.explain and not snapshot.model.has_term_locators:
        return False
    return snapshot.model.filters.are_conditions_cheap(options.where, options.same + options.different)


def try_serve_request(
    service: RecommendationService, scope: Any, headers: dict[bytes, bytes], body: bytes
) -> tuple[str, int, RawHeaders, bytes] | None:
    """Return the route's path template and the response's status, headers and body; or None to defer to FastAPI."""
    method = scope["method"]
    kind_name, slash, item_id = scope["path"][1:].partition("/")
    route = ROUTE_TABLE.get((method, kind_name, slash == "/"))
    if not route or not service.recommender:
        return None
    if slash and not (0 < len(item_id) <= MAX_ID_LENGTH and item_id.isprintable()):
        return None
    snapshot, query = service.recommender.snapshot, scope["query_string"]
    try:
        options = (
            _parse_query_options(route, query) if method == "GET" else _parse_body_options(route, query, headers, body)
        )
        item_ids = [item_id] if slash else options.get_query_ids()
        if len(item_ids) > MAX_INLINE_CART_ITEMS or not (
            options.model_fields_set <= route.always_inline_options
            or _is_within_inline_limits(route, snapshot, options)
        ):
            return None
        roles = (
            service.authenticator.resolve_roles(headers[b"authorization"]) if b"authorization" in headers else NO_ROLES
        )
        content = service.serve_list(snapshot, ListRequest(route.kind, item_ids, options), roles, may_block=False)
    except UnknownItemError as error:  # handled here because outdated links make it frequent
        problem = serialize_problem(404, str(error), error.field)
        return route.path_template, 404, [(b"content-type", PROBLEM_MEDIA_TYPE.encode()), NO_STORE_HEADER], problem
    except (orjson.JSONDecodeError, ValidationError, Item2VecError):  # the last includes `WouldBlockError`
        return None
    return route.path_template, *service.build_raw_response(
        snapshot, content, method, roles, options.visitor_id, headers.get(b"if-none-match")
    )
