"""Attribute each ranked entry to a reason: of those with evidence, the one that raises its score most."""

from typing import Any, NamedTuple

import numpy as np

from item2vec.index.kernels.bfloat16 import from_bfloat16
from item2vec.index.kernels.jit import inline, kernel, subroutine
from item2vec.index.kernels.simd import compute_dot
from item2vec.index.ranking import evidence
from item2vec.index.ranking.declaration import RankerTables
from item2vec.index.ranking.features import FEATURES
from item2vec.index.ranking.history import PurchaseHistory
from item2vec.index.ranking.network import compute_logits
from item2vec.index.ranking.query import RankerQuery, build_ranker_query, has_usable_sales
from item2vec.index.ranking.signals.attributes import TERM_RELIABILITY, TERM_WEIGHT
from item2vec.index.ranking.signals.pairs import CONFIDENCE, FORWARD_CONFIDENCE

# Each value of `Feature.reason`, and the evidence flag that a candidate needs for that reason to be reported.
REQUIRED_EVIDENCE = {
    "popular": 0,
    "bought_together": evidence.PAIR_FLAG,
    "follows": evidence.PAIR_FLAG,
    "similar_orders": evidence.SESSION_KNN_FLAG,
    "seen": evidence.SEEN_FLAG,
    "history": evidence.PURCHASED_FLAG,
    "taste": evidence.PROFILE_FLAG,
    "content": evidence.CONTENT_FLAG,
    "bought_with_similar": evidence.TERM_PAIR_FLAG,
    "vectors": evidence.VECTOR_FLAG,
}
REASON_NAMES = tuple(REQUIRED_EVIDENCE)
POPULAR, BOUGHT_TOGETHER, FOLLOWS, SIMILAR_ORDERS, SEEN, HISTORY, PROFILE, CONTENT, BOUGHT_WITH_SIMILAR, VECTORS = (
    range(len(REASON_NAMES))
)
_REQUIRED_FLAGS = np.array(list(REQUIRED_EVIDENCE.values()))
_FEATURE_REASONS = np.array([REASON_NAMES.index(feature.reason or "popular") for feature in FEATURES])


class Attribution(NamedTuple):
    """The reason for one entry. An absent field is -1."""

    reason: int  # an index into REASON_NAMES
    item: Any  # the row of the query's product that caused it
    term: Any


# `pair` is the index of the item and the candidate in the pair tables, or -1.
ATTRIBUTION_DTYPE = np.dtype([(name, np.int32) for name in (*Attribution._fields, "pair")])


