"""Read order exports into sentences, with a report of what was read and dropped.

`read_events` runs the stages that the docstring of the `ingestion` package lists. The first three run once per input
table, in `ReadContext.iter_batches`. Cleaning runs once on all rows, in `build_events`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from item2vec.index.core.errors import InputError
from item2vec.trainer.core.memory import release_unused_memory
from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.core.timeline import Timeline
from item2vec.trainer.ingestion.formats.sources import expand_sources
from item2vec.trainer.ingestion.orders.cleaning import RowCleaner, find_purchase_rows
from item2vec.trainer.ingestion.orders.grouping import RowDetails, group_into_sentences
from item2vec.trainer.ingestion.orders.rows import EncodedRows, ReadContext, collect_rows
from item2vec.trainer.ingestion.parsing.tables import BadRowHandler
from item2vec.trainer.ingestion.schema.column_mapping import ColumnMapping


@dataclass
class EventDataset:
    sentences: Sentences
    items: pa.Table  # sorted by item_id, with title and price if the export has them
    user_ids: pa.Array
    report: dict[str, Any]  # what was read and dropped; it holds no personal data
    timeline: Timeline


class RowSupplement(Protocol):
    """Appends rows from another source, the event log, to the rows of the exports."""

    report: dict[str, int]

    def __call__(self, rows: EncodedRows) -> EncodedRows: ...


def _resolve_is_ordered(settings: InputSettings) -> bool | None:
    """Return whether `settings` make the sentences sequences or sets, or None to infer that from the data."""
    if settings.order:
        return settings.order == "sequence"
    return True if settings.format == "lines" else None


def _build_count_report(cleaner: RowCleaner, sentences: Sentences) -> dict[str, Any]:
    rows, malformed_count = cleaner.rows, cleaner.read_context.bad_rows.skipped_count
    repeated_count = int(np.count_nonzero(cleaner.keep_mask)) - len(sentences.items)
    dropped_counts = {**cleaner.dropped_counts, "repeated in its order": repeated_count, "malformed": malformed_count}
    return {
        "rows": rows.row_count + malformed_count,
        "dropped": {reason: count for reason, count in dropped_counts.items() if count},
        "not_products": cleaner.non_product_labels,
        "event_weights": cleaner.event_weights,
        "events": len(sentences.items),
        "orders": len(sentences),
        "order": "sequence" if sentences.is_ordered else "set",
        "newest_event": float(sentences.times[-1]) if rows.timestamps is not None and len(sentences) else None,
    }


def build_events(
    rows: EncodedRows, context: ReadContext, settings: InputSettings, parents: pa.Table | None
) -> EventDataset:
    """Clean `rows` and group them into sentences. `parents` maps each variant's `item_id` to its `product`."""
    cleaner = RowCleaner(rows, context, settings)
    cleaner.drop_non_data_rows()
    cleaner.drop_cancelled()
    cleaner.drop_duplicate_transactions()
    cleaner.derive_unit_prices()
    purchase_mask = find_purchase_rows(rows, settings)
    weights = cleaner.compute_event_weights()
    cleaner.drop_returns(weights)
    cleaner.clean_timestamps()
    users, user_ids = cleaner.resolve_customers()
    items, product_table = cleaner.resolve_products(parents)
    details = RowDetails(rows.timestamps, cleaner.parse_positions(), rows.row_indices, users, weights, purchase_mask)
    groups, gap_seconds = cleaner.assign_groups()
    sentences = group_into_sentences(
        groups, items, len(product_table), details, gap_seconds, _resolve_is_ordered(settings)
    )
    return EventDataset(
        sentences,
        product_table,
        user_ids,
        _build_count_report(cleaner, sentences),
        Timeline.from_timestamps(rows.timestamps, cleaner.keep_mask),
    )


def describe_input(
    context: ReadContext, count_report: dict[str, Any], item_count: int, customer_count: int
) -> dict[str, Any]:
    """Return `count_report` extended with the inputs and their schema. Raises `InputError` if it has no events."""
    if not count_report["events"]:
        reasons = "; ".join(f"{count:,}: {reason}" for reason, count in count_report["dropped"].items())
        raise InputError(
            f"No events are left of {count_report['rows']:,} rows ({reasons}). Check the export and the options."
        )
    mapping = context.column_mapping or ColumnMapping()  # there is none if only the event log was read
    return {
        "inputs": [name.rpartition("/")[2] for name in context.input_names[:100]],
        "system": mapping.system,
        "columns": mapping.to_report(),
        "unused_columns": mapping.format_unused_columns(),
        **count_report,
        "items": item_count,
        "customers": customer_count,
    }


def make_empty_input_error() -> InputError:
    return InputError("The input is empty: it has no rows. Check the export.")


def read_events(
    source: Any,
    settings: InputSettings,
    parents: pa.Table | None = None,
    on_progress: Callable[[int], None] = lambda row_count: None,
    erasure_filter: Callable[[pa.Array], np.ndarray] | None = None,
    supplement: RowSupplement | None = None,
) -> EventDataset:
    """Read `source` (files, directories, URLs or a DataFrame) into sentences. Raises `InputError`.

    `parents` maps variants to products. `on_progress` receives the number of rows read so far. `erasure_filter` maps
    customer ids to a mask of those to drop. `supplement` appends rows before cleaning.
    """
    # Stages 1 to 3, for each input: detect the dialect, read the table, infer the schema.
    context = ReadContext(BadRowHandler(settings.skip_bad_rows), erasure_filter=erasure_filter)
    rows = collect_rows(
        context.iter_batches(expand_sources(source), settings, on_progress), context.null_values, settings
    )
    if supplement:
        rows = supplement(rows)
    if not rows.row_count:
        raise make_empty_input_error()

    # Stage 4: clean the rows, and group them into sentences.
    events = build_events(rows, context, settings, parents)
    if not events.sentences.count_purchases():
        events.sentences = events.sentences.drop_purchase_mask()
    del rows
    release_unused_memory()

    if supplement:
        events.report["event_log"] = supplement.report
    item_count = int(np.count_nonzero(events.sentences.count_items()))
    customer_count = int(np.count_nonzero(np.bincount(events.sentences.users + 1)[1:]))
    events.report = describe_input(context, events.report, item_count, customer_count)
    return events
