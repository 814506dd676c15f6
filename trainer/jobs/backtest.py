"""Backtesting: methods are trained on the older events and tested on the held-out ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from item2vec.index.core.errors import InputError
from item2vec.index.kernels.threads import count_usable_cores
from item2vec.index.ranking.query import MAX_PREFIX_LENGTH
from item2vec.index.serving.queries import QueryService
from item2vec.index.store.contents import Catalogue, Version
from item2vec.index.store.customers import add_customer_parts
from item2vec.index.store.parts import PartDict
from item2vec.trainer.core.progress import Progress
from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.core.settings import EvaluateSettings, ModelSettings
from item2vec.trainer.corpus.shards import Corpus
from item2vec.trainer.evaluation.baselines import Baselines
from item2vec.trainer.evaluation.cases import EvaluationCase, generate_cart_cases, generate_customer_cases
from item2vec.trainer.evaluation.metrics import Predictor, summarise_metrics
from item2vec.trainer.evaluation.served_lists import EvaluationClient
from item2vec.trainer.evaluation.splits import HoldoutSplit, has_one_sentence_per_customer
from item2vec.trainer.ingestion.catalogue import get_parent_mapping, read_catalogue_option
from item2vec.trainer.ingestion.orders.reader import EventDataset, read_events
from item2vec.trainer.jobs.pipeline import Trainer
from item2vec.trainer.jobs.similarity_update import attach_similarity_model, link_catalogue

CART_TASK_SIZES = {"one item": 1, "cart of up to 10": 10}
VISIT_TASK_SIZES = {"last item": 1, "visit so far": MAX_PREFIX_LENGTH}
NEXT_ORDER_TASK = "customer's next order"


def _replace_sentences(events: EventDataset, train_sentences: Sentences) -> EventDataset:
    """Return `events` with only `train_sentences`, and a report that describes them."""
    customer_count = len(np.unique(train_sentences.users[train_sentences.users >= 0]))
    report = events.report | {
        "events": len(train_sentences.items),
        "orders": len(train_sentences),
        "customers": customer_count,
    }
    if report["newest_event"] is not None and len(train_sentences):
        report["newest_event"] = float(train_sentences.times[-1])
    return replace(events, sentences=train_sentences, report=report)


class Backtest:
    """Methods are trained on `train_sentences` and `catalogue` only, and tested on `tasks`, built from `held_out`."""

    def __init__(self, events: EventDataset, settings: EvaluateSettings, catalogue: Catalogue | None = None) -> None:
        sentences = events.sentences
        users = sentences.users[sentences.users >= 0]
        split = HoldoutSplit(1 - settings.holdout, has_one_sentence_per_customer(len(np.unique(users)), len(users)))
        time_quantiles = (np.arange(len(sentences)) + 0.5) / len(sentences)
        self.train_sentences = split.select_train(sentences, time_quantiles)
        self.held_out = split.build_held_out(sentences.take(split.find_held_out_indices(sentences, time_quantiles)))
        self.events, self.catalogue, self.k = _replace_sentences(events, self.train_sentences), catalogue, settings.k
        self.item_ids: list[str] = events.items["item_id"].to_pylist()
        self.baselines = Baselines(self.train_sentences, self.k)
        self.tasks = self._build_tasks(settings.cases, np.random.default_rng(settings.seed))
        if not self.tasks:
            raise InputError(
                f"None of the latest {len(self.held_out):,} orders has two items. "
                "Provide more orders, or raise --holdout."
            )

    @classmethod
    def from_source(cls, source: Any, settings: EvaluateSettings, progress: Progress) -> "Backtest":
        with progress.track_stage("Reading"):
            catalogue = read_catalogue_option(settings)
            events = read_events(source, settings, get_parent_mapping(catalogue))
        return cls(events, settings, catalogue)

    def _build_tasks(self, max_cases: int, rng: np.random.Generator) -> dict[str, list[EvaluationCase]]:
        tasks = {}
        for name, cart_size in (VISIT_TASK_SIZES if self.train_sentences.is_ordered else CART_TASK_SIZES).items():
            tasks[name] = [
                case._replace(user=-1) for case in generate_cart_cases(self.held_out, (cart_size,), max_cases, 4, rng)
            ]
        known_user_mask = np.bincount(self.train_sentences.users + 1, minlength=len(self.events.user_ids) + 1)[1:] > 0
        tasks[NEXT_ORDER_TASK] = list(generate_customer_cases(self.held_out, known_user_mask, max_cases, rng))
        return {name: cases for name, cases in tasks.items() if cases}

    def train(self, settings: ModelSettings, progress: Progress, excluded_features: Sequence[str] = ()) -> Version:
        """Train a version on `train_sentences`, with a ranker that ignores `excluded_features`."""
        corpus = Corpus(self.events, settings.threads or count_usable_cores())
        version = Trainer(corpus, settings, progress, self.catalogue).run(excluded_features=excluded_features)
        attach_similarity_model(version, self.catalogue, None, corpus.thread_count)
        add_customer_parts(version.parts, self.events.user_ids, b"")
        return version

    def create_client(self, version: Version) -> EvaluationClient:
        """Create a client that serves `version` with the catalogue, as the service would."""
        linked_catalogue = link_catalogue(self.catalogue, version, count_usable_cores()) if self.catalogue else None
        return EvaluationClient(
            QueryService.from_version(version, linked_catalogue), self.item_ids, self.events.user_ids
        )

    def make_served_predictor(self, version: Version) -> Predictor:
        """Make a predictor that returns the `/recommend` lists of `version`."""
        return self.create_client(version).make_recommend_predictor(self.k, repeats=self.train_sentences.is_ordered)

    def make_vector_predictor(self, version: Version) -> Predictor:
        """Make a predictor that ranks by the cosine of the trained vectors, without the ranker or product content."""
        manifest = version.manifest.model_copy(update={"ranker": None})
        queries = QueryService.from_version(Version(manifest, replace(version.parts, tables=PartDict())), None)
        return EvaluationClient(queries, self.item_ids, self.events.user_ids).make_recommend_predictor(
            self.k, repeats=self.train_sentences.is_ordered
        )

    def get_baseline_predictors(self, task: str) -> dict[str, Predictor]:
        return self.baselines.customer_predictors if task == NEXT_ORDER_TASK else self.baselines.cart_predictors

    def compute_metrics(self, task: str, predictor: Predictor) -> dict[str, Any]:
        return summarise_metrics(self.tasks[task], predictor, self.k, int(np.count_nonzero(self.baselines.item_counts)))
