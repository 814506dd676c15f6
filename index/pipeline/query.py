"""Request resolution, and the exclusion policy. The fused kernels and the general steps share both.

`resolve_context` runs at most once for a request. `resolve_query` maps its ids to rows for the general steps; a fused
kernel does that lookup itself.
"""

from typing import NamedTuple

import numpy as np

from item2vec.index.core.errors import UnknownItemError
from item2vec.index.kernels.jit import kernel, make_readonly
from item2vec.index.kernels.top_k import sort_range
from item2vec.index.pipeline.model import ServingModel
from item2vec.index.pipeline.requests.activity import RealtimeActivity
from item2vec.index.pipeline.requests.kinds import ListRequest
from item2vec.index.pipeline.requests.options import ListOptions, Ranking
from item2vec.index.ranking.accumulator import deduplicate_rows
from item2vec.index.ranking.history import NO_HISTORY, PurchaseHistory


class ResolvedQuery(NamedTuple):
    rows: np.ndarray  # int32 rows of the known query items, oldest first
    candidate_rows: np.ndarray | None  # distinct known candidates in the caller's order; None unless the kind is `rank`
    history: PurchaseHistory
    unknown_ids: list[str]  # the request's ids that have no row
    options: ListOptions
    activity: RealtimeActivity


def resolve_context(
    model: ServingModel, request: ListRequest, activity: RealtimeActivity
) -> tuple[list[str], PurchaseHistory]:
    """Return the query ids, prefixed with the visit's items if the kind takes a cart, and the customer's history."""
    query_ids, options = request.item_ids, request.options
    if activity.visit_item_ids and request.kind.has_cart:
        query_ids = [*activity.visit_item_ids, *query_ids]
    return query_ids, resolve_history(model, options, activity) if options.user_id else NO_HISTORY


def resolve_query(
    model: ServingModel,
    request: ListRequest,
    activity: RealtimeActivity,
    query_ids: list[str],
    history: PurchaseHistory,
) -> ResolvedQuery:
    """Map the ids to rows. Raise `UnknownItemError` if `item_id` is unknown and `fallback` is false."""
    options, id_index = request.options, model.product_table.id_index
    rows = id_index.get_known_rows(query_ids)
    # Unknown items of the visit are skipped without being reported.
    unknown_ids = id_index.find_unknown_ids(request.item_ids) if len(rows) < len(query_ids) else []
    if unknown_ids and request.kind.has_parameter("item_id") and not options.fallback:
        raise UnknownItemError(unknown_ids[0])
    candidate_rows = None
    if isinstance(options, Ranking):
        candidate_rows = id_index.get_known_rows(options.candidates)
        if len(candidate_rows) < len(options.candidates):
            unknown_ids = list(dict.fromkeys(unknown_ids + id_index.find_unknown_ids(options.candidates)))
        candidate_rows = deduplicate_rows(candidate_rows)
    return ResolvedQuery(rows, candidate_rows, history, unknown_ids, options, activity)


def resolve_history(model: ServingModel, options: ListOptions, activity: RealtimeActivity) -> PurchaseHistory:
    """Return the history of `options.user_id` in the version, merged with the purchases in `activity` that it lacks."""
    customer = model.customers.find_customer(options.user_id) if options.user_id and not activity.is_erased else -1
    get_row = model.product_table.id_index.get_row
    purchases = [(row, time) for item_id, time in activity.purchases if (row := get_row(item_id)) >= 0]
    history = model.ranker.get_merged_history(customer, tuple(purchases))
    if options.purchased and model.product_table.parent_rows is not None:
        return _merge_variants(history, model.product_table.parent_rows)
    return history


def _merge_variants(history: PurchaseHistory, parent_rows: np.ndarray) -> PurchaseHistory:
    """Map variant rows to parent rows, keeping the first occurrence of each parent."""
    rows = np.where(history.rows < len(parent_rows), parent_rows.take(history.rows, mode="clip"), history.rows)
    first_indices = np.sort(np.unique(rows, return_index=True)[1])
    return PurchaseHistory(
        make_readonly(rows[first_indices].astype(np.int32)),
        make_readonly(history.values[first_indices]),
        history.order_count,
    )


@kernel
def compute_excluded_rows(
    requested_rows: np.ndarray,
    query_rows: np.ndarray,
    repeats: bool,
    purchased_rows: np.ndarray,
    exclude_purchased: bool,
) -> np.ndarray:
    """Return the sorted rows that one request excludes. All arrays are one-dimensional int32.

    These are `requested_rows`, from the `exclude` option; `query_rows`, unless `repeats`; and `purchased_rows`, if
    `exclude_purchased`.
    """
    query_start = len(requested_rows)
    purchased_start = query_start + (0 if repeats else len(query_rows))
    rows = np.empty(purchased_start + (len(purchased_rows) if exclude_purchased else 0), np.int32)
    for i in range(len(rows)):  # Numba takes seconds to compile `np.concatenate` or a slice assignment
        if i < query_start:
            rows[i] = requested_rows[i]
        else:
            rows[i] = query_rows[i - query_start] if i < purchased_start else purchased_rows[i - purchased_start]
    sort_range(rows, 0, len(rows))
    return rows
