"""The content model: weights for the products' attributes, and vectors that blend content with trained vectors."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from item2vec.index.catalogue.attributes import EMBEDDING_COLUMN
from item2vec.index.catalogue.text.terms import ProductTerms, get_facet_slices
from item2vec.index.kernels.simd import allocate_aligned
from item2vec.index.store.parts import VersionParts
from item2vec.trainer.knn.neighbours import normalize_rows
from item2vec.trainer.similarity.attribute_weights import (
    MIN_RELATIVE_WEIGHT,
    TermCoherence,
    compute_facet_weights,
    compute_term_weights,
)
from item2vec.trainer.similarity.catalogue_embeddings import estimate_embedding_weight, reduce_embeddings
from item2vec.trainer.similarity.term_cooccurrence import compute_cooccurrence_embeddings

MAX_REFERENCE_ITEMS = 100_000
# The components of a score. Catalogue embeddings take part of the terms' share, in proportion to their weight.
SALES_SHARE, COOCCURRENCE_SHARE, TERMS_SHARE = 0.3, 0.28, 0.42
HALF_CONFIDENCE_WEIGHT = 0.02  # the best column weight at which `ContentModel.confidence` is 0.5
MAX_TERM_SHARE_REDUCTION = 0.8  # of the terms' share, in the list of a product whose sales confidence is 1
DENSITY_NEIGHBOUR_RANK = 5  # the cosine of this nearest neighbour measures the density around a product
BLOCK_ROWS = 20_000
RIDGE_PENALTY = 2.5
CONJUGATE_GRADIENT_STEPS = 5  # more steps change no list
RESIDUAL_TOLERANCE = 5e-5  # a very small system can converge in fewer steps


def fit_ridge(features: sparse.csr_array, vectors: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Fit the vector that a product's content predicts, by a ridge regression of the trained vectors.

    Solves (X' W X + RIDGE_PENALTY * I) B = X' W Y for the coefficients B (features, dim).
    X is `features` (products, features), Y is `vectors` (products, dim) and W is diag(`support`). All dimensions are
    solved as one flattened system, by conjugate gradients with a Jacobi preconditioner.
    """
    weighted = features.multiply(support[:, None]).T.tocsr()
    diagonal = (features.power(2).T @ support + RIDGE_PENALTY)[:, None]
    target = weighted @ vectors
    as_operator = partial(LinearOperator, (target.size, target.size), dtype=target.dtype)
    system = as_operator(lambda x: (weighted @ (features @ x.reshape(target.shape))).ravel() + RIDGE_PENALTY * x)
    preconditioner = as_operator(lambda x: (x.reshape(target.shape) / diagonal).ravel())
    solution, _ = cg(
        system, target.ravel(), rtol=0, atol=RESIDUAL_TOLERANCE, maxiter=CONJUGATE_GRADIENT_STEPS, M=preconditioner
    )
    return np.asarray(solution.reshape(target.shape))


class ReferenceItems(NamedTuple):
    """The items with the highest support, on which the content model is fitted."""

    rows: np.ndarray  # ascending
    support: np.ndarray  # from 0 (no sales) to 1
    vectors: np.ndarray  # trained vectors minus `centroid`, of unit length
    centroid: np.ndarray

    @classmethod
    def from_vectors(cls, unit_vectors: np.ndarray, support: np.ndarray) -> "ReferenceItems":
        rows = np.sort(np.argsort(-support, kind="stable")[: min(MAX_REFERENCE_ITEMS, np.count_nonzero(support))])
        centroid = support[rows] @ unit_vectors[rows] / max(support[rows].sum(), 1)
        return cls(rows, support[rows], normalize_rows(unit_vectors[rows] - centroid), centroid)

    def remove_popularity_component(self) -> np.ndarray:
        """Return `vectors` minus their quadratic regression on support, at unit length.

        Trained vectors also encode popularity. A column that only correlates with that, as stock levels may, must
        not be weighted as evidence of similarity.
        """
        design = np.column_stack([np.ones_like(self.support), self.support, self.support**2])
        weighted = design.T * self.support
        coefficients = np.linalg.solve(weighted @ design + np.eye(3, dtype=np.float32), weighted @ self.vectors)
        return normalize_rows(self.vectors - design @ coefficients)


