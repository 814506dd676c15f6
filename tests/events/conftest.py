import itertools
from contextlib import ExitStack

import psycopg
import pytest

from item2vec.events.core.settings import IntakeSettings
from tests.events.workers import ManualTracker

_schema_counter = itertools.count()


@pytest.fixture
def postgres_log(postgres):
    """The URL of an empty PostgreSQL schema."""
    schema = f"log_{next(_schema_counter)}"
    with psycopg.connect(postgres) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    return f"{postgres}?options=-csearch_path%3D{schema}"


@pytest.fixture(params=["sqlite", "postgresql"])
def events_db(request):
    return request.getfixturevalue("postgres_log") if request.param == "postgresql" else None


@pytest.fixture
def new_worker(store, events_db):
    """A factory of workers that share a store and a log."""
    with ExitStack() as stack:

        def create_worker(**settings):
            worker = ManualTracker(IntakeSettings(store=str(store), events_db=events_db, **settings))
            stack.callback(worker.close)
            return worker

        yield create_worker


@pytest.fixture
def worker(new_worker):
    return new_worker()
