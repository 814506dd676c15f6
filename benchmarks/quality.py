"""List quality against baselines on the public shops, with default settings.

python -m benchmarks.quality [baskets] [categories] [next_click] [unsold] [warm_start] [subsampling]
"""

import re
import sys
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gensim.models import Word2Vec
from scipy import linalg

from benchmarks.harness import (
    compute_geometric_mean,
    get_dataset_path,
    print_row,
    print_table_header,
    run_selected_parts,
    run_training,
    time_command,
)
from item2vec import Recommender, Store
from item2vec.index.serving.inspection.version_comparison import compare_versions
from item2vec.trainer.core.progress import Progress
from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.core.settings import EvaluateSettings, InputSettings, ModelSettings
from item2vec.trainer.evaluation.metrics import Predictor
from item2vec.trainer.ingestion.orders.reader import read_events
from item2vec.trainer.jobs.backtest import Backtest

EASE_MAX_ITEMS, EASE_REGULARISATION = 12_000, 200
VECTOR_FEATURES = ("vectors", "history_predicted", "history_cosine")  # a reason, and two feature names


def load_backtest(shop: str) -> Backtest:
    return Backtest.from_source(get_dataset_path(shop), EvaluateSettings(cases=20_000), Progress())


def compute_hit_rate(backtest: Backtest, task: str, predictor: Predictor) -> float:
    return backtest.compute_metrics(task, predictor)["hit_rate"]["value"]


def train_gensim_vectors(sentences: Sentences, **settings: Any) -> np.ndarray:
    """Return (items, dim) unit vectors, with zeros for items outside gensim's vocabulary.

    Each basket is shuffled first, because the reader sorts its items.
    """
    rng = np.random.default_rng(0)
    vectors = Word2Vec(
        [rng.permutation(sentences[i]).tolist() for i in range(len(sentences))], sg=1, workers=2, **settings
    ).wv
    unit_vectors = np.zeros((sentences.item_count, vectors.vector_size), np.float32)
    unit_vectors[vectors.index_to_key] = vectors.get_normed_vectors()
    return unit_vectors


def build_baselines(backtest: Backtest) -> dict[str, Predictor]:
    """Fit cosine item-kNN, EASE on the best-selling items, and gensim's skip-gram."""
    baselines = backtest.baselines
    norms = np.sqrt(np.maximum(baselines.item_counts, 1)).astype(np.float32)
    gram = (baselines.basket_matrix.T @ baselines.basket_matrix).toarray()
    top_items = np.argsort(-baselines.item_counts)[:EASE_MAX_ITEMS]
    top_block = np.ix_(top_items, top_items)
    inverse = linalg.inv(
        gram[top_block] + EASE_REGULARISATION * np.eye(len(top_items), dtype=np.float32), assume_a="pos"
    )
    ease_weights, vectors = np.zeros_like(gram), train_gensim_vectors(backtest.train_sentences)
    ease_weights[top_block] = -inverse / inverse.diagonal()
    return {
        "cosine item-kNN": baselines.make_top_k_predictor(
            lambda case: (gram[case.cart] / norms[case.cart, None]).sum(axis=0) / norms
        ),
        "EASE": baselines.make_top_k_predictor(lambda case: ease_weights[case.cart].sum(axis=0)),
        "gensim, defaults": baselines.make_top_k_predictor(lambda case: vectors @ vectors[case.cart].mean(axis=0)),
    }


def benchmark_baskets(_: Path) -> None:
    """Measure the hit rate and coverage of cart completion, and the hit rate for a customer's next order."""
    ratios = {}
    for shop in ("online_retail", "belgian_retail", "groceries"):
        backtest = load_backtest(shop)
        version = backtest.train(ModelSettings(), Progress())
        ablated_version = backtest.train(ModelSettings(), Progress(), VECTOR_FEATURES)
        cart_tasks, customer_tasks = list(backtest.tasks)[:2], list(backtest.tasks)[2:]
        baselines = backtest.get_baseline_predictors(cart_tasks[0]) | build_baselines(backtest)
        predictors = {
            "item2vec": backtest.make_served_predictor(version),
            "without vector features": backtest.make_served_predictor(ablated_version),
            "vectors alone": backtest.make_vector_predictor(version),
        }
        columns = (f"{task}: {metric}" for task in cart_tasks for metric in ("HR@10", "coverage"))
        print_table_header(shop, "method", *columns)
        hit_rates = {}
        for name, predictor in (predictors | baselines).items():
            task_metrics = [backtest.compute_metrics(task, predictor) for task in cart_tasks]
            hit_rates[name] = np.array([metrics["hit_rate"]["value"] for metrics in task_metrics])
            coverages = (f"{metrics['coverage']:.0%}" for metrics in task_metrics)
            print_row(name, *chain.from_iterable(zip(hit_rates[name], coverages, strict=True)))
        ratios[shop] = hit_rates["item2vec"] / np.max([hit_rates[name] for name in baselines], axis=0)
        print(
            "\nTo the best peer:",
            ratios[shop].round(3),
            "to gensim:",
            (hit_rates["item2vec"] / hit_rates["gensim, defaults"]).round(2),
        )
        for task in customer_tasks:
            print(
                task,
                compute_hit_rate(backtest, task, predictors["item2vec"]),
                {
                    name: compute_hit_rate(backtest, task, predictor)
                    for name, predictor in backtest.get_baseline_predictors(task).items()
                },
            )
    mean_ratio = compute_geometric_mean([*ratios["online_retail"], *ratios["belgian_retail"]])
    print(f"\nGeometric mean, the two retailers: {mean_ratio:.3f}")


