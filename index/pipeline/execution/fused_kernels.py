"""The compiled steps that the single-list and the batch kernels share: fetch from one source, boost, and pin.

Each `compute_*_list` returns the same `ENTRY_DTYPE` array as `fetch_and_rerank`. It returns an empty one if the list
needs the general steps, because it takes a second source or the query triggers a conditional rule. `query_rows` and
`excluded_rows` are one-dimensional int32; the latter comes from `compute_excluded_rows`.
"""

from typing import Any

import numpy as np

from item2vec.index.catalogue.eligibility import filter_eligible_entries
from item2vec.index.kernels.entries import ENTRY_DTYPE
from item2vec.index.kernels.jit import subroutine
from item2vec.index.pipeline.eligibility_plan import StaticPlan
from item2vec.index.pipeline.reranking import RERANK_WINDOW, insert_eligible_pins
from item2vec.index.ranking.accumulator import deduplicate_rows
from item2vec.index.ranking.history import PurchaseHistory
from item2vec.index.ranking.scoring import rank_rows, rank_shortlist
from item2vec.index.retrieval.similarity.neighbour_table import NeighbourTable, lookup_neighbours
from item2vec.index.rules.boosts import apply_boosts, compute_boost_upper_bound, compute_boosted_score
from item2vec.index.rules.table import RuleTable, find_triggered_rules, is_bitset_empty


@subroutine
def _compute_fetch_count(rules: RuleTable, plan: StaticPlan, query_rows: np.ndarray, length: int) -> int:
    """Return the number of entries to fetch, or 0 if `plan` does not apply to the query or has too few candidates."""
    if not is_bitset_empty(find_triggered_rules(rules, plan.conditional_rules, query_rows)):
        return 0
    boost_rules = find_triggered_rules(rules, plan.boost_rules, query_rows)
    count = length if is_bitset_empty(boost_rules) else max(length, RERANK_WINDOW)
    return count if count <= plan.candidate_count else 0


@subroutine
def _apply_query_boosts(rules: RuleTable, plan: StaticPlan, query_rows: np.ndarray, entries: np.ndarray) -> None:
    boost_rules = find_triggered_rules(rules, plan.boost_rules, query_rows)
    if not is_bitset_empty(boost_rules):
        apply_boosts(rules, boost_rules, entries)


@subroutine
def _apply_boosts_and_pins(
    rules: RuleTable,
    plan: StaticPlan,
    query_rows: np.ndarray,
    excluded_rows: np.ndarray,
    entries: np.ndarray,
    length: int,
) -> np.ndarray:
    _apply_query_boosts(rules, plan, query_rows, entries[:RERANK_WINDOW])
    return insert_eligible_pins(entries, plan.pins, plan.allowed_mask, excluded_rows, length)


@subroutine
def _is_prefix_final(
    rules: RuleTable, plan: StaticPlan, query_rows: np.ndarray, entries: np.ndarray, length: int
) -> bool:
    """Return whether `length` of `entries`, once boosted, outrank any entry that could complete the rerank window."""
    boost_rules, outranking_count = find_triggered_rules(rules, plan.boost_rules, query_rows), 0
    upper_bound = compute_boost_upper_bound(rules, boost_rules, entries[-1]["score"])
    for entry in entries:
        if np.float32(compute_boosted_score(rules, boost_rules, entry["row"], entry["score"])) > upper_bound:
            outranking_count += 1
    return outranking_count >= length


@subroutine
def compute_similar_list(
    table: NeighbourTable,
    rules: RuleTable,
    plan: StaticPlan,
    query_rows: np.ndarray,
    excluded_rows: np.ndarray,
    length: int,
) -> np.ndarray:
    """Return `length` entries from the precomputed neighbours of the single item in `query_rows`."""
    count = _compute_fetch_count(rules, plan, query_rows, length)
    if count:
        entries = lookup_neighbours(table, query_rows[0], plan.candidate_mask, excluded_rows, count)
        if len(entries) == count or (
            len(entries) >= length and _is_prefix_final(rules, plan, query_rows, entries, length)
        ):
            return _apply_boosts_and_pins(rules, plan, query_rows, excluded_rows, entries, length)
    return np.empty(0, ENTRY_DTYPE)


@subroutine
def compute_ranker_list(
    ranker_tables: Any,
    rules: RuleTable,
    plan: StaticPlan,
    query_rows: np.ndarray,
    history: PurchaseHistory,
    excluded_rows: np.ndarray,
    is_bought_together: bool,
    length: int,
) -> np.ndarray:
    """Return `length` entries from the ranker's shortlist."""
    count = _compute_fetch_count(rules, plan, query_rows, length)
    if count:
        entries = rank_shortlist(
            ranker_tables, query_rows, history, is_bought_together, plan.candidate_mask, excluded_rows, count
        )
        if len(entries) == count:
            return _apply_boosts_and_pins(rules, plan, query_rows, excluded_rows, entries, length)
    return np.empty(0, ENTRY_DTYPE)


@subroutine
def compute_candidate_list(
    ranker_tables: Any,
    table: NeighbourTable,
    rules: RuleTable,
    plan: StaticPlan,
    query_rows: np.ndarray,
    history: PurchaseHistory,
    excluded_rows: np.ndarray,
    candidate_rows: np.ndarray,
    length: int,
) -> np.ndarray:
    """Return up to `length` of the int32 `candidate_rows` in the ranker's order; none if any is pinned or buried."""
    has_ranker_input = len(history.rows) > 0
    for row in query_rows:
        has_ranker_input |= row < len(table.known_mask) and table.known_mask[row]
    needs_rules = not is_bitset_empty(find_triggered_rules(rules, plan.conditional_rules, query_rows))
    for row in candidate_rows:
        needs_rules |= plan.allowed_mask[row] != plan.candidate_mask[row]
    if needs_rules or not has_ranker_input:
        return np.empty(0, ENTRY_DTYPE)
    entries = rank_rows(ranker_tables, query_rows, history, deduplicate_rows(candidate_rows))
    entries = filter_eligible_entries(entries, plan.candidate_mask, excluded_rows, len(candidate_rows))
    _apply_query_boosts(rules, plan, query_rows, entries)
    return entries[:length]
