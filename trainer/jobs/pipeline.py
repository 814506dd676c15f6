"""The training pipeline: fit the ranker on held-out orders, then refresh the vectors and tables on all orders."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from item2vec.index.catalogue.product_table import ProductTable
from item2vec.index.catalogue.text.terms import ProductTerms
from item2vec.index.core.errors import InputError
from item2vec.index.kernels.strings import combine_chunks
from item2vec.index.ranking.network import serialize_network
from item2vec.index.ranking.ranker import Ranker
from item2vec.index.ranking.signals import vectors
from item2vec.index.store.contents import Catalogue, Version
from item2vec.index.store.manifest import DataSummary, LossHistory, QualityMetrics, TrainingParameters
from item2vec.trainer.core.progress import Progress
from item2vec.trainer.core.settings import ModelSettings
from item2vec.trainer.corpus.ranking_tables import build_ranking_tables
from item2vec.trainer.corpus.shards import Corpus, Shard, TrainingPeriod
from item2vec.trainer.embeddings.fitting import ModelWeights, TrainingSchedule, initialize_weights
from item2vec.trainer.embeddings.warm_start import WarmStart
from item2vec.trainer.evaluation.quality_check import evaluate_quality
from item2vec.trainer.evaluation.splits import HeldOutSet
from item2vec.trainer.jobs.versions import create_version
from item2vec.trainer.knn.neighbours import ALL_NEIGHBOURS, NeighbourScope, compute_unit_vectors
from item2vec.trainer.ranking.attributes import build_attribute_tables, select_item_terms
from item2vec.trainer.ranking.buyers import compute_single_buyer_mask
from item2vec.trainer.ranking.fitting import fit_network
from item2vec.trainer.ranking.page_weights import add_page_weights
from item2vec.trainer.ranking.sales import OCCURRENCES, PAIRED_OCCURRENCES, compute_popularity, sort_by_popularity
from item2vec.trainer.ranking.training_cases import generate_training_cases

TARGET_HELD_OUT_ORDERS = 4000
MIN_HELD_OUT_FRACTION, MAX_HELD_OUT_FRACTION = 0.1, 0.25  # of the history; these bounds override the target
MAX_HELD_OUT_ORDERS = 30_000
MIN_HELD_OUT_ORDERS = 50  # with fewer multi-item orders, the ranker keeps its prior weights
VALIDATION_STRIDE = 5  # every 5th held-out order is withheld from the ranker too, to measure its quality
# Fractions of the full number of epochs, for runs that start from trained vectors.
REFRESH_EPOCH_SHARE, WARM_FIT_EPOCH_SHARE, WARM_REFRESH_EPOCH_SHARE = 1 / 3, 1 / 5, 1 / 8
WARM_LEARNING_RATE_FACTOR = 0.5


class StageNames(NamedTuple):
    vectors: str
    indexing: str
    counting: str


INITIAL_STAGES = StageNames("Training vectors", "Indexing", "Counting")
REFRESH_STAGES = StageNames("Refreshing vectors", "Indexing again", "Counting again")


class ItemVocabulary(NamedTuple):
    """The items of a period, most popular first."""

    period: TrainingPeriod
    corpus_indices: np.ndarray  # each item's index in the corpus
    items: pa.Table
    sales: np.ndarray  # see `ranking.sales.count_sales`


class Trainer:
    """Trains a version from a corpus. The ranker also uses product content from `catalogue` and the export's titles."""

    def __init__(
        self, corpus: Corpus, settings: ModelSettings, progress: Progress, catalogue: Catalogue | None = None
    ) -> None:
        self.corpus, self.settings, self.progress, self.catalogue = corpus, settings, progress, catalogue
        self.schedule = TrainingSchedule.from_settings(settings, corpus.report["events"])
        self.rng = np.random.default_rng(settings.seed)
        self._terms: ProductTerms | None = None

    def run(self, live_version: Version | None = None, excluded_features: Sequence[str] = ()) -> Version:
        """Train a version, warm-started from `live_version` if given, with a ranker that ignores `excluded_features`.

        Raises `InputError` if no order has two items.
        """
        full_vocabulary = self.build_vocabulary(1.0)
        if full_vocabulary is None:
            raise InputError(
                "No order has two items, so there is nothing to learn. Check the order column (--session-column) and "
                "--min-count, or group each customer's purchases with --sentences user."
            )
        early_vocabulary = None if self.settings.vectors_only else self.build_vocabulary(self._choose_train_fraction())
        held_out = self.build_held_out(early_vocabulary.period) if early_vocabulary else None
        if early_vocabulary and held_out and np.count_nonzero(held_out.evaluable_mask) >= MIN_HELD_OUT_ORDERS:
            version = self._train_with_ranker(
                full_vocabulary, early_vocabulary, held_out, live_version, excluded_features
            )
        else:
            warm_start = WarmStart.from_final_weights(live_version.parts) if live_version else None
            version = self.train_version(
                full_vocabulary,
                *self.initialize_training(full_vocabulary, warm_start, WARM_FIT_EPOCH_SHARE + WARM_REFRESH_EPOCH_SHARE),
                INITIAL_STAGES,
            )
        if version.manifest.ranker:
            add_page_weights(version)
        return version

    def _train_with_ranker(
        self,
        full_vocabulary: ItemVocabulary,
        early_vocabulary: ItemVocabulary,
        held_out: HeldOutSet,
        live_version: Version | None,
        excluded_features: Sequence[str],
    ) -> Version:
        # The live version's final vectors were trained on the held-out orders, so this stage uses its early ones.
        warm_start = WarmStart.from_early_weights(live_version.parts) if live_version else None
        early_version = self.train_version(
            early_vocabulary,
            *self.initialize_training(early_vocabulary, warm_start, WARM_FIT_EPOCH_SHARE),
            INITIAL_STAGES,
            # Only the ranker reads this version's neighbours, and only those of held-out items.
            NeighbourScope(vectors.CANDIDATE_COUNT, held_out.sentences.items),
        )
        with self.progress.track_stage("Fitting the ranker"):
            network, quality = self.fit_ranker(early_version, held_out, excluded_features)
        loss_history, warm_start = early_version.manifest.training, WarmStart.from_final_weights(early_version.parts)
        del early_version  # frees its tables, which are as large as those built next

        if live_version:
            weights, schedule = self.initialize_training(
                full_vocabulary, WarmStart.from_final_weights(live_version.parts), WARM_REFRESH_EPOCH_SHARE
            )
        else:
            weights, schedule = self.initialize_training(full_vocabulary, warm_start, REFRESH_EPOCH_SHARE)
        warm_start = warm_start.to_float16()
        version = self.train_version(full_vocabulary, weights, schedule, REFRESH_STAGES)
        warm_start.store_as_early_weights(version.parts)
        version.parts.tables.update(serialize_network(network))
        version.manifest.ranker, version.manifest.training, version.manifest.quality = "fitted", loss_history, quality
        return version

    def _choose_train_fraction(self) -> float:
        order_count = self.corpus.report["orders"]
        held_out_fraction = float(
            np.clip(TARGET_HELD_OUT_ORDERS / order_count, MIN_HELD_OUT_FRACTION, MAX_HELD_OUT_FRACTION)
        )
        # Only `MAX_HELD_OUT_ORDERS` are sampled, so a large shop holds out at most ten times as many.
        return 1 - min(held_out_fraction, float(10 * MAX_HELD_OUT_ORDERS / order_count))

    def build_vocabulary(self, train_fraction: float) -> ItemVocabulary | None:
        """Build the vocabulary of `train_fraction` of the history. Return None if it has no pair of retained items."""
        period = self.corpus.create_period(train_fraction)
        sales = self.corpus.count_sales(period)
        corpus_indices = sort_by_popularity(sales)
        corpus_indices = corpus_indices[sales[corpus_indices, OCCURRENCES] >= self.settings.min_count]
        if np.count_nonzero(sales[corpus_indices, PAIRED_OCCURRENCES]) < 2:
            return None
        item_mapping = np.full(len(sales), -1, np.int32)
        item_mapping[corpus_indices] = np.arange(len(corpus_indices))
        return ItemVocabulary(
            replace(period, item_mapping=item_mapping, item_count=len(corpus_indices)),
            corpus_indices,
            self.corpus.items.take(corpus_indices),
            sales[corpus_indices],
        )

    def build_held_out(self, period: TrainingPeriod) -> HeldOutSet:
        assert period.item_mapping is not None
        return period.build_held_out(self.corpus.sample_held_out(period, MAX_HELD_OUT_ORDERS)).remap_items(
            period.item_mapping, period.item_count
        )

    def initialize_training(
        self, vocabulary: ItemVocabulary, warm_start: WarmStart | None, epoch_share: float
    ) -> tuple[ModelWeights, TrainingSchedule]:
        """Return the initial weights and schedule. With a `warm_start`, only `epoch_share` of the epochs are run."""
        weights = initialize_weights(len(vocabulary.items), self.settings)
        if warm_start is None:
            return weights, self.schedule
        warm_start.copy_into(weights, combine_chunks(vocabulary.items["item_id"]), self.settings)
        return weights, TrainingSchedule(
            max(1, round(self.schedule.epochs * epoch_share)), self.schedule.learning_rate * WARM_LEARNING_RATE_FACTOR
        )

    def train_version(
        self,
        vocabulary: ItemVocabulary,
        weights: ModelWeights,
        schedule: TrainingSchedule,
        stages: StageNames,
        neighbour_scope: NeighbourScope = ALL_NEIGHBOURS,
    ) -> Version:
        """Train the vectors, and build the index and the tables for `vocabulary`. The ranker has its prior weights."""
        period, occurrences = vocabulary.period, vocabulary.sales[:, OCCURRENCES].copy()
        with self.progress.track_stage(stages.vectors):
            loss_tracker = self.corpus.train_embeddings(
                period, weights, occurrences, self.settings, schedule, self.progress.advance
            )
        with self.progress.track_stage(stages.indexing):
            version = self._build_indexed_version(vocabulary, weights, neighbour_scope)
        version.manifest.training = LossHistory(
            epochs=schedule.epochs, untrained_loss=round(loss_tracker.untrained_loss, 4), loss=loss_tracker.points
        )
        version.parts.occurrence_counts = occurrences.astype(np.float32)
        version.parts.single_buyer_mask = compute_single_buyer_mask(
            self.corpus.map_shards(Shard.find_sole_buyers, period)
        )
        version.parts.timeline = self.corpus.timeline.hourly_counts
        if period.has_timestamps:
            version.parts.last_sale_times = np.max(
                list(self.corpus.map_shards(Shard.find_last_sale_times, period)), axis=0
            )
        if not self.settings.vectors_only:
            with self.progress.track_stage(stages.counting):
                self.add_ranking_tables(version, vocabulary)
        return version

    def _build_indexed_version(
        self, vocabulary: ItemVocabulary, weights: ModelWeights, neighbour_scope: NeighbourScope
    ) -> Version:
        period, _, items, sales = vocabulary
        context = None if self.settings.loss == "hierarchical" else weights["context"]
        unit_vectors = compute_unit_vectors(weights["centre"], context, sales[:, PAIRED_OCCURRENCES] > 0)
        parameter_values = self.settings.model_dump(include=set(TrainingParameters.model_fields))
        parameters = TrainingParameters(
            **parameter_values | {"epochs": self.schedule.epochs, "learning_rate": self.schedule.learning_rate}
        )
        data_summary = DataSummary(
            **self.corpus.report, trained_items=period.item_count, by_customer=period.by_customer
        )
        if period.has_timestamps and period.train_fraction < 1:
            data_summary.newest_event = period.reference_time
        return create_version(
            items,
            weights,
            unit_vectors,
            compute_popularity(sales),
            parameters,
            data_summary,
            self.corpus.thread_count,
            neighbour_scope,
        )

    def add_ranking_tables(self, version: Version, vocabulary: ItemVocabulary) -> None:
        tables = version.parts.tables
        tables.update(build_ranking_tables(self.corpus, vocabulary.period, vocabulary.sales))
        if self._terms is None:
            products = ProductTable.from_catalogue(self.corpus.items, self.catalogue).products
            self._terms = ProductTerms.from_products(products.slice(0, len(self.corpus.items)))
        terms = select_item_terms(self._terms, vocabulary.corpus_indices)
        tables.update(build_attribute_tables(terms, tables, version.parts.single_buyer_mask, self.corpus.thread_count))
        version.manifest.ranker = "fixed"

    def fit_ranker(
        self, early_version: Version, held_out: HeldOutSet, excluded_features: Sequence[str]
    ) -> tuple[np.ndarray, QualityMetrics]:
        """Return the fitted network, and its quality on orders that neither it nor the tables were trained on."""
        ranker, validation_mask = Ranker(early_version), np.arange(len(held_out)) % VALIDATION_STRIDE == 0
        cases = generate_training_cases(
            held_out.take(np.flatnonzero(~validation_mask)), ranker, self.corpus.report["events"], self.rng
        )
        network = fit_network(ranker, cases, self.rng, self.corpus.thread_count, excluded_features)
        early_version.parts.tables.update(serialize_network(network))
        return network, QualityMetrics.model_validate(
            evaluate_quality(early_version, held_out.take(np.flatnonzero(validation_mask)))
        )
