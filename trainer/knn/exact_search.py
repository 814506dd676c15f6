"""Exact top-k inner product search for many queries at once, over vectors that are partitioned into cells."""

from typing import NamedTuple

import numpy as np

from item2vec.index.kernels.jit import inline, inline_method, kernel
from item2vec.index.kernels.simd import (
    LANES,
    LINE_BYTES,
    allocate_aligned,
    compare_greater,
    compute_dot,
    copy_aligned,
    count_trailing_zeros,
    fma,
    get_address,
    load_address_tile,
    load_broadcast,
    load_lanes,
    make_strided_tile,
    make_zeros,
    prefetch,
    store_lanes,
)
from item2vec.index.kernels.threads import map_blocks
from item2vec.trainer.core.sentences import build_inverted_index
from item2vec.trainer.knn.neighbour_lists import TopKLists
from item2vec.trainer.knn.panels import PANEL_SIZE, QUERY_TILE, pack_panels
from item2vec.trainer.knn.prefilter import (
    FULL_PANEL_MASK,
    HAS_BYTE_PRODUCTS,
    WORD_BYTES,
    PassThroughPrefilter,
    QuantizedPanels,
    QuantizedPrefilter,
)

BLOCK_ROWS = 1024  # queries that are searched together, or vectors that are packed together
MAX_SPARSE_HITS = 4  # up to this many candidates in a panel are scored one by one; with more, the whole panel is


