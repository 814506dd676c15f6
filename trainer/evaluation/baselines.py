"""Baseline recommenders: best sellers, association rules, and each customer's most purchased items."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.evaluation.cases import EvaluationCase
from item2vec.trainer.evaluation.metrics import Predictor, make_static_predictor


class Baselines:
    """Top-k baseline predictors that use only `train_sentences`."""

    def __init__(self, train_sentences: Sentences, k: int) -> None:
        self.train_sentences, self.k, self.item_counts = train_sentences, k, train_sentences.count_items()

    @functools.cached_property
    def basket_matrix(self) -> sparse.csr_array:
        """The binary (orders, items) matrix of the training sentences."""
        sentences = self.train_sentences
        ones = np.ones(len(sentences.items), np.float32)
        matrix = sparse.csr_array(
            (ones, sentences.items, sentences.offsets), (len(sentences), sentences.item_count), copy=True
        )
        matrix.sum_duplicates()
        matrix.data[:] = 1
        return matrix

    def make_top_k_predictor(self, score_items: Callable[[EvaluationCase], Any]) -> Predictor:
        """Make a predictor that ranks by `score_items(case)`, an (items,) array. Ties are broken by sales."""
        tie_breakers = self.item_counts * (1e-9 / self.item_counts.max())

        def predict(case: EvaluationCase) -> list[int]:
            scores = score_items(case) + tie_breakers
            if not self.train_sentences.is_ordered:
                scores[case.cart] = -np.inf
            top_items = np.argpartition(-scores, min(self.k, len(scores) - 1))[: self.k]
            return list(top_items[np.argsort(-scores[top_items])].tolist())

        return predict

    def make_best_seller_predictor(self) -> Predictor:
        best_sellers = np.argsort(-self.item_counts, kind="stable").tolist()
        return make_static_predictor(best_sellers, self.k, exclude_cart=not self.train_sentences.is_ordered)

    def count_customer_purchases(self, case: EvaluationCase) -> np.ndarray:
        """Return, for each item, the number of orders in which the customer of `case` bought it."""
        return np.asarray(self.basket_matrix[np.flatnonzero(self.train_sentences.users == case.user)].sum(axis=0))

    def make_association_predictor(self) -> Predictor:
        """Make a predictor that sums the rule confidences of the cart's items. A basket has weight 1 / (size - 1)."""
        baskets = self.basket_matrix
        orders_by_item, weights = baskets.tocsc(), 1 / np.maximum(np.diff(baskets.indptr) - 1, 1)

        @functools.lru_cache(20_000)
        def compute_confidences(item: int) -> tuple[np.ndarray, np.ndarray]:
            orders = orders_by_item.indices[orders_by_item.indptr[item] : orders_by_item.indptr[item + 1]]
            sums = weights[orders] @ baskets[orders]
            partners = np.flatnonzero(sums)
            return partners.astype(np.int32), (sums[partners] / max(len(orders), 1)).astype(np.float32)

        def score_items(case: EvaluationCase) -> np.ndarray:
            partners, values = zip(*map(compute_confidences, case.cart.tolist()), strict=True)
            return np.bincount(np.concatenate(partners), np.concatenate(values), self.train_sentences.item_count)

        return self.make_top_k_predictor(score_items)

    @functools.cached_property
    def cart_predictors(self) -> dict[str, Predictor]:
        return {
            "best sellers": self.make_best_seller_predictor(),
            "association rules": self.make_association_predictor(),
        }

    @functools.cached_property
    def customer_predictors(self) -> dict[str, Predictor]:
        return {
            "best sellers": self.make_best_seller_predictor(),
            "their most bought": self.make_top_k_predictor(self.count_customer_purchases),
        }
