"""Builds the tables that the ranker's signals read, for one training period."""

import functools
from typing import Any

import numpy as np

from item2vec.index.ranking.network import build_prior_network, serialize_network
from item2vec.index.ranking.signals.purchases import NO_REPURCHASE_PRIORS
from item2vec.trainer.core.memory import release_unused_memory
from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.corpus.shards import Corpus, Shard, TrainingPeriod
from item2vec.trainer.ranking import ease, session_knn
from item2vec.trainer.ranking.histories import REPEATS
from item2vec.trainer.ranking.pairs import build_pair_tables
from item2vec.trainer.ranking.sales import build_sales_table


def _build_session_knn_tables(corpus: Corpus, period: TrainingPeriod) -> dict[str, np.ndarray]:
    recent = Sentences.merge(
        list(corpus.map_shards(Shard.select_latest, period, session_knn.MAX_INDEXED_EVENTS // corpus.shard_count))
    )
    return session_knn.index_sentences(recent, period.compute_ages(recent.times))


def build_ranking_tables(corpus: Corpus, period: TrainingPeriod, sales: np.ndarray) -> dict[str, Any]:
    """Return the signals' tables, and the prior network that is used until one is fitted."""
    # The small tables need a lot of temporary memory, so they are built before the large ones.
    tables: dict[str, Any] = _build_session_knn_tables(corpus, period)
    tables["regression"] = ease.fit_weights(
        functools.reduce(np.add, corpus.map_shards(Shard.compute_gram_matrix, period))
    )
    tables |= build_pair_tables(corpus.count_pairs(period), sales)
    release_unused_memory()
    histories = corpus.build_histories(period)
    list(corpus.map_shards(Shard.clear_cache))
    release_unused_memory()
    tables |= histories.to_tables()
    tables["sales"] = build_sales_table(sales, histories.compute_repurchase_rates())
    has_no_repurchases = period.by_customer and not histories.repurchase_sums[:, REPEATS].any()
    return tables | serialize_network(build_prior_network(NO_REPURCHASE_PRIORS if has_no_repurchases else None))