def _pad_to_lanes(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` as contiguous float32 rows of whole SIMD lanes, for `compute_dot`. Copies only if necessary."""
    return copy_aligned(vectors) if vectors.shape[1] % LANES else np.require(vectors, np.float32, ["C", "W"])


def _assign_panel_slots(cell_ids: np.ndarray, cell_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Compute `PanelIndex.rows` and `PanelIndex.cell_offsets`, padding each cell to whole panels."""
    sorted_rows, offsets = build_inverted_index(cell_ids, np.array([0, len(cell_ids)]), cell_count)
    cell_offsets = np.concatenate([[0], np.cumsum(-(-np.diff(offsets) // PANEL_SIZE))])
    slots = np.arange(len(cell_ids)) + np.repeat(cell_offsets[:-1] * PANEL_SIZE - offsets[:-1], np.diff(offsets))
    rows = np.full(cell_offsets[-1] * PANEL_SIZE, -1, np.int32)
    rows[slots] = sorted_rows
    return rows, cell_offsets


class PanelIndex(NamedTuple):
    """Vectors grouped by cell and packed into panels. Cell c has `panels[cell_offsets[c]:cell_offsets[c + 1]]`."""

    vectors: np.ndarray  # (vectors, width) float32
    panels: np.ndarray  # (panels, dim * PANEL_SIZE) float32, without trailing dimensions that are zero in all vectors
    rows: np.ndarray  # (panels * PANEL_SIZE,) int32: the row of `vectors` in each slot; -1 is padding
    cell_offsets: np.ndarray  # (cells + 1,) int64
    quantized_panels: QuantizedPanels | None  # None unless HAS_BYTE_PRODUCTS

    @classmethod
    def from_vectors(cls, vectors: np.ndarray, cell_ids: np.ndarray | None = None, cell_count: int = 1) -> "PanelIndex":
        """Index `vectors`. `cell_ids` (vectors,) int32 assigns each to a cell; by default all are in one."""
        vectors = _pad_to_lanes(vectors)
        dim = WORD_BYTES * (1 + np.flatnonzero(vectors.any(axis=0)).max(initial=0) // WORD_BYTES)
        rows, offsets = _assign_panel_slots(
            np.zeros(len(vectors), np.int32) if cell_ids is None else cell_ids, cell_count
        )
        panels, quantized = allocate_aligned(offsets[-1], dim * PANEL_SIZE), []
        for start in range(0, len(rows), BLOCK_ROWS):
            block = vectors[rows[start : start + BLOCK_ROWS], :dim]
            panels[start // PANEL_SIZE : (start + BLOCK_ROWS) // PANEL_SIZE] = pack_panels(block)
            if HAS_BYTE_PRODUCTS:
                quantized.append(QuantizedPanels.from_vectors(block))
        return cls(vectors, panels, rows, offsets, QuantizedPanels.concatenate(quantized) if quantized else None)

    def search(
        self, queries: np.ndarray, k: int, threads: int, probes: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the `k` vectors with the highest inner product for each of `queries` (queries, dim).

        `probes` (queries, probe count) int32 lists the cells to search, nearest first; by default all are searched.
        Returns int32 rows (-1 where there are fewer than `k`) and float32 scores, both (queries, k), best first.
        """
        rows, scores = np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32)
        index = self if probes is not None else self._replace(cell_offsets=self.cell_offsets[[0, -1]])  # one cell
        cells = probes if probes is not None else np.zeros((len(queries), 1), np.int32)

        def search_block(start: int, end: int) -> None:
            rows[start:end], scores[start:end] = index._search_block(queries[start:end], k, cells[start:end])

        map_blocks(search_block, len(queries), min(BLOCK_ROWS, 1 + len(queries) // threads), threads)
        return rows, scores

    def _search_block(self, queries: np.ndarray, k: int, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        queries = _pad_to_lanes(queries)
        prefilter = (
            PassThroughPrefilter()
            if self.quantized_panels is None
            else QuantizedPrefilter.from_queries(
                queries[:, : self.panels.shape[1] // PANEL_SIZE], self.quantized_panels
            )
        )
        lists, buffers = TopKLists.allocate(len(queries), k), ScanBuffers.from_queries(queries)
        # Scanning the nearest cell first raises the thresholds, so that the other cells cause fewer insertions.
        for cells in (probes[:, :1], probes[:, 1:]):
            if cells.size:
                flat_indices, offsets = build_inverted_index(
                    cells.flatten(), np.array([0, cells.size]), len(self.cell_offsets) - 1
                )
                _scan_cells(self, prefilter, lists, buffers, flat_indices.astype(np.int64) // cells.shape[1], offsets)
        return lists.get_sorted_results(k)


class ScanBuffers(NamedTuple):
    """Buffers between the stages of scanning a panel. Each stage lists the next one's work, which avoids branches."""

    queries: np.ndarray  # (queries, width) float32
    hits: np.ndarray  # int64: the prefilter's output; see `QuantizedPrefilter`
    dense_queries: np.ndarray  # int64: the queries with so many candidates that the whole panel is scored
    dense_query_addresses: np.ndarray  # int64: the addresses of their vectors
    dot_products: np.ndarray  # (queries * PANEL_SIZE,) float32
    accepted_indices: np.ndarray  # int64: the indices in `dot_products` that exceed their query's threshold

    @classmethod
    def from_queries(cls, queries: np.ndarray) -> "ScanBuffers":
        hits, dense_queries, addresses = np.zeros((3, len(queries) + len(QUERY_TILE)), np.int64)
        return cls(
            queries=queries,
            hits=hits,
            dense_queries=dense_queries,
            dense_query_addresses=addresses,
            dot_products=allocate_aligned(len(queries), PANEL_SIZE).ravel(),
            accepted_indices=np.empty(len(queries) * PANEL_SIZE + 1, np.int64),
        )

    @inline_method
    def score_sparse_hits(
        self, index: PanelIndex, panel: int, query: int, bitmask: int, threshold: float, accepted_count: int
    ) -> int:
        """Score `query` against the vectors of `panel` that `bitmask` selects. Returns the new `accepted_count`."""
        while bitmask:
            lane = count_trailing_zeros(bitmask)
            bitmask &= bitmask - 1
            row = max(index.rows[panel * PANEL_SIZE + lane], 0)
            score = self.dot_products[query * PANEL_SIZE + lane] = compute_dot(self.queries, query, index.vectors, row)
            self.accepted_indices[np.uint64(accepted_count)] = query * PANEL_SIZE + lane
            accepted_count += score > threshold
        return accepted_count

    @inline_method
    def score_dense_hits(
        self, index: PanelIndex, panel: int, dense_count: int, thresholds: np.ndarray, accepted_count: int
    ) -> int:
        """Score `dense_queries[:dense_count]` against all of `panel`. Returns the new `accepted_count`."""
        address, output = get_address(index.panels) + panel * index.panels.strides[0], get_address(self.dot_products)
        for n in range(dense_count, dense_count + len(QUERY_TILE)):  # pad the last tile with a valid address
            self.dense_query_addresses[n] = get_address(self.queries)
        for start in range(0, dense_count, len(QUERY_TILE)):
            left, right = _compute_dot_products(
                address,
                load_address_tile(QUERY_TILE, self.dense_query_addresses, start),
                index.panels.shape[1] // PANEL_SIZE,
            )
            for n in range(len(QUERY_TILE)):
                if start + n < dense_count:
                    store_lanes(output, 2 * LINE_BYTES * self.dense_queries[start + n], left[n])
                    store_lanes(output + LINE_BYTES, 2 * LINE_BYTES * self.dense_queries[start + n], right[n])
        for n in range(dense_count):
            query = self.dense_queries[n]
            low_bits, high_bits = compare_greater(
                load_lanes(make_strided_tile((0, 0), output, LINE_BYTES), 2 * LINE_BYTES * query), thresholds[query]
            )
            bitmask = low_bits | high_bits << LANES
            while bitmask:
                self.accepted_indices[np.uint64(accepted_count)] = query * PANEL_SIZE + count_trailing_zeros(bitmask)
                bitmask &= bitmask - 1
                accepted_count += 1
        return accepted_count


@inline
def _compute_dot_products(
    panel_address: int, query_addresses: tuple[int, ...], dim: int
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Multiply a tile of queries by a panel. Returns, per query, the lanes for each half of the panel."""
    left, right = make_zeros(query_addresses), make_zeros(query_addresses)
    for d in range(dim):
        values = load_broadcast(query_addresses, 4 * d)
        left = fma(values, load_lanes(panel_address, 2 * LINE_BYTES * d), left)
        right = fma(values, load_lanes(panel_address, 2 * LINE_BYTES * d + LINE_BYTES), right)
    return left, right


@inline
def _is_dense_hit(bitmask: int) -> bool:
    """Return whether `bitmask` has more than `MAX_SPARSE_HITS` bits set."""
    for _ in range(MAX_SPARSE_HITS):
        bitmask &= bitmask - 1
    return bitmask != 0


@kernel
def _scan_cells(
    index: PanelIndex,
    prefilter: QuantizedPrefilter | PassThroughPrefilter,
    lists: TopKLists,
    buffers: ScanBuffers,
    query_indices: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Score the vectors of each cell c against `query_indices[offsets[c]:offsets[c + 1]]`, and update `lists`.

    Both arrays are int64. Each panel is prefiltered, then its candidates are scored exactly, then inserted.
    """
    row_bytes, query_bytes = index.vectors.strides[0], buffers.queries.strides[0]
    for cell in range(len(offsets) - 1):
        start, query_count = offsets[cell], offsets[cell + 1] - offsets[cell]
        if query_count == 0:
            continue
        prefilter.select_queries(query_indices, start, query_count)
        for panel in range(index.cell_offsets[cell], index.cell_offsets[cell + 1]):
            hit_count, dense_count, accepted_count = np.uint64(0), 0, 0
            for tile in range(-(-query_count // len(QUERY_TILE))):
                if tile < PANEL_SIZE:  # with each tile, prefetch one of the panel's vectors for `score_sparse_hits`
                    for offset in range(0, row_bytes, LINE_BYTES):
                        prefetch(get_address(index.vectors) + index.rows[panel * PANEL_SIZE + tile] * row_bytes, offset)
                hit_count = prefilter.filter_tile(panel, tile * len(QUERY_TILE), buffers.hits, hit_count)

            for hit in range(hit_count):
                position, bitmask = buffers.hits[hit] >> PANEL_SIZE, buffers.hits[hit] & FULL_PANEL_MASK
                if position >= query_count:  # the padding of the last tile
                    break
                query = query_indices[start + position]
                if _is_dense_hit(bitmask):
                    buffers.dense_queries[dense_count] = query
                    buffers.dense_query_addresses[dense_count] = get_address(buffers.queries) + query * query_bytes
                    dense_count += 1
                else:
                    accepted_count = buffers.score_sparse_hits(
                        index, panel, query, bitmask, lists.thresholds[query], accepted_count
                    )

            for n in range(buffers.score_dense_hits(index, panel, dense_count, lists.thresholds, accepted_count)):
                pair = buffers.accepted_indices[n]
                query, slot = pair // PANEL_SIZE, panel * PANEL_SIZE + pair % PANEL_SIZE
                score = buffers.dot_products[pair]
                if index.rows[slot] >= 0 and score > lists.thresholds[query]:
                    lists.insert(query, score, get_address(index.rows) + 4 * slot)
                    prefilter.set_query_threshold(query, lists.thresholds[query])
