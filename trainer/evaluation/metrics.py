"""Ranking metrics against actual purchases, with confidence intervals."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from item2vec.trainer.evaluation.cases import EvaluationCase, generate_single_item_cases
from item2vec.trainer.evaluation.splits import HeldOutSet

Z_SCORE_95 = 1.96

Predictor = Callable[[EvaluationCase], list[int]]  # maps a case to ranked item indices
POPULARITY_BANDS = {"1-2": (1, 2), "3-9": (3, 9), "10-49": (10, 49), "50+": (50, np.inf)}


def make_static_predictor(ranked_items: list[int], k: int, exclude_cart: bool) -> Predictor:
    """Make a predictor that returns the first `k` of `ranked_items`, skipping the case's cart if `exclude_cart`."""

    def predict(case: EvaluationCase) -> list[int]:
        excluded = set(case.cart.tolist()) if exclude_cart else set()
        return [item for item in ranked_items[: k + len(excluded)] if item not in excluded][:k]

    return predict


def compute_confidence_interval(values: np.ndarray, groups: np.ndarray) -> dict[str, float]:
    """Return the mean of `values` and its 95% margin, clustered by `groups`, as cases of an order are correlated."""
    if not len(values):
        return {"value": 0.0, "margin": 1.0}
    residuals = np.bincount(np.unique(groups, return_inverse=True)[1], values - values.mean())
    return {
        "value": round(float(values.mean()), 5),
        "margin": round(float(Z_SCORE_95 * np.linalg.norm(residuals) / len(values)), 5),
    }


def score_ranking(ranked_items: list[int], targets: set[int], k: int) -> tuple[float, float, float]:
    """Return the recall, reciprocal rank and NDCG@k of `ranked_items` against `targets`."""
    ranks = [rank for rank, item in enumerate(ranked_items, 1) if item in targets]
    if not ranks:
        return 0, 0, 0
    ideal_ranks = range(1, min(len(targets), k) + 1)
    return len(ranks) / len(targets), 1 / ranks[0], _compute_dcg(ranks) / _compute_dcg(ideal_ranks)


def _compute_dcg(ranks: Iterable[int]) -> float:
    return sum(1 / math.log2(rank + 1) for rank in ranks)


def evaluate_cases(cases: Sequence[EvaluationCase], predictor: Predictor, k: int) -> tuple[np.ndarray, int]:
    """Return a (cases, 3) array of hit rate, reciprocal rank and NDCG, and the number of distinct items listed."""
    results, listed_items = np.zeros((len(cases), 3)), set[int]()
    for index, case in enumerate(cases):
        ranked_items = predictor(case)[:k]
        listed_items.update(ranked_items)
        results[index] = score_ranking(ranked_items, set(case.targets.tolist()), k)
    return results, len(listed_items - {-1})


def summarise_metrics(cases: Sequence[EvaluationCase], predictor: Predictor, k: int, item_count: int) -> dict[str, Any]:
    """Return the hit rate, MRR and NDCG with their margins, and the coverage as a fraction of `item_count`."""
    results, distinct_item_count = evaluate_cases(cases, predictor, k)
    order_indices = np.array([case.order_index for case in cases])
    metrics = {
        name: compute_confidence_interval(results[:, column], order_indices)
        for column, name in enumerate(("hit_rate", "mrr", "ndcg"))
    }
    return {**metrics, "coverage": round(distinct_item_count / item_count, 4)}


def compute_hit_rates(
    cases: Sequence[EvaluationCase], predictors: Mapping[str, Predictor], k: int
) -> dict[str, dict[str, float]]:
    """Return each predictor's hit rate with its 95% margin."""
    order_indices = np.array([case.order_index for case in cases])
    return {
        name: compute_confidence_interval(evaluate_cases(cases, predictor, k)[0][:, 0], order_indices)
        for name, predictor in predictors.items()
    }


def evaluate_popularity_bands(
    held_out: HeldOutSet, times_sold: np.ndarray, predictors: Mapping[str, Predictor], k: int, max_cases: int
) -> list[dict[str, Any]]:
    """Return hit rates by the query item's sales count, because best sellers dominate the mean and hide the long tail.

    Each non-empty band has `times_sold`, the counts `products` and `cases`, and each predictor's `hit_rate`.
    """
    rng, bands = np.random.default_rng(0), []
    for name, (min_sales, max_sales) in POPULARITY_BANDS.items():
        band_mask = (times_sold >= min_sales) & (times_sold <= max_sales)
        if band_mask.any():
            cases = [
                case
                for case in generate_single_item_cases(held_out, band_mask, max_cases, rng)
                if case.targets[0] != case.cart[0]
            ]
            hit_rates = compute_hit_rates(cases, predictors, k) if cases else {}
            bands.append(
                {"times_sold": name, "products": int(band_mask.sum()), "cases": len(cases), "hit_rate": hit_rates}
            )
    return bands
