"""Data-parallel training: in each round, every worker trains a replica on part of its shard, and deltas are merged."""

import time
from dataclasses import dataclass

import numpy as np

from item2vec.index.kernels.jit import kernel, make_readonly
from item2vec.index.kernels.simd import copy_aligned
from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.core.settings import ModelSettings
from item2vec.trainer.corpus.shards import TrainingPeriod
from item2vec.trainer.embeddings.fitting import ModelWeights, SgdTrainer, TrainingSchedule
from item2vec.trainer.embeddings.huffman import build_huffman_paths
from item2vec.trainer.embeddings.targets import compute_noise_weights
from item2vec.trainer.embeddings.windows import MAX_FULL_WEIGHT_PREDICTIONS, compute_keep_probabilities

ROUNDS_PER_EPOCH = 8
# The fraction of the distance to the optimum that one step covers, divided by the learning rate. Half of this value
# gives the same quality on real shops.
CONVERGENCE_FACTOR = 2.0

# By matrix name: int32 row indices, and the float32 values or deltas of those rows.
SparseRows = dict[str, tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class TrainingJob:
    period: TrainingPeriod
    item_counts: np.ndarray
    settings: ModelSettings
    schedule: TrainingSchedule


def to_sparse_rows(weights: ModelWeights) -> SparseRows:
    return {name: (np.arange(len(matrix), dtype=np.int32), matrix) for name, matrix in weights.items()}


def count_bytes(rows: SparseRows) -> int:
    return sum(row_indices.nbytes + values.nbytes for row_indices, values in rows.values())


def _get_learning_rate(schedule: TrainingSchedule, round_index: int) -> float:
    return schedule.get_learning_rate((round_index + 0.5) / ROUNDS_PER_EPOCH)


class ModelReplica:
    """A worker's copy of the weights. `synced_weights` has the values last received from the driver."""

    def __init__(self, sentences: Sentences, job: TrainingJob, rows: SparseRows, thread_count: int) -> None:
        self.weights = {name: copy_aligned(values) for name, (_, values) in rows.items()}
        self.synced_weights = {name: matrix.copy() for name, matrix in self.weights.items()}
        self.schedule, self.next_round = job.schedule, 0
        self.sgd_trainer = SgdTrainer(self.weights, sentences, job.item_counts.copy(), job.settings, thread_count)
        self._round_chunks: list[np.ndarray] = []

    def apply_updates(self, updates: SparseRows) -> None:
        for name, (row_indices, values) in updates.items():
            self.weights[name][row_indices] = self.synced_weights[name][row_indices] = values

    def train_round(self, round_index: int) -> tuple[SparseRows, np.ndarray, float]:
        """Train one round. Return the deltas, the round's loss totals and the CPU time in seconds."""
        start, previous_loss, round_in_epoch = (
            time.process_time(),
            self.sgd_trainer.get_loss_totals(),
            round_index % ROUNDS_PER_EPOCH,
        )
        if round_in_epoch == 0 or not self._round_chunks:
            self._round_chunks = np.array_split(self.sgd_trainer.shuffle_chunks(ROUNDS_PER_EPOCH), ROUNDS_PER_EPOCH)
        learning_rate = _get_learning_rate(self.schedule, round_index)
        self.sgd_trainer.run(
            iter(
                [
                    (int(first), int(last), learning_rate, learning_rate)
                    for first, last in self._round_chunks[round_in_epoch]
                ]
            )
        )
        self.next_round = round_index + 1
        deltas = {name: self._compute_deltas(name) for name in self.weights}
        return deltas, self.sgd_trainer.get_loss_totals() - previous_loss, time.process_time() - start

    def _compute_deltas(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        row_indices = np.flatnonzero((self.weights[name] != self.synced_weights[name]).any(axis=1)).astype(np.int32)
        return row_indices, self.weights[name][row_indices] - self.synced_weights[name][row_indices]


def _estimate_step_counts(job: TrainingJob) -> dict[str, np.ndarray]:
    """Estimate the SGD steps per row in one round, over all workers. All rows of `layer` share one estimate."""
    settings, keep_probabilities = job.settings, compute_keep_probabilities(job.item_counts, job.settings.subsample)
    target_counts = job.item_counts * (keep_probabilities / 2**32 if len(keep_probabilities) else 1) / ROUNDS_PER_EPOCH
    window = min(settings.window + 1, MAX_FULL_WEIGHT_PREDICTIONS) if settings.window else MAX_FULL_WEIGHT_PREDICTIONS
    if settings.loss == "hierarchical":
        path_nodes, offsets = build_huffman_paths(np.maximum(job.item_counts, 1))
        context_steps = np.bincount(path_nodes >> 1, np.repeat(target_counts, np.diff(offsets)), len(target_counts))
    else:  # the negatives of an example together contribute about as much gradient as its target
        noise_weights = (
            compute_noise_weights(job.item_counts, settings.noise_exponent)
            if settings.loss == "negative"
            else target_counts
        )
        context_steps = target_counts + noise_weights * (target_counts.sum() / noise_weights.sum())
    predictions_per_target = window if settings.model == "skipgram" else 1
    return {
        "centre": window * target_counts,
        "context": predictions_per_target * context_steps,
        "layer": target_counts.sum(keepdims=True),
    }


class DeltaMerger:
    """Adds the workers' deltas to `weights`: at once for rare rows, over several rounds for frequent ones.

    Steps with a total size of x cover 1 - exp(-x) of the distance to a row's optimum. If each worker has covered most
    of that distance, the sum of their deltas overshoots, so it is scaled to the distance that a single machine would
    have covered. The remainder follows as Nesterov momentum (Chen and Huo 2016); without it, slowly converging
    directions would converge even more slowly.

    The scale must not depend on the deltas. Discarding the component that the workers have in common, as threads do,
    would discard a rare item's gradient from negative samples and keep the gradient from its orders.
    """

    def __init__(self, weights: ModelWeights, job: TrainingJob, worker_count: int) -> None:
        self.weights, self.schedule, self.worker_count = weights, job.schedule, worker_count
        self.step_counts = _estimate_step_counts(job)
        self.velocities = {name: np.zeros_like(matrix) for name, matrix in weights.items()}

    def compute_delta_scales(self, name: str, round_index: int) -> np.ndarray:
        """Return the scale of each row of the matrix `name` in round `round_index`, in [1 / worker_count, 1]."""
        total_step_sizes = np.maximum(
            CONVERGENCE_FACTOR * _get_learning_rate(self.schedule, round_index) * self.step_counts[name], 1e-9
        )
        scales = np.expm1(-total_step_sizes) / (self.worker_count * np.expm1(-total_step_sizes / self.worker_count))
        return np.broadcast_to(scales.astype(np.float32), len(self.weights[name]))

    def merge(self, deltas: list[SparseRows], round_index: int) -> SparseRows:
        """Apply the workers' `deltas` of round `round_index`, and return the new values of the changed rows."""
        updates = {}
        for name, matrix in self.weights.items():
            changed_rows, delta_sums = _sum_deltas([worker_deltas[name] for worker_deltas in deltas], len(matrix))
            _apply_momentum_step(
                matrix,
                self.velocities[name],
                changed_rows,
                delta_sums,
                self.compute_delta_scales(name, round_index)[changed_rows],
            )
            updates[name] = changed_rows, matrix[changed_rows]
        return updates


def _sum_deltas(deltas: list[tuple[np.ndarray, np.ndarray]], row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows that any worker changed, and the summed delta of each."""
    is_changed = np.bincount(np.concatenate([row_indices for row_indices, _ in deltas]), minlength=row_count) > 0
    output_indices = np.cumsum(is_changed) - 1
    delta_sums = np.zeros((np.count_nonzero(is_changed), deltas[0][1].shape[1]), np.float32)
    for row_indices, delta in deltas:
        _add_rows(delta_sums, output_indices[row_indices], make_readonly(delta))
    return np.flatnonzero(is_changed).astype(np.int32), delta_sums


@kernel
def _add_rows(matrix: np.ndarray, row_indices: np.ndarray, values: np.ndarray) -> None:
    """Compute `matrix[row_indices] += values` in place. `values` is float32 (len(row_indices), dim)."""
    for n, row in enumerate(row_indices):
        for d in range(matrix.shape[1]):
            matrix[row, d] += values[n, d]


@kernel
def _apply_momentum_step(
    matrix: np.ndarray, velocity: np.ndarray, row_indices: np.ndarray, delta_sums: np.ndarray, scales: np.ndarray
) -> None:
    """Apply a Nesterov step with momentum `1 - scales` to `row_indices` of `matrix` and `velocity`, in place.

    All values are float32: `matrix` and `velocity` are (rows, dim), `delta_sums` is (n, dim) and `scales` is (n,).
    """
    for n, row in enumerate(row_indices):
        momentum = np.float32(1) - scales[n]
        for d in range(matrix.shape[1]):
            step = scales[n] * delta_sums[n, d]
            velocity[row, d] = momentum * velocity[row, d] + step
            matrix[row, d] += momentum * velocity[row, d] + step
