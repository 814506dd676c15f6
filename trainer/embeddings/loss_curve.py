"""The training loss curve, and the convergence checks."""

import numpy as np

from item2vec.index.core.errors import InputError

MIN_POINT_PREDICTIONS, MIN_POINT_PROGRESS = 500, 0.01  # between two points of the curve
MIN_TRAINED_WEIGHT, MAX_TRAINED_WEIGHT = 1e-6, 1e3  # bounds on the largest absolute weight after training
MAX_LOSS_RATIO = 1.5  # of the final loss to an untrained model's
DIVERGENCE_MESSAGE = "Training diverged: the loss grew instead of falling. Lower --learning-rate."


class LossTracker:
    """Records the mean loss per prediction during training."""

    def __init__(self) -> None:
        self.points: list[tuple[float, float]] = []  # (fraction completed, mean loss since the previous point)
        self.untrained_loss = 0.0
        self._previous_totals = np.zeros(3)

    @property
    def latest_loss(self) -> float | None:
        return self.points[-1][1] if self.points else None

    def record(self, progress: float, totals: np.ndarray) -> None:
        """Add a point at `progress` (0 to 1) if one is due. `totals` is from `SgdTrainer.get_loss_totals`.

        Raises `InputError` if the loss is not finite.
        """
        loss, untrained_loss, predictions = totals - self._previous_totals
        if not np.isfinite(loss):
            raise InputError(DIVERGENCE_MESSAGE)
        is_due = not self.points or progress - self.points[-1][0] >= MIN_POINT_PROGRESS
        if (predictions >= MIN_POINT_PREDICTIONS and is_due) or (progress == 1 and predictions and not self.points):
            self.points.append((round(progress, 4), round(float(loss / predictions), 4)))
            self.untrained_loss, self._previous_totals = float(untrained_loss / predictions), totals

    def check_convergence(self, weights: dict[str, np.ndarray]) -> None:
        """Raise `InputError` if training diverged, or if the context vectors are still at their initial zeros."""
        extremes = np.abs([[matrix.min(), matrix.max()] for matrix in weights.values()])
        # `not ... <` is also true for NaN.
        if not extremes.max() < MAX_TRAINED_WEIGHT or (self.latest_loss or 0) > MAX_LOSS_RATIO * self.untrained_loss:
            raise InputError(DIVERGENCE_MESSAGE)
        if extremes[1].max() < MIN_TRAINED_WEIGHT:  # the second matrix is "context"
            raise InputError("Training learnt nothing. Raise --learning-rate or --epochs, or set --subsample 0.")
