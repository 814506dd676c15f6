"""Predictors that call the serving code, so that evaluation measures the lists that are served."""

from collections.abc import Sequence
from typing import Any

from item2vec.index.serving.queries import QueryService
from item2vec.trainer.evaluation.cases import EvaluationCase
from item2vec.trainer.evaluation.metrics import Predictor, make_static_predictor


class EvaluationClient:
    """Sends cases to a `QueryService`. A case's items and customer are indices into `item_ids` and `user_ids`."""

    def __init__(self, queries: QueryService, item_ids: list[str], user_ids: Sequence[Any] = ()) -> None:
        self.queries, self._item_ids, self._user_ids = queries, item_ids, user_ids
        self._index_by_id = {item_id: index for index, item_id in enumerate(item_ids)}

    def request_item_indices(self, kind: str, **parameters: Any) -> list[int]:
        """Request a list, and return each entry's item index, or -1 for a product that is only in the catalogue."""
        entries = self.queries.answer_request(kind, **parameters)["items"]
        return [self._index_by_id.get(entry["item_id"], -1) for entry in entries]

    def make_recommend_predictor(self, k: int, repeats: bool = False) -> Predictor:
        def predict(case: EvaluationCase) -> list[int]:
            cart = [self._item_ids[item] for item in case.cart.tolist()]
            user_id = str(self._user_ids[case.user]) if case.user >= 0 else None
            return self.request_item_indices("recommend", items=cart, user_id=user_id, k=k, repeats=repeats)

        return predict

    def make_popular_predictor(self, k: int) -> Predictor:
        """Make a predictor that returns the best sellers that are not in the cart."""
        return make_static_predictor(self.request_item_indices("popular", k=100), k, exclude_cart=True)
