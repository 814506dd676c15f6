"""The two losses that are sums of binary logistic terms: negative sampling and the hierarchical softmax.

A sampler from `targets.py` gives the targets, which are processed a *tile* at a time. Throughout, `example` is
an index in the batch and `member` an index in the group (see `HiddenVectors`).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from item2vec.index.kernels.jit import inline, inline_method
from item2vec.index.kernels.simd import (
    LANES,
    LINE_BYTES,
    REGISTER_COUNT,
    accumulate_lanes,
    allocate_aligned,
    compute_partial_dots,
    compute_sigmoid,
    fma,
    get_address,
    load_address_tile,
    load_broadcast,
    load_lanes,
    make_strided_tile,
    make_zeros,
    store_lanes,
    sum_tile_lanes,
    sum_weighted,
)
from item2vec.trainer.embeddings.matrix import ThreadLocalMatrix, allocate_thread_local
from item2vec.trainer.embeddings.models import GROUP_SIZE, HiddenVectors
from item2vec.trainer.embeddings.random_numbers import generate_random_bits
from item2vec.trainer.embeddings.targets import TILE_SIZE, Sampler, TargetBatch
from item2vec.trainer.embeddings.windows import BATCH_SIZE, MAX_FULL_WEIGHT_PREDICTIONS, ExampleQueue

TILE = (0,) * TILE_SIZE  # the template of a tile of targets
LOSS_SAMPLE_INTERVAL = 128  # the loss is measured on one example in this many
# Whether the registers hold a tile for each of two hidden vectors, or two cache lines of a tile and of its updates.
HAS_ROOM_FOR_STRIPS = REGISTER_COUNT >= 6 * TILE_SIZE
MAX_ROW_STRIP_LINES = REGISTER_COUNT // 3  # of a hidden vector and of its gradient, with a third left for the rows


@inline
def update_row_strip(
    targets: TargetBatch, example: int, steps: int, step_stride: int, vector: Any, gradient: Any, offset: int
) -> None:
    """Update the cache lines at byte `offset` of `example`'s target rows and of one hidden vector's gradient.

    `vector` and `gradient` are an address, or a tile with one for each line. They stay in registers, so each row is
    read and written once. `steps` is the address of the first tile's float32 steps; the next are `step_stride` apart.
    """
    values, sums = fma(load_lanes(vector, offset), targets.rate_ratio, 0.0), make_zeros(gradient)
    for slot in range(targets.offsets[example], targets.offsets[example + 1], TILE_SIZE):
        for n in range(TILE_SIZE):
            row = make_strided_tile(vector, targets.row_addresses[np.uint64(slot + n)], LINE_BYTES)
            step, old_values = load_broadcast(steps, 4 * n), load_lanes(row, offset)
            sums = fma(old_values, step, sums)
            store_lanes(row, offset, fma(values, step, old_values))
        steps += step_stride
    store_lanes(gradient, offset, fma(sums, 1 / targets.rate_ratio, load_lanes(gradient, offset)))


@inline
def update_strip(
    rows: tuple[int, ...], steps: int, hidden: HiddenVectors, member: int, offset: int, has_two_lines: bool
) -> None:
    """Update one or two cache lines, at byte `offset`, of a tile of `rows` and of `member`'s gradients.

    That is as much of a tile as fits in registers. `steps` is the address of a (hidden vectors, rows) float32 array.
    """
    left, right = load_lanes(rows, offset), load_lanes(rows, offset + LINE_BYTES * has_two_lines)
    left_update, right_update = make_zeros(rows), make_zeros(rows)
    for n in range(hidden.count_vectors(member)):
        step = load_broadcast(make_strided_tile(rows, steps, 4), n * 4 * len(rows))
        vector, gradient = hidden.vector_addresses[member, n], hidden.gradient_addresses[member, n]
        left_update = fma(step, load_lanes(vector, offset), left_update)
        store_lanes(gradient, offset, sum_weighted(step, left, load_lanes(gradient, offset)))
        if has_two_lines:
            right_update = fma(step, load_lanes(vector, offset + LINE_BYTES), right_update)
            store_lanes(
                gradient, offset + LINE_BYTES, sum_weighted(step, right, load_lanes(gradient, offset + LINE_BYTES))
            )
    accumulate_lanes(rows, offset, left_update)
    if has_two_lines:
        accumulate_lanes(rows, offset + LINE_BYTES, right_update)


class LogisticLoss(NamedTuple):
    """loss = -log sigmoid((2 * label - 1) * hidden . row), summed over the targets that `sampler` gives."""

    sampler: Sampler
    targets: TargetBatch
    row_strip: tuple[int, ...]  # its length is the number of cache lines that `update_row_strip` takes at a time
    # (3, capacity) float32, with a column for each member, target and hidden vector. The rows hold the logits (which
    # `compute_gradients` replaces with steps), the labels and the learning rates.
    scratch: np.ndarray
    scratch_offsets: np.ndarray  # (GROUP_SIZE + 1,) int64: the byte offset of each member's first column
    loss_totals: np.ndarray  # (3,) float64: the measured loss, an untrained model's loss, the number of predictions

    @classmethod
    def allocate(
        cls, sampler: Sampler, context: ThreadLocalMatrix, max_targets: int, max_vectors: int, rate_ratio: float
    ) -> "LogisticLoss":
        """Allocate buffers for up to `max_targets` targets and `max_vectors` hidden vectors per example."""
        slot_count = BATCH_SIZE * (max_targets + TILE_SIZE) + LANES
        targets = TargetBatch(
            context=context,
            row_addresses=allocate_thread_local(slot_count, np.int64),
            labels=allocate_thread_local(slot_count, np.float32),
            weights=allocate_thread_local(slot_count, np.float32),
            offsets=allocate_thread_local(BATCH_SIZE + 1, np.int64),
            padding_row=allocate_aligned(1, context.shared.shape[1]),
            rate_ratio=rate_ratio,
        )
        capacity = GROUP_SIZE * math.ceil(max_targets / TILE_SIZE) * max_vectors * TILE_SIZE + 2 * LANES
        return cls(
            sampler=sampler,
            targets=targets,
            row_strip=context.cache_lines[:MAX_ROW_STRIP_LINES],
            scratch=allocate_aligned(3, capacity),
            scratch_offsets=allocate_thread_local(GROUP_SIZE + 1, np.int64),
            loss_totals=allocate_thread_local(3, float),
        )

    @inline_method
    def prepare_batch(self, queue: ExampleQueue, batch_size: int, rng_state: np.ndarray) -> None:
        """Sample the targets of every example in the batch, and pad them to whole tiles."""
        targets, slot, random_bits = self.targets, 0, generate_random_bits(rng_state)
        for example in range(batch_size):
            self.sampler.prefetch_path(queue.items[queue.batch_order[example]])
        for example in range(batch_size):
            target_count = self.sampler.sample_targets(queue, example, targets, slot, random_bits)
            slot += target_count
            for _ in range(-target_count % TILE_SIZE):
                targets.row_addresses[slot], targets.weights[slot] = get_address(targets.padding_row), 0
                slot += 1
            targets.offsets[example + 1] = slot

    @inline_method
    def prefetch_targets(self, example: int) -> None:
        targets = self.targets
        for slot in range(targets.offsets[example] + self.sampler.count_cached_targets(), targets.offsets[example + 1]):
            targets.context.prefetch_matrix_row(targets.row_addresses[np.uint64(slot)])

    @inline_method
    def compute_logits(self, example: int, hidden: HiddenVectors, member: int, rate: np.float32) -> None:
        """Append to `scratch` the logit (hidden . row), label and rate for each hidden vector and target."""
        targets, cursor, vectors = self.targets, self.scratch_offsets[member], hidden.vector_addresses
        count, row_bytes, tile_bytes = (
            hidden.count_vectors(member),
            targets.context.get_row_bytes(),
            4 * TILE_SIZE,
        )
        logits, labels, rates = make_strided_tile((0, 0, 0), get_address(self.scratch), self.scratch.strides[0])
        for slot in range(targets.offsets[example], targets.offsets[example + 1], TILE_SIZE):
            rows = load_address_tile(TILE, targets.row_addresses, slot)
            tile_labels = load_lanes(get_address(targets.labels), 4 * slot)
            tile_rates = load_lanes(get_address(targets.weights), 4 * slot) * rate
            paired_count = count - count % 2 if HAS_ROOM_FOR_STRIPS else 0
            for n in range(
                0, paired_count, 2
            ):  # two hidden vectors at a time, so that each row is loaded once for both
                first, second = make_zeros(rows), make_zeros(rows)
                for offset in range(0, row_bytes, LINE_BYTES):
                    context = load_lanes(rows, offset)
                    first = fma(context, load_lanes(vectors[member, n], offset), first)
                    second = fma(context, load_lanes(vectors[member, n + 1], offset), second)
                # Tiles are tuples, so `first + second` concatenates them.
                store_lanes((logits, labels, rates), cursor, (sum_tile_lanes(first + second), tile_labels, tile_rates))
                store_lanes((labels, rates), cursor + tile_bytes, (tile_labels, tile_rates))
                cursor += 2 * tile_bytes
            for n in range(paired_count, count):
                first = compute_partial_dots(rows, vectors[member, n], row_bytes)
                store_lanes((logits, labels, rates), cursor, (sum_tile_lanes(first), tile_labels, tile_rates))
                cursor += tile_bytes
        self.scratch_offsets[member + 1] = cursor

    @inline_method
    def compute_gradients(self, first_example: int, member_count: int, hidden: HiddenVectors, rate: float) -> None:
        """Replace the whole group's logits with steps: rate * (label - sigmoid(logit))."""
        if first_example % LOSS_SAMPLE_INTERVAL == 0:
            self.accumulate_loss(member_count, hidden, rate)
        logits, labels, rates = make_strided_tile((0, 0, 0), get_address(self.scratch), self.scratch.strides[0])
        for offset in range(0, self.scratch_offsets[member_count], LINE_BYTES):
            errors = load_lanes(labels, offset) - compute_sigmoid(load_lanes(logits, offset))
            store_lanes(logits, offset, errors * load_lanes(rates, offset))

    @inline_method
    def apply_gradients(self, example: int, hidden: HiddenVectors, member: int) -> None:
        """Apply gradient += step * row and row += step * hidden, for each hidden vector and target."""
        if len(hidden.static_count) == 1 or not HAS_ROOM_FOR_STRIPS:
            self.update_by_rows(example, hidden, member)
        else:
            self.update_by_strips(example, hidden, member)

    @inline_method
    def update_by_rows(self, example: int, hidden: HiddenVectors, member: int) -> None:
        """Keep a strip of one hidden vector and of its gradient in registers, and apply it to every row."""
        targets, count, tile_bytes = self.targets, hidden.count_vectors(member), 4 * TILE_SIZE
        row_bytes, strip_bytes = targets.context.get_row_bytes(), len(self.row_strip) * LINE_BYTES
        for n in range(count):
            steps = get_address(self.scratch) + self.scratch_offsets[member] + n * tile_bytes
            vector, gradient = hidden.vector_addresses[member, n], hidden.gradient_addresses[member, n]
            vector_lines = make_strided_tile(self.row_strip, vector, LINE_BYTES)
            gradient_lines = make_strided_tile(self.row_strip, gradient, LINE_BYTES)
            for offset in range(0, row_bytes - strip_bytes + 1, strip_bytes):
                update_row_strip(targets, example, steps, count * tile_bytes, vector_lines, gradient_lines, offset)
            for offset in range(row_bytes - row_bytes % strip_bytes, row_bytes, LINE_BYTES):
                update_row_strip(targets, example, steps, count * tile_bytes, (vector,), (gradient,), offset)

    @inline_method
    def update_by_strips(self, example: int, hidden: HiddenVectors, member: int) -> None:
        """Keep a strip of a tile of rows in registers, and apply every hidden vector to it. `rate_ratio` must be 1."""
        targets, steps = self.targets, get_address(self.scratch) + self.scratch_offsets[member]
        row_bytes = targets.context.get_row_bytes()
        for slot in range(targets.offsets[example], targets.offsets[example + 1], TILE_SIZE):
            rows = load_address_tile(TILE, targets.row_addresses, slot)
            for offset in range(0, row_bytes - LINE_BYTES, 2 * LINE_BYTES):
                update_strip(rows, steps, hidden, member, offset, True)
            if row_bytes // LINE_BYTES % 2:
                update_strip(rows, steps, hidden, member, row_bytes - LINE_BYTES, False)
            steps += hidden.count_vectors(member) * 4 * TILE_SIZE

    @inline_method
    def accumulate_loss(self, member_count: int, hidden: HiddenVectors, rate: float) -> None:
        """Add the last member's loss to `loss_totals`. Logarithms for every example would cost more than training."""
        for n in range(self.scratch_offsets[member_count - 1] // 4, self.scratch_offsets[member_count] // 4):
            weight, signed_logit = self.scratch[2, n] / rate, self.scratch[0, n] * (1.0 - 2.0 * self.scratch[1, n])
            softplus = max(signed_logit, 0.0) + math.log1p(math.exp(-abs(signed_logit)))
            self.loss_totals[0] += weight * softplus
            self.loss_totals[1] += weight * math.log(2)
        self.loss_totals[2] += min(hidden.counts[member_count - 1], MAX_FULL_WEIGHT_PREDICTIONS)

    @inline_method
    def merge(self, batch_count: int) -> None:
        self.targets.context.merge(batch_count)
