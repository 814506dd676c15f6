"""The application factory: assembles the routes, middleware and service into a FastAPI app."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from anyio import CapacityLimiter
from fastapi import APIRouter, Depends, FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from item2vec.app.api import admin, docs, events, lists
from item2vec.app.api.examples import add_examples
from item2vec.app.api.parameters import reject_unknown_parameters
from item2vec.app.console import console_routes, rule_routes
from item2vec.app.core import problems
from item2vec.app.core.service import RecommendationService
from item2vec.app.core.settings import ServeSettings
from item2vec.app.monitoring import monitoring_routes
from item2vec.app.server.middleware import SCOPE_SKIP_FAST_PATH, SCOPE_USER_MIDDLEWARE, RequestMiddleware
from item2vec.app.server.route_table import RouteTable
from item2vec.app.storefront import storefront_routes


class ServiceApp(FastAPI):
    """The service's ASGI application.

    `fastapi_handler` is the plain FastAPI handler. `entry_point` wraps it in `RequestMiddleware`, and in
    `CORSMiddleware` if any origins are configured.
    """

    def __init__(self, service: RecommendationService) -> None:
        @asynccontextmanager
        async def run_lifespan(_: FastAPI) -> AsyncIterator[None]:
            with service.run_background_tasks():
                yield

        super().__init__(
            title="item2vec",
            summary="Similar items and recommendations from a shop's orders.",
            version=version("item2vec"),
            lifespan=run_lifespan,
            responses=problems.OPENAPI_RESPONSES,
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,  # the `Location` would be absolute, with scheme http:// behind a TLS proxy
        )
        problems.install_exception_handlers(self)
        self._route_table = RouteTable()
        self._route_table.add_router(self.router)  # /openapi.json
        for module in (lists, events, storefront_routes, monitoring_routes, admin, rule_routes, console_routes, docs):
            self.include_router(module.router, dependencies=[Depends(reject_unknown_parameters)])
        self.service = service
        self.batch_limiter = CapacityLimiter(2)  # a response can be megabytes, and more threads are no faster
        self.fastapi_handler = super().__call__
        self.entry_point: ASGIApp = RequestMiddleware(self.fastapi_handler, service, self._route_table)
        if origins := [origin.strip().rstrip("/") for origin in service.settings.cors_origin]:
            self.entry_point = CORSMiddleware(
                self.entry_point,
                allow_origins=origins,
                allow_methods=["GET", "POST"],
                allow_headers=["x-request-id"],
                expose_headers=["etag", "x-request-id"],
            )

    def include_router(self, router: APIRouter, **options: Any) -> None:
        """Add the routes of `router`, and register them so that they also match with a trailing slash."""
        super().include_router(router, **options)
        self._route_table.add_router(router, options.get("prefix", ""))

    def openapi(self) -> dict[str, Any]:
        recommender = self.service.recommender
        return add_examples(super().openapi(), recommender.snapshot if recommender else None)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The fast path would bypass user-added middleware and dependency overrides, such as custom authentication.
        if self.user_middleware or self.dependency_overrides:
            scope[SCOPE_SKIP_FAST_PATH] = scope[SCOPE_USER_MIDDLEWARE] = True
        await self.entry_point(scope, receive, send)


def create_app(store: str | os.PathLike[str] | None = None, **settings: Any) -> ServiceApp:
    """Create the service as a FastAPI app. `settings` are those of `item2vec serve`. The store may be empty."""
    return ServiceApp(RecommendationService(ServeSettings.load(store=store, **settings)))
