"""Matches paths to route templates before FastAPI does, to strip trailing slashes and label early rejections."""

import re

from fastapi import APIRouter
from starlette.routing import Route, compile_path
from starlette.types import Scope


def _get_route_path(scope: Scope) -> str:
    """Return the path without the prefix at which the app is mounted."""
    return str(scope["path"]).removeprefix(scope.get("root_path", ""))


class RouteTable:
    """The route templates, except those ending in a `:path` parameter, where a trailing slash is part of the id."""

    def __init__(self) -> None:
        self._templates: list[tuple[re.Pattern[str], str]] = []

    def add_router(self, router: APIRouter, prefix: str = "") -> None:
        for route in router.routes:
            if isinstance(route, Route) and not route.path.endswith(":path}"):
                pattern, template, _ = compile_path(prefix + route.path)
                self._templates.append((pattern, template))

    def _match_path(self, path: str) -> str | None:
        return next((template for pattern, template in self._templates if pattern.match(path)), None)

    def find_template(self, scope: Scope) -> str | None:
        """Return the template of the route for the request's path, whatever its method."""
        return self._match_path(_get_route_path(scope))

    def strip_trailing_slash(self, scope: Scope) -> None:
        """Remove the last character of `scope["path"]`, a slash, if the path has a route only without it.

        A redirect would not work: webhook senders and CORS preflights do not follow one.
        """
        path = _get_route_path(scope)
        if self._match_path(path[:-1]) and not self._match_path(path):
            scope["path"] = scope["path"][:-1]
