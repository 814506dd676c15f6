"""Routes that use the event log: event ingestion, results, experiments and erasure."""

import time
from contextlib import suppress
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import BaseModel, Field

from item2vec.app.core import problems
from item2vec.app.core.auth import OPTIONAL_AUTH_OPENAPI, CallerRoles, make_role_dependency
from item2vec.events.analytics.results import Results, ResultsPeriod
from item2vec.events.core.errors import EventLogError
from item2vec.events.experiments.design import Design
from item2vec.events.experiments.report import Report, Summary
from item2vec.events.ingestion import intake
from item2vec.events.log import EventLog
from item2vec.events.tracker import POLL_SECONDS, EventTracker
from item2vec.index.core.parameters import MAX_ID_LENGTH

router = APIRouter(tags=["events"])
ADMIN_DEPENDENCIES = [make_role_dependency("admin")]
ExperimentName = Annotated[str, Path(description="The experiment's name.")]
UserId = Annotated[
    str, Path(min_length=1, max_length=MAX_ID_LENGTH, description="The customer id, as in the order export.")
]


class Accepted(BaseModel):
    accepted: int = Field(description="The number of events stored, including duplicates of an `id`.")
    expired: int = Field(description="The number of events dropped as older than --keep-events or an erasure.")


class Experiments(BaseModel):
    experiments: list[Summary]


class Erased(BaseModel):
    events: int = Field(description="The number of events erased.")
    note: str


class ResultsQuery(ResultsPeriod, extra="ignore"):
    """Ignores extra fields, because `reject_unknown_parameters` decides which other query parameters are allowed."""


def _get_flushed_log(request: Request) -> EventLog:
    """Flush this worker's pending writes, and return the event log."""
    tracker: EventTracker = request.app.service.tracker
    with suppress(EventLogError):  # the log can still be read when the disk is full
        tracker.writer.flush_pending_writes()
    return tracker.log


def _wait_for_workers(request: Request) -> None:
    """Wait until a change to the log has taken effect in this worker, and in every other that is not lagging."""
    service = request.app.service
    service.reload()
    service.tracker.wait_for_consumer()
    if service.settings.workers > 1 or service.settings.events_db:
        time.sleep(3 * POLL_SECONDS)  # other processes see the change only by polling


@router.post(
    "/events",
    response_model=Accepted,
    responses={429: problems.OPENAPI_RESPONSES[503] | {"description": "The unauthenticated rate limit was exceeded."}},
    openapi_extra=OPTIONAL_AUTH_OPENAPI
    | {"requestBody": {"required": True, "content": {"application/json": {"schema": intake.build_request_schema()}}}},
)
async def add_events(request: Request, roles: CallerRoles) -> Response:
    """Record views, clicks, cart additions, purchases and refunds. On success, they are durably stored."""
    return Response(await request.app.service.add_events(await request.body(), roles), media_type="application/json")


@router.get("/results", dependencies=[make_role_dependency("monitor")], response_model=Results, name="results")
def get_results(request: Request, period: Annotated[ResultsQuery, Query()]) -> Response:
    """Get each placement's lists, clicks, orders and revenue, in total and by day. Attribution is not causation."""
    return Response(orjson.dumps(_get_flushed_log(request).results(period.days)), media_type="application/json")


@router.get("/admin/experiments", dependencies=ADMIN_DEPENDENCIES, response_model=Experiments, name="experiments")
def list_experiments(request: Request) -> Any:
    """List all experiments, newest first."""
    return {"experiments": _get_flushed_log(request).experiments()}


@router.post("/admin/experiments", dependencies=ADMIN_DEPENDENCIES, status_code=201, response_model=Report)
def start_experiment(request: Request, design: Design) -> Any:
    """Start an experiment. Only one can run at a time."""
    report = _get_flushed_log(request).start_from_design(design, request.app.service.require_recommender())
    _wait_for_workers(request)
    return report


@router.get("/admin/experiments/{name}", dependencies=ADMIN_DEPENDENCIES, response_model=Report, name="experiment")
def get_experiment(request: Request, name: ExperimentName) -> Any:
    """Get each arm's conversion rate and revenue per visitor, and the winner if there is one."""
    return _get_flushed_log(request).experiment(name)


@router.post("/admin/experiments/{name}/stop", dependencies=ADMIN_DEPENDENCIES, response_model=Report)
def stop_experiment(request: Request, name: ExperimentName) -> Any:
    """Stop an experiment. Its results remain available."""
    report = _get_flushed_log(request).stop_experiment(name)
    _wait_for_workers(request)
    return report


@router.delete("/admin/customers/{user_id:path}", dependencies=ADMIN_DEPENDENCIES, response_model=Erased, name="forget")
def erase_customer(request: Request, user_id: UserId) -> Any:
    """Permanently erase a customer's events, and stop using their purchase history in any list."""
    erasure_result = _get_flushed_log(request).forget(user_id)
    _wait_for_workers(request)
    return erasure_result
