"""Fitting a `SimilarityModel` to a version and a product table. It needs no export, so a new catalogue gets one too."""

import numpy as np
import pyarrow as pa

from item2vec.index.catalogue.demotion import compute_demotion_mask
from item2vec.index.retrieval.similarity.cold_start import MAX_PROXIES, compute_proxy_weights
from item2vec.index.retrieval.similarity.model import PROXY_COUNT, SimilarityModel
from item2vec.index.retrieval.similarity.scoring import ITEM_STATISTICS_DTYPE, compute_term_scales
from item2vec.index.store.contents import Version
from item2vec.trainer.core.sentences import build_inverted_index
from item2vec.trainer.similarity.content import ContentModel, ReferenceItems
from item2vec.trainer.similarity.neighbour_table import build_neighbour_table

# Neighbours stored per product. The table is wide if there is content, because attributes allow filters, which discard
# neighbours: a boost rule needs 50 candidates, even after a filter that keeps half.
WIDE_TABLE_WIDTH, NARROW_TABLE_WIDTH = 128, 64
PRIOR_STRENGTH_SALES = 6  # the sales at which the trained vector and the predicted one have equal weight
ZERO_SALES_PENALTY = 0.14  # the score penalty at zero sales; it falls as the support grows
# The penalty of unsold products is interpolated from their share of all products. If they are few, they are new and
# need exposure; if they are many, most are dead stock.
UNSOLD_SHARES, UNSOLD_PENALTIES = (0.05, 0.2), (0.05, ZERO_SALES_PENALTY)
NO_CONTENT_PENALTY = 0.4  # replaces these penalties for a product without content; it halves at two sales
DEMOTION_PENALTY = 2.0  # ranks a product after all others
MAX_LOW_SUPPORT_SALES, MIN_ESTABLISHED_SALES = 2, 8


def _get_support_counts(version: Version, product_count: int) -> np.ndarray:
    """Return the number of sales behind each product's vector. Vectors without counts are assumed well supported."""
    sales, parts = np.zeros(product_count, np.float32), version.parts
    sales[: len(parts.items)] = (
        10 * PRIOR_STRENGTH_SALES if parts.occurrence_counts is None else parts.occurrence_counts
    )
    sales[np.flatnonzero(parts.single_buyer_mask)] = 0  # such a vector would reveal one shopper's basket
    return sales


def _compute_item_statistics(
    version: Version, sales: np.ndarray, content: ContentModel, listed_mask: np.ndarray | None
) -> np.ndarray:
    """Compute every field of `ITEM_STATISTICS_DTYPE` except "vector_share"."""
    parts, terms, has_content = version.parts, content.terms, content.has_content_mask
    statistics, support = np.zeros(len(sales), ITEM_STATISTICS_DTYPE), sales / (sales + PRIOR_STRENGTH_SALES)
    statistics["term_scale"] = compute_term_scales(terms, content.term_weights)
    statistics["own"] = np.where(has_content, support, sales > 0)
    statistics["handicap"] = np.where(
        has_content, ZERO_SALES_PENALTY * (1 - support), NO_CONTENT_PENALTY * 2 / (sales + 2)
    )
    is_unsold = np.arange(len(sales)) >= len(parts.items)
    statistics["handicap"][is_unsold & has_content] = np.interp(is_unsold.mean(), UNSOLD_SHARES, UNSOLD_PENALTIES)
    if listed_mask is None:
        is_demoted = compute_demotion_mask(parts.items, parts.last_sale_times, version.manifest.data.newest_event)
        statistics["obscure"] = sales <= MAX_LOW_SUPPORT_SALES
        statistics["established"] = sales >= MIN_ESTABLISHED_SALES
    else:
        is_demoted = ~listed_mask
    statistics["handicap"][is_demoted] += DEMOTION_PENALTY
    return statistics


def _find_sold_neighbours(
    model: SimilarityModel, product_rows: np.ndarray, max_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Locate the first `max_count` neighbours with sales, for each of `product_rows`.

    Returns their rows and columns in the neighbour table, and their ranks among each product's sold neighbours.
    """
    neighbours = model.neighbour_rows[product_rows]
    has_sales = (neighbours >= 0) & (model.item_statistics["own"] > 0)[neighbours]
    counts = np.cumsum(has_sales, axis=1, dtype=np.uint8)
    indices, columns = np.nonzero(has_sales & (counts <= max_count))
    return product_rows[indices], columns, counts[indices, columns] - 1


def fit_similarity_model(
    version: Version, products: pa.Table, listed_mask: np.ndarray | None, threads: int
) -> tuple[SimilarityModel, dict[str, float]]:
    """Fit the model, and return it with the weight of each informative column.

    `products` begins with the version's items. `listed_mask` marks those in the catalogue; None if there is none.
    """
    unit_vectors, count = version.parts.unit_vectors, len(products)
    sales = _get_support_counts(version, count)
    reference = ReferenceItems.from_vectors(unit_vectors, sales / (sales + PRIOR_STRENGTH_SALES))
    content = ContentModel.fit(products, reference, threads)
    statistics, terms = _compute_item_statistics(version, sales, content, listed_mask), content.terms
    vectors, statistics["vector_share"] = unit_vectors, 1
    if count > len(unit_vectors) or content.has_content_mask.any():
        vectors, statistics["vector_share"] = content.compute_vectors(version.parts, reference, statistics["own"])
    posting_order, posting_offsets = build_inverted_index(terms.term_ids, terms.offsets, len(terms.vocabulary))
    width = min(NARROW_TABLE_WIDTH if vectors is unit_vectors else WIDE_TABLE_WIDTH, count - 1)
    model = SimilarityModel(
        unsold_products=products.select(["item_id"])[len(unit_vectors) :],
        vectors=vectors,
        low_support_penalty=np.zeros(1),
        item_statistics=statistics,
        known_mask=content.has_content_mask | (sales > 0),
        term_vocabulary=terms.vocabulary,
        term_weights=content.term_weights,
        term_offsets=terms.offsets,
        term_ids=terms.term_ids,
        posting_offsets=posting_offsets,
        posting_rows=terms.compute_product_rows()[posting_order],
        neighbour_rows=np.full((count, width), -1, np.int32),
        neighbour_scores=np.zeros((count, width), np.float32),
        content_source_bits=np.zeros((count, 1 + width // 8), np.uint8),
        proxy_rows=np.full((count, PROXY_COUNT), -1, np.int32),
    )
    build_neighbour_table(model, version.parts.neighbour_rows, content.embeddings, threads)
    rows, columns, ranks = _find_sold_neighbours(model, np.flatnonzero(model.known_mask & (sales == 0)), PROXY_COUNT)
    model.proxy_rows[rows, ranks] = model.neighbour_rows[rows, columns]
    return model, {column: round(float(weight), 3) for column, weight in content.column_weights.items()}


def build_proxy_links(model: SimilarityModel, item_ids: pa.Array) -> pa.Table:
    """Build the table (item_id, like, weight) of each unsold product's nearest sold products.

    It holds ids instead of rows, so any other version can use it to approximate those products' vectors.
    """
    unsold_rows = np.arange(len(item_ids) - len(model.unsold_products), len(item_ids))
    rows, columns, _ = _find_sold_neighbours(model, unsold_rows, MAX_PROXIES)
    return pa.table(
        {
            "item_id": item_ids.take(rows),
            "like": item_ids.take(model.neighbour_rows[rows, columns]),
            "weight": compute_proxy_weights(model.neighbour_scores[rows, columns]),
        }
    )
