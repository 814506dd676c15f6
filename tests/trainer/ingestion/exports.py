"""Helpers that build small exports, and read them back as lists of item ids."""

import io

from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.ingestion.orders.reader import read_events


def read_export(source, **settings):
    """Read `source`, and check that every row is either an event or counted as dropped."""
    events = read_events(source, InputSettings.load(**settings))
    assert events.report["rows"] == events.report["events"] + sum(events.report["dropped"].values())
    return events


def read_sentences(source, **settings):
    events = read_export(source, **settings)
    item_ids = events.items["item_id"].to_pylist()
    return [[item_ids[item] for item in events.sentences[i]] for i in range(len(events.sentences))]


def read_baskets(source, **settings):
    """Return the sentences sorted, each with its items sorted."""
    return sorted(map(sorted, read_sentences(source, **settings)))


def make_list_export(*cells, column="items"):
    """Return a CSV export with one order per row, and `cells` quoted in `column`."""
    escaped_cells = [cell.replace('"', '""') for cell in cells]
    return join_lines(f"order_id,{column}", *(f'{i},"{cell}"' for i, cell in enumerate(escaped_cells)))


def join_lines(*rows):
    return "\n".join(rows) + "\n"


def make_workbook(frame, **options):
    frame.to_excel(buffer := io.BytesIO(), index=False, **options)
    return buffer.getvalue()
