"""Exposes the service's metrics in the Prometheus format."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import accumulate
from time import time
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from item2vec.app.core.request_metrics import LATENCY_BUCKET_SECONDS
from item2vec.app.core.service import RecommendationService
from item2vec.index.core.errors import StoreError
from item2vec.index.pipeline.requests.kinds import LIST_KINDS

LIST_COUNTER_HELP = {
    "lists": "Lists requested.",
    "fallbacks": "Lists that fell back to best sellers because the query had no known id.",
    "query_ids": "Item ids in queries.",
    "unknown_ids": "Item ids in queries that are unknown to the model.",
}
WEBHOOK_ROUTE = "/webhooks/shopify"


def _make_labelled_metric(
    metric_class: Any, name: str, help_text: str, labels: list[str], values: dict[Any, float]
) -> Metric:
    metric = metric_class(f"item2vec_{name}", help_text, labels=labels)
    for label_values, value in values.items():
        metric.add_metric([str(label_value) for label_value in label_values], value)
    return metric


def _count_rejected_deliveries(counts_by_status: Counter[Any]) -> int:
    return sum(
        count for (route, status), count in counts_by_status.items() if route == WEBHOOK_ROUTE and status // 100 != 2
    )


def _make_gauge(name: str, help_text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"item2vec_{name}", help_text, value)


class PrometheusCollector:
    def __init__(self, service: RecommendationService) -> None:
        self.service = service

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_request_metrics(self.service.request_metrics.aggregate_counts())
        recommender = self.service.recommender
        yield _make_gauge("ready", "1 if a model is being served.", bool(recommender))
        yield _make_gauge(
            "reload_failing", "1 while the store's live version cannot be served.", bool(self.service.reload_errors)
        )
        yield _make_gauge(
            "event_log_failing", "1 while the event log cannot be used.", bool(self.service.tracker.error)
        )
        if not recommender:
            return
        version = recommender.snapshot.model.version
        yield _make_labelled_metric(
            GaugeMetricFamily, "model_info", "The version being served.", ["version"], {(version.name,): 1}
        )
        yield _make_gauge(
            "model_age_seconds",
            "Seconds since the served version was trained.",
            time() - datetime.fromisoformat(version.manifest.created).timestamp(),
        )
        if newest_event_time := version.manifest.data.newest_event:
            yield _make_gauge(
                "newest_event_age_seconds",
                "Seconds since the newest event in the training data.",
                time() - newest_event_time,
            )
        with suppress(StoreError):
            last_training = recommender.store.read_last_training()
            outcomes = {
                (name,): float(name == last_training.outcome) for name in ("published", "held", "refused", "failed")
            }
            yield _make_labelled_metric(
                GaugeMetricFamily,
                "last_training_outcome",
                "1 for the outcome of the last training run.",
                ["outcome"],
                outcomes,
            )
            yield _make_gauge(
                "last_training_timestamp_seconds",
                "Unix time at which the last training run ended.",
                last_training.finished,
            )

    def _collect_request_metrics(self, totals: Counter[Any]) -> Iterator[Metric]:
        counts_by_status, counts_by_bucket = Counter[Any](), Counter[Any]()
        for (name, *labels), count in totals.items():
            if name == "requests":
                counts_by_status[labels[0], labels[1]] += count
                counts_by_bucket[labels[0], labels[2]] += count
        yield _make_labelled_metric(
            CounterMetricFamily, "requests", "Requests answered.", ["route", "status"], dict(counts_by_status)
        )
        # A separate counter that starts at 0: PromQL's `increase` misses the first sample of a new `requests` series,
        # and would therefore miss the first rejected delivery.
        yield CounterMetricFamily(
            "item2vec_webhook_refusals",
            "Webhook deliveries not answered with 2xx.",
            _count_rejected_deliveries(counts_by_status),
        )
        latency = HistogramMetricFamily("item2vec_request_duration_seconds", "Request latency.", labels=["route"])
        for route in sorted({route for route, _ in counts_by_status}):
            cumulative_counts = accumulate(
                counts_by_bucket[route, bucket] for bucket in range(len(LATENCY_BUCKET_SECONDS) + 1)
            )
            latency.add_metric(
                [route],
                list(zip([*map(str, LATENCY_BUCKET_SECONDS), "+Inf"], cumulative_counts, strict=True)),
                totals["seconds", route],
            )
        yield latency
        for name, help_text in LIST_COUNTER_HELP.items():
            yield _make_labelled_metric(
                CounterMetricFamily, name, help_text, ["kind"], {(kind,): totals[name, kind] for kind in LIST_KINDS}
            )
        yield CounterMetricFamily("item2vec_events", "Events accepted.", totals["events",])
        yield CounterMetricFamily(
            "item2vec_reload_failures", "New errors in loading the store.", totals["reload_failures",]
        )
