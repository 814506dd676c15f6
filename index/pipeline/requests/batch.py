"""Several list requests in one call, such as those of the widgets on one page."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from item2vec.index.core.errors import InputError, Item2VecError
from item2vec.index.pipeline.requests.kinds import ListRequest, get_list_kind

MAX_BATCH_SIZE = 100

# Returns a list's JSON. If the second argument is not None, the ids of the listed items are appended to it.
ListHandler = Callable[[ListRequest, list[str] | None], bytes]


def execute_batch(entries: Iterable[Any], distinct: bool, handler: ListHandler) -> Iterator[bytes | Item2VecError]:
    """Yield each entry's JSON, or the error that it raised. With `distinct`, exclude the items of earlier lists."""
    shown_ids: list[str] | None = [] if distinct else None
    for entry in entries:
        try:
            request = _parse_request(entry)
            yield handler(_exclude_items(request, shown_ids) if shown_ids else request, shown_ids)
        except Item2VecError as error:
            yield error


def _parse_request(entry: Any) -> ListRequest:
    if not isinstance(entry, Mapping):
        raise InputError("An entry must be an object, with a `kind`.", "requests")
    parameters = dict(entry)
    kind = get_list_kind(parameters.pop("kind", None))
    for name in ("item_id", "items", "candidates"):
        if not kind.has_parameter(name) and parameters.pop(name, None):  # an empty value is accepted and ignored
            raise InputError(f"{name}: `{kind.name}` does not take it.", name)
    return kind.build_request(**parameters)


def _exclude_items(request: ListRequest, item_ids: list[str]) -> ListRequest:
    options = request.options
    return request._replace(options=options.model_copy(update={"exclude": options.exclude + item_ids}))
