"""Monitoring routes: health probes, model reports and Prometheus metrics."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from prometheus_client import generate_latest

from item2vec.app.api.schemas import Live
from item2vec.app.core.auth import CallerRoles, make_role_dependency
from item2vec.app.monitoring.prometheus import PrometheusCollector
from item2vec.app.monitoring.status import Status, get_status
from item2vec.index.core.parameters import MAX_ID_LENGTH
from item2vec.index.serving.inspection.lookup import ProductLookup
from item2vec.index.serving.inspection.version_comparison import collect_titles, compare_versions
from item2vec.index.serving.inspection.visibility import Visibility, get_visibility

router = APIRouter(tags=["monitoring"])
MONITOR_DEPENDENCIES = [make_role_dependency("monitor")]


@router.get("/health/live", response_model_exclude_none=True, name="live")
async def check_liveness() -> Live:
    """Liveness probe: return 200 while the process is running."""
    return Live(status="live")


@router.get("/health/ready", name="ready")
async def check_readiness(request: Request) -> Live:
    """Readiness probe: return 200 once a model is loaded, and 503 with the cause until then."""
    return Live(status="ready", model_version=request.app.service.require_recommender().version)


@router.get("/model", dependencies=MONITOR_DEPENDENCIES, name="model")
def get_model_report(request: Request) -> dict[str, Any]:
    """Get the served version's report: settings, input data, loss, quality and any reload errors."""
    service = request.app.service
    served_model = service.require_recommender().snapshot.model
    return {
        **served_model.version.get_stored_manifest(),
        "catalogue": served_model.catalogue.get_stored_manifest() if served_model.catalogue else None,
        "model_version": served_model.version.name,
        "faults": service.reload_errors,
        "events_fault": service.tracker.error,
    }


@router.get("/model/versions", dependencies=MONITOR_DEPENDENCIES, name="versions")
def list_versions(request: Request) -> dict[str, Any]:
    """List the store's versions, newest first. `served` marks the one that is being served."""
    recommender = request.app.service.require_recommender()
    return {
        "versions": [
            {**version, "served": version["version"] == recommender.version} for version in recommender.store.versions()
        ]
    }


@router.get("/model/status", dependencies=MONITOR_DEPENDENCIES, name="model_status")
def get_model_status(request: Request) -> Status:
    """Get the served and previous versions, any hold or errors, the last training's outcome, and list traffic."""
    return get_status(request.app.service)


@router.get("/model/visibility", dependencies=MONITOR_DEPENDENCIES, name="item_visibility")
def get_item_visibility(
    request: Request, roles: CallerRoles, item_id: Annotated[str, Query(max_length=MAX_ID_LENGTH)]
) -> Visibility:
    """Get whether an item is eligible for lists, and if not, the reasons."""
    snapshot = request.app.service.require_recommender().snapshot
    visibility = get_visibility(snapshot, ProductLookup(snapshot, include_hidden=True).get_row(item_id))
    return visibility if "admin" in roles else visibility.model_copy(update={"rules": []})


@router.get("/model/changes", dependencies=MONITOR_DEPENDENCIES, name="changes")
def get_version_changes(request: Request, roles: CallerRoles, old: str, new: str) -> dict[str, Any]:
    """Compare two versions. `titles` contains the titles of the items in the comparison."""
    recommender = request.app.service.require_recommender()
    store, snapshot = recommender.store, recommender.snapshot
    old_version, new_version = (store.load_version(store.require_version(name)) for name in (old, new))
    comparison = compare_versions(old_version, new_version)
    titles = {}
    if "api" in roles or "title" in request.app.service.settings.public_attributes:
        titles = collect_titles(
            comparison, snapshot.model.product_table.products, new_version.parts.items, old_version.parts.items
        )
    return {**comparison, "titles": titles}


@router.get(
    "/metrics",
    dependencies=MONITOR_DEPENDENCIES,
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}},
    name="metrics",
)
def get_metrics(request: Request) -> Response:
    """Get Prometheus metrics, summed over all workers."""
    collector: Any = PrometheusCollector(request.app.service)
    return Response(generate_latest(collector), media_type="text/plain; version=0.0.4")