def _build_term_matrix(terms: ProductTerms, values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((values, terms.term_ids, terms.offsets), (len(terms.offsets) - 1, len(terms.vocabulary)))


def _filter_weighted_terms(terms: ProductTerms, weights: np.ndarray) -> tuple[ProductTerms, np.ndarray]:
    """Keep and renumber the terms with a positive weight. A product with only numeric bands keeps no terms."""
    is_descriptive = weights > 0
    for facet, span in get_facet_slices(terms.vocabulary).items():
        is_descriptive[span] &= facet.reading != "band"
    rows, product_count = terms.compute_product_rows(), len(terms.offsets) - 1
    keep = (weights[terms.term_ids] > 0) & (np.bincount(rows, is_descriptive[terms.term_ids], product_count) > 0)[rows]
    is_used = np.bincount(terms.term_ids[keep], minlength=len(weights)) > 0
    term_ids = (np.cumsum(is_used, dtype=np.int32) - 1)[terms.term_ids[keep]]
    offsets = np.searchsorted(rows[keep], np.arange(product_count + 1))
    return ProductTerms(offsets, term_ids, terms.vocabulary.filter(is_used).combine_chunks()), weights[is_used]


def _compute_sales_confidence(parts: VersionParts, trained_fractions: np.ndarray) -> np.ndarray:
    """Compute a value per product that is near 1 if it sells well and is very close to several others that do.

    Milk, which is bought with everything, sells well but is close to nothing.
    """
    confidence, rank = np.zeros_like(trained_fractions), min(DENSITY_NEIGHBOUR_RANK, parts.neighbour_rows.shape[1])
    for start in range(0, len(parts.unit_vectors), BLOCK_ROWS):
        rows = slice(start, min(start + BLOCK_ROWS, len(parts.unit_vectors)))
        cosines = parts.neighbour_scores[rows].clip(0, 1) * np.sqrt(trained_fractions[parts.neighbour_rows[rows]])
        confidence[rows] = trained_fractions[rows] ** 2 * np.partition(cosines, -rank, axis=1)[:, -rank] ** 4
    return confidence


class ContentModel(NamedTuple):
    terms: ProductTerms
    term_weights: np.ndarray  # (terms,) float32
    embeddings: np.ndarray | None  # from `reduce_embeddings`
    embedding_share: float  # of the content score; the terms have the rest
    column_weights: dict[str, float]  # for each informative column, the weight of its best facet

    @classmethod
    def fit(cls, products: pa.Table, reference: ReferenceItems, threads: int) -> "ContentModel":
        terms, vectors = ProductTerms.from_products(products), reference.remove_popularity_component()
        term_matrix = _build_term_matrix(terms, np.ones(len(terms.term_ids), np.float32))[reference.rows]
        coherence = TermCoherence.from_term_matrix(term_matrix, vectors, reference.support)
        embeddings, embedding_weight = reduce_embeddings(products), 0.0
        if embeddings is not None:
            embedding_weight = estimate_embedding_weight(
                embeddings[reference.rows], vectors, reference.support, threads
            )
        facet_weights = compute_facet_weights(terms, coherence, embedding_weight)
        terms, term_weights = _filter_weighted_terms(terms, compute_term_weights(terms, coherence, facet_weights))
        column_weights = {
            facet.column: facet_weights[facet]
            for facet in sorted(get_facet_slices(terms.vocabulary), key=facet_weights.__getitem__)
        }
        max_weight = max(column_weights.values(), default=0)
        if embedding_weight <= MIN_RELATIVE_WEIGHT * max_weight:
            return cls(terms, term_weights, None, 0.0, column_weights)
        return cls(
            terms,
            term_weights,
            embeddings,
            embedding_share=embedding_weight / (embedding_weight + max_weight),
            column_weights=column_weights | {EMBEDDING_COLUMN: embedding_weight},
        )

    @property
    def has_content_mask(self) -> np.ndarray:
        """Whether each product has terms or an embedding."""
        has_terms = np.diff(self.terms.offsets) > 0
        return has_terms if self.embeddings is None else has_terms | self.embeddings.any(axis=1)

    @property
    def confidence(self) -> float:
        """A value near 1, unless sales show that the content is uninformative."""
        max_weight = max(self.column_weights.values(), default=0)
        return max_weight**2 / (max_weight**2 + HALF_CONFIDENCE_WEIGHT**2)

    def _build_features(self, term_features: sparse.csr_array, rows: np.ndarray | slice) -> sparse.csr_array:
        """Concatenate the term features and the embeddings of `rows`, scaled by their shares."""
        if self.embeddings is None:
            return term_features[rows]
        embeddings = sparse.csr_array(self.embeddings[rows] * self.embedding_share**0.5)
        return sparse.hstack([term_features[rows] * (1 - self.embedding_share) ** 0.5, embeddings], format="csr")

    def _build_term_features(self, reference: ReferenceItems) -> sparse.csr_array:
        """Build a (products, terms) matrix of unit rows, then drop the terms that no reference item has."""
        weights, rows = self.term_weights[self.terms.term_ids], self.terms.compute_product_rows()
        matrix = _build_term_matrix(self.terms, np.sqrt(weights / np.bincount(rows, weights)[rows]).astype(np.float32))
        return matrix[:, np.unique(matrix[reference.rows].indices)]

    def compute_vectors(
        self, parts: VersionParts, reference: ReferenceItems, trained_fractions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute each product's unit vector, and the weight of the cosine in the scores of its list.

        A vector concatenates up to three blocks: the trained vector, blended by `trained_fractions` (products,) with
        the one that the content predicts; the catalogue embedding; and the term co-occurrence embedding.
        """
        features, unit_vectors = self._build_term_features(reference), parts.unit_vectors
        coefficients = fit_ridge(self._build_features(features, reference.rows), reference.vectors, reference.support)
        optional_blocks = [(self.embeddings, self.confidence * TERMS_SHARE * self.embedding_share)]
        if "sentence_rows" in parts.tables:
            cooccurrence = compute_cooccurrence_embeddings(
                features, trained_fractions > 0, parts.tables["sentence_rows"], parts.tables["sentence_offsets"]
            )
            # The confidence is squared, because smoothing makes even uninformative terms form tight clusters.
            optional_blocks.append((cooccurrence, self.confidence**2 * COOCCURRENCE_SHARE))
        blocks = [(block, share) for block, share in optional_blocks if block is not None]

        vectors = allocate_aligned(
            len(trained_fractions), unit_vectors.shape[1] + sum(block.shape[1] for block, _ in blocks)
        )
        for start in range(0, len(vectors), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            predicted = normalize_rows(self._build_features(features, rows) @ coefficients)
            blended = predicted * self.confidence * (1 - trained_fractions[rows, None])
            trained = normalize_rows(unit_vectors[rows] - reference.centroid)  # shorter if `rows` has unsold products
            blended[: len(trained)] += trained * trained_fractions[rows][: len(trained), None]
            vectors[rows] = np.hstack(
                [normalize_rows(blended) * SALES_SHARE**0.5, *(block[rows] * share**0.5 for block, share in blocks)]
            )

        vector_share = SALES_SHARE + sum(share for _, share in blocks)
        term_shares = np.where(np.diff(self.terms.offsets) > 0, TERMS_SHARE * (1 - self.embedding_share), 0.0)
        term_shares *= (1 - trained_fractions * (1 - self.confidence)) * (
            1 - MAX_TERM_SHARE_REDUCTION * _compute_sales_confidence(parts, trained_fractions)
        )
        return normalize_rows(vectors), vector_share / (vector_share + term_shares)
