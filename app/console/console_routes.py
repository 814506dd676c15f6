"""The console's static files, served under a strict Content Security Policy, and the API routes that it calls."""

from pathlib import Path

import orjson
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse, RedirectResponse
from pydantic import BaseModel, Field

from item2vec.app.api.lists import build_response, create_lookup
from item2vec.app.api.schemas import Item, Listing
from item2vec.app.console.item_map import build_item_map
from item2vec.app.core.auth import OPTIONAL_AUTH_OPENAPI, CallerRoles
from item2vec.index.core.parameters import CartIds, Id, RequestModel
from item2vec.index.pipeline.requests.kinds import LIST_KINDS, KindName
from item2vec.index.pipeline.requests.options import Cart

router = APIRouter(tags=["console"])
STATIC_DIRECTORY = Path(__file__).parent / "static"
STATIC_FILES = {
    path.relative_to(STATIC_DIRECTORY).as_posix(): path for path in STATIC_DIRECTORY.rglob("*") if path.is_file()
}
STATIC_HEADERS = {
    # `img-src` allows any host, because product image URLs come from the shop's catalogue.
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' https: http: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


class Rights(BaseModel):
    roles: list[str] = Field(description="A subset of `api`, `monitor` and `admin`.")


class TrialList(Cart):
    """A list request. It accepts the parameters of its list kind."""

    item_id: Id | None = Field(None, description="The query item, for list kinds that take a single item.")


class ItemIds(RequestModel):
    items: CartIds = Field(description="The ids to look up.")


class ItemsById(BaseModel):
    items: dict[str, Item] = Field(description="Unknown ids are omitted. A variant id maps to its parent product.")


@router.get("/", include_in_schema=False)
async def redirect_to_console() -> Response:
    return RedirectResponse("console")


@router.get("/console", include_in_schema=False)
async def get_console_page() -> Response:
    return FileResponse(STATIC_FILES["index.html"], headers=STATIC_HEADERS)


@router.get("/console/", include_in_schema=False)
async def redirect_to_page() -> Response:
    """Redirect to `/console`, the only path from which the page's relative URLs resolve."""
    return RedirectResponse("../console")


@router.get("/console/key", openapi_extra=OPTIONAL_AUTH_OPENAPI, name="rights")
async def get_roles(roles: CallerRoles) -> Rights:
    """Get the roles that the request's key grants."""
    return Rights(roles=sorted(roles))


@router.post("/console/lists/{kind}", response_model=Listing, openapi_extra=OPTIONAL_AUTH_OPENAPI, name="trial_list")
def preview_list(request: Request, roles: CallerRoles, kind: KindName, body: TrialList) -> Response:
    """Preview a list as shoppers would get it, without affecting metrics, results or experiments."""
    list_request = LIST_KINDS[kind].build_request(**body.model_dump(exclude_unset=True))
    return build_response(
        request, roles, lambda snapshot: request.app.service.preview_list(snapshot, list_request, roles)
    )


@router.post("/console/items", response_model=ItemsById, openapi_extra=OPTIONAL_AUTH_OPENAPI, name="items_by_id")
def get_items_by_id(request: Request, roles: CallerRoles, body: ItemIds) -> Response:
    """Get several items, each in the format of `/items/{item_id}`."""
    return build_response(
        request, roles, lambda snapshot: orjson.dumps({"items": create_lookup(snapshot, roles).get_items(body.items)})
    )


@router.get("/console/map.json", include_in_schema=False)
def get_item_map(request: Request, roles: CallerRoles) -> Response:
    return build_response(
        request, roles, lambda snapshot: orjson.dumps(build_item_map(snapshot), option=orjson.OPT_SERIALIZE_NUMPY)
    )


@router.get("/console/{name:path}", include_in_schema=False)
async def get_static_file(name: str) -> Response:
    if name not in STATIC_FILES:
        raise HTTPException(404)
    return FileResponse(STATIC_FILES[name], headers=STATIC_HEADERS)
