"""The `evaluate` job: compares a configuration with alternative settings and with the baselines."""

import shlex
import time
from typing import Any

from item2vec.index.core.errors import InputError
from item2vec.trainer.core.progress import Progress
from item2vec.trainer.core.settings import EvaluateSettings, InputSettings, ModelSettings
from item2vec.trainer.evaluation.metrics import Predictor, evaluate_popularity_bands
from item2vec.trainer.jobs.backtest import NEXT_ORDER_TASK, Backtest

DEFAULT_METHOD_NAME = "item2vec"
MAX_CASES_PER_BAND = 2000


def _parse_variant(settings: EvaluateSettings, text: str) -> EvaluateSettings:
    """Return `settings` with the overrides in `text`, such as `model=cbow dim=32`."""
    pairs = [pair.partition("=") for pair in shlex.split(text.replace(",", " "))]
    overrides = {name.lstrip("-").replace("-", "_"): value for name, _, value in pairs}
    if unknown_names := overrides.keys() - (ModelSettings.model_fields.keys() - InputSettings.model_fields.keys()):
        raise InputError(
            f"--compare: {min(unknown_names)!r} is not a training setting. Use the form 'model=cbow dim=32'."
        )
    return EvaluateSettings.load(**dict(settings) | overrides)


class _EvaluationResults:
    def __init__(self, backtest: Backtest, max_cases: int) -> None:
        self.backtest, self.cases_per_band = backtest, min(max_cases, MAX_CASES_PER_BAND)
        self.tasks: dict[str, Any] = {
            task: {"cases": len(cases), "methods": {}} for task, cases in backtest.tasks.items()
        }
        self.bands: list[dict[str, Any]] = []

    def add_metrics(self, task: str, method: str, predictor: Predictor) -> None:
        self.tasks[task]["methods"][method] = self.backtest.compute_metrics(task, predictor)

    def add_bands(self, predictors: dict[str, Predictor]) -> None:
        backtest = self.backtest
        bands = evaluate_popularity_bands(
            backtest.held_out, backtest.baselines.item_counts, predictors, backtest.k, self.cases_per_band
        )
        for band, previous_band in zip(bands, self.bands, strict=False):
            band["hit_rate"] = previous_band["hit_rate"] | band["hit_rate"]
        self.bands = bands


def _evaluate_variant(results: _EvaluationResults, name: str, settings: EvaluateSettings, progress: Progress) -> float:
    """Train with `settings`, add the metrics to `results` as `name`, and return the training time in seconds."""
    backtest, start = results.backtest, time.perf_counter()
    version = backtest.train(settings, progress)
    seconds = time.perf_counter() - start
    with progress.track_stage("Testing"):
        served_predictor, vector_predictor = (
            backtest.make_served_predictor(version),
            backtest.make_vector_predictor(version),
        )
        for task in backtest.tasks:
            results.add_metrics(task, name, served_predictor)
            if task != NEXT_ORDER_TASK:
                results.add_metrics(
                    task, "vectors alone" if name == DEFAULT_METHOD_NAME else f"{name}: vectors alone", vector_predictor
                )
        results.add_bands({name: served_predictor})
    return round(seconds, 1)


def evaluate(events: Any, *, progress: Progress | None = None, **settings: Any) -> dict[str, Any]:
    """Return the hit rate, MRR, NDCG (each with its 95% margin) and coverage for each of the `tasks` and each method.

    `by_sales` has the hit rate by the sales count of a single input item. No store is read or written.
    """
    evaluate_settings, progress = EvaluateSettings.load(**settings), progress or Progress()
    variants = {DEFAULT_METHOD_NAME: evaluate_settings} | {
        text: _parse_variant(evaluate_settings, text) for text in evaluate_settings.compare
    }
    backtest = Backtest.from_source(events, evaluate_settings, progress)
    results = _EvaluationResults(backtest, evaluate_settings.cases)
    seconds = {name: _evaluate_variant(results, name, variant, progress) for name, variant in variants.items()}
    with progress.track_stage("Testing baselines"):
        for task in backtest.tasks:
            for name, predictor in backtest.get_baseline_predictors(task).items():
                results.add_metrics(task, name, predictor)
        results.add_bands(backtest.baselines.cart_predictors)
    return {
        "k": evaluate_settings.k,
        "trained_orders": len(backtest.train_sentences),
        "held_out_orders": len(backtest.held_out),
        "seconds": seconds,
        "tasks": results.tasks,
        "by_sales": results.bands,
    }
