"""Answer list requests from Python callers, the command line and evaluation."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import orjson

from item2vec.index.core.errors import InputError, Item2VecError
from item2vec.index.core.parameters import coerce_to_list
from item2vec.index.pipeline.model import ModelInputs, build_model
from item2vec.index.pipeline.requests.activity import NO_ACTIVITY, RealtimeActivity
from item2vec.index.pipeline.requests.batch import execute_batch
from item2vec.index.pipeline.requests.kinds import ListRequest, get_list_kind
from item2vec.index.rules.overrides import Overrides
from item2vec.index.serving.snapshot import Snapshot
from item2vec.index.store.contents import Catalogue, Version

ActivityHook = Callable[[Snapshot, ListRequest], RealtimeActivity]
_LIST_PARAMETERS = frozenset({"items", "candidates", "exclude", "where", "same", "different", "fields"})


def normalize_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the parameters that are None, and convert the list-valued ones to lists."""
    normalized = {name: value for name, value in parameters.items() if value is not None}
    for name in _LIST_PARAMETERS.intersection(normalized):
        if type(normalized[name]) is not list:
            normalized[name] = coerce_to_list(normalized[name])
    return normalized


def _get_empty_activity(snapshot: Snapshot, request: ListRequest) -> RealtimeActivity:
    if request.options.visitor_id:
        raise InputError("visitor_id: it requires the event log. Use `EventLog(store).recommender()`.", "visitor_id")
    return NO_ACTIVITY


class QueryService:
    """Answers each call from the one snapshot that `get_snapshot()` returns at the start of the call.

    `Recommender` delegates to it. Evaluation uses it directly, for versions that are in no store.
    """

    def __init__(self, get_snapshot: Callable[[], Snapshot]) -> None:
        self.get_snapshot = get_snapshot
        self.get_activity: ActivityHook = _get_empty_activity  # `EventLog.recommender` replaces it

    @classmethod
    def from_version(cls, version: Version, catalogue: Catalogue | None = None) -> "QueryService":
        """Serve an in-memory `version`, with no manual changes and no rules."""
        snapshot = Snapshot(build_model(ModelInputs(version, catalogue)), Overrides(), 0)
        return cls(lambda: snapshot)

    def _render_list(self, snapshot: Snapshot, request: ListRequest, shown_ids: list[str] | None = None) -> bytes:
        return snapshot.execute_request(request, True, self.get_activity(snapshot, request), shown_ids)[0]

    def answer_request(self, kind: str, /, **parameters: Any) -> dict[str, Any]:
        """Return one list of `kind`, shaped like the HTTP response. Raise `InputError` for an invalid parameter."""
        request = get_list_kind(kind).build_request(**normalize_parameters(parameters))
        # Parsing the JSON kernel's output is several times faster than reading the attributes from Arrow.
        return orjson.loads(self._render_list(self.get_snapshot(), request))

    def answer_batch(self, requests: Iterable[Mapping[str, Any]], distinct: bool) -> list[dict[str, Any]]:
        """Return a list for each request, or the `status`, `detail` and `field` of its error."""
        entries = (normalize_parameters(request) if isinstance(request, Mapping) else request for request in requests)
        return [
            {"status": result.http_status, "detail": str(result), "field": result.field}
            if isinstance(result, Item2VecError)
            else orjson.loads(result)
            for result in execute_batch(entries, distinct, partial(self._render_list, self.get_snapshot()))
        ]
