"""The FAISS index, its measured recall, and every item's nearest neighbours.

FAISS searches one query at a time. For all items at once it is many times faster to go cell by cell, so the table is
computed by `PanelIndex.search`, with the same cells as the FAISS index.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import faiss
import numpy as np
from faiss.contrib.ivf_tools import add_preassigned

from item2vec.index.kernels.simd import allocate_aligned
from item2vec.index.kernels.threads import map_blocks
from item2vec.trainer.knn.exact_search import BLOCK_ROWS, PanelIndex
from item2vec.trainer.knn.prefilter import compute_norms

NEIGHBOURS_PER_ITEM = 64
MAX_EXACT_SEARCH_ITEMS = 20_000
ITEMS_PER_CELL = 250  # on average
KMEANS_SAMPLES_PER_CELL, KMEANS_ITERATIONS = 40, 6
TARGET_RECALL = 0.982  # for the lower confidence bound, so that an independent sample measures at least 0.98
RECALL_SAMPLE_SIZE = 1500

SearchFunction = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]  # (queries, k) -> (rows, scores)


def compute_unit_vectors(centre: np.ndarray, context: np.ndarray | None, paired_mask: np.ndarray) -> np.ndarray:
    """Compute the input of the similarity model: centre + context, mean-centred and scaled to unit length.

    Items outside `paired_mask` never occurred with another item, so they are untrained and get zeros.
    """
    vectors = allocate_aligned(*centre.shape)
    np.add(centre, 0 if context is None else context, out=vectors)
    vectors[~paired_mask] = 0
    vectors -= vectors.sum(axis=0, dtype=np.float64).astype(np.float32) / np.count_nonzero(paired_mask)
    vectors[~paired_mask] = 0
    return normalize_rows(vectors)


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale the rows of `vectors` to unit length in place, and return them. Zero rows stay zero."""
    vectors /= np.maximum(compute_norms(vectors), 1e-12)[:, None]
    return vectors


