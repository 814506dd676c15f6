"""The models: how a context window becomes hidden vectors, and how their gradients reach the weights.

`forward(queue, i, hidden, member)` stores the hidden vectors of the queue's example `i` in row `member` of `hidden`,
and returns the number of predictions. The loss adds an update, already scaled by the learning rate, at each
vector's gradient address. `backward` then propagates the updates to the weights.
"""

from typing import NamedTuple

import numpy as np

from item2vec.index.kernels.jit import inline_method
from item2vec.index.kernels.simd import (
    LINE_BYTES,
    accumulate_lanes,
    allocate_aligned,
    compute_sigmoid,
    fma,
    get_address,
    load_broadcast,
    load_lanes,
    make_zeros,
    store_lanes,
    sum_lanes,
)
from item2vec.trainer.embeddings.matrix import ThreadLocalMatrix, allocate_thread_local
from item2vec.trainer.embeddings.windows import ExampleQueue

GROUP_SIZE = 4  # examples that go through each stage together, so that the processor can overlap their work


class HiddenVectors(NamedTuple):
    """The hidden vectors of a group of examples. `member` is an example's index in the group."""

    counts: np.ndarray  # (GROUP_SIZE,) int64
    vector_addresses: np.ndarray  # (GROUP_SIZE, max vectors) int64
    gradient_addresses: np.ndarray  # (GROUP_SIZE, max vectors) int64
    queue_indices: np.ndarray  # (GROUP_SIZE, max vectors) int64; hidden vectors with the same index are equal
    scratch: np.ndarray  # (2 * GROUP_SIZE, width) float32: each member's computed hidden vector, then its gradient
    # Its length is the vector count if the model fixes that, and otherwise 0. The loss's loops are then unrolled.
    static_count: tuple[int, ...]

    @classmethod
    def allocate(cls, max_vectors: int, dim: int, has_single_vector: bool) -> "HiddenVectors":
        vectors, gradients, queue_indices = allocate_thread_local((3, GROUP_SIZE, max_vectors), np.int64)
        return cls(
            counts=allocate_thread_local(GROUP_SIZE, np.int64),
            vector_addresses=vectors,
            gradient_addresses=gradients,
            queue_indices=queue_indices,
            scratch=allocate_aligned(2 * GROUP_SIZE, dim),
            static_count=(0,) if has_single_vector else (),
        )

    @inline_method
    def count_vectors(self, member: int) -> int:
        return len(self.static_count) or int(self.counts[member])

    @inline_method
    def init_single_vector(self, member: int, queue_index: int, matrix: ThreadLocalMatrix) -> int:
        """Use `member`'s scratch rows, as wide as `matrix`, for its only hidden vector and a zeroed gradient.

        Returns the vector's address.
        """
        row_bytes = matrix.get_row_bytes()
        vector = self.vector_addresses[member, 0] = get_address(self.scratch) + 2 * member * row_bytes
        self.gradient_addresses[member, 0], self.queue_indices[member, 0] = vector + row_bytes, queue_index
        store_lanes(matrix.get_line_addresses(vector + row_bytes), 0, 0.0)
        return vector


class SkipGram(NamedTuple):
    """Each item of the window predicts the target independently (Mikolov et al. 2013)."""

    centre: ThreadLocalMatrix

    @inline_method
    def forward(self, queue: ExampleQueue, i: int, hidden: HiddenVectors, member: int) -> int:
        count = queue.get_window_size(i)
        for n in range(count):
            index = hidden.queue_indices[member, n] = queue.get_context_index(i, n)
            row = self.centre.get_row_address(queue.items[index])
            hidden.vector_addresses[member, n] = hidden.gradient_addresses[member, n] = row
        return count

    @inline_method
    def backward(self, queue: ExampleQueue, i: int, hidden: HiddenVectors, member: int) -> None:
        """Do nothing: the gradient addresses are the centre rows, which the loss has already updated."""

    @inline_method
    def merge(self, batch_count: int) -> None:
        self.centre.merge(batch_count)


class TransposedSkipGram(NamedTuple):
    """The example's item predicts each item of its window. Over a sentence, these are the same pairs as `SkipGram`'s.

    All predictions share one hidden vector, so `WindowSampling` scores it against each negative only once.
    """

    centre: ThreadLocalMatrix

    @inline_method
    def forward(self, queue: ExampleQueue, i: int, hidden: HiddenVectors, member: int) -> int:
        row = self.centre.get_row_address(queue.items[i])
        hidden.vector_addresses[member, 0] = hidden.gradient_addresses[member, 0] = row
        return queue.get_window_size(i)

    @inline_method
    def backward(self, queue: ExampleQueue, i: int, hidden: HiddenVectors, member: int) -> None:
        """Do nothing: the gradient address is the centre row, which the loss has already updated."""

    @inline_method
    def merge(self, batch_count: int) -> None:
        self.centre.merge(batch_count)


