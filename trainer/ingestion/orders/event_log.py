"""The event log's inputs to training: the erased customers and, with --with-events, additional rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.events.analytics import training_events
from item2vec.events.core.keys import IdHasher, to_unsigned
from item2vec.events.core.rows import SECOND, EventKind
from item2vec.events.log import EventLog
from item2vec.index.core.errors import InputError
from item2vec.index.core.timeline import get_time_error
from item2vec.index.kernels.strings import find_indices
from item2vec.index.store.customers import encode_hashed_id, hash_customer_column, hash_customer_ids, iter_strings
from item2vec.trainer.core.settings import TrainSettings
from item2vec.trainer.core.timeline import Timeline
from item2vec.trainer.ingestion.orders.cleaning import SCIENTIFIC_NOTATION_PATTERN, find_purchase_rows
from item2vec.trainer.ingestion.orders.rows import EncodedRows
from item2vec.trainer.ingestion.parsing.categorical import CategoricalColumn

EMPTY_STRING_ARRAY = pa.array([], pa.string())


@dataclass(frozen=True)
class ErasedCustomerFilter:
    """Maps customer ids to a mask of the erased ones. It must be picklable, since it is sent to Ray workers."""

    keys: np.ndarray  # the hashed ids of the erased customers
    secret: bytes

    @classmethod
    def from_event_log(cls, log: EventLog, settings: TrainSettings) -> "ErasedCustomerFilter | None":
        """Build the filter, or return None if no customer was erased.

        Raises `InputError` if some ids were hashed with another secret, since their history would be served again.
        """
        fingerprint_by_key = log.read_erased_keys()
        if not fingerprint_by_key:
            return None
        secret = log.store.get_user_secret(settings.user_secret)
        fingerprint = int(hash_customer_ids([""], secret)[0])
        mismatch_count = sum(other != fingerprint for other in fingerprint_by_key.values())
        if mismatch_count and not settings.force:
            raise InputError(
                f"{mismatch_count:,} customers were erased under another secret, so they cannot be found in the "
                "orders. Restore that ITEM2VEC_USER_SECRET or the store's user-secret, or remove them from the export "
                "and give --force."
            )
        return cls(np.array(list(fingerprint_by_key), np.uint64), secret)

    def __call__(self, user_ids: pa.Array) -> np.ndarray:
        return np.isin(hash_customer_column(user_ids, self.secret), self.keys)


class EventLogRows:
    """A `RowSupplement` that appends the log's purchases and browsing events to the export's rows. Call it once."""

    def __init__(self, log: EventLog, settings: TrainSettings) -> None:
        self._settings = settings
        self._training_events = training_events.read_training_events(log, settings.with_keyless_events)
        self._item_ids = pa.array(self._training_events.item_ids, pa.string())
        self._hasher: IdHasher = log.get_hasher(create=False)
        self.report: dict[str, int] = {}

    def __call__(self, rows: EncodedRows) -> EncodedRows:
        purchases = self._drop_invalid_ids(self._training_events.purchases)
        browsing = self._drop_invalid_ids(self._training_events.browsing)
        user_ids = rows.columns["user"].values if "user" in rows.columns else EMPTY_STRING_ARRAY
        customer_keys = np.fromiter(map(self._hasher.hash_customer, iter_strings(user_ids)), np.int64)
        new_purchases = purchases[~self._find_exported_purchases(purchases, rows, customer_keys)]
        del self._training_events
        self.report = {
            "purchases": len(new_purchases),
            "also_in_export": len(purchases) - len(new_purchases),
            "browsing": len(browsing),
        }
        if not len(new_purchases) and not len(browsing):
            if not rows.row_count:
                raise InputError(
                    "The event log has nothing to learn from. Give an export too, or check --store and --events-db. "
                    "Events that were sent without a key need --with-keyless-events."
                )
            return rows
        is_ordered = _is_sequential(rows) if rows.row_count else not len(new_purchases)
        events = np.concatenate(
            [_align_group_times(new_purchases), browsing if is_ordered else _align_group_times(browsing)]
        )
        events = events[np.argsort(events["time"], kind="stable")]
        return _append_rows(rows, self._build_columns(events, rows, customer_keys), events["time"] / SECOND)

    def _drop_invalid_ids(self, events: np.ndarray) -> np.ndarray:
        """Drop item ids that `check_ids` rejects, which would otherwise fail every training until the event expires."""
        is_invalid = np.asarray(pc.match_substring_regex(self._item_ids, SCIENTIFIC_NOTATION_PATTERN), np.bool_)
        return events[~is_invalid[events["item"]]]

    def _find_exported_purchases(
        self, purchases: np.ndarray, rows: EncodedRows, customer_keys: np.ndarray
    ) -> np.ndarray:
        """Return a mask of the logged `purchases` that the export has too.

        Orders are matched by id. If no id is shared, an order matches if all its lines do by customer, item and time.
        """
        if len(purchases) and "session" in rows.columns:
            order_keys = np.fromiter(
                map(self._hasher.hash_order, iter_strings(rows.columns["session"].values)), np.int64
            )
            if (is_exported := np.isin(purchases["group"], order_keys)).any():
                return is_exported
        if not len(purchases) or not len(customer_keys):
            return np.zeros(len(purchases), np.bool_)
        time_shift, tolerance = get_time_error(
            Timeline.from_timestamps(rows.timestamps, np.ones(rows.row_count, np.bool_)).hourly_counts
        )
        exported = pd.DataFrame(
            {
                "customer": rows.columns["user"].map_to_rows(customer_keys, np.int64(0)),
                "item": rows.columns["item"].map_to_rows(
                    find_indices(rows.columns["item"].values, self._item_ids), np.int32(-1)
                ),
                "time": 0.0 if rows.timestamps is None else rows.timestamps + time_shift,
            }
        )
        if (purchase_mask := find_purchase_rows(rows, self._settings)) is not None:
            exported = exported[purchase_mask]
        exported = exported[exported.customer.isin(purchases["customer"]) & (exported.customer != 0)].dropna()
        logged = pd.DataFrame(purchases).assign(time=0.0 if rows.timestamps is None else purchases["time"] / SECOND)
        matches = pd.merge_asof(
            logged,
            exported.sort_values("time").assign(is_match=True),
            on="time",
            by=["customer", "item"],
            tolerance=tolerance,
            direction="nearest",
        )
        return np.asarray(matches.is_match.notna().groupby(matches.group).transform("all"))

    def _build_columns(
        self, events: np.ndarray, rows: EncodedRows, customer_keys: np.ndarray
    ) -> dict[str, CategoricalColumn]:
        """Encode the logged `events` as columns by role, to be appended to `rows`."""
        columns = {"item": CategoricalColumn(events["item"], self._item_ids)}
        user_keys = events["customer"]
        if "session" in rows.columns or not rows.row_count:
            groups, codes = np.unique(events["group"], return_inverse=True)
            columns["session"] = CategoricalColumn(  # the NUL prefix keeps these ids distinct from the export's
                codes, pa.array([f"\0{group}" for group in groups.tolist()], pa.string())
            )
        else:  # the rows are grouped by customer, so each anonymous order or visit becomes a customer
            user_keys = np.where(user_keys == 0, events["group"], user_keys)
        if user_keys.any():
            columns["user"] = _build_user_column(user_keys, rows, customer_keys)
        if "event" in rows.columns or (events["kind"] != EventKind.PURCHASE).any():
            kinds, codes = np.unique(events["kind"], return_inverse=True)
            columns["event"] = CategoricalColumn(
                codes, pa.array([EventKind(kind).name.lower() for kind in kinds.tolist()])
            )
        return columns


def load_event_log_inputs(
    exports: Any, settings: TrainSettings
) -> tuple[ErasedCustomerFilter | None, EventLogRows | None]:
    """Return the `erasure_filter` and `supplement` arguments of `read_events`. Raises `InputError`."""
    log, uses_events = EventLog.from_settings(settings), settings.with_events or settings.with_keyless_events
    if uses_events and settings.ray:
        raise InputError("--with-events does not work with --ray. Train on one machine, or from the exports alone.")
    if not uses_events and isinstance(exports, list | tuple) and not exports:
        raise InputError("There is nothing to train on. Give an order export, or --with-events.")
    try:
        return ErasedCustomerFilter.from_event_log(log, settings), EventLogRows(log, settings) if uses_events else None
    finally:
        log.close()


def _build_user_column(user_keys: np.ndarray, rows: EncodedRows, customer_keys: np.ndarray) -> CategoricalColumn:
    """Map `user_keys` (0 for none) to the export's customer ids, whose hashes are `customer_keys`, or to hashed ids."""
    distinct_keys = np.unique(user_keys[user_keys != 0])
    user_ids = pa.array([encode_hashed_id(to_unsigned(key)) for key in distinct_keys.tolist()], pa.string())
    if len(customer_keys):
        export_codes = pc.index_in(pa.array(distinct_keys), pa.array(customer_keys))
        user_ids = pc.coalesce(rows.columns["user"].values.take(export_codes), user_ids)
    return CategoricalColumn(np.where(user_keys == 0, -1, np.searchsorted(distinct_keys, user_keys)), user_ids)


