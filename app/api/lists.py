"""The routes that a shop's pages call. They run on worker threads; `fast_path.py` intercepts the cheap requests."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, cast

import orjson
from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response

from item2vec.app.api.list_routes import LIST_ROUTES, ListRoute
from item2vec.app.api.schemas import Batch, BatchAnswer, Item, ItemId, Items, Listing, SearchQuery
from item2vec.app.core import problems
from item2vec.app.core.auth import OPTIONAL_AUTH_OPENAPI, CallerRoles, RoleSet
from item2vec.app.core.service import RecommendationService
from item2vec.index.pipeline.requests.batch import execute_batch
from item2vec.index.pipeline.requests.kinds import ListRequest
from item2vec.index.pipeline.requests.options import ListOptions
from item2vec.index.serving.inspection.lookup import ProductLookup
from item2vec.index.serving.snapshot import Snapshot

router = APIRouter(tags=["lists"], responses={304: {"description": "The response for this ETag is unchanged."}})


def build_response(
    request: Request, roles: RoleSet, render_body: Callable[[Snapshot], bytes], visitor_id: str | None = None
) -> Response:
    """Call `render_body` with the current snapshot, and add the caching headers."""
    service: RecommendationService = request.app.service
    snapshot = service.require_recommender().snapshot
    if_none_match = request.headers.get("if-none-match", "").encode("latin-1")
    status, headers, body = service.build_raw_response(
        snapshot, render_body(snapshot), request.method, roles, visitor_id, if_none_match
    )
    return Response(body, status, {name.decode(): value.decode() for name, value in headers})


def _serve_list(request: Request, roles: RoleSet, list_request: ListRequest) -> Response:
    render_body = partial(request.app.service.serve_list, request=list_request, roles=roles)
    return build_response(request, roles, render_body, list_request.options.visitor_id)


def _make_endpoint(route: ListRoute) -> Callable[..., Response]:
    """Create the function of `route`, with the annotations from which FastAPI reads its parameters."""
    kind, model = route.kind, route.parameter_model
    options_type: Any = model if route.method == "POST" else Annotated[model, Query()]

    def serve_item_list(request: Request, roles: CallerRoles, item_id: ItemId, options: options_type) -> Response:
        return _serve_list(request, roles, ListRequest(kind, [item_id], options))

    def serve_list(request: Request, roles: CallerRoles, options: options_type) -> Response:
        return _serve_list(request, roles, ListRequest(kind, cast(ListOptions, options).get_query_ids(), options))

    return serve_item_list if route.has_item_id else serve_list


for route in LIST_ROUTES:
    router.add_api_route(
        route.path_template.replace("}", ":path}"),
        _make_endpoint(route),
        methods=[route.method],
        name=route.kind.name.replace("-", "_"),
        description=route.kind.summary,
        response_model=Listing,
        openapi_extra=OPTIONAL_AUTH_OPENAPI,
    )


def _render_batch(service: RecommendationService, body: Batch, roles: RoleSet, snapshot: Snapshot) -> bytes:
    results = [
        result
        if isinstance(result, bytes)
        else problems.serialize_problem(result.http_status, str(result), result.field)
        for result in execute_batch(
            body.requests, body.distinct, lambda entry, shown_ids: service.serve_list(snapshot, entry, roles, shown_ids)
        )
    ]
    return b'{"results":[%b]}' % b",".join(results)


@router.post("/batch", name="batch", response_model=BatchAnswer, openapi_extra=OPTIONAL_AUTH_OPENAPI)
async def serve_batch(request: Request, roles: CallerRoles, body: Batch) -> Response:
    """Return several lists from one version, in order. The result of an invalid entry is a problem object."""
    render_body = partial(_render_batch, request.app.service, body, roles)
    return await to_thread.run_sync(build_response, request, roles, render_body, limiter=request.app.batch_limiter)


def create_lookup(snapshot: Snapshot, roles: RoleSet) -> ProductLookup:
    """Create a lookup that includes hidden products for any key, and private attributes for the API key."""
    return ProductLookup(snapshot, include_private="api" in roles, include_hidden=bool(roles))


@router.get("/items", name="search", response_model=Items, openapi_extra=OPTIONAL_AUTH_OPENAPI)
def search_items(request: Request, roles: CallerRoles, query: Annotated[SearchQuery, Query()]) -> Response:
    """Search by id or title. Without a key, only items that lists may show are returned."""
    return build_response(
        request,
        roles,
        lambda snapshot: orjson.dumps(
            create_lookup(snapshot, roles).search_items(query.q, query.k, query.offset)._asdict()
        ),
    )


@router.get("/items/{item_id:path}", name="item", response_model=Item, openapi_extra=OPTIONAL_AUTH_OPENAPI)
def get_item(request: Request, roles: CallerRoles, item_id: ItemId) -> Response:
    """Return an item's attributes. For a variant, return those of its parent."""
    return build_response(
        request, roles, lambda snapshot: orjson.dumps(create_lookup(snapshot, roles).get_item(item_id))
    )
