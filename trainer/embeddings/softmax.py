"""The exact softmax over all items. A batch's hidden vectors are gathered into a matrix, which BLAS multiplies."""

from typing import NamedTuple

import numpy as np

from item2vec.index.kernels.jit import kernel
from item2vec.index.kernels.simd import (
    LINE_BYTES,
    accumulate_lanes,
    allocate_aligned,
    get_address,
    load_lanes,
    store_lanes,
)
from item2vec.trainer.embeddings.sgd import ThreadState
from item2vec.trainer.embeddings.windows import (
    BATCH_SIZE,
    QUEUE_SIZE,
    CorpusArrays,
    ExampleQueue,
    compute_prediction_weight,
)

MAX_SOFTMAX_ITEMS = 50_000
MAX_STEP_NORM = 0.5  # a batch sums hundreds of stale gradients for a best seller's row, so its step is clipped
MIN_RELATIVE_LOGIT = -40  # lower logits would give denormal probabilities, which make BLAS very slow


class SoftmaxLoss(NamedTuple):
    """loss = -log(exp(hidden . context[target]) / sum(exp(hidden . context))).

    `hidden`, `expected_context` and `weight_sums` have a slot for each queue index, starting `window` before the
    batch. In skip-gram one hidden vector predicts several targets, and its softmax is computed once.
    """

    context: np.ndarray  # (items, width) float32
    window: int
    hidden: np.ndarray  # (slots, width) float32
    expected_context: np.ndarray  # (slots, width) float32: the mean context vector under the softmax
    weight_sums: np.ndarray  # (slots,) float32: the total weight of each hidden vector's predictions
    loss_totals: np.ndarray  # as in `LogisticLoss`

    @classmethod
    def allocate(cls, context: np.ndarray, window: int) -> "SoftmaxLoss":
        return cls(
            context=context,
            window=window,
            hidden=allocate_aligned(BATCH_SIZE + 2 * window, context.shape[1]),
            expected_context=allocate_aligned(BATCH_SIZE + 2 * window, context.shape[1]),
            weight_sums=np.zeros(BATCH_SIZE + 2 * window, np.float32),
            loss_totals=np.zeros(3),
        )

    def train_batch(self, state: ThreadState, start: int, end: int, rate: float) -> None:
        """Take one step of gradient descent for all the queued examples in [start, end) together."""
        self.weight_sums[:] = 0
        slots, targets = _gather_hidden_vectors(state, start, end)
        used_slots = np.flatnonzero(self.weight_sums)
        hidden, hidden_rows = self.hidden[used_slots], np.searchsorted(used_slots, slots)
        probabilities = hidden @ self.context.T  # logits, until the next three lines apply the softmax in place
        probabilities -= probabilities.max(axis=1, keepdims=True)
        np.exp(np.maximum(probabilities, MIN_RELATIVE_LOGIT, out=probabilities), out=probabilities)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        self.loss_totals[:] += (
            -np.log(probabilities[hidden_rows, targets]).sum(),
            len(targets) * np.log(len(self.context)),
            len(targets),
        )

        self.expected_context[used_slots] = probabilities @ self.context
        context_update = probabilities.T @ (hidden * -self.weight_sums[used_slots, None])
        _apply_hidden_gradients(state, start, end, rate, context_update)
        _apply_context_gradients(self.context, context_update, rate)

    def train_chunk(
        self, state: ThreadState, corpus: CorpusArrays, start: int, end: int, initial_rate: float, final_rate: float
    ) -> None:
        """Train on the sentences in [start, end), as `sgd.train_chunk` does for the logistic losses."""
        sentence = start
        while sentence < end and not state.stop_flag[0]:
            rate = initial_rate + (final_rate - initial_rate) * (sentence - start) / (end - start)
            sentence, example_count = _fill_queue(state.queue, corpus, sentence, end, state.rng_state)
            for batch_start in range(0, example_count, BATCH_SIZE):
                if not state.stop_flag[0]:
                    self.train_batch(state, batch_start, min(batch_start + BATCH_SIZE, example_count), rate)


@kernel
def _fill_queue(
    queue: ExampleQueue, corpus: CorpusArrays, sentence: int, end: int, rng_state: np.ndarray
) -> tuple[int, int]:
    return queue.fill_queue(corpus, sentence, end, QUEUE_SIZE, rng_state)


@kernel
def _gather_hidden_vectors(state: ThreadState, start: int, end: int) -> tuple[np.ndarray, np.ndarray]:
    """Copy the batch's hidden vectors to `loss.hidden`. Returns each prediction's slot and target item, as int64."""
    loss, queue, hidden = state.loss, state.queue, state.hidden
    row_bytes, prediction_count = loss.context.strides[0], 0
    slots, targets = np.empty((2, (end - start) * hidden.queue_indices.shape[1]), np.int64)
    for i in range(start, end):
        count = state.model.forward(queue, i, hidden, 0)
        for n in range(count):
            slot, vector = hidden.queue_indices[0, n] - start + loss.window, hidden.vector_addresses[0, n]
            for offset in range(0, row_bytes, LINE_BYTES):
                store_lanes(get_address(loss.hidden) + slot * row_bytes, offset, load_lanes(vector, offset))
            loss.weight_sums[slot] += queue.weights[i] * compute_prediction_weight(count)
            slots[prediction_count], targets[prediction_count] = slot, queue.items[i]
            prediction_count += 1
    return slots[:prediction_count], targets[:prediction_count]


@kernel
def _apply_hidden_gradients(state: ThreadState, start: int, end: int, rate: float, context_update: np.ndarray) -> None:
    """Apply the terms that depend on each prediction's target. `context_update` is (items, width) float32.

    gradient += rate * weight * (context[target] - expected_context), and context_update[target] += weight * hidden.
    """
    loss, queue, hidden = state.loss, state.queue, state.hidden
    row_bytes = loss.context.strides[0]
    for i in range(start, end):
        count = state.model.forward(queue, i, hidden, 0)
        target_offset, weight = (
            np.int64(queue.items[i]) * row_bytes,
            queue.weights[i] * compute_prediction_weight(count),
        )
        for n in range(count):
            slot_offset = (hidden.queue_indices[0, n] - start + loss.window) * row_bytes
            for offset in range(0, row_bytes, LINE_BYTES):
                target = load_lanes(get_address(loss.context) + target_offset, offset)
                error = target - load_lanes(get_address(loss.expected_context) + slot_offset, offset)
                accumulate_lanes(hidden.gradient_addresses[0, n], offset, error * (rate * weight))
                accumulate_lanes(
                    get_address(context_update) + target_offset,
                    offset,
                    load_lanes(get_address(loss.hidden) + slot_offset, offset) * weight,
                )
        state.model.backward(queue, i, hidden, 0)


@kernel
def _apply_context_gradients(context: np.ndarray, update: np.ndarray, rate: float) -> None:
    """Apply context += rate * update, clipping each row's step to `MAX_STEP_NORM`. Both are (items, width) float32."""
    for row in range(len(context)):
        squared_norm = 1e-30
        for d in range(context.shape[1]):
            squared_norm += update[row, d] ** 2
        clipped_rate = np.float32(min(rate, MAX_STEP_NORM / np.sqrt(squared_norm)))
        for d in range(context.shape[1]):
            context[row, d] += clipped_rate * update[row, d]
