"""Serves Swagger UI at `/docs` from locally installed files, so that it works without internet access."""

from importlib import resources

from fastapi import APIRouter, HTTPException, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, RedirectResponse

router = APIRouter(include_in_schema=False)
SWAGGER_FILES = ("swagger-ui-bundle.js", "swagger-ui.css")


@router.get("/docs")
async def get_docs_page() -> Response:
    """Return the Swagger UI page. Its URLs are relative, so that it also works under a proxy's path prefix."""
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title="item2vec routes",
        swagger_js_url="docs/swagger-ui-bundle.js",
        swagger_css_url="docs/swagger-ui.css",
        swagger_favicon_url="console/icon.svg",
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None, "defaultModelsExpandDepth": 0},
    )


@router.get("/docs/")
async def redirect_to_page() -> Response:
    """Redirect to `/docs`, the only path from which the page's relative URLs resolve."""
    return RedirectResponse("../docs")


@router.get("/docs/{name}")
async def get_swagger_asset(name: str) -> Response:
    if name not in SWAGGER_FILES:
        raise HTTPException(404)
    return FileResponse(str(resources.files("fastapi_offline") / "static" / name))
