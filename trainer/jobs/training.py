"""The `train` job: trains a version, runs the gates and publishes it."""

import importlib.util
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import pyarrow as pa

from item2vec.events.core.errors import EventLogError
from item2vec.events.log import EventLog
from item2vec.index.catalogue.product_table import ProductTable
from item2vec.index.core.errors import InputError, Item2VecError, QualityError
from item2vec.index.kernels.strings import find_indices
from item2vec.index.kernels.threads import count_usable_cores
from item2vec.index.retrieval.similarity.model import SimilarityModel
from item2vec.index.serving.warm_up import compile_ranker_in_background
from item2vec.index.store.contents import Catalogue, Version
from item2vec.index.store.customers import has_customers
from item2vec.index.store.state import TrainingOutcome
from item2vec.index.store.store import Store
from item2vec.trainer.core import memory
from item2vec.trainer.core.progress import Progress
from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.core.settings import TrainSettings
from item2vec.trainer.corpus.shards import Corpus, TrainingPeriod
from item2vec.trainer.corpus.trend import build_trend_parts
from item2vec.trainer.distributed.local_cluster import use_offline_environment
from item2vec.trainer.evaluation.splits import HoldoutSplit
from item2vec.trainer.ingestion.catalogue import get_parent_mapping
from item2vec.trainer.ingestion.orders.event_log import load_event_log_inputs
from item2vec.trainer.ingestion.orders.reader import read_events
from item2vec.trainer.jobs.catalogue_update import TrainingCatalogue
from item2vec.trainer.jobs.gates import quality_gate
from item2vec.trainer.jobs.pipeline import Trainer
from item2vec.trainer.jobs.similarity_update import attach_similarity_model
from item2vec.trainer.jobs.versions import publish_version
from item2vec.trainer.ranking.sales import OCCURRENCES, compute_popularity

GATE_ORDER_COUNT = 5000  # the quality gate evaluates the live version on at most this many orders,
GATE_SPLIT = HoldoutSplit(0.9)  # which are sampled from the newest tenth

# An error message may quote a cell of the export, such as a customer's address, which must not be stored.
_QUOTED_TEXT_PATTERN = re.compile(r"""(?<!\w)('(\\.|[^'])*'|"(\\.|[^"])*")""")


def _load_warm_start_version(store: Store, settings: TrainSettings) -> Version | None:
    live_version = store.load_served_version() if settings.warm_start else None
    # An imported word2vec file has only one of the two weight matrices.
    if live_version is None or live_version.manifest.settings.model == "imported":
        return None
    shape_settings = ["model", "loss", "dim", "window"] if settings.model == "nnlm" else ["model", "loss", "dim"]
    for name in shape_settings:
        if (live_value := getattr(live_version.manifest.settings, name)) != getattr(settings, name):
            raise InputError(
                f"--warm-start needs the live version's --{name}, which is {live_value}. "
                "Use that value, or omit --warm-start."
            )
    return live_version


@contextmanager
def _open_corpus(
    events: Any, settings: TrainSettings, parents: pa.Table | None, progress: Progress
) -> Iterator[Corpus]:
    erasure_filter, logged_rows = load_event_log_inputs(events, settings)
    if settings.ray:
        if not importlib.util.find_spec("ray"):
            raise InputError("--ray needs the `ray` extra: install item2vec[ray].")
        with use_offline_environment() if settings.ray == "local" else nullcontext():
            from item2vec.trainer.distributed.driver import open_ray_corpus

            with open_ray_corpus(events, settings, parents, progress, erasure_filter) as ray_corpus:
                yield ray_corpus
        return
    limit_bytes = memory.get_memory_limit(settings.memory_limit)

    def check_row_count(row_count: int) -> None:
        memory.require_memory(
            memory.BASE_MEMORY_BYTES + memory.READ_BYTES_PER_ROW * row_count,
            limit_bytes,
            f"Reading the first {row_count:,} rows",
        )

    with progress.track_stage("Reading"):
        threads = settings.threads or count_usable_cores()
        corpus = Corpus(read_events(events, settings, parents, check_row_count, erasure_filter, logged_rows), threads)
    event_count = corpus.report["events"]
    item_count = int(np.count_nonzero(corpus.count_sales(TrainingPeriod(1))[:, OCCURRENCES] >= settings.min_count))
    required_bytes = memory.estimate_training_memory(event_count, item_count, settings.dim, settings.vectors_only)
    memory.require_memory(required_bytes, limit_bytes, f"Training on {event_count:,} events and {item_count:,} items")
    yield corpus


