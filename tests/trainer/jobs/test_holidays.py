"""The quality gate on a sliding window: it must distinguish a shop holiday from a truncated export."""

import shutil

import numpy as np
import pandas as pd
import pytest

from item2vec import QualityError, train
from tests.support.shops import make_clustered_orders

FAST_SETTINGS = {"since": "14d", "epochs": 5, "threads": 1}
CLOSING_DAY, REOPENING_DAY = 28, 39


@pytest.fixture(scope="module")
def orders():
    """Return 100 orders per day, with none from day 28 to day 38."""
    rows = make_clustered_orders(order_count=5000)
    rows["day"] = rows.order_id / 100
    rows["date"] = pd.Timestamp("2026-11-26") + pd.to_timedelta(rows.order_id * 864, unit="s")
    return rows[(rows.day < CLOSING_DAY) | (rows.day >= REOPENING_DAY)]


@pytest.fixture(scope="module")
def pre_holiday_store(orders, tmp_path_factory):
    store = tmp_path_factory.mktemp("pre_holiday")
    train(orders[orders.day < CLOSING_DAY].drop(columns="day"), store, **FAST_SETTINGS)
    return store


@pytest.fixture
def store(pre_holiday_store, tmp_path):
    return shutil.copytree(pre_holiday_store, tmp_path / "store")


def test_every_daily_version_after_a_holiday_is_published(orders, store):
    for day in range(REOPENING_DAY + 1, REOPENING_DAY + 5):
        assert train(orders[orders.day < day].drop(columns="day"), store, **FAST_SETTINGS)["status"] == "published"


def _add_outlier_date(rows):
    return rows.assign(date=rows.date.mask(rows.order_id == rows.order_id.max(), pd.Timestamp("2027-03-01")))


@pytest.mark.parametrize(
    "truncate",
    [
        pytest.param(
            lambda rows: rows[(rows.day < REOPENING_DAY + 1) & (rows.order_id % 2 == 0)], id="half, after a holiday"
        ),
        pytest.param(lambda rows: rows[(rows.day < CLOSING_DAY) & (rows.order_id % 2 == 0)], id="half"),
        pytest.param(lambda rows: rows[rows.day.between(14, 20)], id="the older half"),
        pytest.param(lambda rows: rows[rows.day.between(14, 16) | rows.day.between(26, 28)], id="a gap"),
        pytest.param(lambda rows: rows[rows.day.between(25, 28)], id="a few days"),
        pytest.param(lambda rows: _add_outlier_date(rows[rows.day.between(25, 28)]), id="a few days and an outlier"),
        pytest.param(lambda rows: rows[rows.day.between(REOPENING_DAY, REOPENING_DAY + 4)], id="no common days"),
        pytest.param(lambda rows: rows[rows.day.between(26, REOPENING_DAY + 1)].drop(columns="date"), id="no times"),
    ],
)
def test_truncated_export_is_rejected(orders, store, truncate):
    rows = truncate(orders).drop(columns="day")
    with pytest.raises(QualityError, match="export complete"):
        train(rows[rows.order_id >= 1400], store, **FAST_SETTINGS | {"since": None})


def test_wrong_order_column_is_not_mistaken_for_low_activity(orders, store):
    rows = orders[orders.day < CLOSING_DAY].drop(columns="day")
    line_numbers = np.arange(len(rows))
    with pytest.raises(QualityError, match="order column"):
        train(rows.assign(order_id=line_numbers - (line_numbers % 400 == 1)), store, **FAST_SETTINGS)


def test_returning_customers_do_not_reduce_the_event_counts_of_earlier_days(orders, tmp_path):
    rows = orders.assign(customer=orders.sku.str.split("-").str[0] + "/" + (orders.order_id % 30).astype(str))
    for day in (14, 21):
        export = rows[rows.day < day].drop(columns="day")
        assert train(export, tmp_path, sentences="user", **FAST_SETTINGS)["status"] == "published"


def test_online_retail_trains_through_christmas(data, tmp_path):
    rows = pd.read_csv(data / "online_retail.csv.gz", dtype=str, nrows=60_000)
    for cutoff_date in ("2010-12-24", "2011-01-05", "2011-01-06", "2011-01-07", "2011-01-08", "2011-01-10"):
        assert train(rows[rows.InvoiceDate < cutoff_date], tmp_path, **FAST_SETTINGS)["status"] == "published"
