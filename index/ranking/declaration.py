"""How a signal declares its features and the tables that it reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# A named tuple with one array for each key of `features.TABLES`, which includes every signal's `tables`.
# Items are numbered by popularity, best seller first. A ragged table is a flat array with an array of offsets.
RankerTables = Any

LOG_SCALE_FLOOR = 1e-3  # a log-scaled feature is log(1 + value / LOG_SCALE_FLOOR)
YEAR_SECONDS = 365 * 86400.0  # Ages are in years. An export without timestamps is assumed to span one year.


class TableSpec(NamedTuple):
    """The part behind an attribute of `RankerTables`. If a version lacks it, the attribute is an empty array."""

    stored_name: str  # part of the store's format, so it must never change
    dtype: type
    ndim: int = 1


class Feature(NamedTuple):
    name: str  # stored with the weights, so its meaning must never change
    reason: str  # the `signal` that `explain` reports; empty if it is equal for all candidates
    prior_weight: float = 0.0  # the linear weight for a shop with too few orders to fit one
    is_log_scaled: bool = False  # for values that span orders of magnitude; see LOG_SCALE_FLOOR
    preselection_weight: float = 0.0  # the weight of an accumulated feature in choosing the shortlist


@dataclass(frozen=True)
class Signal:
    """A source of candidates and features. It is skipped if a version lacks one of its `tables`.

    Its three optional steps are compiled with `@inline`, or with `@subroutine` if they allocate arrays:

    `prefetch_tables(tables, query)` prefetches what `gather_candidates` reads, to overlap all signals' cache misses.

    `gather_candidates(tables, query, accumulator, first_column)` inserts at most `capacity` items, plus
    `capacity_per_item` for each item of the cart. It adds to their `accumulated_features`, which are the accumulator's
    columns from `first_column` on.

    `compute_features(tables, query, candidates, features)` sets `features[f, n]`, a float32 that is initially zero, for
    its feature f and candidate n.
    """

    tables: Mapping[str, TableSpec] = field(default_factory=dict)  # keyed by attribute of `RankerTables`
    accumulated_features: tuple[Feature, ...] = ()
    prefetch_tables: Callable[..., None] | None = None
    gather_candidates: Callable[..., None] | None = None
    capacity: int = 0
    capacity_per_item: int = 0
    features: tuple[Feature, ...] = ()
    compute_features: Callable[..., None] | None = None
