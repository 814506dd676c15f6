"""Merging the pair counts of several shards, when items have far more partners than `MAX_PARTNERS`."""

import numpy as np
import pytest

from item2vec.index.kernels.bfloat16 import decode_bfloat16_array
from item2vec.index.ranking.signals.pairs import CONFIDENCE, MAX_PARTNERS
from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.distributed.placement import compute_cores_per_worker
from item2vec.trainer.ranking.pairs import PairCounter, concatenate_pairs, merge_shard_pairs, partition_items

ITEM_COUNT, ORDER_COUNT, BASKET_SIZE = 500, 8000, 10


@pytest.mark.parametrize(("shard_count", "max_pairs"), [(1, 10**9), (8, 10**9), (8, 50_000), (3, 1)])
def test_merged_shards_give_the_top_rules_of_the_whole_corpus(shard_count, max_pairs):
    baskets = np.random.default_rng(0).random((ORDER_COUNT, ITEM_COUNT)).argsort(axis=1)[:, :BASKET_SIZE]
    basket_matrix = np.zeros((ORDER_COUNT, ITEM_COUNT), np.float32)
    np.put_along_axis(basket_matrix, baskets, 1, axis=1)
    rules = basket_matrix.T @ basket_matrix * (1 - np.eye(ITEM_COUNT)) / (BASKET_SIZE - 1)

    offsets, guests = np.arange(ORDER_COUNT + 1) * BASKET_SIZE, np.full(ORDER_COUNT, -1, np.int32)
    sentences = Sentences(
        baskets.astype(np.int32).ravel(),
        offsets,
        np.empty(0, np.float32),
        guests,
        np.zeros(ORDER_COUNT),
        ITEM_COUNT,
        False,
    )
    ages = np.zeros(ORDER_COUNT, np.float32)
    counters = [
        PairCounter(sentences.take(np.arange(n, ORDER_COUNT, shard_count)), ages, 1) for n in range(shard_count)
    ]
    blocks = []
    for first, last in partition_items(sum(counter.max_partner_counts for counter in counters), max_pairs):
        sums = [counter.compute_sums(first, last) for counter in counters]
        assert sum(len(shard_sums.rows) for shard_sums in sums) <= max_pairs + shard_count * ITEM_COUNT
        blocks.append(merge_shard_pairs(sums, ITEM_COUNT, 1))
    pairs = concatenate_pairs(blocks)

    confidences = decode_bfloat16_array(pairs.values[:, CONFIDENCE]).reshape(ITEM_COUNT, MAX_PARTNERS)
    np.testing.assert_allclose(
        confidences, np.take_along_axis(rules, pairs.rows.reshape(confidences.shape), axis=1), rtol=2**-8
    )
    np.testing.assert_allclose(np.sort(confidences), np.sort(rules)[:, -MAX_PARTNERS:], rtol=2**-8)
    expected_counts = np.take_along_axis(basket_matrix.T @ basket_matrix, pairs.rows.reshape(confidences.shape), axis=1)
    np.testing.assert_array_equal(pairs.order_counts, expected_counts.ravel())


@pytest.mark.parametrize(
    ("node_cores", "worker_count", "expected"),
    [([8] * 8, 8, 4), ([7, 64], 2, 3), ([1, 1], 4, 0.25), ([2], 1, 1), ([], 8, 1)],
)
def test_workers_reserve_half_of_their_share_of_cores(node_cores, worker_count, expected):
    assert compute_cores_per_worker(node_cores, worker_count) == expected
