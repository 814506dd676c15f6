"""The source class for each name in `ListKind.source_names`."""

from item2vec.index.pipeline.model import ServingModel
from item2vec.index.pipeline.requests.kinds import LIST_KINDS, ListKind
from item2vec.index.pipeline.sources import (
    best_sellers,
    bought_together,
    candidates,
    neighbours,
    next_items,
    popular_by_buyers,
    profile_similarity,
    repurchase,
    trending,
)
from item2vec.index.pipeline.sources.base import BaseSource

SOURCE_CLASSES: dict[str, type[BaseSource]] = {
    "best_sellers": best_sellers.BestSellerSource,
    "bought_together": bought_together.BoughtTogetherSource,
    "candidates": candidates.CandidateSource,
    "neighbours": neighbours.NeighbourSource,
    "next_items": next_items.NextItemSource,
    "popular_by_buyers": popular_by_buyers.PopularByBuyersSource,
    "profile_similarity": profile_similarity.ProfileSimilaritySource,
    "repurchase": repurchase.RepurchaseSource,
    "trending": trending.TrendingSource,
}


def create_sources(model: ServingModel) -> dict[ListKind, list[BaseSource]]:
    """Return each kind's sources, in order."""
    sources = {name: source_class(model) for name, source_class in SOURCE_CLASSES.items()}
    return {kind: [sources[name] for name in kind.source_names] for kind in LIST_KINDS.values()}