def benchmark_categories(directory: Path) -> None:
    """Measure how often neighbours share an item's category and department in Groceries. Training sees neither."""
    events = read_events(get_dataset_path("groceries"), InputSettings())
    labels = pd.read_csv(get_dataset_path("groceries_catalog"), index_col=0).rename(index=str.strip)
    ids = events.items["item_id"].to_pylist()

    def compute_label_precision(neighbours: Any) -> np.ndarray:
        """Return, for each label column, the share of `neighbours` (items, 10) that have the query item's label."""
        item_labels = labels.loc[ids].to_numpy()
        return (item_labels[np.array(neighbours)] == item_labels[:, None]).mean(axis=(0, 1))

    def evaluate_gensim(**settings: Any) -> np.ndarray:
        runs = (train_gensim_vectors(events.sentences, seed=seed, **settings) for seed in range(2))
        distances = (2 * np.eye(len(ids)) - vectors @ vectors.T for vectors in runs)  # the diagonal sorts last
        return np.mean([compute_label_precision(np.argsort(matrix)[:, :10]) for matrix in distances], axis=0)

    def evaluate_item2vec(seed: int) -> np.ndarray:
        run_training(get_dataset_path("groceries"), directory / "store", "--seed", seed)
        recommender = Recommender(directory / "store")
        return compute_label_precision(
            [[ids.index(entry["item_id"]) for entry in recommender.similar(item_id)["items"]] for item_id in ids]
        )

    print_table_header("Share of ten neighbours with the item's label", "method", *labels.columns)
    print_row("item2vec", *np.mean([evaluate_item2vec(seed) for seed in range(3)], axis=0))
    print_row("gensim, defaults", *evaluate_gensim())
    fixed_settings = {"vector_size": 64, "min_count": 1, "negative": 7, "ns_exponent": 0.5}
    grid_precisions = [
        evaluate_gensim(epochs=epochs, sample=sample, alpha=alpha, **fixed_settings)
        for epochs, sample, alpha in product((10, 30), (0, 1e-3), (0.025, 0.05))
    ]
    print_row("gensim, the best of 8 settings for each label", *np.max(grid_precisions, axis=0))


def benchmark_next_click(directory: Path) -> None:
    """Measure next-click accuracy on Diginetica, and the training time against `benchmarks.gensim_script`."""
    train_path = get_dataset_path("diginetica_train")
    run_training(train_path, directory / "store", "--epochs", 1)  # compiles the kernels
    seconds, _ = run_training(train_path, directory / "store", "--epochs", 30)
    baseline_seconds, _ = time_command(sys.executable, "-m", "benchmarks.gensim_script", train_path, directory)
    recommender, cases = Recommender(directory / "store"), pd.read_csv(get_dataset_path("diginetica_test"), dtype=str)
    rankings = (
        [entry["item_id"] for entry in recommender.recommend(prefix.split(), k=20, repeats=True)["items"]]
        for prefix in cases.prefix
    )
    ranks = np.array(
        [
            ranking.index(target) + 1 if target in ranking else np.inf
            for ranking, target in zip(rankings, cases.target, strict=True)
        ]
    )
    print(f"\nDiginetica: HR@20 {100 * np.isfinite(ranks).mean():.2f}, MRR@20 {100 * (1 / ranks).mean():.2f}")
    print(
        f"train: {seconds:.1f} s; pandas + gensim + FAISS: {baseline_seconds:.1f} s; {baseline_seconds / seconds:.1f}x"
    )


