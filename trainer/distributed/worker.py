"""Code that runs on the cluster: a task that reads and partitions rows, and an actor that holds one shard."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import ray

from item2vec.index.core.parameters import GUEST_IDS
from item2vec.index.kernels.strings import find_indices
from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.corpus.shards import Shard, TrainingPeriod
from item2vec.trainer.distributed.rounds import ModelReplica, SparseRows, TrainingJob
from item2vec.trainer.ingestion.orders.reader import EventDataset, build_events
from item2vec.trainer.ingestion.orders.rows import ReadContext, collect_rows
from item2vec.trainer.ingestion.parsing.categorical import dictionary_encode
from item2vec.trainer.ingestion.parsing.tables import BadRowHandler
from item2vec.trainer.ranking.histories import CustomerHistories, build_customer_histories
from item2vec.trainer.ranking.pairs import PairTable, merge_shard_pairs

TIME_QUANTILE_COUNT = 2000
MAX_ROWS_PER_SOURCE = 2**36  # each source numbers its rows in a separate range of this size


def _hash_column(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's hash, which is the same in every process, and whether its value is blank or a guest id."""
    encoded = dictionary_encode(column)
    values, codes = pc.utf8_lower(encoded.dictionary), np.asarray(encoded.indices)
    is_guest = np.asarray(pc.is_in(values, pa.array(["", *GUEST_IDS])))
    return pd.util.hash_array(np.asarray(values), categorize=False)[codes], is_guest[codes]


def partition_source(source: Any, source_index: int, worker_count: int, settings: InputSettings) -> Iterator[Any]:
    """Read `source` in batches and yield one table per worker for each batch, then the `ReadContext`.

    Rows are partitioned by a hash of the order or customer id, so all rows of a sentence reach the same worker.
    """
    read_context, first_row = ReadContext(BadRowHandler(settings.skip_bad_rows)), source_index * MAX_ROWS_PER_SOURCE
    for batch in read_context.iter_batches([source], settings, lambda row_count: None):
        keys, _ = _hash_column(batch["session" if "session" in batch.column_names else "user"])
        if settings.sentences == "user":
            user_hashes, is_guest = _hash_column(batch["user"])
            keys = np.where(is_guest, keys, user_hashes)
        batch = batch.append_column("number", pa.array(np.arange(first_row, first_row + len(batch), dtype=np.float64)))
        first_row += len(batch)
        for worker_index in range(worker_count):
            yield batch.filter(keys % worker_count == worker_index)
    yield ReadContext(
        read_context.bad_rows, read_context.input_names, read_context.column_mapping, read_context.null_values
    )


@dataclass(frozen=True)
class SharedMetadata:
    """Corpus-wide values that must be identical on all workers."""

    item_ids: pa.Array
    user_ids: pa.Array
    is_ordered: bool
    has_purchases: bool
    time_cdf: tuple[np.ndarray, np.ndarray]  # times, and the fraction of all sentences up to each


class ShardWorker:
    """A Ray actor that holds one shard. Every call carries enough to rebuild its state, so Ray may restart it."""

    def __init__(self, input_refs: list[Any], thread_count: int) -> None:
        self._tables, self._read_context, self._settings, self._parents = ray.get(input_refs)[0]
        self._thread_count = thread_count
        self._events: EventDataset | None = None
        self._shard: Shard | None = None
        self._replica: ModelReplica | None = None

    def _read_events(self, **setting_overrides: Any) -> EventDataset | None:
        settings = self._settings.model_copy(update=setting_overrides)
        rows = collect_rows(filter(len, map(ray.get, self._tables)), self._read_context.null_values, settings)
        if not rows.row_count:
            return None
        events = build_events(
            rows, replace(self._read_context, bad_rows=BadRowHandler(settings.skip_bad_rows)), settings, self._parents
        )
        # Break ties between equal times, which would otherwise all fall on one side of a holdout split.
        events.sentences.times[:] += np.linspace(0, 0.01, len(events.sentences))
        return events

    def summarise_shard(self) -> tuple[EventDataset, np.ndarray, int] | None:
        """Return the shard's `EventDataset` without sentences, quantiles of its times, and its purchase count.

        Returns None if the shard has no rows.
        """
        if not (events := self._read_events()):
            return None
        self._events, sentences = events, events.sentences
        times = np.quantile(sentences.times, np.linspace(0, 1, TIME_QUANTILE_COUNT)) if len(sentences) else np.empty(0)
        buyers = events.user_ids.take(np.unique(sentences.users[sentences.users >= 0]))
        return (
            replace(events, sentences=sentences.take(np.empty(0, int)), user_ids=buyers),
            times,
            sentences.count_purchases(),
        )

    def _get_shard(self, metadata: SharedMetadata) -> Shard:
        if self._shard is None:
            events, self._events = self._events, None
            if events is None or events.sentences.is_ordered != metadata.is_ordered:
                events = self._read_events(order="sequence" if metadata.is_ordered else "set")
            assert events
            sentences = events.sentences.remap_items(
                find_indices(events.items["item_id"], metadata.item_ids), len(metadata.item_ids)
            )
            if not metadata.has_purchases:
                sentences = sentences.drop_purchase_mask()
            users = np.append(find_indices(events.user_ids, metadata.user_ids), -1).astype(np.int32)[sentences.users]
            self._shard = Shard(
                replace(sentences, users=users), np.interp(sentences.times, *metadata.time_cdf), self._thread_count
            )
        return self._shard

    def call_on_shard(self, metadata: SharedMetadata, method: Callable[..., Any], *arguments: Any) -> Any:
        return method(self._get_shard(metadata), *arguments)

    def merge_shard_pairs(self, item_count: int, *shard_sums: PairTable) -> PairTable:
        return merge_shard_pairs(list(shard_sums), item_count, self._thread_count)

    def get_customer_sentences(
        self, metadata: SharedMetadata, period: TrainingPeriod, first: int, last: int
    ) -> Sentences:
        """Return the sentences of the customers in [first, last), with customer indices relative to `first`."""
        sentences = self._get_shard(metadata).get_view(period)[0]
        selected = sentences.take(np.flatnonzero((sentences.users >= first) & (sentences.users < last)))
        return replace(selected, users=selected.users - np.int32(first))

    def build_histories(self, period: TrainingPeriod, user_count: int, *parts: Sentences) -> CustomerHistories:
        sentences = Sentences.merge(list(parts)).select_purchases()
        return build_customer_histories(sentences, period.compute_ages(sentences.times), user_count, period.by_customer)

    def train_round(
        self, metadata: SharedMetadata, job: TrainingJob, round_index: int, updates: SparseRows, is_full_model: bool
    ) -> Any:
        """Apply `updates` and train one round; see `ModelReplica.train_round`.

        Returns None if this worker missed a round and `updates` is not the full model.
        """
        if is_full_model:
            self._replica = ModelReplica(
                self._get_shard(metadata).get_view(job.period)[0], job, updates, self._thread_count
            )
        elif self._replica and self._replica.next_round == round_index:
            self._replica.apply_updates(updates)
        else:
            return None
        return self._replica.train_round(round_index)
