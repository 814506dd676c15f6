"""Builds the response of `/model/status`: the current state of the service and its store."""

from collections import Counter
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, Field

from item2vec.app.api.list_routes import LIST_ROUTES
from item2vec.app.core.request_metrics import LATENCY_BUCKET_SECONDS
from item2vec.app.core.service import RecommendationService
from item2vec.index.core.errors import StoreError
from item2vec.index.store.state import StoreState, Training

LIST_PATHS = frozenset({"/batch", *(route.path_template for route in LIST_ROUTES)})
FAST_REQUEST_SECONDS = 0.01


class ListTraffic(BaseModel):
    """Counters summed over this service's workers. Health probes and console previews are not counted."""

    since: float = Field(description="The Unix time at which the service started. A restart resets the counters.")
    lists: int
    fallbacks: int = Field(description="Lists that fell back to best sellers because the query had no known id.")
    query_ids: int
    unknown_ids: int
    requests: int = Field(description="List requests. A batch counts as one.")
    quick_requests: int = Field(description="List requests that completed within 10 ms.")
    server_errors: int


class Status(BaseModel):
    model_version: str = Field(description="The version being served.")
    current: str | None = Field(
        None, description="The store's live version. It differs from `model_version` if it is corrupt."
    )
    previous: str | None = Field(None, description="The previously served version.")
    held: bool = False
    waiting: str | None = Field(None, description="The version that releasing the hold would make live.")
    last_training: Training | None = None
    newest_event: float | None = Field(
        description="The Unix time of the newest event in the served version's training data."
    )
    faults: list[str] = Field(description="Current errors of the store and the event log.")
    traffic: ListTraffic


def _summarise_list_traffic(totals: Counter[Any]) -> ListTraffic:
    counts = Counter[str]()
    for (name, *labels), count in totals.items():
        if name != "requests":
            counts[name] += count
        elif labels[0] in LIST_PATHS:
            _, status, bucket = labels
            counts["requests"] += count
            counts["quick_requests"] += count if bucket <= LATENCY_BUCKET_SECONDS.index(FAST_REQUEST_SECONDS) else 0
            counts["server_errors"] += count if status >= 500 else 0
    start_time = min(key[1] for key in totals if key[0] == "started")
    return ListTraffic(since=start_time, **{name: counts[name] for name in ListTraffic.model_fields if name != "since"})


def _find_previous_version(state: StoreState, served_name: str) -> str | None:
    """Return the version that was live before `served_name`. Older stores lack `was_live`, so use their history."""
    return next(
        (
            name
            for name in [state.was_live, *state.get_fallback_versions(served_name)]
            if name not in (None, served_name)
        ),
        None,
    )


def get_status(service: RecommendationService) -> Status:
    recommender = service.require_recommender()
    store, version = recommender.store, recommender.snapshot.model.version
    status = Status(
        model_version=version.name,
        newest_event=version.manifest.data.newest_event,
        faults=[error for error in [*service.reload_errors, service.tracker.error] if error],
        traffic=_summarise_list_traffic(service.request_metrics.aggregate_counts()),
    )
    with suppress(StoreError):  # `faults` already reports the error
        status.current, status.last_training = store.get_live_name(), store.read_last_training()
        state = store.read_state()
        status.previous, status.held = _find_previous_version(state, version.name), state.held
        status.waiting = state.waiting if state.held and state.waiting not in state.history else None
    return status
