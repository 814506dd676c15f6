"""The Python interface to a version's ranker: recommend items, rank given candidates, and build histories."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from item2vec.index.catalogue.demotion import compute_demotion_mask
from item2vec.index.catalogue.text.terms import TERM_VOCABULARY_SCHEMA
from item2vec.index.core.cache import ByteCache
from item2vec.index.kernels.entries import NO_ROWS
from item2vec.index.kernels.jit import cache_entry_points, make_readonly
from item2vec.index.kernels.numba_compat.packing import pack_struct
from item2vec.index.ranking.declaration import YEAR_SECONDS, RankerTables
from item2vec.index.ranking.deduplication import Purchase, PurchaseMatcher
from item2vec.index.ranking.explanation import compute_attributions
from item2vec.index.ranking.features import TABLES, RankerTablesTuple, compute_candidate_features
from item2vec.index.ranking.history import NO_HISTORY, PurchaseHistory, append_purchases, insert_order
from item2vec.index.ranking.network import align_stored_weights
from item2vec.index.ranking.scoring import rank_rows, rank_shortlist
from item2vec.index.ranking.signals import SIGNALS
from item2vec.index.ranking.signals.repurchase import compute_repurchase_scores
from item2vec.index.store.contents import Version

NO_MASK = np.empty(0, np.bool_)
MAX_HISTORY_CACHE_BYTES = 16 * 2**20


def _make_tables(is_sequence: bool, by_customer: bool, parts: Mapping[str, Any]) -> RankerTables:
    """Build the kernels' tables from `parts`, which is keyed by stored name. Missing parts become empty arrays."""
    arrays = (parts.get(spec.stored_name, np.zeros((0,) * spec.ndim, spec.dtype)) for spec in TABLES.values())
    return RankerTablesTuple(is_sequence, by_customer, *map(make_readonly, arrays))


def _load_tables(version: Version, proxy_rows: np.ndarray | None, has_catalogue: bool) -> RankerTables:
    parts, manifest = version.parts.to_dict(), version.manifest
    if not manifest.ranker:
        return _make_tables(False, False, {})
    if manifest.settings.loss == "hierarchical":  # its context vectors belong to tree nodes, not to items
        parts["context"] = parts["centre"]
    if proxy_rows is not None:
        parts["stand_ins"] = proxy_rows
    if not has_catalogue:
        parts["sidelined"] = compute_demotion_mask(
            version.parts.items, version.parts.last_sale_times, manifest.data.newest_event
        )
    parts["network"] = align_stored_weights(parts["network"], parts["features"]["name"].to_pylist())
    parts["has_signal"] = np.array(
        [all(spec.stored_name in parts for spec in signal.tables.values()) for signal in SIGNALS]
    )
    return _make_tables(manifest.data.order == "sequence", manifest.data.by_customer, parts)


# Examples of each kernel's arguments after `tables`.
_EXAMPLE_ARGUMENTS: dict[Any, tuple[Any, ...]] = {
    compute_candidate_features: (NO_ROWS, NO_HISTORY, NO_ROWS, NO_MASK, NO_ROWS),
    rank_shortlist: (NO_ROWS, NO_HISTORY, False, NO_MASK, NO_ROWS, 0),
    rank_rows: (NO_ROWS, NO_HISTORY, NO_ROWS),
    compute_attributions: (NO_ROWS, NO_HISTORY, NO_ROWS, np.empty((0, 0), np.float32)),
    compute_repurchase_scores: (NO_HISTORY,),
}


_get_entry_point = cache_entry_points(lambda: (pack_struct(_make_tables(False, False, {})),), _EXAMPLE_ARGUMENTS)


def compile_kernels(*functions: Any) -> None:
    """Compile these kernels or load them from the cache, which the first request would otherwise do."""
    for function in functions:
        _get_entry_point(function)


