"""`DeltaMerger`, tested without a cluster."""

from itertools import product

import numpy as np
import pytest

from item2vec.trainer.core.settings import ModelSettings
from item2vec.trainer.distributed.rounds import DeltaMerger, TrainingJob
from item2vec.trainer.embeddings.fitting import TrainingSchedule, initialize_weights

WORKER_COUNT = 8
ITEM_COUNTS = np.concatenate([[1e6], np.full(2000, 100.0), np.full(2000, 0.01)])
FREQUENT_ROW, RARE_ROW = 0, len(ITEM_COUNTS) - 1


def create_merger(**options):
    settings = ModelSettings(subsample=0, **options)
    weights = {name: np.zeros_like(matrix) for name, matrix in initialize_weights(len(ITEM_COUNTS), settings).items()}
    return DeltaMerger(weights, TrainingJob(None, ITEM_COUNTS, settings, TrainingSchedule(1000, 0.05)), WORKER_COUNT)


def merge_identical_deltas(merger, row, delta, name="centre"):
    """Merge a round in which every worker changes `row` by `delta`, and return the row's new value."""
    empty_deltas = {matrix_name: (np.empty(0, np.int32), matrix[:0]) for matrix_name, matrix in merger.weights.items()}
    row_delta = np.array([row], np.int32), np.full((1, 64), delta, np.float32)
    updates = merger.merge([empty_deltas | {name: row_delta}] * WORKER_COUNT, 0)
    assert {
        matrix_name: row_indices.tolist() for matrix_name, (row_indices, _) in updates.items() if len(row_indices)
    } == {name: [row]}
    return updates[name][1][0, 0]


def test_rare_row_receives_the_sum_of_identical_deltas():
    assert merge_identical_deltas(create_merger(), RARE_ROW, 1) == pytest.approx(WORKER_COUNT, rel=0.01)


def test_frequent_row_with_constant_deltas_converges_to_their_sum_per_round():
    merger = create_merger()
    values = [merge_identical_deltas(merger, FREQUENT_ROW, 1) for _ in range(60)]
    assert values[-1] - values[-2] == pytest.approx(WORKER_COUNT, rel=0.01)


@pytest.mark.parametrize(
    ("model", "loss"), list(product(("skipgram", "nnlm"), ("negative", "hierarchical", "softmax")))
)
def test_frequent_row_converges_when_every_worker_reaches_the_optimum(model, loss):
    merger = create_merger(model=model, loss=loss)
    for name in merger.weights:
        value = 0
        for _ in range(4):
            value = merge_identical_deltas(merger, FREQUENT_ROW, 1 - value, name)
        assert value == pytest.approx(1, abs=0.01)
