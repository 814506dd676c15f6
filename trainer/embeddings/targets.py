"""Samplers, which turn an example into *targets*: rows of the context matrix, each with a label and a weight.

`sample_targets(queue, example, targets, slot, random_bits)` writes the targets of the batch's `example` into `targets`
from `slot` on, and returns their count. `count_cached_targets` says how many of the first ones need no prefetching.
"""

import math
from typing import NamedTuple

import numpy as np

from item2vec.index.kernels.jit import inline, inline_method
from item2vec.index.kernels.simd import get_address, prefetch
from item2vec.trainer.embeddings.matrix import ThreadLocalMatrix
from item2vec.trainer.embeddings.random_numbers import scale_to_range
from item2vec.trainer.embeddings.windows import MAX_FULL_WEIGHT_PREDICTIONS, ExampleQueue

TILE_SIZE = 4  # targets that are processed together
MAX_NOISE_WEIGHT = 5  # the number of predictions that one shared noise item stands for; more makes the steps noisy
CACHED_TREE_LEVELS = 2 * TILE_SIZE  # the top levels of the Huffman tree, whose rows stay in the cache
NOISE_TAIL_SIZE = 2**15  # more entries than a batch reads from the noise table


def compute_noise_weights(counts: np.ndarray, exponent: float) -> np.ndarray:
    return np.where(counts > 0, np.maximum(counts, 1) ** exponent, 0)