class Ranker:
    """A `cart` is int32 product rows, oldest first. `excluded_rows` is int32 and sorted.

    `proxy_rows` is int32 (products, 2): the sold items most similar to each unsold or single-buyer product, or -1.
    Without a catalogue, items that are untitled, free or long unsold are demoted. For a version without a ranker, lists
    are empty, but histories and `rank_repurchases` still work. Other kernels pass `packed_tables` to the ranker's.
    """

    def __init__(self, version: Version, proxy_rows: np.ndarray | None = None, has_catalogue: bool = True) -> None:
        self.is_available = version.manifest.ranker is not None
        self.tables = _load_tables(version, proxy_rows, has_catalogue)
        self.term_vocabulary = version.parts.tables.get("terms", TERM_VOCABULARY_SCHEMA.empty_table())
        self.packed_tables = pack_struct(self.tables)
        self._matcher = PurchaseMatcher.from_version(version)
        self._merged_histories: ByteCache[tuple[int, tuple[Purchase, ...]], PurchaseHistory] = ByteCache(
            MAX_HISTORY_CACHE_BYTES
        )

    def get_history(self, customer: int) -> PurchaseHistory:
        """Return the version's history of a customer index. It is empty for -1."""
        if customer < 0:
            return NO_HISTORY
        tables = self.tables
        start, stop = tables.history_offsets[customer : customer + 2].tolist()
        return PurchaseHistory(
            tables.history_rows[start:stop], tables.history_values[start:stop], int(tables.history_orders[customer])
        )

    def get_merged_history(self, customer: int, purchases: tuple[Purchase, ...]) -> PurchaseHistory:
        """Return the history of `customer`, who may be -1, with those of the logged `purchases` that it lacks."""
        if not purchases:
            return self.get_history(customer)
        key = customer, purchases
        merged = self._merged_histories.get(key)
        if merged is None:
            merged = self._merge_purchases(self.get_history(customer), purchases)
            self._merged_histories.put(key, merged, merged.rows.nbytes + merged.values.nbytes)
        return merged

    def _merge_purchases(self, history: PurchaseHistory, purchases: Sequence[Purchase]) -> PurchaseHistory:
        missing = self._matcher.find_missing(history, purchases)
        rows = np.array([row for row, _ in missing], np.int32)
        times = np.array([time for _, time in missing], np.float64)
        is_backdated = times < self._matcher.get_backdated_cutoff(history)
        for time in np.unique(times[is_backdated]):
            history = insert_order(history, rows[times == time], (self._matcher.age_origin - time) / YEAR_SECONDS)
        return self.extend_history(history, rows[~is_backdated], times[~is_backdated])

    def extend_history(self, history: PurchaseHistory, rows: np.ndarray, times: np.ndarray) -> PurchaseHistory:
        """Return a version's `history`, or NO_HISTORY, with all later purchases of `rows`.

        `times` are in seconds since 1970. Purchases with equal times form one order.
        """
        if not len(rows):
            return history
        oldest_first = np.argsort(times, kind="stable")
        rows, times = np.asarray(rows)[oldest_first], np.asarray(times, np.float64)[oldest_first]
        if not self.tables.by_customer:
            order_indices = np.unique(times, return_inverse=True)[1]
        else:  # as in training, each step of a sequence is an order, and a set is a single order
            order_indices = np.arange(len(rows)) if self.tables.ordered else np.zeros(len(rows), np.int64)
        return append_purchases(
            history, rows, order_indices, ((self._matcher.age_origin or times[-1]) - times) / YEAR_SECONDS
        )

    def rank_repurchases(self, history: PurchaseHistory) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of `history` by descending repurchase score, and those scores, from 0 to 1."""
        scores = _get_entry_point(compute_repurchase_scores)(self.packed_tables, history)
        order = np.argsort(-scores, kind="stable")
        return history.rows[order], scores[order]

    def recommend_items(
        self, cart: np.ndarray, history: PurchaseHistory, eligible_mask: np.ndarray, excluded_rows: np.ndarray, k: int
    ) -> np.ndarray:
        """Return the k most probable next purchases as entries, at most SHORTLIST_SIZE. k never affects the order."""
        return _get_entry_point(rank_shortlist)(
            self.packed_tables, cart, history, False, eligible_mask, excluded_rows, k
        )

    def recommend_bought_together(
        self, cart: np.ndarray, history: PurchaseHistory, eligible_mask: np.ndarray, excluded_rows: np.ndarray, k: int
    ) -> np.ndarray:
        """Return entries like `recommend_items`, but favour items that are specific to `cart`."""
        return _get_entry_point(rank_shortlist)(
            self.packed_tables, cart, history, True, eligible_mask, excluded_rows, k
        )

    def compute_shortlist(
        self, cart: np.ndarray, history: PurchaseHistory, eligible_mask: np.ndarray, excluded_rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that `recommend_items` ranks, and their features. See `compute_candidate_features`."""
        return _get_entry_point(compute_candidate_features)(
            self.packed_tables, cart, history, NO_ROWS, eligible_mask, excluded_rows
        )

    def rank_candidates(self, cart: np.ndarray, history: PurchaseHistory, rows: np.ndarray) -> np.ndarray:
        """Return entries for the distinct int32 `rows`, by descending probability."""
        return _get_entry_point(rank_rows)(self.packed_tables, cart, history, rows)