def _build_examples(version: Version, catalogue: Catalogue | None) -> list[dict[str, Any]]:
    """Return the titles of three best sellers, each with its three most similar items."""
    product_table = ProductTable(version.parts.items, catalogue.parts if catalogue else None)
    stock_mask, neighbour_rows = (
        product_table.compute_stock_mask(),
        SimilarityModel.from_version(version).neighbour_rows,
    )

    def get_title(row: int) -> str:
        item = product_table.products.slice(row, 1).to_pylist()[0]
        return str(item.get("title") or item["item_id"])

    rows = np.flatnonzero(stock_mask[: len(neighbour_rows)] & (neighbour_rows[:, 0] >= 0))[:3]
    return [
        {
            "item": get_title(row),
            "similar": [
                get_title(neighbour) for neighbour in neighbour_rows[row] if neighbour >= 0 and stock_mask[neighbour]
            ][:3],
        }
        for row in rows
    ]


def _run_quality_gate(version: Version, store: Store, newest_orders: Sentences, items: pa.Table) -> None:
    """Raise `QualityError` if `version` is worse than the live one. Items of `newest_orders` index into `items`."""
    if live_version := store.load_served_version():
        live_item_ids = live_version.parts.items["item_id"]
        quality_gate.check_quality(
            version,
            live_version,
            newest_orders.remap_items(find_indices(items["item_id"], live_item_ids), len(live_item_ids)),
        )


def _bind_store(settings: TrainSettings, version: Version) -> None:
    """Record the user secret and the event log in the store, which a service cannot do if the store is read-only."""
    with closing(EventLog.from_settings(settings)) as log, suppress(EventLogError):
        if has_customers(version.parts):
            log.record_secret()
        log.record_log()


def _train_and_publish(events: Any, settings: TrainSettings, store: Store, progress: Progress) -> dict[str, Any]:
    store.read_state()  # fails before training if the state file is missing or corrupt
    training_catalogue = TrainingCatalogue(settings, store)
    warm_start_version = _load_warm_start_version(store, settings)
    with _open_corpus(events, settings, get_parent_mapping(training_catalogue.catalogue), progress) as corpus:
        if settings.catalog is not None or settings.drop_catalog:
            training_catalogue.validate(corpus.items, compute_popularity(corpus.count_sales(TrainingPeriod(1))))
        version = Trainer(corpus, settings, progress, training_catalogue.catalogue).run(warm_start_version)
        version.manifest.warm_start = warm_start_version.name if warm_start_version else None
        del warm_start_version  # a version that is still open cannot be pruned
        newest_orders = corpus.sample_held_out(GATE_SPLIT, GATE_ORDER_COUNT)
        # With --sentences user, a sentence has only the time of its last order, so trends cannot be counted.
        if settings.sentences == "session" and (trend := build_trend_parts(corpus, version.parts.items["item_id"])):
            version.parts.trend_counts, version.parts.trend_cutoff_time = trend["trend"], trend["trend_until"]
    with progress.track_stage("Checking"):
        if not settings.force:
            _run_quality_gate(version, store, newest_orders, corpus.items)
        training_catalogue.refresh()
        training_catalogue.validate(version.parts.items, version.parts.popularity)
    linked_catalogue = None
    # The items of a text corpus are words. They get no similarity model, and are compared by cosine only.
    is_text_corpus = settings.format == "lines" and version.manifest.data.order == "sequence"
    if training_catalogue.catalogue or not is_text_corpus:
        with progress.track_stage("Finding similar products"):
            linked_catalogue = attach_similarity_model(
                version,
                training_catalogue.catalogue,
                store.get_live_name(),
                corpus.thread_count,
                training_catalogue.read_change_log(),
            )
    with progress.track_stage("Publishing"):
        version.manifest.catalogue = linked_catalogue.manifest if linked_catalogue else None
        version.manifest.stages = dict(progress.stages)
        report = publish_version(
            store,
            version,
            corpus.user_ids,
            settings,
            linked_catalogue,
            relinked_catalogue_name=training_catalogue.relinked_name,
            drop_catalogue=training_catalogue.is_dropped,
        )
        _bind_store(settings, version)
    return report | {"stages": progress.stages, "examples": _build_examples(version, linked_catalogue)}


def train(events: Any = (), store: Any = None, *, progress: Progress | None = None, **settings: Any) -> dict[str, Any]:
    """Train on `events` (paths, directories, URLs or a DataFrame), publish a version and return its report.

    `settings` are the command's options, spelt with underscores. Raises `InputError` for invalid input, `QualityError`
    if the result is clearly worse than the live version, and `StoreError`. The served version is then unchanged.
    """
    train_settings = TrainSettings.load(store=store, **settings)
    model_store = Store(train_settings.store)
    outcome: TrainingOutcome = "failed"
    reason = None
    try:
        with closing(EventLog.from_settings(train_settings)) as log:
            log.verify_binding(latest_only=True)
        with nullcontext() if train_settings.vectors_only else compile_ranker_in_background():
            report = _train_and_publish(events, train_settings, model_store, progress or Progress())
        outcome = report["status"]
        return report
    except QualityError as error:
        outcome, reason = "refused", str(error)
        raise
    except Item2VecError as error:
        reason = _QUOTED_TEXT_PATTERN.sub("…", str(error))
        raise
    finally:
        model_store.record_training_outcome(outcome, reason)
