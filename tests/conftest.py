import os
import shutil
from pathlib import Path

import pyarrow.csv
import pytest
from hypothesis import HealthCheck, settings

import item2vec
from item2vec.trainer.core.synthetic_shop import generate_synthetic_shop

pytest_plugins = ["tests.support.relay", "tests.support.servers"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

DATA_DIRECTORY = os.environ.get("ITEM2VEC_DATA")
for name in [name for name in os.environ if name.startswith(("ITEM2VEC_", "AWS_")) and name != "ITEM2VEC_DATA"]:
    del os.environ[name]


def pytest_make_parametrize_id(val):
    """Keep bytes out of test names: archives contain timestamps, and xdist workers must collect equal names."""
    return "bytes" if isinstance(val, bytes) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Turn a skipped test into a failure if CI is set."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"No test may be skipped in CI. {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def data():
    if not DATA_DIRECTORY:
        pytest.skip("ITEM2VEC_DATA is not set to the directory of public data sets")
    return Path(DATA_DIRECTORY)


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A directory with the synthetic shop's orders.csv and catalog.csv."""
    directory = tmp_path_factory.mktemp("shop")
    for table, name in zip(generate_synthetic_shop(), ("orders.csv", "catalog.csv"), strict=True):
        pyarrow.csv.write_csv(table, directory / name)
    return directory


@pytest.fixture(scope="session")
def trained(shop, tmp_path_factory):
    """A store trained on the synthetic shop. It is shared, so tests must not modify it."""
    store = tmp_path_factory.mktemp("trained") / "store"
    item2vec.train(shop / "orders.csv", store, catalog=shop / "catalog.csv", threads=1)
    return store


@pytest.fixture
def store(trained, tmp_path):
    """A modifiable copy of `trained`, which is bound to no event log."""
    return shutil.copytree(trained, tmp_path / "störe", ignore=shutil.ignore_patterns("event-log.json"))
