"""A store is bound to one user secret and one event log, and commands refuse any other."""

import shutil

import pytest

from item2vec import EventLog, InputError, Recommender, Store, create_app, train
from item2vec.events.binding import log as log_binding
from item2vec.events.binding import secret as secret_binding
from item2vec.index.core.errors import StoreError
from item2vec.index.store.backends.filesystem import FilesystemBackend
from tests.events.workers import make_event, sqlite_only
from tests.support.processes import run_cli
from tests.support.shops import make_clustered_orders, read_store_files

postgresql_only = pytest.mark.parametrize("events_db", ["postgresql"], indirect=True)
OPERATIONS = {
    "forget": lambda store, **settings: EventLog(store, **settings).forget("7"),
    "results": lambda store, **settings: EventLog(store, **settings).results(),
    "experiments": lambda store, **settings: EventLog(store, **settings).experiments(),
    "start": lambda store, **settings: EventLog(store, **settings).start_experiment("trial", {"a": {}, "b": {}}),
    "list": lambda store, **settings: EventLog(store, **settings).recommender().recommend(user_id="7"),
    "train": lambda store, **settings: train(make_clustered_orders(), store, force=True, **settings),
    "serve": create_app,
}


def assert_all_operations_fail(store, message, **settings):
    contents_before = read_store_files(store)
    for operation in OPERATIONS.values():
        with pytest.raises(InputError, match=message):
            operation(store, **settings)
    assert read_store_files(store) == contents_before


def count_erased(store, **settings):
    return EventLog(store, **settings).forget("7")["events"]


@pytest.mark.parametrize("has_record", [True, False], ids=["recorded", "written by a release"])
def test_another_secret_is_refused(store, has_record):
    if not has_record:
        (store / secret_binding.FILE).unlink()
    assert_all_operations_fail(store, "ITEM2VEC_USER_SECRET.*item2vec bind secret", user_secret="another")
    assert list(store.parent.iterdir()) == [store]


@pytest.mark.parametrize("has_record", [True, False], ids=["recorded", "written by a release"])
def test_a_missing_secret_is_refused_and_none_is_created(store, has_record):
    secret = Store(store).get_user_secret().decode()
    (store / "user-secret").unlink()
    if not has_record:
        (store / secret_binding.FILE).unlink()
    assert_all_operations_fail(store, "another secret")
    assert count_erased(store, user_secret=secret) == 0
    assert secret.encode() not in b"".join(read_store_files(store.parent).values())


def test_the_secret_can_be_changed(store, shop):
    EventLog(store, user_secret="new").bind_secret()
    train(shop / "orders.csv", store, user_secret="new", vectors_only=True, epochs=1, force=True)
    assert Recommender(store, user_secret="new").errors == []
    assert_all_operations_fail(store, "another secret")


@postgresql_only
def test_a_missing_events_db_is_refused_and_no_password_is_stored(worker, store, events_db):
    worker.post_events(make_event("purchase", "1001", user="7"))
    worker.close()
    assert_all_operations_fail(store, "bound to the event log postgresql://127.0.0.1.*--events-db")
    assert list(store.parent.iterdir()) == [store]
    assert b"hunter2" in events_db.encode()
    assert b"hunter2" not in b"".join(read_store_files(store).values())
    assert count_erased(store, events_db=events_db) == 1


@sqlite_only
@pytest.mark.parametrize("has_record", [True, False], ids=["recorded", "written by a release"])
def test_another_log_is_refused_and_not_created(worker, store, has_record):
    worker.post_events(make_event("purchase", "1001", user="7"))
    worker.close()
    if not has_record:
        for file in store.parent.rglob(log_binding.FILE):
            file.unlink()
    other_file = store.parent / "other.sqlite"
    assert_all_operations_fail(store, "Omit --events-db", events_db=f"sqlite:///{other_file}")
    assert not other_file.exists()


@sqlite_only
def test_the_commands_exit_with_the_cause_and_the_remedy(worker, store):
    worker.post_events(make_event("purchase", "1001", user="7"))
    other_log = ["--store", store, "--events-db", f"sqlite:///{store.parent}/other.sqlite"]
    for command in (["forget", "7"], ["serve", "--port", 0, "--workers", 2]):
        assert "item2vec bind log" in run_cli(*command, *other_log, expected_status=2, timeout=120).stderr
    assert "other.sqlite" in run_cli("bind", "log", *other_log).stdout
    assert count_erased(store, events_db=other_log[-1]) == 0


@sqlite_only
def test_a_store_and_its_log_can_be_copied_to_another_path(worker, store, tmp_path_factory):
    worker.post_events(make_event("purchase", "1001", user="7"))
    worker.close()
    directory = shutil.copytree(store.parent, tmp_path_factory.mktemp("mount") / "data")
    assert count_erased(directory / store.name) == 1
    assert count_erased(store, events_db=f"sqlite:///{worker.log.location.file}") == 1


@sqlite_only
def test_a_moved_log_stays_bound_after_the_store_is_restored(worker, store):
    worker.post_events(make_event("purchase", "1001", user="7"))
    worker.close()
    backup = shutil.copytree(store, store.parent / "backup")
    address = f"sqlite:///{shutil.copy(worker.log.location.file, store.parent / 'moved.sqlite')}"
    EventLog(store, events_db=address).bind_log()
    shutil.copytree(backup, store, dirs_exist_ok=True)
    with pytest.raises(InputError, match=r"moved\.sqlite"):
        count_erased(store)
    assert count_erased(store, events_db=address) == 1


@postgresql_only
def test_the_trainer_binds_the_log_for_a_service_with_a_read_only_store(worker, store, events_db, shop, monkeypatch):
    def raise_read_only_error(*_):
        raise StoreError("Read-only file system")

    with monkeypatch.context() as read_only:
        read_only.setattr(
            FilesystemBackend, "update_file", raise_read_only_error
        )  # file permissions do not apply to root
        worker.post_events(make_event("purchase", "1001", user="7"))
        assert worker.get_purchased_items("7") == ["1001"]
        worker.close()
    train(shop / "orders.csv", store, events_db=events_db, vectors_only=True, epochs=1, force=True)
    with pytest.raises(InputError, match="--events-db"):
        count_erased(store)