def _remove_self_matches(rows: np.ndarray, scores: np.ndarray, query_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Remove from each result list its own query, or its last entry if the query is not in it."""
    is_shifted = np.logical_or.accumulate(rows[:, :-1] == query_rows[:, None], axis=1)
    return np.where(is_shifted, rows[:, 1:], rows[:, :-1]), np.where(is_shifted, scores[:, 1:], scores[:, :-1])


def _fit_centroids(vectors: np.ndarray, rng: np.random.Generator, threads: int) -> np.ndarray:
    """Run spherical k-means on a sample of `vectors`."""
    cell_count = len(vectors) // ITEMS_PER_CELL
    sample = vectors[rng.choice(len(vectors), KMEANS_SAMPLES_PER_CELL * cell_count, replace=False)]
    centroids = sample[:cell_count].copy()
    for _ in range(KMEANS_ITERATIONS):
        nearest = PanelIndex.from_vectors(centroids).search(sample, 1, threads)[0][:, 0]
        centroids *= 1e-3  # not zero, so that an empty cell keeps its direction
        np.add.at(centroids, nearest, sample)
        normalize_rows(centroids)
    return centroids


@dataclass(frozen=True)
class NeighbourScope:
    """Which items get neighbours, and how many."""

    k: int = NEIGHBOURS_PER_ITEM
    query_rows: np.ndarray | None = None  # None for all items


ALL_NEIGHBOURS = NeighbourScope()


@dataclass(frozen=True)
class NeighbourIndex:
    index: Any  # a FAISS index
    rows: np.ndarray  # (items, up to `NeighbourScope.k`) int32, best first; -1 where there are fewer
    scores: np.ndarray  # float32, of the same shape
    statistics: dict[str, Any]


def find_neighbours(
    unit_vectors: np.ndarray, seed: int, threads: int, scope: NeighbourScope = ALL_NEIGHBOURS
) -> NeighbourIndex:
    """Index `unit_vectors`, and find the neighbours in `scope`.

    The search is exact up to `MAX_EXACT_SEARCH_ITEMS`, and otherwise by IVF with a recall@10 of 0.98.
    """
    faiss.omp_set_num_threads(threads)
    if len(unit_vectors) > MAX_EXACT_SEARCH_ITEMS:
        return _build_ivf_index(unit_vectors, np.random.default_rng(seed), threads, scope)
    index = faiss.IndexFlatIP(unit_vectors.shape[1])
    index.add(unit_vectors)
    search = partial(PanelIndex.from_vectors(unit_vectors).search, threads=1)
    rows, scores = _search_all_items(unit_vectors, np.arange(len(unit_vectors)), search, threads, scope)
    return NeighbourIndex(index, rows, scores, {"kind": "exact", "recall_at_10": 1.0})


def _build_ivf_index(
    vectors: np.ndarray, rng: np.random.Generator, threads: int, scope: NeighbourScope
) -> NeighbourIndex:
    centroids = _fit_centroids(vectors, rng, threads)
    centroid_index = PanelIndex.from_vectors(centroids)
    cell_ids = centroid_index.search(vectors, 1, threads)[0][:, 0]
    item_index = PanelIndex.from_vectors(vectors, cell_ids, len(centroids))
    tuning_ranks, test_ranks = (
        _compute_cell_ranks(vectors[sample], item_index, centroids, cell_ids, threads)
        for sample in rng.choice(len(vectors), (2, RECALL_SAMPLE_SIZE), replace=False)
    )
    probe_count = min(_choose_probe_count(tuning_ranks), len(centroids))

    def search(queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        if probe_count > len(centroids) / 2:  # selecting that many cells costs about as much as scanning the others
            return item_index.search(queries, k, 1)
        return item_index.search(queries, k, 1, centroid_index.search(queries, probe_count, 1)[0])

    # Sorted by cell, the queries of a block probe mostly the same cells.
    rows, scores = _search_all_items(vectors, np.argsort(cell_ids, kind="stable"), search, threads, scope)
    index = faiss.index_factory(vectors.shape[1], f"IVF{len(centroids)},Flat", faiss.METRIC_INNER_PRODUCT)
    index.quantizer.add(centroids)
    index.is_trained, index.nprobe = True, probe_count
    add_preassigned(index, vectors, cell_ids.astype(np.int64))
    return NeighbourIndex(
        index,
        rows,
        scores,
        {
            "kind": "ivf",
            "cells": len(centroids),
            "probes": probe_count,
            "recall_at_10": round(float(np.mean(test_ranks <= probe_count)), 4),
        },
    )


def _search_all_items(
    vectors: np.ndarray, order: np.ndarray, search: SearchFunction, threads: int, scope: NeighbourScope
) -> tuple[np.ndarray, np.ndarray]:
    """Compute `NeighbourIndex.rows` and `scores`, querying the items in `order` and skipping zero vectors."""
    k = min(scope.k, len(vectors) - 1)
    rows, scores = np.full((len(vectors), k), -1, np.int32), np.zeros((len(vectors), k), np.float32)
    order = order[np.any(vectors != 0, axis=1).take(order)]
    if scope.query_rows is not None:
        order = order[np.isin(order, scope.query_rows)]

    def search_block(start: int, end: int) -> None:
        items = order[start:end]
        rows[items], scores[items] = _remove_self_matches(*search(vectors[items], k + 1), items)

    map_blocks(search_block, len(order), min(BLOCK_ROWS, 1 + len(order) // threads), threads)
    return rows, scores


def _compute_cell_ranks(
    queries: np.ndarray, index: PanelIndex, centroids: np.ndarray, cell_ids: np.ndarray, threads: int
) -> np.ndarray:
    """Return (queries, 10): for each true top-10 neighbour, the number of probes needed to reach its cell."""
    true_cells = cell_ids[index.search(queries, 11, threads)[0][:, 1:]]  # the first result is the query itself
    cell_scores = queries @ centroids.T
    return 1 + np.array(
        [(scores > scores[cells, None]).sum(axis=1) for scores, cells in zip(cell_scores, true_cells, strict=True)]
    )


def _choose_probe_count(cell_ranks: np.ndarray) -> int:
    """Raise the probe count until the recall on `cell_ranks`, minus three standard errors, reaches `TARGET_RECALL`."""
    probe_count = 4
    while True:
        recall = (cell_ranks <= probe_count).mean(axis=1)
        if recall.mean() - 3 * recall.std() / np.sqrt(len(cell_ranks)) >= TARGET_RECALL:
            return probe_count
        probe_count += 1 + probe_count // 20
