"""The tables of the signal `attributes`: the co-purchase statistics of each catalogue term.

A term's partners are the pooled partners of the items that have it (its members). A term's weight measures how much
more often its members are bought together than by chance, so a column such as stock or cost gets no weight without
being configured.
"""

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from item2vec.index.catalogue.text.terms import ProductTerms, get_facet_slices
from item2vec.index.kernels.bfloat16 import from_bfloat16, to_bfloat16
from item2vec.index.kernels.jit import inline, kernel, subroutine
from item2vec.index.kernels.threads import map_blocks
from item2vec.index.kernels.top_k import select_top_k
from item2vec.index.ranking.signals.attributes import MAX_TERM_PARTNERS
from item2vec.index.ranking.signals.pairs import CONFIDENCE, CONFIDENCE_SHRINKAGE
from item2vec.index.ranking.signals.sales import LOG_COUNT, LONG_TERM_SALES
from item2vec.trainer.core.sentences import build_inverted_index

MAX_TERMS_PER_ITEM = 8
MAX_POOLED_ITEMS = 400  # approximate limit on the members of one term whose pairs are pooled
SATURATION_SALES = 20  # beyond this many sales, an item's pairs gain little extra weight
SHRINKAGE_SALES = 10  # added to the denominator of a term's confidences
HALF_CONFIDENCE_SALES = 50  # sales at which a term's own evidence weighs as much as its facet's mean
WITHIN_TERM_PRIOR_SALES = 30  # strength of the prior that a term's members keep co-occurring at their observed rate
MIN_TERM_WEIGHT, MIN_FACET_WEIGHT = 0.3, 0.1


class _PairStatistics(NamedTuple):
    pair_offsets: np.ndarray
    pair_rows: np.ndarray
    pair_values: np.ndarray
    item_weights: np.ndarray  # the weight of each item's confidences; 0 for an item with a single buyer
    relative_sales: np.ndarray  # each item's recent sales, relative to the mean
    expected_shares: np.ndarray  # each item's share of all weighted confidences, as a partner


class _PooledPairs(NamedTuple):
    """The pooled pairs of each term, one row per term."""

    rows: np.ndarray  # int32 (terms, MAX_TERM_PARTNERS), padded with -1
    confidences: np.ndarray  # bfloat16, in the shape of `rows`
    mass: np.ndarray  # the sum of the members' weighted confidences
    excess: np.ndarray  # the part of `mass` that goes to other members, minus its expected value


