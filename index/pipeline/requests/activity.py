"""A shopper's activity since the version was trained, as read from the event log."""

from collections.abc import Sequence
from typing import NamedTuple

from item2vec.index.retrieval.trending import TrendRanking


class RealtimeActivity(NamedTuple):
    visit_item_ids: Sequence[str] = ()  # the items of the current visit, oldest first
    purchases: Sequence[tuple[str, float]] = ()  # (item id, Unix time) of the customer's purchases, oldest first
    is_erased: bool = False  # if true, the customer's history in the version must be ignored
    trend: TrendRanking | None = None  # the version's trend, updated with all purchases since training


NO_ACTIVITY = RealtimeActivity()
