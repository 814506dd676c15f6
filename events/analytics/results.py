"""Attributed results: lists, clicks, orders and revenue, by placement and by day."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta
from typing import Any

from pydantic import BaseModel, Field

from item2vec.events.core.rows import ALL_PLACEMENTS
from item2vec.index.core.parameters import RequestModel

ATTRIBUTION_NOTE = (
    "Attribution does not show causation: a shopper who clicked might have bought the product anyway. Run an "
    "experiment to learn what the lists add."
)


class ResultsPeriod(RequestModel):
    days: int = Field(30, ge=1, le=3660, description="The number of days, in UTC, ending today.")


class Figures(BaseModel):
    lists: int = Field(description="Lists served to a visitor or a customer.")
    clicks: int
    orders: int = Field(description="Orders with a line that is credited to the placement.")
    revenue: float = Field(description="The value of the credited lines, minus refunds.")


class Total(Figures):
    orders: int = Field(description="Distinct orders with a line that is credited to any placement.")


class Day(Total):
    day: date
    total: Total
    placements: dict[str, Figures]


class Results(BaseModel):
    days: int
    total: Total
    placements: dict[str, Figures]
    series: list[Day] = Field(description="Every day, oldest first.")
    note: str


def _sum_metrics(rows: Iterable[Sequence[float]]) -> dict[str, Any]:
    lists, clicks, orders, revenue = (sum(column) for column in zip((0, 0, 0, 0.0), *rows, strict=True))
    return {"lists": lists, "clicks": clicks, "orders": orders, "revenue": round(revenue, 4) if orders else 0.0}


def _summarize_period(rows_by_placement: Mapping[str, list[Any]]) -> dict[str, Any]:
    """Return a period's `total` and `placements`. An order may be in several placements, so it has its own count."""
    placements = {name: _sum_metrics(rows) for name, rows in sorted(rows_by_placement.items())}
    order_count = placements.pop(ALL_PLACEMENTS, {"orders": 0})["orders"]
    total = _sum_metrics(tuple(metrics.values()) for metrics in placements.values()) | {"orders": order_count}
    return {"total": total, "placements": placements}


def aggregate_results(totals: Iterable[tuple[Any, ...]], today: int, days: int) -> dict[str, Any]:
    """Build the fields of `Results` from `DailyTotal` rows, for the last `days` days.

    `today` is in days since the Unix epoch. Later rows, from a sender whose clock is ahead, are counted as today's.
    """
    by_placement = defaultdict(list)
    by_day: dict[int, defaultdict[str, list[Any]]] = {
        day: defaultdict(list) for day in range(today - days + 1, today + 1)
    }
    for day, placement, *metrics in sorted(totals):
        if any(metrics[:-1]):  # revenue alone is a rounding residue of withdrawn credit
            by_placement[placement].append(metrics)
            by_day[min(day, today)][placement].append(metrics)
    series = []
    for day, rows_by_placement in by_day.items():
        summary = _summarize_period(rows_by_placement)
        series.append({"day": (date(1970, 1, 1) + timedelta(day)).isoformat(), **summary["total"], **summary})
    return {"days": days, **_summarize_period(by_placement), "series": series, "note": ATTRIBUTION_NOTE}
