"""Finds the items that had fewer than two buyers. Each guest order counts as a separate buyer."""

from collections.abc import Iterable

import numpy as np

from item2vec.index.kernels.jit import kernel
from item2vec.trainer.core.sentences import Sentences

NO_BUYER, GUEST_BUYER, MULTIPLE_BUYERS = -3, -1, -2  # sentinels; a value >= 0 is a customer index
MAX_GUEST_BASKET_SIZE = 5000  # items; a longer sentence without a customer counts as multiple buyers


@kernel
def _scan_buyers(items: np.ndarray, offsets: np.ndarray, users: np.ndarray, item_count: int) -> np.ndarray:
    """Return int32 (item_count,); see `find_sole_buyers`. The inputs are the arrays of a `Sentences`."""
    buyers, first_sentence = np.full(item_count, NO_BUYER, np.int32), np.empty(item_count, np.int64)
    for sentence in range(len(users)):
        start, end, user = offsets[sentence], offsets[sentence + 1], users[sentence]
        if user == GUEST_BUYER and end - start > MAX_GUEST_BASKET_SIZE:
            user = MULTIPLE_BUYERS
        if end - start < 2:
            continue
        for item in items[start:end]:
            if buyers[item] == NO_BUYER:
                buyers[item], first_sentence[item] = user, sentence
            elif buyers[item] != user or (user == GUEST_BUYER and first_sentence[item] != sentence):
                buyers[item] = MULTIPLE_BUYERS
    return buyers


def find_sole_buyers(sentences: Sentences) -> np.ndarray:
    """Return each item's only buyer, among the sentences with at least two items.

    The value is a customer index, `GUEST_BUYER`, `NO_BUYER` or `MULTIPLE_BUYERS`.
    """
    return _scan_buyers(sentences.items, sentences.offsets, sentences.users, sentences.item_count)


def compute_single_buyer_mask(shard_buyers: Iterable[np.ndarray]) -> np.ndarray:
    """Merge each shard's `find_sole_buyers` into a mask of the items with fewer than two buyers in total."""
    buyers, *other_shards = shard_buyers
    for other in other_shards:
        is_consistent = (other == NO_BUYER) | ((other == buyers) & (other != GUEST_BUYER))
        buyers = np.where(buyers == NO_BUYER, other, np.where(is_consistent, buyers, MULTIPLE_BUYERS))
    return np.asarray(buyers != MULTIPLE_BUYERS)
