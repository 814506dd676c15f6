"""From sentences to a queue of training examples: subsample, shuffle baskets, and draw each target's window."""

from typing import NamedTuple

import numpy as np

from item2vec.index.kernels.jit import inline, inline_method
from item2vec.trainer.embeddings.matrix import allocate_thread_local
from item2vec.trainer.embeddings.random_numbers import generate_random_bits, scale_to_range, shuffle

BATCH_SIZE = 256
QUEUE_SIZE = 16 * BATCH_SIZE
MAX_FULL_WEIGHT_PREDICTIONS = 20  # per example; see `compute_prediction_weight`
SIZE_BUCKET_COUNT = 64  # windows are sorted by their size modulo this


def compute_keep_probabilities(counts: np.ndarray, threshold: float) -> np.ndarray:
    """Compute each item's subsampling probability, min(1, sqrt(threshold / frequency)), scaled to the uint32 range.

    Returns an empty array if no occurrence would be dropped.
    """
    probabilities = np.sqrt(threshold * counts.sum() / np.maximum(counts, 1e-9))
    if not threshold or probabilities.min() >= 1:
        return np.empty(0, np.uint32)
    return (np.minimum(probabilities, 1) * (2**32 - 1)).astype(np.uint32)


@inline
def compute_prediction_weight(prediction_count: int) -> np.float32:
    """Return the weight of each of an example's predictions. Their sum is capped, or huge orders would dominate."""
    if prediction_count <= MAX_FULL_WEIGHT_PREDICTIONS:
        return np.float32(1)
    return np.float32(MAX_FULL_WEIGHT_PREDICTIONS / prediction_count)


class CorpusArrays(NamedTuple):
    items: np.ndarray  # (events,) int32
    offsets: np.ndarray  # (sentences + 1,) int64
    weights: np.ndarray  # (events,) float32, or empty if all events have the same weight
    keep_probabilities: np.ndarray  # from `compute_keep_probabilities`
    is_ordered: bool
    window: int
    has_dynamic_window: bool  # draw each window's radius from 1..window, as word2vec does


class ExampleQueue(NamedTuple):
    """Example i has the target `items[i]`, inside the window `items[window_starts[i]:window_ends[i]]`."""

    items: np.ndarray  # (capacity,) uint32
    weights: np.ndarray  # (capacity,) float32
    window_starts: np.ndarray  # (capacity,) uint32
    window_ends: np.ndarray  # (capacity,) uint32
    batch_order: np.ndarray  # (BATCH_SIZE,) uint32: the queue indices of the current batch, in training order
    bucket_offsets: np.ndarray  # (SIZE_BUCKET_COUNT + 1,) uint32: scratch for `sort_by_window_size`

    @classmethod
    def allocate(cls, max_sentence_length: int) -> "ExampleQueue":
        items, starts, ends = allocate_thread_local((3, QUEUE_SIZE + max_sentence_length + BATCH_SIZE), np.uint32)
        return cls(
            items=items,
            weights=np.ones(len(items), np.float32),
            window_starts=starts,
            window_ends=ends,
            batch_order=allocate_thread_local(BATCH_SIZE, np.uint32),
            bucket_offsets=allocate_thread_local(SIZE_BUCKET_COUNT + 1, np.uint32),
        )

    @inline_method
    def get_window_size(self, i: int) -> int:
        """Return the number of items in example i's window, excluding the target."""
        return int(np.int64(self.window_ends[i]) - np.int64(self.window_starts[i]) - 1)

    @inline_method
    def get_context_index(self, i: int, n: int) -> np.uint32:
        """Return the queue index of the n-th item in example i's window, skipping the target."""
        index = np.uint32(self.window_starts[i] + np.uint32(n))
        return np.uint32(index + (index >= i))

    @inline_method
    def sort_by_window_size(self, start: int, end: int) -> None:
        """Fill `batch_order` with the examples in [start, end), by a counting sort on their window size.

        Loops over windows then have predictable lengths, and successive steps are independent of each other.
        """
        for bucket in range(SIZE_BUCKET_COUNT + 1):
            self.bucket_offsets[bucket] = 0
        for i in range(start, end):
            self.bucket_offsets[self.get_window_size(i) % SIZE_BUCKET_COUNT + 1] += 1
        for bucket in range(SIZE_BUCKET_COUNT):
            self.bucket_offsets[bucket + 1] += self.bucket_offsets[bucket]
        for i in range(start, end):
            bucket = self.get_window_size(i) % SIZE_BUCKET_COUNT
            self.batch_order[self.bucket_offsets[bucket]] = i
            self.bucket_offsets[bucket] += 1

    @inline_method
    def fill_queue(
        self, corpus: CorpusArrays, sentence: int, end: int, min_size: int, rng_state: np.ndarray
    ) -> tuple[int, int]:
        """Replace the queue's contents with whole sentences from [sentence, end), until it has `min_size` examples.

        Returns the next unread sentence and the number of examples.
        """
        size = 0
        while sentence < end and size < min_size:
            start = size
            for event in range(corpus.offsets[sentence], corpus.offsets[sentence + 1]):
                item = self.items[size] = corpus.items[event]
                # `window_starts` temporarily holds positions in the sentence, to shuffle items and weights together.
                self.window_starts[size] = event - corpus.offsets[sentence]
                size += (  # branchless: a dropped event is overwritten by the next
                    len(corpus.keep_probabilities) == 0
                    or np.uint32(generate_random_bits(rng_state)) <= corpus.keep_probabilities[item]
                )
            if size - start < 2:
                size = start
            if not corpus.is_ordered:
                shuffle(self.window_starts, start, size, rng_state)
            for i in range(start, size):
                event = corpus.offsets[sentence] + self.window_starts[i]
                self.items[i] = corpus.items[event]
                if len(corpus.weights):
                    self.weights[i] = corpus.weights[event]
                radius = (
                    1 + scale_to_range(generate_random_bits(rng_state), corpus.window)
                    if corpus.has_dynamic_window
                    else corpus.window
                )
                self.window_starts[i], self.window_ends[i] = max(start, i - radius), min(size, i + radius + 1)
            sentence += 1
        return sentence, size