@subroutine
def _compute_ablation_drops(network: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return float32 (reasons, candidates): the decrease of each logit when a reason's features are zeroed."""
    scores, ablated_features = compute_logits(network, features), np.empty(features.shape, np.float32)
    score_drops = np.zeros((len(_REQUIRED_FLAGS), len(scores)), np.float32)
    for reason in range(POPULAR + 1, len(_REQUIRED_FLAGS)):
        for feature in range(len(features)):
            for n in range(len(scores)):
                ablated_features[feature, n] = 0 if _FEATURE_REASONS[feature] == reason else features[feature, n]
        for n, ablated_score in enumerate(compute_logits(network, ablated_features)):
            score_drops[reason, n] = scores[n] - ablated_score
    for n in range(len(scores)):  # if the two items are a pair, the similar orders are their shared orders
        score_drops[BOUGHT_TOGETHER, n] += score_drops[SIMILAR_ORDERS, n]
    return score_drops


@inline
def _find_pair_index(tables: RankerTables, item: int, row: int) -> int:
    """Return the index of the pair (`item`, `row`) in the pair tables, or -1."""
    partners = tables.pair_rows
    for pair_index in range(tables.pair_offsets[item], tables.pair_offsets[item + 1]):
        if partners[pair_index] == row:
            return pair_index
    return -1


@inline
def _attribute_to_pair(tables: RankerTables, query: RankerQuery, row: int, reason: int) -> Attribution:
    attribution, max_strength = Attribution(-1, -1, -1), 0.0
    for position, item in enumerate(query.cart):
        pair_index = _find_pair_index(tables, item, row)
        if pair_index < 0:
            continue
        sales_count, base_rate = evidence.get_sales_count(tables, item), evidence.compute_base_rate(tables, row)
        strength = query.weights[position] * from_bfloat16(
            tables.pair_values[pair_index, FORWARD_CONFIDENCE if reason == FOLLOWS else CONFIDENCE]
        )
        if strength > max_strength and (
            row >= evidence.BEST_SELLER_COUNT
            or evidence.is_significant_pair(tables, pair_index, sales_count, base_rate)
        ):
            attribution, max_strength = Attribution(reason, np.int64(item), -1), strength
    return attribution


@inline
def _compute_term_strength(tables: RankerTables, term: int, row: int, reason: int) -> float:
    if reason == CONTENT:
        for position in range(tables.item_terms.shape[1]):
            if tables.item_terms[row, position] == term:
                return float(tables.term_weights[term, TERM_WEIGHT])
    else:
        for index in range(tables.term_offsets[term], tables.term_offsets[term + 1]):
            if tables.term_rows[index] == row:
                return float(
                    tables.term_weights[term, TERM_RELIABILITY] * from_bfloat16(tables.term_confidences[index])
                )
    return 0.0


@inline
def _attribute_to_term(tables: RankerTables, query: RankerQuery, row: int, reason: int) -> Attribution:
    attribution, max_strength = Attribution(-1, -1, -1), 0.0
    for position in range(len(query.content_rows)):
        item = query.content_rows[position]
        for rank in range(tables.item_terms.shape[1]):
            term = tables.item_terms[item, rank]
            strength = _compute_term_strength(tables, term, row, reason) if term >= 0 and item != row else 0.0
            if strength > max_strength:
                attribution, max_strength = Attribution(reason, np.int64(item), np.int64(term)), strength
    return attribution


@inline
def _attribute_to_vector(tables: RankerTables, query: RankerQuery, row: int, reason: int) -> Attribution:
    attribution, max_strength = Attribution(-1, -1, -1), -np.inf
    for position in range(len(query.cart)):
        cosine = compute_dot(tables.unit_vectors, query.cart[position], tables.unit_vectors, row)
        if cosine > max_strength:
            attribution, max_strength = Attribution(reason, np.int64(query.cart[position]), -1), cosine
    return attribution


@subroutine
def _find_attribution(tables: RankerTables, query: RankerQuery, row: int, reason: int) -> Attribution:
    """Find the item and term that support `reason` for the candidate `row`. If none does, the reason is -1."""
    if reason in (BOUGHT_TOGETHER, FOLLOWS):
        return _attribute_to_pair(tables, query, row, reason)
    if reason in (CONTENT, BOUGHT_WITH_SIMILAR):
        return _attribute_to_term(tables, query, row, reason)
    if reason in (SIMILAR_ORDERS, VECTORS):
        return _attribute_to_vector(tables, query, row, reason)
    return Attribution(reason, np.int64(row) if reason == SEEN else -1, -1)


@subroutine
def _choose_direct_attribution(
    tables: RankerTables, query: RankerQuery, row: int, attribution: Attribution
) -> Attribution:
    """Replace BOUGHT_WITH_SIMILAR by the more specific BOUGHT_TOGETHER if `row` has a significant pair."""
    if attribution.reason == BOUGHT_WITH_SIMILAR:
        direct = _attribute_to_pair(tables, query, row, BOUGHT_TOGETHER)
        if direct.reason >= 0:
            pair_index, sales_count = (
                _find_pair_index(tables, direct.item, row),
                evidence.get_sales_count(tables, direct.item),
            )
            if evidence.is_significant_pair(tables, pair_index, sales_count, evidence.compute_base_rate(tables, row)):
                return direct
    return attribution


@subroutine
def _map_to_cart_item(tables: RankerTables, cart: np.ndarray, attribution: Attribution) -> Attribution:
    """Map an attribution's item to the requested `cart`. It may be a proxy item, or come from the history."""
    if attribution.item < 0:
        return attribution
    for row in cart:
        if row == attribution.item:
            return attribution
    for row in cart:
        if not has_usable_sales(tables, row) and row < len(tables.proxy_rows):
            for proxy in tables.proxy_rows[row]:
                if proxy == attribution.item:
                    reason = CONTENT if attribution.reason in (CONTENT, SEEN) else BOUGHT_WITH_SIMILAR
                    return Attribution(reason, np.int64(row), attribution.term)
    return Attribution(HISTORY if attribution.reason == SEEN else PROFILE, -1, -1)


@subroutine
def _find_strongest_attribution(
    tables: RankerTables, query: RankerQuery, row: int, flags: int, score_drops: np.ndarray, n: int
) -> Attribution:
    """Return the attribution with the largest score drop for candidate n, among those that its `flags` allow."""
    strongest, max_drop = Attribution(POPULAR, -1, -1), -np.inf
    for reason in range(len(_REQUIRED_FLAGS)):
        if flags & _REQUIRED_FLAGS[reason] and score_drops[reason, n] > max_drop:
            attribution = _find_attribution(tables, query, row, reason)
            if attribution.reason >= 0:
                strongest, max_drop = attribution, score_drops[reason, n]
    return _choose_direct_attribution(tables, query, row, strongest)


@kernel
def compute_attributions(
    tables: RankerTables, cart: np.ndarray, history: PurchaseHistory, rows: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """Return an `ATTRIBUTION_DTYPE` record for each of the int32 `rows`, given their `compute_row_features`."""
    query, score_drops = build_ranker_query(tables, cart, history), _compute_ablation_drops(tables.network, features)
    records = np.empty(len(rows), ATTRIBUTION_DTYPE)
    for n, flags in enumerate(evidence.compute_all_evidence_flags(tables, query.cart, rows, features)):
        attribution = _map_to_cart_item(
            tables, cart, _find_strongest_attribution(tables, query, rows[n], flags, score_drops, n)
        )
        record = records[n]
        record["reason"], record["item"], record["term"] = attribution
        # Shared orders are reported whichever reason is the strongest.
        record["pair"] = (
            _find_pair_index(tables, attribution.item, rows[n])
            if attribution.item >= 0 and has_usable_sales(tables, attribution.item)
            else -1
        )
    return records
