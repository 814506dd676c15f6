import numpy as np
import pytest

from item2vec.index.kernels.simd import copy_aligned
from item2vec.trainer.knn.exact_search import PanelIndex
from item2vec.trainer.knn.neighbours import MAX_EXACT_SEARCH_ITEMS, NeighbourScope, find_neighbours, normalize_rows


@pytest.mark.parametrize(
    ("count", "kind"), [(2, "exact"), (37, "exact"), (3000, "exact"), (MAX_EXACT_SEARCH_ITEMS + 5000, "ivf")]
)
def test_table_and_faiss_index_match_brute_force(count, kind):
    rng = np.random.default_rng(0)
    unit_vectors = normalize_rows(
        copy_aligned(rng.normal(size=(300, 24))[rng.integers(300, size=count)] + 0.6 * rng.normal(size=(count, 24)))
    )
    result = find_neighbours(unit_vectors, 0, 2)
    sample, k = np.arange(min(count, 1000)), min(10, count - 1)
    cosines = unit_vectors[sample] @ unit_vectors.T
    cosines[sample, sample] = -2
    expected_rows = np.argsort(-cosines, axis=1)[:, :k]

    def compute_recall(rows):
        return (rows[:, :, None] == expected_rows[:, None, :]).any(axis=1).mean()

    assert result.statistics["kind"] == kind
    assert compute_recall(result.rows[sample, :k]) >= (0.98 if kind == "ivf" else 0.9995)
    assert compute_recall(result.index.search(unit_vectors[sample], k + 1)[1]) == pytest.approx(
        result.statistics["recall_at_10"], abs=0.01
    )
    np.testing.assert_allclose(result.scores[sample], np.take_along_axis(cosines, result.rows[sample], 1), atol=1e-5)
    assert (np.diff(result.scores) <= 0).all()


def test_a_scope_gives_the_same_leading_neighbours_for_its_items_only():
    unit_vectors = normalize_rows(copy_aligned(np.random.default_rng(0).normal(size=(500, 24))))
    expected_rows = np.full((500, 16), -1)
    expected_rows[[3, 400]] = find_neighbours(unit_vectors, 0, 2).rows[[3, 400], :16]
    scope = NeighbourScope(16, np.array([400, 3, 3]))
    np.testing.assert_array_equal(find_neighbours(unit_vectors, 0, 2, scope).rows, expected_rows)


def make_test_vectors(kind, count, dim, rng):
    vectors = rng.normal(size=(count, dim))
    if kind == "tight":  # neighbours differ by far less than the int8 quantization error
        vectors = rng.normal(size=dim) + 0.02 * vectors
    elif kind == "uneven":
        vectors *= rng.lognormal(0, 2, (count, 1)) * rng.lognormal(0, 2, dim)
    elif kind == "flat":  # equal magnitudes give the largest integer sums
        vectors = np.sign(rng.normal(size=dim) + 0.3 * vectors)
    elif kind == "repeated":
        vectors = vectors[rng.integers(min(count, 5), size=count)] * rng.integers(2, size=(count, 1))
    return vectors.astype(np.float32)


@pytest.mark.parametrize("kind", ["scattered", "tight", "uneven", "flat", "repeated"])
@pytest.mark.parametrize(
    ("count", "dim", "k"), [(3, 2, 5), (33, 37, 1), (700, 16, 16), (2500, 100, 65), (300, 1024, 3)]
)
@pytest.mark.parametrize("probe_count", [7, 3])
def test_search_is_exact_within_the_probed_cells(kind, count, dim, k, probe_count):
    rng = np.random.default_rng(0)
    vectors, queries = np.split(make_test_vectors(kind, count + 101, dim, rng), [count])
    cell_ids, probes = rng.integers(7, size=count, dtype=np.int32), rng.random((101, 7)).argsort()[:, :probe_count]
    index = PanelIndex.from_vectors(vectors, cell_ids, 7)
    rows, scores = index.search(queries, k, 2, None if probe_count == 7 else probes.astype(np.int32))

    dot_products = np.where((probes[:, :, None] == cell_ids).any(axis=1), queries.astype(float) @ vectors.T, -np.inf)
    dot_products = np.pad(dot_products, [(0, 0), (0, k)], constant_values=-np.inf)  # row -1 indexes this padding
    scale = 1e-9 + np.linalg.norm(queries, axis=1, keepdims=True) * np.linalg.norm(vectors, axis=1).max()
    tolerance = 1e-6 * max(1, dim / 256)  # the rounding error of a float32 sum
    np.testing.assert_allclose(scores / scale, -np.sort(-dot_products)[:, :k] / scale, atol=tolerance, rtol=0)
    np.testing.assert_allclose(
        scores / scale, np.take_along_axis(dot_products, rows, 1) / scale, atol=tolerance, rtol=0
    )
    assert all(len(set(result_rows[result_rows >= 0])) == np.count_nonzero(result_rows >= 0) for result_rows in rows)
