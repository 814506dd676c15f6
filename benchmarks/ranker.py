"""Ranker quality against baselines: product pages, the gain from a catalogue, and leave-last-out prediction.

python -m benchmarks.ranker [pages] [catalogue] [last_item]
"""

import functools
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import get_dataset_path, print_row, print_table_header, run_selected_parts, run_training
from item2vec import Recommender
from item2vec.index.store.contents import Version
from item2vec.trainer.core.progress import Progress
from item2vec.trainer.core.settings import EvaluateSettings, ModelSettings
from item2vec.trainer.evaluation.cases import EvaluationCase, generate_single_item_cases
from item2vec.trainer.evaluation.metrics import Predictor, evaluate_cases
from item2vec.trainer.evaluation.served_lists import EvaluationClient
from item2vec.trainer.jobs.backtest import Backtest
from item2vec.trainer.ranking.sales import find_last_sale_times

CASE_COUNT = 20_000
# The data sets of each shop's orders and catalogue.
SHOPS = {
    "Complete Journey, with its catalogue": ("complete_journey", "complete_journey_products"),
    "Complete Journey": ("complete_journey", None),
    "Online Retail": ("online_retail", None),
    "Belgian retail": ("belgian_retail", None),
}


@functools.cache
def train_on_shop(shop: str) -> tuple[Backtest, Version]:
    orders_dataset, catalogue_dataset = SHOPS[shop]
    catalogue_path = get_dataset_path(catalogue_dataset) if catalogue_dataset else None
    backtest = Backtest.from_source(
        get_dataset_path(orders_dataset), EvaluateSettings(cases=CASE_COUNT, catalog=catalogue_path), Progress()
    )
    return backtest, backtest.train(ModelSettings(), Progress())


def compute_hit_rate(cases: list[EvaluationCase], predictor: Predictor) -> float:
    return float(evaluate_cases(cases, predictor, 10)[0][:, 0].mean())


def cache_by_item(predictor: Predictor) -> Predictor:
    """Memoise `predictor` by item, for anonymous cases whose cart has one item."""
    predict_for_item = functools.cache(lambda item: predictor(EvaluationCase(np.array([item]), -1, np.empty(0), 0)))
    return lambda case: predict_for_item(int(case.cart[0]))


def predict_bought_together(client: EvaluationClient, item_ids: list[str], case: EvaluationCase) -> list[int]:
    return client.request_item_indices("bought-together", item_id=item_ids[case.cart[0]], fallback=True)


def benchmark_product_pages(_: Path) -> None:
    """Evaluate the pages of products that sold at least ten times and, if the shop has dates, in the last 30 days."""
    print_table_header("Product pages", "shop", "method", "HR@10, by order", "by purchase", "commonest entry")
    for shop in SHOPS:
        backtest, version = train_on_shop(shop)
        train_sentences, client = backtest.train_sentences, backtest.create_client(version)
        active_mask = backtest.baselines.item_counts >= 10
        if backtest.events.report["newest_event"]:
            active_mask &= find_last_sale_times(train_sentences) >= train_sentences.times[-1] - 30 * 86400
        order_cases = [case for case in backtest.tasks["one item"] if active_mask[case.cart[0]]]
        purchase_cases = generate_single_item_cases(
            backtest.held_out, active_mask, CASE_COUNT, np.random.default_rng(0)
        )
        product_cases = [EvaluationCase(item, -1, item[:0], 0) for item in np.flatnonzero(active_mask)[:, None]]
        methods = {
            "/bought-together": partial(predict_bought_together, client, backtest.item_ids),
            "/recommend": client.make_recommend_predictor(10),
            "association rules": backtest.baselines.make_association_predictor(),
        }
        for name, predictor in ((name, cache_by_item(predictor)) for name, predictor in methods.items()):
            listing_counts = Counter(item for case in product_cases for item in predictor(case))
            print_row(
                shop,
                name,
                compute_hit_rate(order_cases, predictor),
                compute_hit_rate(purchase_cases, predictor),
                f"{max(listing_counts.values()) / len(product_cases):.0%}",
            )


def benchmark_catalogue_gain(_: Path) -> None:
    """Compare the hit rates on Complete Journey with and without its catalogue."""
    (backtest, version), (orders_only_backtest, orders_only_version) = map(train_on_shop, list(SHOPS)[:2])
    rare_mask = (backtest.baselines.item_counts > 0) & (backtest.baselines.item_counts <= 20)
    tasks = {name: backtest.tasks[name] for name in ("one item", "cart of up to 10")}
    tasks["one item sold at most 20 times"] = [case for case in tasks["one item"] if rare_mask[case.cart[0]]]
    predictors = {
        "with the catalogue": backtest.make_served_predictor(version),
        "without": orders_only_backtest.make_served_predictor(orders_only_version),
    }
    print_table_header("HR@10 of /recommend on Complete Journey", "method", *tasks)
    hit_rates = {}
    for name, predictor in (predictors | backtest.baselines.cart_predictors).items():
        hit_rates[name] = np.array([compute_hit_rate(cases, predictor) for cases in tasks.values()])
        print_row(name, *(f"{rate:.4f}" for rate in hit_rates[name]))
    gains = hit_rates["with the catalogue"] / hit_rates["without"] - 1
    print_row("the catalogue adds", *(f"{gain:.1%}" for gain in gains))


def benchmark_last_item(directory: Path) -> None:
    """Hold out each customer's last item, and predict it from among all items, without sampled negatives."""
    reviews = pd.read_csv(get_dataset_path("amazon_beauty"), dtype={"user_id": str, "item_id": str})
    reviews = reviews.sort_values("position")
    held_out = reviews.groupby("user_id").tail(1)
    train_reviews = reviews.drop(held_out.index)
    train_reviews.to_csv(directory / "reviews.csv", index=False)
    print_table_header("Amazon Beauty: each customer's last item, from user_id alone", "method", "Recall@10")
    for name, options in {
        "with the catalogue": ["--catalog", get_dataset_path("amazon_beauty_catalog")],
        "without": [],
    }.items():
        run_training(directory / "reviews.csv", directory / name, *options)
        recommender = Recommender(directory / name)
        hits = [
            item_id in [entry["item_id"] for entry in recommender.recommend(user_id=user_id)["items"]]
            for user_id, item_id in zip(held_out.user_id, held_out.item_id, strict=True)
        ]
        print_row(name, f"{np.mean(hits):.4f}")
    best_sellers = train_reviews.item_id.value_counts().index[:10]
    print_row("best sellers", f"{held_out.item_id.isin(best_sellers).mean():.4f}")


if __name__ == "__main__":
    run_selected_parts(
        {"pages": benchmark_product_pages, "catalogue": benchmark_catalogue_gain, "last_item": benchmark_last_item}
    )
