"""Lists, clicks, orders and revenue, by day and placement. Results read only this table, so they stay cheap."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from item2vec.events.storage import bulk
from item2vec.events.storage.schema import totals

METRIC_COLUMNS = ("lists", "clicks", "orders", "revenue")
_upsert_totals = bulk.make_inserter(totals, ("day", "placement", *METRIC_COLUMNS), summed_columns=METRIC_COLUMNS)
_SELECT_TOTALS_SINCE = bulk.build_json_query(select(totals).where(totals.c.day >= bindparam("day")))


class DailyTotal(NamedTuple):
    day: int  # days since the Unix epoch, in UTC
    placement: str
    list_count: int = 0
    click_count: int = 0
    order_count: int = 0
    revenue: float = 0


def add_totals(connection: Connection, changes: list[DailyTotal]) -> None:
    """Add `changes`, which may be negative, to the stored totals."""
    sums: defaultdict[tuple[int, str], list[float]] = defaultdict(lambda: [0] * len(METRIC_COLUMNS))
    for change in changes:
        metrics = sums[change.day, change.placement]
        for index, value in enumerate(change[2:]):
            metrics[index] += value
    _upsert_totals(connection, [(*key, *metrics) for key, metrics in sums.items() if any(metrics)])


def read_totals_since(connection: Connection, day: int) -> list[DailyTotal]:
    return list(map(DailyTotal._make, bulk.fetch_rows(connection, _SELECT_TOTALS_SINCE, day=day)))
