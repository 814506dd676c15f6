"""A synthetic shop with a long tail. Each product's type is planted both in the orders and in its title."""

import numpy as np
import pandas as pd

from item2vec.index.store.manifest import DataSummary, TrainingParameters
from item2vec.trainer.jobs.versions import create_version
from item2vec.trainer.knn.neighbours import normalize_rows
from tests.support.shops import get_item_ids

PRODUCT_TYPES = ["mug", "lamp", "towel", "trowel", "pencil", "candle", "blanket", "whisk", "soap", "clock"]
COLOURS = [f"{shade}{colour}" for shade in ("pale", "dark", "") for colour in ("red", "blue", "green", "pink", "grey")]
PRODUCTS_PER_TYPE, COMMON_PER_TYPE, SOLD_PER_TYPE = 30, 12, 26  # the last four of a type never sell
START_DATE = pd.Timestamp("2026-01-01")


def make_catalogue():
    """Return products with ids such as `3-7`, product 7 of type 3. A title's colours are rare but uninformative."""
    rng = np.random.default_rng(0)
    kinds, numbers = np.divmod(np.arange(len(PRODUCT_TYPES) * PRODUCTS_PER_TYPE), PRODUCTS_PER_TYPE)
    colours = rng.choice(COLOURS, (len(kinds), 2))
    return pd.DataFrame(
        {
            "sku": [f"{kind}-{number}" for kind, number in zip(kinds, numbers, strict=True)],
            "title": [
                f"{one} {other} {PRODUCT_TYPES[kind]}" for (one, other), kind in zip(colours, kinds, strict=True)
            ],
            "kind": kinds,
            "number": numbers,
        }
    )


def make_orders(count=2000):
    """Return a year of orders, each with three common products of one type. A rare product is in one or two."""
    rng = np.random.default_rng(0)
    kinds, members = np.arange(count) % len(PRODUCT_TYPES), rng.random((count, COMMON_PER_TYPE)).argsort(axis=1)[:, :3]
    lines = [(order, f"{kinds[order]}-{n}") for order in range(count) for n in members[order]]
    for kind in range(len(PRODUCT_TYPES)):  # rare products join random orders, so their vectors are noise
        lines += [
            (count - 1 - rng.integers(200), f"{kind}-{n}")
            for n in range(COMMON_PER_TYPE, SOLD_PER_TYPE)
            for _ in range(1 + n % 2)
        ]
    frame = pd.DataFrame(lines, columns=["order_id", "sku"]).drop_duplicates().sort_values("order_id")
    return frame.assign(order_date=START_DATE + pd.to_timedelta(frame.order_id * 365 * 86400 // count, "s"))


def make_product_ids(first, last):
    return [f"{kind}-{number}" for kind in range(len(PRODUCT_TYPES)) for number in range(first, last)]


COMMON_IDS, RARE_IDS, UNSOLD_IDS = (
    make_product_ids(0, COMMON_PER_TYPE),
    make_product_ids(COMMON_PER_TYPE, SOLD_PER_TYPE),
    make_product_ids(SOLD_PER_TYPE, PRODUCTS_PER_TYPE),
)


def measure_type_purity(recommender, items):
    """Return the share of each item's ten neighbours that have its type."""
    pairs = [(item, other) for item in items for other in get_item_ids(recommender.similar(item))]
    return np.mean([item.split("-")[0] == other.split("-")[0] for item, other in pairs])


def make_untrained_version(items, vectors):
    """Return a version with `vectors` in place of trained ones."""
    unit = normalize_rows(vectors.astype("f4"))
    parameters = TrainingParameters(model="skipgram", loss="negative", dim=16)
    data = DataSummary(inputs=[], items=len(items), events=0, orders=0, newest_event=None)
    return create_version(items, {"centre": unit}, unit, np.ones(len(items)), parameters, data, 1)
