"""Operations on sentences that can run per shard. A single machine has one shard; a cluster has one per worker."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from item2vec.index.core.timeline import get_age_origin
from item2vec.index.ranking.declaration import YEAR_SECONDS
from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.core.settings import ModelSettings
from item2vec.trainer.embeddings.fitting import ModelWeights, SgdTrainer, TrainingSchedule, fit_embeddings
from item2vec.trainer.embeddings.loss_curve import LossTracker
from item2vec.trainer.evaluation.splits import HoldoutSplit, has_one_sentence_per_customer
from item2vec.trainer.ingestion.orders.reader import EventDataset
from item2vec.trainer.ranking import buyers, ease, sales, session_knn
from item2vec.trainer.ranking.histories import CustomerHistories, build_customer_histories
from item2vec.trainer.ranking.pairs import PairCounter, PairTable


@dataclass(frozen=True)
class TrainingPeriod(HoldoutSplit):
    """The training side of a holdout split, with an optional mapping from corpus indices to model rows."""

    has_timestamps: bool = False  # if False, the whole history is spread evenly over one year
    reference_time: float = YEAR_SECONDS  # the time, in seconds, at which the age is 0
    item_mapping: np.ndarray | None = None  # the model row of each corpus item, or -1
    item_count: int = 0

    def compute_ages(self, times: np.ndarray) -> np.ndarray:
        """Convert `times` in seconds to ages in years (float32)."""
        return (np.maximum(self.reference_time - times, 0) / YEAR_SECONDS).astype(np.float32)


class Shard:
    """A subset of the sentences. `time_quantiles` is each one's position in the whole history, from 0 to 1."""

    def __init__(self, sentences: Sentences, time_quantiles: np.ndarray, thread_count: int) -> None:
        self.sentences, self.time_quantiles, self.thread_count = sentences, time_quantiles, thread_count
        self._cached_view: tuple[tuple[float, float, int], Sentences, np.ndarray] | None = None
        self._pair_counter: PairCounter | None = None

    def _select_train(self, period: TrainingPeriod) -> Sentences:
        """Return the training sentences of `period`. Without timestamps, their times are spread over one year."""
        times = self.sentences.times if period.has_timestamps else self.time_quantiles * YEAR_SECONDS
        return period.select_train(replace(self.sentences, times=times), self.time_quantiles)

    def get_view(self, period: TrainingPeriod) -> tuple[Sentences, np.ndarray]:
        """Return the training sentences of `period` and their ages in years. The last result is cached."""
        key = (period.train_fraction, period.reference_time, period.item_count)
        if not self._cached_view or self._cached_view[0] != key:
            self.clear_cache()
            sentences = self._select_train(period)
            if period.item_mapping is not None:
                sentences = sentences.remap_items(period.item_mapping, period.item_count)
            self._cached_view = key, sentences, period.compute_ages(sentences.times)
        return self._cached_view[1:]

    def get_end_time(self, period: TrainingPeriod) -> float:
        """Return the time of the newest sentence in `period`, or -inf if there is none."""
        return float(self._select_train(period).times.max(initial=-np.inf))

    def clear_cache(self) -> None:
        """Release the cached view and its pair counter."""
        self._cached_view = self._pair_counter = None

    def count_sales(self, period: TrainingPeriod) -> np.ndarray:
        sentences, ages = self.get_view(period)
        purchases = sentences.select_purchases()
        return sales.count_sales(sentences, ages, purchases, period.compute_ages(purchases.times))

    def find_last_sale_times(self, period: TrainingPeriod) -> np.ndarray:
        return sales.find_last_sale_times(self.get_view(period)[0])

    def _get_pair_counter(self, period: TrainingPeriod) -> PairCounter:
        sentences, ages = self.get_view(period)
        if self._pair_counter is None:
            self._pair_counter = PairCounter(sentences, ages, self.thread_count)
        return self._pair_counter

    def get_max_partner_counts(self, period: TrainingPeriod) -> np.ndarray:
        return self._get_pair_counter(period).max_partner_counts

    def compute_pair_sums(self, period: TrainingPeriod, first: int, last: int) -> PairTable:
        return self._get_pair_counter(period).compute_sums(first, last)

    def find_sole_buyers(self, period: TrainingPeriod) -> np.ndarray:
        return buyers.find_sole_buyers(self.get_view(period)[0])

    def count_customer_sentences(self) -> int:
        return int(np.count_nonzero(self.sentences.users >= 0))

    def compute_gram_matrix(self, period: TrainingPeriod) -> np.ndarray:
        return ease.compute_gram_matrix(*self.get_view(period))

    def select_latest(self, period: TrainingPeriod, event_count: int) -> Sentences:
        return session_knn.select_latest(self.get_view(period)[0], event_count)

    def sample_held_out(self, split: HoldoutSplit, max_count: int) -> Sentences:
        """Return at most `max_count` evenly spaced held-out sentences, with their time quantiles as `times`."""
        held_out_indices = split.find_held_out_indices(self.sentences, self.time_quantiles)
        sampled = held_out_indices[
            np.linspace(0, len(held_out_indices), min(max_count, len(held_out_indices)), endpoint=False).astype(int)
        ]
        return replace(self.sentences.take(sampled), times=self.time_quantiles[sampled])


