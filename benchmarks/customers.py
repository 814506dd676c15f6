"""Personalised lists against baselines: `/rank`, next-order prediction, and bulk lists for all customers.

python -m benchmarks.customers [rank] [next_order] [everyone]
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.harness import get_dataset_path, measure_min_seconds, print_row, print_table_header, run_selected_parts
from benchmarks.serving import add_rules, prepare_store
from item2vec.trainer.core.progress import Progress
from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.core.settings import EvaluateSettings, InputSettings, ModelSettings
from item2vec.trainer.evaluation.cases import EvaluationCase
from item2vec.trainer.evaluation.metrics import Predictor, score_ranking
from item2vec.trainer.ingestion.orders.reader import read_events
from item2vec.trainer.jobs.backtest import NEXT_ORDER_TASK, Backtest

CANDIDATE_COUNT = 200
BASELINE_FACTORIES: dict[str, Callable[[], Any]] = {
    "implicit ALS, defaults": lambda: AlternatingLeastSquares(random_state=0),
    "implicit ALS, alpha 10": lambda: AlternatingLeastSquares(alpha=10, regularization=10, random_state=0),
    "implicit BPR, defaults": lambda: BayesianPersonalizedRanking(random_state=0),
}


def build_purchase_matrix(sentences: Sentences, customer_count: int) -> sparse.csr_matrix:
    """Build the (customers, items) matrix of purchase counts. Anonymous orders are skipped."""
    users = np.repeat(sentences.users, sentences.lengths)
    rows, columns = users[users >= 0], sentences.items[users >= 0]
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), (customer_count, sentences.item_count))


def iter_category_pages(backtest: Backtest) -> Iterator[tuple[EvaluationCase, np.ndarray, set[int]]]:
    """For each category in a customer's next order, yield the case, the category's best sellers, and those bought."""
    products = pd.read_csv(get_dataset_path("complete_journey_products"), dtype=str).set_index("product_id")
    categories = pd.factorize(products.product_category.reindex(backtest.item_ids))[0]
    sales = backtest.baselines.item_counts
    best_sellers = np.argsort(-sales, kind="stable")[: np.count_nonzero(sales)]
    pages = {
        category: best_sellers[categories[best_sellers] == category][:CANDIDATE_COUNT]
        for category in set(categories) - {-1}
    }
    for case in backtest.tasks[NEXT_ORDER_TASK]:
        for category in set(categories[case.targets]) - {-1}:
            if targets := set(case.targets) & set(pages[category]):
                yield case, pages[category], targets


def benchmark_rank(_: Path) -> None:
    """Measure the NDCG of a category page that is sorted for a customer."""
    backtest = Backtest.from_source(get_dataset_path("complete_journey"), EvaluateSettings(), Progress())
    queries = backtest.create_client(backtest.train(ModelSettings(), Progress())).queries
    purchases = build_purchase_matrix(backtest.train_sentences, len(backtest.events.user_ids))
    index_by_id = {item_id: index for index, item_id in enumerate(backtest.item_ids)}

    def rank_with_item2vec(case: EvaluationCase, page: np.ndarray) -> list[int]:
        user_id, candidates = backtest.events.user_ids[case.user].as_py(), [backtest.item_ids[item] for item in page]
        response = queries.answer_request("rank", candidates=candidates, user_id=user_id, fields="item_id")
        return [index_by_id[entry["item_id"]] for entry in response["items"]]

    def rank_by_purchase_count(case: EvaluationCase, page: np.ndarray) -> list[int]:
        return list(page[np.argsort(-purchases[case.user].toarray()[0, page], kind="stable")])

    pages = list(iter_category_pages(backtest))
    print_table_header(
        f"Ordering a category's best sellers for a customer, {len(pages):,} pages", "method", "NDCG@10", "NDCG"
    )
    for name, rank_page in {
        "/rank": rank_with_item2vec,
        "their most bought": rank_by_purchase_count,
        "by sales": lambda _, page: list(page),
    }.items():
        rankings = [(rank_page(case, page), targets) for case, page, targets in pages]
        print_row(
            name,
            *(
                np.mean([score_ranking(ranking[:k], targets, k)[2] for ranking, targets in rankings])
                for k in (10, CANDIDATE_COUNT)
            ),
        )


def fit_baseline(model: Any, purchases: sparse.csr_matrix) -> Any:
    with threadpool_limits(1, "blas"):  # implicit recommends this, because it runs its own threads
        model.fit(purchases, show_progress=False)
    return model


def make_baseline_predictor(model: Any, purchases: sparse.csr_matrix, exclude_purchased: bool) -> Predictor:
    def predict(case: EvaluationCase) -> list[int]:
        items, _ = model.recommend(case.user, purchases[case.user], filter_already_liked_items=exclude_purchased)
        return items.tolist()

    return predict


def benchmark_next_order(_: Path) -> None:
    """Measure Recall@10 and the training time. A baseline gets its better score, with or without purchased items."""
    print_table_header("A known customer's next order", "shop", "method", "Recall@10", "seconds to fit")
    for shop in ("online_retail", "complete_journey", "amazon_beauty"):
        backtest = Backtest.from_source(get_dataset_path(shop), EvaluateSettings(), Progress())
        purchases = build_purchase_matrix(backtest.train_sentences, len(backtest.events.user_ids))

        def compute_recall(predictor: Predictor, backtest: Backtest = backtest) -> float:
            return backtest.compute_metrics(NEXT_ORDER_TASK, predictor)["hit_rate"]["value"]

        start = time.perf_counter()
        version = backtest.train(ModelSettings(), Progress())
        seconds = time.perf_counter() - start
        print_row(shop, "item2vec", compute_recall(backtest.make_served_predictor(version)), f"{seconds:.1f}")
        for name, create_model in BASELINE_FACTORIES.items():
            start = time.perf_counter()
            model = fit_baseline(create_model(), purchases)
            seconds = time.perf_counter() - start
            predictors = (make_baseline_predictor(model, purchases, exclude) for exclude in (False, True))
            print_row(shop, name, max(map(compute_recall, predictors)), f"{seconds:.1f}")


def time_baseline(model: Any, purchases: sparse.csr_matrix, blas_thread_count: int) -> float:
    """Return the seconds that `model` takes to recommend for all customers."""
    with threadpool_limits(blas_thread_count, "blas"):
        return measure_min_seconds(lambda: model.recommend(np.arange(purchases.shape[0]), purchases))


def benchmark_bulk_lists(directory: Path) -> None:
    """Measure the time to recommend ten unpurchased items to every customer of a synthetic shop."""
    recommender = prepare_store(directory, 100_000)
    add_rules(recommender)
    events = read_events(directory / "orders.csv", InputSettings())
    user_ids, purchases = events.user_ids.to_pylist(), build_purchase_matrix(events.sentences, len(events.user_ids))
    baseline = fit_baseline(AlternatingLeastSquares(factors=64, iterations=3, random_state=0), purchases)
    seconds = measure_min_seconds(lambda: recommender.lists("recommend", users=user_ids, purchased="exclude"))
    baseline_seconds = min(time_baseline(baseline, purchases, thread_count) for thread_count in (1, 2))
    print_table_header(
        f"Seconds for ten new items for each of {len(user_ids):,} customers", "item2vec", "implicit ALS", "ratio"
    )
    print_row(f"{seconds:.2f}", f"{baseline_seconds:.2f}", f"{baseline_seconds / seconds:.1f}x")


if __name__ == "__main__":
    run_selected_parts({"rank": benchmark_rank, "next_order": benchmark_next_order, "everyone": benchmark_bulk_lists})
