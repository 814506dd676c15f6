"""The training loop, which Numba compiles for each combination of a model and a logistic loss."""

from typing import Any, NamedTuple

import numpy as np

from item2vec.index.kernels.jit import inline, kernel
from item2vec.trainer.embeddings.logistic import LogisticLoss
from item2vec.trainer.embeddings.models import GROUP_SIZE, Cbow, HiddenVectors, Nnlm, SkipGram, TransposedSkipGram
from item2vec.trainer.embeddings.windows import (
    BATCH_SIZE,
    QUEUE_SIZE,
    CorpusArrays,
    ExampleQueue,
    compute_prediction_weight,
)


class ThreadState(NamedTuple):
    """The model, loss and buffers of one training thread."""

    model: SkipGram | TransposedSkipGram | Cbow | Nnlm
    loss: Any  # `LogisticLoss`, or `SoftmaxLoss`, which has its own training loop
    queue: ExampleQueue
    hidden: HiddenVectors
    rng_state: np.ndarray  # (1,) uint64
    batch_count: np.ndarray  # (1,) int64: batches completed
    stop_flag: np.ndarray  # (1,) uint8, shared by all threads


@inline
def train_batch(state: ThreadState, start: int, end: int, rate: float) -> None:
    """Take one step of gradient descent for each queued example in [start, end), with learning rate `rate`."""
    model, queue, hidden = state.model, state.queue, state.hidden
    loss: LogisticLoss = state.loss
    batch_size = end - start
    queue.sort_by_window_size(start, end)
    loss.prepare_batch(queue, batch_size, state.rng_state)
    for group_start in range(0, batch_size, GROUP_SIZE):
        member_count = min(GROUP_SIZE, batch_size - group_start)
        for member in range(member_count):
            i = queue.batch_order[group_start + member]
            count = hidden.counts[member] = model.forward(queue, i, hidden, member)
            loss.compute_logits(
                group_start + member, hidden, member, np.float32(rate) * compute_prediction_weight(count)
            )
        loss.compute_gradients(group_start, member_count, hidden, rate)
        for member in range(member_count):
            # Prefetch the context rows of the next group, and the centre rows of the next batch.
            loss.prefetch_targets(min(group_start + member + GROUP_SIZE, batch_size - 1))
            model.centre.prefetch_matrix_row(model.centre.get_row_address(queue.items[end + group_start + member]))
            loss.apply_gradients(group_start + member, hidden, member)
            model.backward(queue, queue.batch_order[group_start + member], hidden, member)
        if state.stop_flag[0]:
            break


@kernel
def train_chunk(
    state: ThreadState, corpus: CorpusArrays, start: int, end: int, initial_rate: float, final_rate: float
) -> None:
    """Train on the sentences in [start, end), decaying the learning rate from `initial_rate` to `final_rate`."""
    sentence = start
    while sentence < end and not state.stop_flag[0]:
        rate = initial_rate + (final_rate - initial_rate) * (sentence - start) / (end - start)
        sentence, example_count = state.queue.fill_queue(corpus, sentence, end, QUEUE_SIZE, state.rng_state)
        for batch_start in range(0, example_count, BATCH_SIZE):
            train_batch(state, batch_start, min(batch_start + BATCH_SIZE, example_count), rate)
            state.batch_count[0] += 1
            state.model.merge(state.batch_count[0])
            state.loss.merge(state.batch_count[0])


@kernel
def merge_local_rows(state: ThreadState) -> None:
    """Merge all of a thread's local rows with the shared matrices."""
    state.model.merge(0)
    state.loss.merge(0)
