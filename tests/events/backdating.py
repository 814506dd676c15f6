"""Experiments that began in the past, written directly to an event log."""

from sqlalchemy import update

from item2vec.events import storage
from item2vec.events.core.rows import EventKind, EventRow
from item2vec.events.experiments.design import Design
from item2vec.events.storage.schema import experiments

NAME = "trial"


def start_experiment_at(log, start_time, **design_fields):
    with log.database.begin_write() as connection:
        storage.experiments.start_experiment(connection, Design(name=NAME, arms={"a": {}, "b": {}}, **design_fields))
        connection.execute(update(experiments).values(started=start_time))


def stop_experiment_at(log, stop_time):
    with log.database.begin_write() as connection:
        connection.execute(update(experiments).values(stopped=stop_time))


def enrol_visitors(log, arm, enrolment_times):
    """`enrolment_times` maps each shopper key to the time of their first list."""
    with log.database.begin_write() as connection:
        storage.experiments.insert_exposures(
            connection, [(NAME, key, arm, time) for key, time in enrolment_times.items()]
        )


def add_purchases(log, purchases):
    """Each purchase is `(shopper key, time, value)`, and is an order of its own."""
    rows = [
        EventRow(EventKind.PURCHASE, time, key, item="x", product="x", order=hash((key, time)), value=value)
        for key, time, value in purchases
    ]
    with log.database.begin_write() as connection:
        storage.journal.append_rows(connection, rows)


def write_experiment_with_open_windows(log, closed_enrolment_time, open_enrolment_time):
    """Each arm has 100 closed windows, of which 10 have a purchase, and 100 open ones: `b` has 90 buyers, `a` none."""
    start_experiment_at(log, closed_enrolment_time)
    for arm, first_key, open_buyer_count in (("a", 1000, 0), ("b", 2000, 90)):
        closed_keys, open_keys = range(first_key, first_key + 100), range(first_key + 100, first_key + 200)
        enrol_visitors(log, arm, dict.fromkeys(closed_keys, closed_enrolment_time))
        enrol_visitors(log, arm, dict.fromkeys(open_keys, open_enrolment_time))
        add_purchases(log, [(key, closed_enrolment_time, 20) for key in closed_keys[:10]])
        add_purchases(log, [(key, open_enrolment_time, 20) for key in open_keys[:open_buyer_count]])
