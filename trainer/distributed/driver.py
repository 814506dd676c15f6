"""The Ray driver: a `Corpus` whose shards are actors. The driver holds the model, but never the events."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import ray

from item2vec.index.core.errors import InputError, Item2VecError
from item2vec.index.kernels.strings import combine_chunks, find_indices
from item2vec.index.kernels.threads import count_usable_cores
from item2vec.trainer.core.progress import Progress
from item2vec.trainer.core.settings import ModelSettings, TrainSettings
from item2vec.trainer.core.timeline import Timeline
from item2vec.trainer.corpus.shards import Corpus, Shard, TrainingPeriod
from item2vec.trainer.distributed import rounds
from item2vec.trainer.distributed.placement import compute_cores_per_worker
from item2vec.trainer.distributed.worker import ShardWorker, SharedMetadata, partition_source
from item2vec.trainer.embeddings.fitting import ModelWeights, TrainingSchedule
from item2vec.trainer.embeddings.loss_curve import LossTracker
from item2vec.trainer.ingestion.formats.sources import expand_sources
from item2vec.trainer.ingestion.orders.event_log import ErasedCustomerFilter
from item2vec.trainer.ingestion.orders.reader import EventDataset, describe_input, make_empty_input_error
from item2vec.trainer.ingestion.orders.rows import ReadContext
from item2vec.trainer.ingestion.parsing.tables import BadRowHandler
from item2vec.trainer.ranking.histories import CustomerHistories
from item2vec.trainer.ranking.pairs import PairTable, concatenate_pairs, partition_items

MAX_RESTARTS = 10


class RayCorpus(Corpus):
    def __init__(
        self,
        source: Any,
        settings: TrainSettings,
        parents: pa.Table | None,
        erasure_filter: ErasedCustomerFilter | None,
    ) -> None:
        node_cores = [
            node["Resources"]["CPU"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")
        ]
        worker_count = settings.ray_workers or max(len(node_cores), 1)
        thread_count = settings.threads or max(1, int(sum(node_cores) // worker_count))
        self.thread_count = count_usable_cores()
        sources = expand_sources(source)
        if any(location == "-" for location in sources if isinstance(location, str)):
            raise InputError("Ray workers cannot read standard input. Pass files that are accessible from every node.")
        sources = [
            str(Path(location).absolute()) if isinstance(location, str) and "://" not in location else location
            for location in sources
        ]
        # If a node fails, Ray reruns its read tasks on the cores that the workers have not reserved.
        reader = ray.remote(partition_source).options(num_cpus=min(1, compute_cores_per_worker(node_cores, 1)))
        streams = [reader.remote(location, index, worker_count, settings) for index, location in enumerate(sources)]
        read_context, tables = ReadContext(BadRowHandler(settings.skip_bad_rows), erasure_filter=erasure_filter), []
        for *partitions, source_context in map(list, streams):
            read_context.merge(ray.get(source_context))
            tables += partitions

        actor_class = ray.remote(ShardWorker).options(
            num_cpus=compute_cores_per_worker(node_cores, worker_count),
            max_restarts=MAX_RESTARTS,
            max_task_retries=MAX_RESTARTS,
            scheduling_strategy="SPREAD",
        )
        # Ray does not retain constructor arguments for an actor restart, so the driver keeps references to them.
        self._inputs = [
            ray.put((tables[index::worker_count], read_context, settings, parents)) for index in range(worker_count)
        ]
        actors = [actor_class.remote([inputs], thread_count) for inputs in self._inputs]
        summaries = ray.get([worker.summarise_shard.remote() for worker in actors])
        if not any(summaries):
            raise make_empty_input_error()
        self.workers = [
            worker for worker, summary in zip(actors, summaries, strict=True) if summary and len(summary[1])
        ]
        self.shard_count = len(self.workers)
        self._merge_shard_summaries([summary for summary in summaries if summary], read_context)

    def _merge_shard_summaries(
        self, summaries: list[tuple[EventDataset, np.ndarray, int]], read_context: ReadContext
    ) -> None:
        """Combine the results of `ShardWorker.summarise_shard`, and broadcast the resulting `SharedMetadata`."""
        items = pa.concat_tables([events.items for events, _, _ in summaries], promote_options="default")
        reports = [events.report for events, _, _ in summaries]
        item_ids = pc.unique(items["item_id"]).sort()
        self.items = items.take(find_indices(item_ids, items["item_id"]))
        self.user_ids = pc.unique(pa.concat_arrays([events.user_ids for events, _, _ in summaries]))
        self.timeline = Timeline.merge([events.timeline for events, _, _ in summaries])
        totals: dict[str, Any] = {
            name: sum(report[name] for report in reports) for name in ("rows", "events", "orders")
        }
        totals["rows"] += read_context.bad_rows.skipped_count
        # The unary plus removes `malformed` if its count is 0.
        totals["dropped"] = dict(
            sum(
                (Counter(report["dropped"]) for report in reports),
                +Counter(malformed=read_context.bad_rows.skipped_count),
            )
        )
        for name in ("not_products", "event_weights"):
            totals[name] = {key: value for report in reports for key, value in report[name].items()}
        is_ordered = 2 * sum(report["events"] for report in reports if report["order"] == "sequence") > totals["events"]
        totals["order"] = "sequence" if is_ordered else "set"
        totals["newest_event"] = max(filter(None, (report["newest_event"] for report in reports)), default=None)
        self.report = describe_input(read_context, totals, len(item_ids), len(self.user_ids)) | {
            "cluster": {"workers": self.shard_count}
        }

        times = np.concatenate([time_sample for _, time_sample, _ in summaries])
        order_counts = np.concatenate(
            [np.full(len(time_sample), events.report["orders"]) for events, time_sample, _ in summaries]
        )
        sample_weights = order_counts[times.argsort()]
        has_purchases = any(purchase_count for _, _, purchase_count in summaries)
        self._shared_metadata = ray.put(
            SharedMetadata(
                combine_chunks(item_ids),
                self.user_ids,
                is_ordered,
                has_purchases,
                (np.sort(times), sample_weights.cumsum() / sample_weights.sum()),
            )
        )

    def map_shards(self, method: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        futures = [worker.call_on_shard.remote(self._shared_metadata, method, *arguments) for worker in self.workers]
        while futures:
            yield ray.get(futures.pop(0))

    def count_pairs(self, period: TrainingPeriod) -> PairTable:
        """Merge the shards' untruncated pair sums. Each worker merges one block of items at a time, to bound memory."""
        max_partner_counts = sum(
            self.map_shards(Shard.get_max_partner_counts, period), np.zeros(period.item_count, np.int64)
        )
        blocks, top_pairs = partition_items(max_partner_counts), []
        for start in range(0, len(blocks), self.shard_count):
            block_sums = [
                [
                    worker.call_on_shard.remote(self._shared_metadata, Shard.compute_pair_sums, period, *block)
                    for worker in self.workers
                ]
                for block in blocks[start : start + self.shard_count]
            ]
            top_pairs += ray.get(
                [
                    worker.merge_shard_pairs.remote(period.item_count, *shard_sums)
                    for worker, shard_sums in zip(self.workers, block_sums, strict=False)
                ]
            )
        list(self.map_shards(Shard.clear_cache))
        return concatenate_pairs(top_pairs)

    def build_histories(self, period: TrainingPeriod) -> CustomerHistories:
        """Build the histories by customer range. A customer's orders may be in any shard, so workers exchange them."""
        ranges = list(pairwise(np.linspace(0, len(self.user_ids), self.shard_count + 1).astype(int).tolist()))
        partitions = [
            [
                worker.get_customer_sentences.remote(self._shared_metadata, period, *user_range)
                for worker in self.workers
            ]
            for user_range in ranges
        ]
        futures = [
            worker.build_histories.remote(period, last - first, *parts)
            for worker, (first, last), parts in zip(self.workers, ranges, partitions, strict=True)
        ]
        return CustomerHistories.concatenate(ray.get(futures))

    def train_embeddings(
        self,
        period: TrainingPeriod,
        weights: ModelWeights,
        item_counts: np.ndarray,
        settings: ModelSettings,
        schedule: TrainingSchedule,
        report_progress: Callable[[float, float | None], None],
    ) -> LossTracker:
        job = rounds.TrainingJob(period, item_counts, settings, schedule)
        job_ref, round_count = ray.put(job), schedule.epochs * rounds.ROUNDS_PER_EPOCH
        merger = rounds.DeltaMerger(weights, job, self.shard_count)
        loss_tracker, loss_totals = LossTracker(), np.zeros(3)
        updates, statistics = rounds.to_sparse_rows(weights), Counter[str]()
        for round_index in range(round_count):
            updates_ref = ray.put(updates)
            results = ray.get(
                [
                    worker.train_round.remote(
                        self._shared_metadata, job_ref, round_index, updates_ref, round_index == 0
                    )
                    for worker in self.workers
                ]
            )
            for index, worker in enumerate(self.workers):
                if results[index] is None:  # the worker was restarted, so it needs the full weights
                    results[index] = ray.get(
                        worker.train_round.remote(
                            self._shared_metadata, job_ref, round_index, rounds.to_sparse_rows(weights), True
                        )
                    )
                    statistics["restarts"] += 1
            start, update_bytes = time.process_time(), rounds.count_bytes(updates)
            updates = merger.merge([deltas for deltas, _, _ in results], round_index)
            statistics.update(
                {
                    "rounds": 1,
                    "merge_seconds": time.process_time() - start,
                    "compute_seconds": sum(seconds for _, _, seconds in results),
                    "bytes_from_workers": sum(rounds.count_bytes(deltas) for deltas, _, _ in results),
                    "bytes_to_workers": update_bytes * self.shard_count,
                }
            )
            loss_totals = loss_totals + sum(round_loss for _, round_loss, _ in results)
            loss_tracker.record((round_index + 1) / round_count, loss_totals)
            report_progress((round_index + 1) / round_count, loss_tracker.latest_loss)
        loss_tracker.check_convergence(weights)
        self.report["cluster"].update(
            statistics + Counter({name: self.report["cluster"].get(name, 0) for name in statistics})
        )
        return loss_tracker


@contextmanager
def open_ray_corpus(
    source: Any,
    settings: TrainSettings,
    parents: pa.Table | None,
    progress: Progress,
    erasure_filter: ErasedCustomerFilter | None = None,
) -> Iterator[RayCorpus]:
    """Connect to `settings.ray`, unless Ray is already initialised, and read `source` on the cluster."""
    owns_connection = not ray.is_initialized()
    try:
        if owns_connection:
            local_options = (
                {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if settings.ray == "local" else {}
            )
            ray.init(settings.ray, logging_level=logging.ERROR, log_to_driver=False, **local_options)
        with progress.track_stage("Reading"):
            corpus = RayCorpus(source, settings, parents, erasure_filter)
        try:
            yield corpus
        finally:
            for worker in corpus.workers:  # releases the cores if the caller stays connected
                ray.kill(worker)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None)
        if isinstance(cause, Item2VecError):
            raise cause from None
        raise Item2VecError(f"Ray failed: {str(error).strip().splitlines()[-1]}. See the cluster's logs.") from error
    except ConnectionError as error:
        raise InputError(f"Cannot reach Ray at {settings.ray}: {error} Check --ray.") from None
    finally:
        if owns_connection:
            ray.shutdown()
