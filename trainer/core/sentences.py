"""Orders or visits ("sentences", as in word2vec) stored as flat arrays of item indices, oldest first."""

from dataclasses import dataclass, field, replace

import numpy as np

from item2vec.index.kernels.jit import kernel


@kernel
def _count_items(
    items: np.ndarray, offsets: np.ndarray, weights: np.ndarray, sentence_weights: np.ndarray, item_count: int
) -> np.ndarray:
    """Return the weighted count of each item, as float64 (item_count,).

    `weights` is float32 (events,) and `sentence_weights` is float32 (sentences,). An empty array means all ones.
    """
    counts = np.zeros(item_count)
    for sentence in range(len(offsets) - 1):
        for position in range(offsets[sentence], offsets[sentence + 1]):
            counts[items[position]] += (weights[position] if len(weights) else 1) * (
                sentence_weights[sentence] if len(sentence_weights) else 1
            )
    return counts


@kernel
def build_inverted_index(items: np.ndarray, offsets: np.ndarray, item_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Group the positions in `items` (int32) by item, with a counting sort.

    Returns `positions`, uint32 (events,), and `starts`, int64 (item_count + 1,). Item i occurs at
    `positions[starts[i]:starts[i + 1]]`, in ascending order.
    """
    starts = np.zeros(item_count + 2, np.int64)
    for position in range(offsets[0], offsets[-1]):
        starts[items[position] + 2] += 1
    for item in range(item_count):
        starts[item + 2] += starts[item + 1]
    positions = np.empty(offsets[-1] - offsets[0], np.uint32)
    for position in range(offsets[0], offsets[-1]):
        positions[starts[items[position] + 1]] = position
        starts[items[position] + 1] += 1
    return positions, starts[:-1]


@dataclass(frozen=True)
class Sentences:
    items: np.ndarray  # int32 item indices in [0, item_count), one per event
    offsets: np.ndarray  # int64; sentence s is items[offsets[s]:offsets[s + 1]]
    weights: np.ndarray  # float32 per event, or empty if all weights are 1
    users: np.ndarray  # int32 customer index per sentence; -1 for a guest
    times: np.ndarray  # float64 per sentence, ascending: Unix time in seconds, or the input position if there is none
    item_count: int
    is_ordered: bool  # True for sequences, False for sets
    # Per event, whether it is a purchase. Empty if every event counts as one.
    purchase_mask: np.ndarray = field(default_factory=lambda: np.empty(0, np.bool_))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, sentence: int) -> np.ndarray:
        return self.items[self.offsets[sentence] : self.offsets[sentence + 1]]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def count_items(self, sentence_weights: np.ndarray | None = None, weighted: bool = False) -> np.ndarray:
        """Count each item's events, multiplied by `sentence_weights` and, if `weighted`, by the event weights."""
        sentence_weights = np.empty(0, np.float32) if sentence_weights is None else sentence_weights.astype(np.float32)
        return _count_items(
            self.items, self.offsets, self.weights if weighted else self.weights[:0], sentence_weights, self.item_count
        )

    def slice_range(self, first: int, last: int) -> "Sentences":
        """Return the sentences in [first, last) without copying their events."""
        start, end = self.offsets[first], self.offsets[last]
        return replace(
            self,
            items=self.items[start:end],
            offsets=self.offsets[first : last + 1] - start if start else self.offsets[: last + 1],
            weights=self.weights[start:end],
            purchase_mask=self.purchase_mask[start:end],
            users=self.users[first:last],
            times=self.times[first:last],
        )

    def take(self, indices: np.ndarray) -> "Sentences":
        """Return a copy of the sentences at `indices`, in that order."""
        lengths = self.offsets[indices + 1] - self.offsets[indices]
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        positions = np.repeat(self.offsets[indices] - offsets[:-1], lengths) + np.arange(offsets[-1])
        return replace(
            self.select_events(positions), offsets=offsets, users=self.users[indices], times=self.times[indices]
        )

    def select_events(self, selection: np.ndarray) -> "Sentences":
        """Index every per-event array with `selection`. The caller must update `offsets` to match."""
        weights = self.weights[selection] if len(self.weights) else self.weights
        purchase_mask = self.purchase_mask[selection] if len(self.purchase_mask) else self.purchase_mask
        return replace(self, items=self.items[selection], weights=weights, purchase_mask=purchase_mask)

    def filter_events(self, mask: np.ndarray) -> "Sentences":
        """Keep the events where `mask` is true, and drop the sentences that are left empty."""
        lengths = np.add.reduceat(mask, self.offsets[:-1], dtype=np.int32)
        non_empty = lengths > 0
        offsets = np.concatenate([[0], np.cumsum(lengths[non_empty], dtype=np.int64)])
        return replace(
            self.select_events(mask), offsets=offsets, users=self.users[non_empty], times=self.times[non_empty]
        )

    def select_purchases(self) -> "Sentences":
        """Drop views, clicks and carts."""
        return self.filter_events(self.purchase_mask) if len(self.purchase_mask) else self

    def drop_purchase_mask(self) -> "Sentences":
        """Count every event as a purchase, for a data set that has no real ones."""
        return replace(self, purchase_mask=np.empty(0, np.bool_))

    def count_purchases(self) -> int:
        return int(np.count_nonzero(self.purchase_mask)) if len(self.purchase_mask) else len(self.items)

    @classmethod
    def merge(cls, parts: "list[Sentences]") -> "Sentences":
        """Merge the sentences of several shards, sorted by time."""
        if len(parts) == 1:
            return parts[0]
        weights = _concatenate_optional([part.weights for part in parts], parts)
        purchase_mask = _concatenate_optional([part.purchase_mask for part in parts], parts)
        items, users, times = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("items", "users", "times")
        )
        offsets = np.cumsum(np.concatenate([[0], *(part.lengths for part in parts)]))
        merged = cls(items, offsets, weights, users, times, parts[0].item_count, parts[0].is_ordered, purchase_mask)
        return merged.take(np.argsort(times, kind="stable"))

    def remap_items(self, mapping: np.ndarray, item_count: int) -> "Sentences":
        """Replace item i with `mapping[i]`. Drop the items mapped to -1, and the sentences that are left empty."""
        items = mapping.astype(np.int32)[self.items]
        if mapping.min(initial=0) >= 0 or not len(items):
            return replace(self, items=items, item_count=item_count)
        return replace(self, items=items, item_count=item_count).filter_events(items >= 0)


def _concatenate_optional(arrays: list[np.ndarray], parts: list[Sentences]) -> np.ndarray:
    """Concatenate the per-event `arrays` of `parts`, where an empty array means all ones."""
    if not any(len(array) for array in arrays):
        return arrays[0]
    pairs = zip(arrays, parts, strict=True)
    return np.concatenate([array if len(array) else np.ones(len(part.items), array.dtype) for array, part in pairs])