@kernel
def _sum_incoming_confidences(
    offsets: np.ndarray, rows: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the weighted sum of the confidences that point to each item, as float64 (items,).

    `offsets`, `rows` and `values` are the arrays of a `PairTable`; `weights` is float32 (items,).
    """
    sums = np.zeros(len(weights))
    for item in range(len(weights)):
        for position in range(offsets[item], offsets[item + 1]):
            sums[rows[position]] += weights[item] * from_bfloat16(values[position, CONFIDENCE])
    return sums


def _build_pair_statistics(tables: Mapping[str, Any], single_buyer_mask: np.ndarray) -> _PairStatistics:
    sales_counts = np.expm1(tables["sales"][:, LOG_COUNT])
    weights = np.where(
        single_buyer_mask,
        0,
        (sales_counts + CONFIDENCE_SHRINKAGE) * SATURATION_SALES / (sales_counts + SATURATION_SALES),
    ).astype(np.float32)
    pairs = tables["pair_offsets"], tables["pair_rows"], tables["pair_values"]
    incoming = _sum_incoming_confidences(*pairs, weights)
    return _PairStatistics(
        *pairs,
        weights,
        np.exp(tables["sales"][:, LONG_TERM_SALES]),
        (incoming / max(incoming.sum(), 1e-9)).astype(np.float32),
    )


@inline
def _accumulate_weight(sums: np.ndarray, touched: np.ndarray, touched_count: int, item: int, weight: float) -> int:
    """Add `weight` to `sums[item]`, append a new item to `touched`, and return the updated `touched_count`."""
    if sums[item] == 0:
        touched[touched_count] = item
        touched_count += 1
    sums[item] += weight
    return touched_count


@subroutine
def _accumulate_pairs(
    statistics: _PairStatistics, members: np.ndarray, sums: np.ndarray, touched: np.ndarray
) -> tuple[int, float, float]:
    """Add the partners of `members` to `sums`, float32 (items,), and list them in `touched`, int32 (items,).

    Returns the number of partners, their mass and the excess; see `_PooledPairs`.
    """
    touched_count, mass, self_pair_mass = 0, 0.0, 0.0
    for item in members[:: 1 + len(members) // MAX_POOLED_ITEMS]:
        for position in range(statistics.pair_offsets[item], statistics.pair_offsets[item + 1]):
            weight = statistics.item_weights[item] * from_bfloat16(statistics.pair_values[position, CONFIDENCE])
            if weight > 0 and statistics.pair_rows[position] != item:
                touched_count = _accumulate_weight(sums, touched, touched_count, statistics.pair_rows[position], weight)
                mass += weight
                # An item is never its own partner, so its own share is removed from the expected mass.
                self_pair_mass += weight * statistics.expected_shares[item]
    excess = self_pair_mass
    for item in members:
        excess += sums[item] - mass * statistics.expected_shares[item]
    return touched_count, mass, excess


@subroutine
def _add_within_term_prior(
    statistics: _PairStatistics,
    members: np.ndarray,
    weight: float,
    sums: np.ndarray,
    touched: np.ndarray,
    touched_count: int,
) -> int:
    """Distribute `weight` over `members` by sales, since they may co-occur in future. Return `touched_count`."""
    total_sales = 0.0
    for item in members:
        total_sales += statistics.relative_sales[item]
    for item in members[:MAX_TERM_PARTNERS]:
        touched_count = _accumulate_weight(
            sums, touched, touched_count, item, weight * statistics.relative_sales[item] / total_sales
        )
    return touched_count


@kernel
def _pool_terms(
    statistics: _PairStatistics,
    members: np.ndarray,
    starts: np.ndarray,
    first: int,
    last: int,
    sums: np.ndarray,
    out: _PooledPairs,
) -> None:
    """Fill the rows [first, last) of `out`. Term t has the members `members[starts[t]:starts[t + 1]]`.

    `sums` is a float32 (items,) scratch array, which must be zero on entry and is zero on return.
    """
    touched, excess_weights = np.empty(len(sums), np.int32), np.empty(len(sums), np.float32)
    for term in range(first, last):
        term_members = members[starts[term] : starts[term + 1]]
        touched_count, mass, excess = _accumulate_pairs(statistics, term_members, sums, touched)
        out.mass[term], out.excess[term] = mass, excess
        touched_count = _add_within_term_prior(
            statistics,
            term_members,
            WITHIN_TERM_PRIOR_SALES * (max(excess, 0) + 1) / (mass + SHRINKAGE_SALES),
            sums,
            touched,
            touched_count,
        )
        for n in range(touched_count):
            excess_weights[n] = sums[touched[n]] - mass * statistics.expected_shares[touched[n]]
        for rank, n in enumerate(select_top_k(excess_weights[:touched_count], MAX_TERM_PARTNERS)):
            out.rows[term, rank] = touched[n]
            out.confidences[term, rank] = to_bfloat16(sums[touched[n]] / (mass + SHRINKAGE_SALES))
        for partner in touched[:touched_count]:
            sums[partner] = 0


def _pool_pairs_by_term(statistics: _PairStatistics, terms: ProductTerms, thread_count: int) -> _PooledPairs:
    term_count, thread_state = len(terms.vocabulary), threading.local()
    positions, starts = build_inverted_index(terms.term_ids, terms.offsets, term_count)
    members = terms.compute_product_rows()[positions]
    out = _PooledPairs(
        np.full((term_count, MAX_TERM_PARTNERS), -1, np.int32),
        np.zeros((term_count, MAX_TERM_PARTNERS), np.uint16),
        np.zeros(term_count),
        np.zeros(term_count),
    )

    def pool_block(first: int, last: int) -> None:
        if not hasattr(thread_state, "sums"):
            thread_state.sums = np.zeros(len(statistics.item_weights), np.float32)
        _pool_terms(statistics, members, starts, first, last, thread_state.sums, out)

    map_blocks(pool_block, term_count, 256, thread_count)
    return out


def _compute_lifts(statistics: _PairStatistics, terms: ProductTerms, pooled: _PooledPairs) -> np.ndarray:
    """Return each term's excess rate relative to its expected share, shrunk towards the mean of its facet."""
    shares = np.bincount(
        terms.term_ids, statistics.expected_shares[terms.compute_product_rows()], len(terms.vocabulary)
    )
    rates = np.zeros(len(shares))
    for facet_slice in get_facet_slices(terms.vocabulary).values():
        excess, mass = pooled.excess[facet_slice], pooled.mass[facet_slice]
        log_lifts = np.log(np.maximum(1 + excess / (mass * shares[facet_slice] + 0.5), 0.1))
        # Some terms of any facet have a high lift by chance, so the facet as a whole must pass a threshold.
        if np.average(log_lifts, weights=mass + 1e-9) < MIN_FACET_WEIGHT:
            continue
        facet_rate = np.average(excess / (mass + 1e-9), weights=mass / (mass + SHRINKAGE_SALES) + 1e-9)
        rates[facet_slice] = (excess + HALF_CONFIDENCE_SALES * facet_rate) / (mass + HALF_CONFIDENCE_SALES)
    return np.asarray(np.maximum(rates, 0) / (shares + 1e-4))


def _filter_shared_terms(terms: ProductTerms) -> ProductTerms:
    """Drop the terms that only one item has, which say nothing about other items, and renumber the rest."""
    term_mask = np.bincount(terms.term_ids, minlength=len(terms.vocabulary)) > 1
    entry_mask = term_mask[terms.term_ids]
    offsets = np.concatenate([[0], np.cumsum(entry_mask)])[terms.offsets]
    term_ids = (np.cumsum(term_mask) - 1).astype(np.int32)[terms.term_ids[entry_mask]]
    return ProductTerms(offsets, term_ids, terms.vocabulary.filter(term_mask))


def _select_top_terms(terms: ProductTerms, scores: np.ndarray, max_terms: int) -> np.ndarray:
    """Return an int32 (items, max_terms) array of each item's terms with the top positive `scores`, padded with -1."""
    positive_mask = scores[terms.term_ids] > 0
    item_rows, term_ids = terms.compute_product_rows()[positive_mask], terms.term_ids[positive_mask]
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    term_ids = term_ids[np.argsort(item_rows.astype(np.int64) << 32 | ranks[term_ids])]
    positions = np.arange(len(item_rows)) - np.searchsorted(item_rows, item_rows)
    table = np.full((len(terms.offsets) - 1, max_terms), -1, np.int32)
    table[item_rows[positions < max_terms], positions[positions < max_terms]] = term_ids[positions < max_terms]
    return table


def select_item_terms(terms: ProductTerms, items: np.ndarray) -> ProductTerms:
    """Return the terms of the products at the indices `items`, in that order."""
    lengths = np.diff(terms.offsets)[items]
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    positions = np.repeat(terms.offsets[items] - offsets[:-1], lengths) + np.arange(offsets[-1])
    return ProductTerms(offsets, terms.term_ids[positions], terms.vocabulary)


def build_attribute_tables(
    terms: ProductTerms, tables: Mapping[str, Any], single_buyer_mask: np.ndarray, thread_count: int
) -> dict[str, Any]:
    """Build the tables from the `terms` of a version's items and its other `tables`; {} if no term is informative."""
    terms = _filter_shared_terms(terms)
    if not len(terms.vocabulary):
        return {}
    statistics = _build_pair_statistics(tables, single_buyer_mask)
    pooled = _pool_pairs_by_term(statistics, terms, thread_count)
    lifts = _compute_lifts(statistics, terms, pooled)
    term_weights = np.log1p(lifts)
    reliabilities = 1e-3 + term_weights * pooled.mass / (pooled.mass + HALF_CONFIDENCE_SALES)
    item_terms = _select_top_terms(
        terms, np.where(term_weights >= MIN_TERM_WEIGHT, reliabilities, 0), MAX_TERMS_PER_ITEM
    )
    used_mask = np.bincount(item_terms[item_terms >= 0], minlength=len(term_weights)) > 0
    if not used_mask.any():
        return {}
    rows, confidences = pooled.rows[used_mask], pooled.confidences[used_mask]
    return {
        "terms": terms.vocabulary.filter(pa.array(used_mask)),
        "item_terms": np.where(item_terms >= 0, (np.cumsum(used_mask) - 1)[item_terms], -1).astype(np.int32),
        "term_weights": np.column_stack([lifts, term_weights, reliabilities])[used_mask].astype(np.float32),
        "term_offsets": np.concatenate([[0], np.cumsum(np.count_nonzero(rows >= 0, axis=1))]),
        "term_rows": rows[rows >= 0],
        "term_confidences": confidences[rows >= 0],
    }
