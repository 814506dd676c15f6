"""Hyperparameter search within a time budget."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import tomlkit

from item2vec.index.core.errors import InputError
from item2vec.index.core.settings import read_config
from item2vec.trainer.core.progress import Progress
from item2vec.trainer.core.settings import EvaluateSettings, ModelSettings, TuneSettings
from item2vec.trainer.embeddings.fitting import TrainingSchedule
from item2vec.trainer.jobs.backtest import Backtest

MIN_IMPROVEMENT_RATIO = 1.01  # a smaller gain is within the variation between seeds


class _DeadlineExceededError(Exception):
    """Raised by `_DeadlineProgress` to abort a trial."""


class _DeadlineProgress(Progress):
    """Aborts training with `_DeadlineExceededError` once `time.monotonic()` passes `deadline`."""

    def __init__(self, deadline: float) -> None:
        super().__init__()
        self.deadline = deadline

    def begin_stage(self, name: str) -> None:
        self.advance(0)

    def advance(self, fraction: float, loss: float | None = None) -> None:
        if time.monotonic() > self.deadline:
            raise _DeadlineExceededError


def _sample_hyperparameters(trial: optuna.Trial, epochs: int) -> dict[str, Any]:
    return {
        "dim": trial.suggest_categorical("dim", [32, 64, 96, 128]),
        "window": trial.suggest_int("window", 2, 20, log=True),
        "negatives": trial.suggest_int("negatives", 3, 15),
        "noise_exponent": trial.suggest_float("noise_exponent", 0, 1, step=0.25),
        "subsample": trial.suggest_categorical("subsample", [0, 1e-4, 1e-3, 1e-2]),
        "learning_rate": round(trial.suggest_float("learning_rate", 0.01, 0.1, log=True), 3),
        "epochs": trial.suggest_int("epochs", max(1, epochs // 3), 2 * epochs),
    }


def tune_hyperparameters(events: Any, settings: TuneSettings, progress: Progress) -> dict[str, Any]:
    """Write the best settings to `settings.output`, and return a report.

    Settings that were set explicitly stay fixed. The first trial, with unchanged settings, runs even past the budget.
    """
    start, budget_seconds, output = time.monotonic(), 60 * settings.minutes, Path(settings.output)
    if output.exists():
        read_config(output)
    elif not output.absolute().parent.is_dir():
        raise InputError(f"--output: the directory {output.parent} does not exist. Create it, or choose another path.")
    fixed_settings = settings.model_dump(
        include=settings.model_fields_set & ModelSettings.model_fields.keys(), exclude_none=True
    )
    backtest = Backtest.from_source(events, EvaluateSettings.load(**fixed_settings), progress)
    schedule = TrainingSchedule.from_settings(settings, len(backtest.train_sentences.items))

    def measure_hit_rate(hyperparameters: dict[str, Any], trial_progress: Progress) -> float:
        predictor = backtest.make_served_predictor(
            backtest.train(ModelSettings.load(**hyperparameters | fixed_settings), trial_progress)
        )
        return float(
            np.mean([backtest.compute_metrics(task, predictor)["hit_rate"]["value"] for task in backtest.tasks])
        )

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=settings.seed))
    with progress.track_stage("Tuning"):
        results = [(measure_hit_rate({}, Progress()), dict[str, Any]())]
        while (budget_fraction := (time.monotonic() - start) / budget_seconds) < 1:
            progress.advance(budget_fraction)
            hyperparameters = _sample_hyperparameters(trial := study.ask(), schedule.epochs)
            try:
                results.append(
                    (measure_hit_rate(hyperparameters, _DeadlineProgress(start + budget_seconds)), hyperparameters)
                )
                study.tell(trial, results[-1][0])
            except (_DeadlineExceededError, InputError):  # `InputError` means that training diverged
                study.tell(trial, state=optuna.trial.TrialState.FAIL)

    best = max(results, key=lambda result: result[0])
    best = best if best[0] > MIN_IMPROVEMENT_RATIO * results[0][0] else results[0]
    base_settings = settings.model_dump(include={"dim", "window", "negatives", "noise_exponent", "subsample"})
    best_settings = (
        base_settings
        | best[1]
        | {name: value for name, value in fixed_settings.items() if name not in ("threads", "query")}
    )
    document = tomlkit.parse(output.read_text("utf-8-sig") if output.exists() else "")
    for name, value in best_settings.items():
        document[name.replace("_", "-") if name.replace("_", "-") in document else name] = value
    output.write_text(tomlkit.dumps(document), "utf-8")
    return {
        "output": str(output),
        "tries": len(results),
        "hit_rate_before": round(results[0][0], 4),
        "hit_rate": round(best[0], 4),
        "settings": best_settings,
    }