class Cbow(NamedTuple):
    """The window's mean predicts the target. As in word2vec, each item of the window gets the mean's whole update."""

    centre: ThreadLocalMatrix

    @inline_method
    def forward(self, queue: ExampleQueue, i: int, hidden: HiddenVectors, member: int) -> int:
        centre, count = self.centre, queue.get_window_size(i)
        weight, mean = np.float32(1) / np.float32(count), make_zeros(centre.cache_lines)
        for n in range(count):
            row = centre.get_row_address(queue.items[queue.get_context_index(i, n)])
            mean = fma(load_lanes(centre.get_line_addresses(row), 0), weight, mean)
        store_lanes(centre.get_line_addresses(hidden.init_single_vector(member, i, centre)), 0, mean)
        return 1

    @inline_method
    def backward(self, queue: ExampleQueue, i: int, hidden: HiddenVectors, member: int) -> None:
        update = load_lanes(self.centre.get_line_addresses(hidden.gradient_addresses[member, 0]), 0)
        for n in range(queue.get_window_size(i)):
            row = self.centre.get_row_address(queue.items[queue.get_context_index(i, n)])
            accumulate_lanes(self.centre.get_line_addresses(row), 0, update)

    @inline_method
    def merge(self, batch_count: int) -> None:
        self.centre.merge(batch_count)


class Nnlm(NamedTuple):
    """hidden = tanh(bias + concatenated vectors of the preceding items @ layer) (Bengio et al. 2003).

    Row 0 of `layer` is the bias; then come `dim` rows for the nearest item, `dim` for the one before it, and so on.
    """

    centre: ThreadLocalMatrix
    layer: ThreadLocalMatrix
    dim: int
    layer_rate_ratio: float  # the layer's learning rate, relative to that of the item vectors

    @inline_method
    def forward(self, queue: ExampleQueue, i: int, hidden: HiddenVectors, member: int) -> int:
        vector = hidden.init_single_vector(member, i, self.centre)
        for offset in range(0, self.centre.get_row_bytes(), LINE_BYTES):
            even, odd = load_lanes(self.layer.get_row_address(0), offset), make_zeros(0)
            for lag in range(i - queue.window_starts[i]):
                row = self.centre.get_row_address(queue.items[i - 1 - lag])
                for d in range(self.dim):  # two alternating accumulators hide the latency of `fma`
                    weights = load_lanes(self.layer.get_row_address(1 + lag * self.dim + d), offset)
                    even, odd = odd, fma(load_broadcast(row, 4 * d), weights, even)
            store_lanes(vector, offset, compute_sigmoid((even + odd) * 2.0) * 2.0 - 1.0)  # tanh
        return int(i > queue.window_starts[i])

    @inline_method
    def backward(self, queue: ExampleQueue, i: int, hidden: HiddenVectors, member: int) -> None:
        vector, gradient = hidden.vector_addresses[member, 0], hidden.gradient_addresses[member, 0]
        for offset in range(0, self.centre.get_row_bytes(), LINE_BYTES):
            tanh_derivative = 1.0 - load_lanes(vector, offset) * load_lanes(vector, offset)
            store_lanes(gradient, offset, load_lanes(gradient, offset) * tanh_derivative)
            accumulate_lanes(
                self.layer.get_row_address(0), offset, load_lanes(gradient, offset) * self.layer_rate_ratio
            )
        for lag in range(i - queue.window_starts[i]):
            row = self.centre.get_row_address(queue.items[i - 1 - lag])
            for d in range(self.dim):
                weights = self.layer.get_row_address(1 + lag * self.dim + d)
                scaled_input, update = load_broadcast(row, 4 * d) * self.layer_rate_ratio, make_zeros(0)
                for offset in range(0, self.centre.get_row_bytes(), LINE_BYTES):
                    update = fma(load_lanes(weights, offset), load_lanes(gradient, offset), update)
                    accumulate_lanes(weights, offset, scaled_input * load_lanes(gradient, offset))
                # The hidden vector is no longer needed, so its row is reused for the item's update.
                hidden.scratch[2 * member, d] = sum_lanes(update)
            for offset in range(0, self.centre.get_row_bytes(), LINE_BYTES):
                accumulate_lanes(row, offset, load_lanes(vector, offset))

    @inline_method
    def merge(self, batch_count: int) -> None:
        self.centre.merge(batch_count)
        self.layer.merge(0)