def build_noise_table(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Build a shuffled uint32 table in which items occur in proportion to `weights` (items,).

    A batch reads it sequentially from a random index, which avoids cache misses. The first NOISE_TAIL_SIZE entries are
    repeated at the end, so that every entry is read equally often.
    """
    size = max(2**17, 32 * len(weights))
    ends = np.floor(np.cumsum(weights) * (size / weights.sum()) + rng.random()).astype(np.int64)
    table = np.repeat(np.arange(len(weights), dtype=np.uint32), np.diff(ends, prepend=0))
    rng.shuffle(table)
    return np.concatenate([table, table[:NOISE_TAIL_SIZE]])


@inline
def _get_noise_start(noise_table: np.ndarray, random_bits: np.uint64) -> int:
    return scale_to_range(random_bits, len(noise_table) - NOISE_TAIL_SIZE)


@inline
def count_noise_items(negative_count: int, positive_count: int) -> int:
    """Return how many noise items a window shares, so that none has a weight above MAX_NOISE_WEIGHT."""
    weight_sum = negative_count * min(positive_count, MAX_FULL_WEIGHT_PREDICTIONS)
    return max(negative_count, (weight_sum + MAX_NOISE_WEIGHT - 1) // MAX_NOISE_WEIGHT)


class TargetBatch(NamedTuple):
    """A batch's targets, sampled in advance so that their rows can be prefetched."""

    context: ThreadLocalMatrix
    row_addresses: np.ndarray  # (slots,) int64
    labels: np.ndarray  # (slots,) float32: 0 or 1
    weights: np.ndarray  # (slots,) float32: 0 for padding
    offsets: np.ndarray  # (BATCH_SIZE + 1,) int64: example i has the slots from `offsets[i]` to `offsets[i + 1]`
    padding_row: np.ndarray  # (1, width) float32: the row that padding slots point to
    rate_ratio: float  # the context rows' learning rate is multiplied by this, and the hidden vectors' divided by it

    @inline_method
    def set_target(self, slot: int, row: int, label: int, weight: np.float32) -> None:
        i = np.uint64(slot)  # an unsigned index needs no check for wraparound
        self.row_addresses[i], self.labels[i], self.weights[i] = self.context.get_row_address(row), label, weight


class NegativeSampling(NamedTuple):
    """Label 1 for the example's item, and 0 for each of `negative_count` noise items that differs from it."""

    noise_table: np.ndarray  # from `build_noise_table`
    negative_count: int

    def count_max_targets(self, max_window_size: int) -> int:
        return 1 + self.negative_count

    @inline_method
    def count_cached_targets(self) -> int:
        return 0

    @inline_method
    def prefetch_path(self, item: int) -> None:
        """Do nothing: the noise table is read sequentially, which the hardware prefetcher handles."""

    @inline_method
    def sample_targets(
        self, queue: ExampleQueue, example: int, targets: TargetBatch, slot: int, random_bits: np.uint64
    ) -> int:
        i = queue.batch_order[example]
        item, weight = queue.items[i], queue.weights[i]
        start = _get_noise_start(self.noise_table, random_bits) + example * self.negative_count
        targets.set_target(slot, item, 1, weight)
        for n in range(self.negative_count):
            negative = self.noise_table[np.uint64(start + n)]
            targets.set_target(slot + 1 + n, negative, 0, weight if negative != item else np.float32(0))
        return self.negative_count + 1


class WindowSampling(NamedTuple):
    """Label 1 for each item of the example's window, and 0 for noise items that all those predictions share.

    The noise items' weights add up to `negative_count` times the positives' weights. The expected gradient is therefore
    that of `negative_count` noise items for each positive, at a third of the arithmetic.
    """

    noise_table: np.ndarray  # from `build_noise_table`
    negative_count: int

    def count_max_targets(self, max_window_size: int) -> int:
        return max_window_size + self.negative_count * math.ceil(MAX_FULL_WEIGHT_PREDICTIONS / MAX_NOISE_WEIGHT)

    @inline_method
    def count_cached_targets(self) -> int:
        """Return how many noise items an example shares with the previous one, to read fewer rows from memory."""
        return self.negative_count // 2

    @inline_method
    def prefetch_path(self, item: int) -> None:
        """Do nothing, as in `NegativeSampling`."""

    @inline_method
    def sample_targets(
        self, queue: ExampleQueue, example: int, targets: TargetBatch, slot: int, random_bits: np.uint64
    ) -> int:
        i = queue.batch_order[example]
        positive_count = queue.get_window_size(i)
        noise_count = count_noise_items(self.negative_count, positive_count)
        noise_count += -(noise_count + positive_count) % TILE_SIZE  # instead of padding the last tile
        total_weight = np.float32(0)
        for n in range(positive_count):
            index = queue.get_context_index(i, n)
            targets.set_target(slot + noise_count + n, queue.items[index], 1, queue.weights[index])
            total_weight += queue.weights[index]
        stride = self.negative_count - self.count_cached_targets()
        start = _get_noise_start(self.noise_table, random_bits) + example * stride
        weight = total_weight * np.float32(self.negative_count) / np.float32(noise_count)
        for n in range(noise_count):
            targets.set_target(slot + n, self.noise_table[np.uint64(start + n)], 0, weight)
        return noise_count + positive_count


class HuffmanPaths(NamedTuple):
    """A target for each inner node on the path to the item, labelled with the branch (Morin and Bengio 2005)."""

    path_codes: np.ndarray  # uint32: 2 * node + branch, from `build_huffman_paths`
    offsets: np.ndarray  # (items + 1,) int64

    @inline_method
    def count_cached_targets(self) -> int:
        return CACHED_TREE_LEVELS

    @inline_method
    def prefetch_path(self, item: int) -> None:
        prefetch(get_address(self.path_codes), (4 * self.offsets[item], 4 * self.offsets[item + 1]))

    @inline_method
    def sample_targets(
        self, queue: ExampleQueue, example: int, targets: TargetBatch, slot: int, random_bits: np.uint64
    ) -> int:
        i = queue.batch_order[example]
        item, weight = queue.items[i], queue.weights[i]
        start, length = self.offsets[item], self.offsets[item + 1] - self.offsets[item]
        # Writing whole tiles leaves one loop with an unpredictable length, instead of this one and the padding loop.
        for depth in range(0, length, TILE_SIZE):
            for n in range(TILE_SIZE):
                code = self.path_codes[np.uint64(start + min(depth + n, length - 1))]
                targets.set_target(slot + depth + n, code >> 1, code & 1, weight * (depth + n < length))
        return -(-length // TILE_SIZE) * TILE_SIZE


Sampler = NegativeSampling | WindowSampling | HuffmanPaths