class Corpus:
    """The training data in a single process. The subclass `RayCorpus` distributes it over Ray workers."""

    def __init__(self, events: EventDataset, thread_count: int) -> None:
        self.items: pa.Table = events.items
        self.user_ids: pa.Array = events.user_ids
        self.report: dict[str, Any] = events.report
        self.timeline = events.timeline
        self.thread_count, self.shard_count = thread_count, 1
        sentence_count = len(events.sentences)
        self._shard = Shard(events.sentences, np.arange(1, sentence_count + 1) / sentence_count, thread_count)

    def map_shards(self, method: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        """Yield the result of `method(shard, *arguments)` for each shard."""
        yield method(self._shard, *arguments)

    def create_period(self, train_fraction: float) -> TrainingPeriod:
        """Create the period of the oldest `train_fraction` of the history, or of each customer's, without a mapping."""
        by_customer = has_one_sentence_per_customer(
            self.report["customers"], sum(self.map_shards(Shard.count_customer_sentences))
        )
        period = TrainingPeriod(train_fraction, by_customer, has_timestamps=len(self.timeline) > 0)
        end_time = max(self.map_shards(Shard.get_end_time, period))
        return replace(period, reference_time=get_age_origin(self.timeline.hourly_counts, end_time))

    def count_sales(self, period: TrainingPeriod) -> np.ndarray:
        """Sum `sales.count_sales` over the shards."""
        return sum(self.map_shards(Shard.count_sales, period), np.zeros(1))

    def sample_held_out(self, split: HoldoutSplit, max_count: int) -> Sentences:
        """Return at most `max_count` of the sentences that `split` holds out."""
        return Sentences.merge(list(self.map_shards(Shard.sample_held_out, split, max_count // self.shard_count)))

    def count_pairs(self, period: TrainingPeriod) -> PairTable:
        """Return the top co-occurring items (partners) of each item."""
        return PairCounter(*self._shard.get_view(period), self.thread_count).count_top_pairs()

    def build_histories(self, period: TrainingPeriod) -> CustomerHistories:
        """Build the purchase history of every customer."""
        purchases = self._shard.get_view(period)[0].select_purchases()
        return build_customer_histories(
            purchases, period.compute_ages(purchases.times), len(self.user_ids), period.by_customer
        )

    def train_embeddings(
        self,
        period: TrainingPeriod,
        weights: ModelWeights,
        item_counts: np.ndarray,
        settings: ModelSettings,
        schedule: TrainingSchedule,
        report_progress: Callable[[float, float | None], None],
    ) -> LossTracker:
        """Train `weights` in place."""
        return fit_embeddings(
            SgdTrainer(weights, self._shard.get_view(period)[0], item_counts, settings, self.thread_count),
            schedule,
            report_progress,
        )
