"""Preview the effect of a rule without saving it."""

import time
from typing import Any

import numpy as np
import orjson
from pydantic import BaseModel, Field

from item2vec.index.core.errors import InputError
from item2vec.index.core.parameters import Id, RequestModel
from item2vec.index.pipeline.requests.kinds import LIST_KINDS, KindName, ListKind, ListRequest, NewRule
from item2vec.index.rules.rule import Rule
from item2vec.index.serving.inspection.lookup import ProductLookup
from item2vec.index.serving.snapshot import Snapshot

MAX_EXAMPLES, RANK_CANDIDATE_COUNT = 5, 10
MAX_TRIAL_QUERIES = 5  # query items to try from each group, to find a list that the rule changes


class Draft(RequestModel):
    rule: NewRule = Field(description="As for `POST /admin/rules`. It is treated as active, regardless of its dates.")
    kind: KindName | None = Field(None, description="The list to show. Default: one that the rule changes.")
    item_id: Id | None = Field(None, description="The query item. Default: one whose list the rule changes.")


class Preview(BaseModel):
    matches: int = Field(description="The number of listed products that the rule targets, in stock or not.")
    for_matches: int | None = Field(description="The number of products whose lists the rule applies to; null for all.")
    products: int = Field(description="The number of listed products.")
    examples: list[dict[str, Any]] = Field(description="The best sellers among its matches.")
    kind: str
    item: dict[str, Any] | None = Field(description="The list's query item.")
    before: list[dict[str, Any]]
    after: list[dict[str, Any]]


def _get_listed_rows(snapshot: Snapshot, selection: np.ndarray) -> np.ndarray:
    """Return the rows of the listed products in `selection`, which is a boolean mask or an array of rows."""
    listed_mask = snapshot.model.product_table.listed_mask
    if selection.dtype == np.bool_:
        return np.flatnonzero(selection[: len(listed_mask)] & listed_mask)
    return np.asarray(selection[listed_mask[selection]])


def _validate_rule_references(snapshot: Snapshot, rule: Rule) -> None:
    model = snapshot.model
    for field in ("items", "for_items"):
        if unknown_ids := model.product_table.id_index.find_unknown_ids(getattr(rule, field)):
            raise InputError(f"{field}: no item has the id {unknown_ids[0]!r}.", field)
    for field in ("where", "for_where"):
        try:
            model.filters.compile_conditions(getattr(rule, field), include_private=True)
        except InputError as error:
            raise InputError(f"{field}: {str(error).removeprefix('where: ')}", field) from None


def _select_list_kinds(draft: Draft, rule: Rule) -> list[ListKind]:
    if draft.kind:
        return [LIST_KINDS[draft.kind]]
    applicable_kinds = [kind for kind in LIST_KINDS.values() if rule.is_for_kind(kind.name)]
    return [kind for kind in applicable_kinds if kind.has_query] or applicable_kinds


def _build_request(kind: ListKind, item_id: str, snapshot: Snapshot) -> ListRequest:
    if kind.has_parameter("item_id"):
        return kind.build_request(item_id=item_id)
    if kind.has_parameter("candidates"):
        best_seller_ids = snapshot.model.product_table.ids.take(
            np.flatnonzero(snapshot.eligible_mask)[:RANK_CANDIDATE_COUNT]
        ).to_pylist()
        return kind.build_request(items=[item_id], candidates=best_seller_ids)
    return kind.build_request(items=[item_id]) if kind.has_parameter("items") else kind.build_request()


def _compute_entries(snapshot: Snapshot, request: ListRequest) -> list[dict[str, Any]]:
    ranked = snapshot.compute_list(request, include_private=True)
    return list(orjson.loads(snapshot.render_list(ranked, request.options, include_private=True))["items"])


def _get_item_ids(entries: list[dict[str, Any]]) -> list[str]:
    return [entry["item_id"] for entry in entries]


def build_preview(snapshot: Snapshot, draft: Draft) -> Preview:
    """Count the matches of `draft.rule`, and show one list with and without it. Raise `InputError` if invalid."""
    rule = Rule(**dict(draft.rule) | {"start": None, "end": None}, by_member=True)
    _validate_rule_references(snapshot, rule)
    product_table, lookup = snapshot.model.product_table, ProductLookup(snapshot, include_private=True)
    overrides = snapshot.overrides.model_copy(update={"rules": [*snapshot.overrides.rules, rule]})
    snapshot_with_rule = Snapshot(snapshot.model, overrides, time.time())
    target_rows = _get_listed_rows(snapshot, snapshot.rule_selector.select_targets(rule))
    trigger_rows = (
        None if rule.is_unconditional else _get_listed_rows(snapshot, snapshot.rule_selector.select_triggers(rule))
    )

    if draft.item_id:
        query_rows = [lookup.get_row(draft.item_id)]
    elif trigger_rows is not None:
        query_rows = trigger_rows[:MAX_TRIAL_QUERIES].tolist()
    else:  # a target's own list probably contains other targets
        query_rows = [
            *np.flatnonzero(snapshot_with_rule.eligible_mask)[:MAX_TRIAL_QUERIES].tolist(),
            *target_rows[:MAX_TRIAL_QUERIES].tolist(),
        ]
    requests = [
        _build_request(kind, product_table.ids[row].as_py(), snapshot)
        for kind in _select_list_kinds(draft, rule)
        for row in query_rows or [0]
    ]
    changed_requests = (
        request
        for request in requests
        if _get_item_ids(_compute_entries(snapshot, request))
        != _get_item_ids(_compute_entries(snapshot_with_rule, request))
    )
    request = next(changed_requests, requests[0])

    return Preview(
        matches=len(target_rows),
        for_matches=None if trigger_rows is None else len(trigger_rows),
        products=int(np.count_nonzero(product_table.listed_mask)),
        examples=lookup.get_attributes(target_rows[:MAX_EXAMPLES]),
        kind=request.kind.name,
        item=lookup.get_item(request.item_ids[0]) if request.item_ids else None,
        before=_compute_entries(snapshot, request),
        after=_compute_entries(snapshot_with_rule, request),
    )
