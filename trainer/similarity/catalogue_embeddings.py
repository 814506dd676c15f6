"""A catalogue's `embedding` column, from any text or image model, reduced to short unit vectors by PCA."""

import numpy as np
import pyarrow as pa

from item2vec.index.catalogue.attributes import EMBEDDING_COLUMN
from item2vec.index.kernels.simd import allocate_aligned
from item2vec.index.kernels.strings import combine_chunks
from item2vec.trainer.knn.exact_search import PanelIndex
from item2vec.trainer.knn.neighbours import normalize_rows
from item2vec.trainer.similarity.attribute_weights import compute_posterior_weight

PCA_DIMENSIONS = 64
PCA_SAMPLE_SIZE = 20_000  # products
BLOCK_ROWS = 10_000
EVALUATION_SAMPLE_SIZE, EVALUATION_NEIGHBOURS = 2000, 5


def _take_unit_vectors(column: pa.Array, rows: np.ndarray) -> np.ndarray:
    return normalize_rows(np.array(column.take(rows).flatten(), np.float32).reshape(len(rows), -1))


def get_embedding_column(products: pa.Table) -> pa.Array | None:
    """Return the `embedding` column if it holds vectors. In catalogue format 1, a column of that name holds text."""
    if EMBEDDING_COLUMN in products.column_names and pa.types.is_fixed_size_list(products[EMBEDDING_COLUMN].type):
        return combine_chunks(products[EMBEDDING_COLUMN])
    return None


def reduce_embeddings(products: pa.Table) -> np.ndarray | None:
    """Project the embeddings onto their principal components; None if fewer than three products have one.

    They are mean-centred first, because such models put all vectors in a narrow cone. Returns aligned float32 unit
    vectors, with zeros for products that have no embedding.
    """
    if (column := get_embedding_column(products)) is None:
        return None
    valid_rows = np.flatnonzero(column.is_valid())
    if len(valid_rows) < 3:
        return None
    sample = _take_unit_vectors(column, valid_rows[:: 1 + len(valid_rows) // PCA_SAMPLE_SIZE])
    mean = sample.mean(axis=0)
    components = np.linalg.eigh((sample - mean).T @ (sample - mean))[1][:, -PCA_DIMENSIONS:]
    reduced = allocate_aligned(len(products), components.shape[1])
    for rows in np.array_split(valid_rows, 1 + len(valid_rows) // BLOCK_ROWS):
        reduced[rows, : components.shape[1]] = (_take_unit_vectors(column, rows) - mean) @ components
    return normalize_rows(reduced)


def estimate_embedding_weight(embeddings: np.ndarray, vectors: np.ndarray, support: np.ndarray, threads: int) -> float:
    """Estimate a weight comparable to a facet's: the mean cosine in `vectors` of neighbours in `embeddings`."""
    rows = np.flatnonzero(embeddings.any(axis=1))
    if len(rows) <= EVALUATION_NEIGHBOURS:
        return compute_posterior_weight(0, 1)
    queries = rows[:: 1 + len(rows) // EVALUATION_SAMPLE_SIZE]
    neighbours = rows[
        PanelIndex.from_vectors(embeddings[rows]).search(embeddings[queries], EVALUATION_NEIGHBOURS + 1, threads)[0]
    ]
    cosines = np.einsum("id,ind->in", vectors[queries], vectors[neighbours])
    weights = np.where(neighbours != queries[:, None], support[queries, None] * support[neighbours], 0)
    standard_error = cosines.std() * np.linalg.norm(weights) / weights.sum()
    return compute_posterior_weight(float(np.average(cosines, weights=weights)), float(standard_error))
