"""Holdout splits for fitting and testing: the latest orders, or the last items of each customer."""

from dataclasses import dataclass, replace

import numpy as np

from item2vec.trainer.core.sentences import Sentences


@dataclass(frozen=True)
class HeldOutSet:
    """Complete held-out sentences. The first `seen_lengths[i]` items of sentence i are also in the training data."""

    sentences: Sentences
    seen_lengths: np.ndarray

    @classmethod
    def from_sentences(cls, sentences: Sentences) -> "HeldOutSet":
        return cls(sentences, np.zeros(len(sentences), np.int64))

    def __len__(self) -> int:
        return len(self.sentences)

    @property
    def evaluable_mask(self) -> np.ndarray:
        """Whether each sentence has an unseen item as a target and another item as an input."""
        return self.sentences.lengths > np.maximum(self.seen_lengths, 1)

    def take(self, indices: np.ndarray) -> "HeldOutSet":
        return HeldOutSet(self.sentences.take(indices), self.seen_lengths[indices])

    def remap_items(self, mapping: np.ndarray, item_count: int) -> "HeldOutSet":
        """Apply `Sentences.remap_items`, and adjust `seen_lengths` for the dropped items."""
        offsets = self.sentences.offsets
        retained_cumsum = np.concatenate([[0], np.cumsum(mapping[self.sentences.items] >= 0)])
        seen_lengths = retained_cumsum[offsets[:-1] + self.seen_lengths] - retained_cumsum[offsets[:-1]]
        non_empty = np.diff(retained_cumsum[offsets]) > 0
        return HeldOutSet(self.sentences.remap_items(mapping, item_count), seen_lengths[non_empty])


def has_one_sentence_per_customer(customer_count: int, sentence_count: int) -> bool:
    """Return whether each customer has exactly one sentence, so a split by time would leave no history to test with.

    `sentence_count` excludes the sentences of guests.
    """
    return 0 < customer_count == sentence_count


@dataclass(frozen=True)
class HoldoutSplit:
    """Trains on the oldest `train_fraction` of the sentences or, if `by_customer`, of each customer's items."""

    train_fraction: float
    by_customer: bool = False

    def _compute_seen_lengths(self, sentences: Sentences, time_quantiles: np.ndarray) -> np.ndarray:
        lengths = sentences.lengths
        by_time = np.where(time_quantiles <= self.train_fraction, lengths, 0)
        # Stochastic rounding holds out the right fraction of short sentences too.
        held_out_lengths = (lengths * (1 - self.train_fraction) + _hash_to_uniform(sentences.users)).astype(np.int64)
        return np.where(sentences.users >= 0, np.maximum(lengths - held_out_lengths, 1), by_time)

    def _find_cutoff(self, time_quantiles: np.ndarray) -> int:
        return int(np.searchsorted(time_quantiles, self.train_fraction, side="right"))

    def select_train(self, sentences: Sentences, time_quantiles: np.ndarray) -> Sentences:
        """Return the training sentences. `time_quantiles` is each one's position in the whole history, from 0 to 1."""
        if not self.by_customer or self.train_fraction == 1:
            return sentences.slice_range(0, self._find_cutoff(time_quantiles))
        return _take_prefixes(_shuffle_items(sentences), self._compute_seen_lengths(sentences, time_quantiles))

    def find_held_out_indices(self, sentences: Sentences, time_quantiles: np.ndarray) -> np.ndarray:
        """Return the indices of the sentences that `select_train` omits, wholly or in part."""
        if not self.by_customer:
            return np.arange(self._find_cutoff(time_quantiles), len(sentences))
        return np.flatnonzero(self._compute_seen_lengths(sentences, time_quantiles) < sentences.lengths)

    def build_held_out(self, sentences: Sentences) -> HeldOutSet:
        """Build the `HeldOutSet` of `sentences`, which must have been selected by `find_held_out_indices`."""
        if not self.by_customer:
            return HeldOutSet.from_sentences(sentences)
        return HeldOutSet(
            _shuffle_items(sentences), self._compute_seen_lengths(sentences, np.full(len(sentences), np.inf))
        )


def _hash_to_uniform(keys: np.ndarray) -> np.ndarray:
    """Hash integer `keys` to pseudo-random floats in [0, 1) that are the same in every process."""
    mixed = (keys.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray((mixed >> np.uint64(40)) / 2**24)


def _shuffle_items(sentences: Sentences) -> Sentences:
    """Shuffle the items of each set deterministically. Sets are sorted by id, so a suffix would be a biased sample."""
    if sentences.is_ordered:
        return sentences
    lengths = sentences.lengths
    sort_keys = _hash_to_uniform(np.repeat(sentences.users.astype(np.int64) << 32, lengths) + sentences.items)
    return sentences.select_events(np.argsort(np.repeat(np.arange(len(sentences)), lengths) + sort_keys, kind="stable"))


def _take_prefixes(sentences: Sentences, lengths: np.ndarray) -> Sentences:
    """Keep the first `lengths[i]` items of sentence i, and drop the sentences that are left empty."""
    prefix_mask = np.arange(len(sentences.items)) < np.repeat(sentences.offsets[:-1] + lengths, sentences.lengths)
    prefixes = replace(sentences.select_events(prefix_mask), offsets=np.concatenate([[0], np.cumsum(lengths)]))
    return prefixes if lengths.all() else prefixes.take(np.flatnonzero(lengths))