def benchmark_cold_start_items(directory: Path) -> None:
    """Measure cold-start lists, by hiding every sale of a tenth of the items that sold at least 20 times.

    Online Retail has no categories, so the last word of each title is used as its category.
    """
    events = read_events(get_dataset_path("online_retail"), InputSettings())
    catalogue = events.items.to_pandas().dropna().set_index("item_id")
    catalogue["category"] = catalogue.title.map(lambda title: re.findall(r"\w+", f"none {title}")[-1])
    sales = pd.Series(events.sentences.count_items(), events.items["item_id"].to_pylist())
    hidden_ids = sales[catalogue.index][lambda counts: counts >= 20].sample(frac=0.1, random_state=0).index
    lines = (
        pd.read_csv(get_dataset_path("online_retail"), dtype=str)
        .query("Quantity.str[0] != '-'")
        .drop_duplicates(["InvoiceNo", "StockCode"])
    )
    lines[~lines.StockCode.isin(hidden_ids)].to_csv(directory / "orders.csv", index=False)
    catalogue.to_csv(directory / "catalog.csv")
    run_training(directory / "orders.csv", directory / "unsold", "--catalog", directory / "catalog.csv")
    recommender, hit_rates = Recommender(directory / "unsold"), []
    for item_id in hidden_ids:
        order_ids = lines.InvoiceNo[lines.StockCode == item_id]
        target_lines = lines[lines.InvoiceNo.isin(order_ids) & (lines.StockCode != item_id)]
        category_best_sellers = recommender.popular(where=f"category={catalogue.category[item_id]}")["items"]
        entry_lists = (
            recommender.similar(item_id)["items"],
            recommender.bought_together(item_id)["items"],
            ([entry for entry in category_best_sellers if entry["score"]] + recommender.popular()["items"])[:10],
        )
        hit_masks = (target_lines.StockCode.isin([entry["item_id"] for entry in entries]) for entries in entry_lists)
        hit_rates.append([hit_mask.groupby(target_lines.InvoiceNo).mean().mean() for hit_mask in hit_masks])
    print_table_header(
        f"HR@10 for another item of an order, given one of {len(hidden_ids)} unsold items",
        "similar",
        "bought together",
        "its category's best sellers",
    )
    print_row(*np.mean(hit_rates, axis=0))


def benchmark_warm_start(directory: Path) -> None:
    """Train on the first 98% of the rows, then retrain on all of them, with and without `--warm-start`."""
    print_table_header(
        "A night with 2% more rows", "shop", "start", "seconds on vectors", "hit rate", "neighbours kept"
    )
    for shop in ("online_retail", "belgian_retail", "diginetica_train"):
        lines, store = pd.read_csv(get_dataset_path(shop), dtype=str), Store(directory / shop)
        lines[: len(lines) * 98 // 100].to_csv(directory / "previous.csv", index=False)
        previous_version = store.load_version(run_training(directory / "previous.csv", directory / shop)[1]["version"])
        for label, options in (("warm", ["--warm-start"]), ("cold", [])):
            _, report = run_training(get_dataset_path(shop), directory / shop, *options)
            seconds = sum(stage["seconds"] for name, stage in report["stages"].items() if "vectors" in name)
            print_row(
                shop,
                label,
                f"{seconds:.1f}",
                report["quality"]["hit_rate"]["value"],
                compare_versions(previous_version, store.load_version(report["version"]))["neighbours_kept"],
            )


def benchmark_subsampling(_: Path) -> None:
    print_table_header(
        "HR@10 by --subsample: the mean over tasks, ranker / vectors alone", "shop", "0", "0.01", "0.001", "0.0001"
    )
    for shop in ("online_retail", "belgian_retail", "groceries"):
        backtest, cells = load_backtest(shop), []
        for threshold in (0, 1e-2, 1e-3, 1e-4):
            version = backtest.train(ModelSettings(subsample=threshold), Progress())
            hit_rates = (
                np.mean([compute_hit_rate(backtest, task, predictor) for task in list(backtest.tasks)[:2]])
                for predictor in (backtest.make_served_predictor(version), backtest.make_vector_predictor(version))
            )
            cells.append("{:.3f} / {:.3f}".format(*hit_rates))
        print_row(shop, *cells)


if __name__ == "__main__":
    run_selected_parts(
        {
            "baskets": benchmark_baskets,
            "categories": benchmark_categories,
            "next_click": benchmark_next_click,
            "unsold": benchmark_cold_start_items,
            "warm_start": benchmark_warm_start,
            "subsampling": benchmark_subsampling,
        }
    )
