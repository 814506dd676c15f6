"""The quality metrics that are computed for every trained version and compared by the quality gate."""

from typing import Any

import numpy as np

from item2vec.index.serving.queries import QueryService
from item2vec.index.store.contents import Version
from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.evaluation.cases import generate_cart_cases
from item2vec.trainer.evaluation.metrics import compute_confidence_interval, evaluate_cases, evaluate_popularity_bands
from item2vec.trainer.evaluation.served_lists import EvaluationClient
from item2vec.trainer.evaluation.splits import HeldOutSet

TOP_K = 10
MAX_CASES, MAX_CASES_PER_BAND = 3000, 400


def _create_client(version: Version) -> EvaluationClient:
    return EvaluationClient(QueryService.from_version(version), version.parts.items["item_id"].to_pylist())


def _compute_overall_metrics(client: EvaluationClient, held_out: HeldOutSet) -> dict[str, Any]:
    cases = generate_cart_cases(held_out, (1, 10), MAX_CASES, 4, np.random.default_rng(0))
    anonymous_cases = [case._replace(user=-1) for case in cases if case.targets[0] not in case.cart]
    model_hits, baseline_hits = (
        evaluate_cases(anonymous_cases, predictor, TOP_K)[0][:, 0]
        for predictor in (client.make_recommend_predictor(TOP_K), client.make_popular_predictor(TOP_K))
    )
    metrics = {"hit_rate": model_hits, "best_sellers": baseline_hits, "lead": model_hits - baseline_hits}
    order_indices = np.array([case.order_index for case in anonymous_cases])
    return {
        "cases": len(anonymous_cases),
        **{name: compute_confidence_interval(values, order_indices) for name, values in metrics.items()},
    }


def evaluate_on_orders(version: Version, orders: Sentences) -> dict[str, Any]:
    """Return the hit rates of `version` and of best sellers, with carts of one item or up to ten from `orders`.

    The items of `orders` must be row indices of `version`.
    """
    return _compute_overall_metrics(_create_client(version), HeldOutSet.from_sentences(orders))


def evaluate_quality(version: Version, held_out: HeldOutSet) -> dict[str, Any]:
    """Return the metrics of `evaluate_on_orders` for `held_out`, plus `by_sales`, the hit rates by popularity band."""
    client = _create_client(version)
    predictors = {
        "item2vec": client.make_recommend_predictor(TOP_K),
        "best sellers": client.make_popular_predictor(TOP_K),
    }
    assert version.parts.occurrence_counts is not None
    bands = evaluate_popularity_bands(held_out, version.parts.occurrence_counts, predictors, TOP_K, MAX_CASES_PER_BAND)
    return _compute_overall_metrics(client, held_out) | {"by_sales": bands}