def _is_sequential(rows: EncodedRows) -> bool:
    """Check whether most adjacent rows of the same session differ in time."""
    sessions = rows.columns.get("session")
    if sessions is None or rows.timestamps is None:
        return rows.timestamps is not None
    is_same_session = sessions.codes[1:] == sessions.codes[:-1]
    time_change_count = np.count_nonzero(is_same_session & (np.abs(np.diff(rows.timestamps)) > 0))
    return bool(2 * time_change_count > np.count_nonzero(is_same_session))


def _align_group_times(events: np.ndarray) -> np.ndarray:
    """Return a copy in which each event has the latest time of its group, so that the group is read as a set."""
    events = events.copy()
    events["time"] = pd.Series(events["time"]).groupby(events["group"]).transform("max")
    return events


def _append_rows(rows: EncodedRows, columns: dict[str, CategoricalColumn], seconds: np.ndarray) -> EncodedRows:
    """Append `columns` and their times to `rows` in place. A role that one side lacks is blank there."""

    def make_blank_column(row_count: int) -> CategoricalColumn:
        return CategoricalColumn(np.full(row_count, -1, np.int32), EMPTY_STRING_ARRAY)

    existing = dict(rows.columns)
    if "event" in columns and "event" not in existing and rows.row_count:
        existing["event"] = CategoricalColumn(np.zeros(rows.row_count, np.int32), pa.array(["purchase"]))
    rows.columns = {
        role: _concatenate_columns(
            existing.get(role) or make_blank_column(rows.row_count),
            columns.get(role) or make_blank_column(len(seconds)),
        )
        for role in existing.keys() | columns.keys()
    }
    if not rows.row_count:
        rows.timestamps = seconds
    elif rows.timestamps is not None:
        rows.timestamps = np.concatenate([rows.timestamps, seconds])
    rows.row_count += len(seconds)
    return rows


def _concatenate_columns(first: CategoricalColumn, second: CategoricalColumn) -> CategoricalColumn:
    values = pa.concat_arrays([first.values, second.values.filter(find_indices(second.values, first.values) < 0)])
    return CategoricalColumn(
        np.concatenate([first.codes, second.map_to_rows(find_indices(second.values, values), np.int32(-1))]), values
    )
