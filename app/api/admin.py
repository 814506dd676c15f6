"""Admin routes that change what is served without retraining: overrides, rules, rollback and release."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel

from item2vec.app.api.schemas import ItemChanges, ItemId, ItemOverrides, Live, Rollback
from item2vec.app.core.auth import make_role_dependency
from item2vec.index.pipeline.requests.kinds import NewRule
from item2vec.index.rules.rule import CountedRule
from item2vec.index.serving.recommender import Recommender
from item2vec.index.store.store import Store

router = APIRouter(prefix="/admin", tags=["admin"], dependencies=[make_role_dependency("admin")])


class Rules(BaseModel):
    rules: list[CountedRule]


def get_recommender(request: Request) -> Recommender:
    """Return the service's recommender. Raises `NoModelError` if no model is loaded."""
    return request.app.service.require_recommender()


@router.get("/items", response_model=ItemOverrides, response_model_exclude_unset=True, name="item_overrides")
def list_item_overrides(request: Request) -> Any:
    """List the active stock and attribute overrides."""
    return get_recommender(request).item_overrides()


@router.patch("/items", response_model=ItemOverrides, response_model_exclude_unset=True)
def update_items(request: Request, changes: ItemChanges) -> Any:
    """Override stock or attributes, or add products. The changes are applied atomically."""
    return get_recommender(request).update_items(changes.items)


@router.delete("/items/{item_id:path}", status_code=204)
def delete_item(request: Request, item_id: ItemId) -> None:
    """Delete an item's overrides. A product that was created by an override is removed."""
    get_recommender(request).delete_item(item_id)


@router.get("/rules", name="rules")
def list_rules(request: Request) -> Rules:
    """List all rules, including expired and scheduled ones."""
    return Rules(rules=get_recommender(request).rules())


@router.post("/rules", status_code=201)
def add_rule(request: Request, rule: NewRule) -> CountedRule:
    """Add a rule that pins, blocks, boosts or buries items."""
    return get_recommender(request).add_rule(**dict(rule))


@router.delete("/rules/{rule_id}", status_code=204)
def delete_rule(request: Request, rule_id: str) -> None:
    """Delete a rule."""
    get_recommender(request).delete_rule(rule_id)


@router.post("/rollback", name="rollback")
def roll_back_version(request: Request, body: Rollback | None = None) -> Live:
    """Roll back to an earlier version."""
    service, body = request.app.service, body or Rollback()
    version = Store(service.settings.store).rollback(body.version, body.hold)
    service.reload()
    return Live(status="held" if body.hold else "live", model_version=version)


@router.post("/release", name="release")
def release_hold(request: Request) -> Live:
    """Release a hold, and make the newest held version live."""
    version = Store(request.app.service.settings.store).release()
    request.app.service.reload()
    return Live(status="live", model_version=version)
