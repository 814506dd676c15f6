"""Item weights for product pages. They favour items specific to the product, and cap any item's exposure."""

import numpy as np

from item2vec.index.catalogue.eligibility import create_mask
from item2vec.index.ranking.candidates import SHORTLIST_SIZE
from item2vec.index.ranking.history import NO_HISTORY
from item2vec.index.ranking.ranker import Ranker
from item2vec.index.store.contents import Version
from item2vec.index.store.parts import VersionParts

LIST_LENGTH = 10  # an item counts as shown if it is within this many entries
MAX_PAGE_SHARE = 0.165  # the maximum fraction of pages that may show the same item
PAGE_SAMPLE_SIZE = 2000
MIN_SALES, RECENT_WINDOW_SECONDS = 10, 30 * 86400  # a sampled product needs this many sales, and one this recent
MAX_ITERATIONS = 100
# Initial weight = (popularity + POPULARITY_DAMPING) ** -POPULARITY_EXPONENT, where the best seller's popularity is 1.
POPULARITY_DAMPING, POPULARITY_EXPONENT = 0.1, 0.25


def _score_sampled_pages(ranker: Ranker, products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidate rows and scores of each page, as (products, SHORTLIST_SIZE) arrays padded with zeros."""
    all_items_mask, shape = create_mask(len(ranker.tables.sales), True), (len(products), SHORTLIST_SIZE)
    rows, scores = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    for page, cart in enumerate(products.astype(np.int32).reshape(-1, 1)):
        entries = ranker.recommend_bought_together(cart, NO_HISTORY, all_items_mask, cart, SHORTLIST_SIZE)
        rows[page, : len(entries)], scores[page, : len(entries)] = entries["row"], entries["score"]
    return rows, scores


def compute_exposure_discounts(rows: np.ndarray, scores: np.ndarray, item_count: int, max_share: float) -> np.ndarray:
    """Return a score factor per item, so that none is in the top `LIST_LENGTH` of over `max_share` of the lists."""
    factors = np.ones(item_count, np.float32)
    for _ in range(MAX_ITERATIONS):
        top_columns = np.argpartition(-scores * factors[rows], LIST_LENGTH, axis=1)[:, :LIST_LENGTH]
        listed_rows = np.take_along_axis(rows, top_columns, axis=1)[np.take_along_axis(scores, top_columns, axis=1) > 0]
        distinct_rows, counts = np.unique(listed_rows, return_counts=True)
        exposure_ratios = counts / (max_share * len(rows))
        if exposure_ratios.max(initial=0) <= 1:
            break
        factors[distinct_rows] *= np.where(exposure_ratios > 1, 0.97 * exposure_ratios**-0.3, 1)
    return factors


def _find_active_products(parts: VersionParts) -> np.ndarray:
    """Return the rows of the products whose pages get the most views: those with enough sales, and a recent one."""
    active_mask = ~parts.single_buyer_mask
    if parts.occurrence_counts is not None:
        active_mask &= parts.occurrence_counts >= MIN_SALES
    if parts.last_sale_times is not None:
        active_mask &= parts.last_sale_times >= np.quantile(parts.last_sale_times, 0.99) - RECENT_WINDOW_SECONDS
    return np.flatnonzero(active_mask)


def add_page_weights(version: Version) -> None:
    """Add the table `page_weights`, a factor for each item's probability, to a `version` that has a ranker."""
    weights = version.parts.tables["page_weights"] = (
        (version.parts.popularity + POPULARITY_DAMPING) ** -POPULARITY_EXPONENT
    ).astype(np.float32)
    products = _find_active_products(version.parts)
    if len(products) > 3 * LIST_LENGTH:
        sample = products[
            np.linspace(0, len(products), min(PAGE_SAMPLE_SIZE, len(products)), endpoint=False).astype(int)
        ]
        # A shop with few products has to repeat them more often.
        max_share = max(MAX_PAGE_SHARE, 3 * LIST_LENGTH / len(products))
        weights *= compute_exposure_discounts(*_score_sampled_pages(Ranker(version), sample), len(weights), max_share)
