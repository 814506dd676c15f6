"""The HTTP routes of each list kind, derived from the kind's parameters."""

from collections.abc import Iterator

from item2vec.app.api.schemas import CartQuery, ListQuery
from item2vec.index.pipeline.requests.kinds import LIST_KINDS, ListKind
from item2vec.index.pipeline.requests.options import ListOptions


class ListRoute:
    def __init__(self, kind: ListKind, method: str, path_template: str, parameter_model: type[ListOptions]) -> None:
        """`parameter_model` validates the query string of a GET, or the body of a POST."""
        self.kind, self.method, self.path_template, self.parameter_model = kind, method, path_template, parameter_model
        self.has_item_id = path_template.endswith("}")
        declarations = parameter_model.get_fast_paths().items()
        self.inline_options = {name for name, paths in declarations if paths.inline != "never"}
        self.always_inline_options = {name for name, paths in declarations if paths.inline == "always"}


def _iter_routes(kind: ListKind) -> Iterator[ListRoute]:
    path = f"/{kind.name}"
    if kind.has_parameter("item_id"):
        yield ListRoute(kind, "GET", path + "/{item_id}", ListQuery)
    elif kind.has_parameter("candidates"):  # too many ids for a URL
        yield ListRoute(kind, "POST", path, kind.options_class)
    elif kind.has_cart:
        yield ListRoute(kind, "GET", path, CartQuery)
        yield ListRoute(kind, "POST", path, kind.options_class)
    else:
        yield ListRoute(kind, "GET", path, ListQuery)


LIST_ROUTES = [route for kind in LIST_KINDS.values() for route in _iter_routes(kind)]
