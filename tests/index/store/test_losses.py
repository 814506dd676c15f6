"""After a store's files are lost or corrupted, hidden items stay hidden, and the error names a remedy that works."""

import gc
import json
import resource
import shutil
import subprocess
import sys
import weakref
from collections import defaultdict
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import psutil
import pytest
from fastapi.testclient import TestClient

from item2vec import EventLog, InputError, Item2VecError, Recommender, Store, create_app, train, update_catalog
from item2vec.index.kernels.numba_compat.cache import get_kernel_cache_directory
from item2vec.index.serving.queries import QueryService
from item2vec.index.serving.repair import repair_store
from item2vec.index.store.contents import Catalogue
from item2vec.trainer.core.settings import ImportSettings
from item2vec.trainer.jobs.word2vec_import import import_vectors
from tests.support.processes import (
    KEY_ENVIRONMENT,
    MONITOR_HEADERS,
    run_cli,
    run_service,
    send_background_requests,
    wait_until,
)
from tests.support.shops import (
    corrupt_file,
    get_item_ids,
    make_clustered_orders,
    remove_from_manifest,
    republish_version,
)

CORRUPTIONS = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_text(""),
    "empty_object": lambda path: path.write_text("{}"),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:20]),
}
FAST_TRAINING = {"epochs": 1, "threads": 1, "force": True}


@pytest.fixture
def restricted_recommender(store):
    """Return a running recommender, with one best seller sold out and one category blocked."""
    recommender = Recommender(store)
    first, second = recommender.popular(2)["items"]
    recommender.set_available({first["item_id"]: False})
    recommender.add_rule("block", where=[f"category={second['category']}"])
    return recommender


def get_best_sellers(recommender):
    return recommender.popular(50)["items"]


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("file_name", ["overrides.json", "state.json"])
def test_a_lost_file_exposes_no_hidden_item_and_repair_restores_it(
    store, restricted_recommender, file_name, corruption
):
    before = get_best_sellers(restricted_recommender)
    CORRUPTIONS[corruption](store / file_name)
    restricted_recommender.refresh()
    assert get_best_sellers(restricted_recommender) == before
    assert file_name in restricted_recommender.errors[0]
    with pytest.raises(Item2VecError, match="item2vec repair"):
        Recommender(store)
    is_overrides_file = file_name == "overrides.json"
    write_file = (
        partial(restricted_recommender.set_available, {"1001": False})
        if is_overrides_file
        else partial(republish_version, store)
    )
    with pytest.raises(Item2VecError, match="item2vec repair"):
        write_file()
    assert repair_store(Store(store)) == [f"{file_name} was restored from its spare."]
    restricted_recommender.refresh()
    assert (
        get_best_sellers(restricted_recommender),
        get_best_sellers(Recommender(store)),
        restricted_recommender.errors,
    ) == (before, before, [])


def test_a_service_is_not_ready_until_the_store_is_repaired(store, restricted_recommender):
    for file_name in ("overrides.json", "state.json", "current"):
        (store / file_name).unlink()
    assert "current now names" in run_cli("repair", "--store", store).stdout
    (store / "overrides.json").unlink()
    with TestClient(create_app(store)) as client:
        response = client.get("/health/ready")
        assert (response.status_code, "`item2vec repair`" in response.text) == (503, True)
        repair_store(Store(store))
        wait_until(lambda: client.get("/health/ready").is_success)
        assert get_item_ids(client.get("/popular").json()) == get_item_ids(restricted_recommender.popular())


def test_without_a_backup_the_state_is_rebuilt_from_the_directories(store, restricted_recommender):
    before, first = get_best_sellers(restricted_recommender), Store(store).get_live_name()
    republish_version(store)
    for path in store.glob("state.json*"):
        path.unlink()
    assert "rebuilt" in repair_store(Store(store))[0]
    assert get_best_sellers(Recommender(store)) == before
    assert Store(store).rollback() == first


def test_a_missing_current_file_is_not_treated_as_an_empty_store(store):
    republish_version(store)
    held_version = Store(store).rollback(hold=True)
    republish_version(store)
    (store / "current").unlink()
    with pytest.raises(Item2VecError, match="item2vec repair"):
        Recommender(store)
    repair_store(Store(store))
    assert Recommender(store).version == held_version


def test_stock_still_changes_while_the_state_is_lost(store, restricted_recommender):
    (store / "state.json").unlink()
    best_seller_id = get_item_ids(restricted_recommender.popular())[0]
    restricted_recommender.set_available({best_seller_id: False})
    assert best_seller_id not in get_item_ids(restricted_recommender.popular())


def test_a_deleted_or_recreated_store_exposes_no_hidden_item(shop, store, restricted_recommender):
    before = {item["item_id"] for item in restricted_recommender.popular(100)["items"]}
    hidden_ids = (
        set(
            get_item_ids(
                QueryService.from_version(restricted_recommender.snapshot.model.version).answer_request("popular", k=50)
            )
        )
        - before
    )
    shutil.rmtree(store)
    restricted_recommender.refresh()
    assert (set(get_item_ids(restricted_recommender.popular(100))), bool(restricted_recommender.errors)) == (
        before,
        True,
    )
    with pytest.raises(Item2VecError):
        restricted_recommender.set_available({"1001": False})
    assert not store.exists()

    version = train(shop / "orders.csv", store, **FAST_TRAINING)["version"]
    restricted_recommender.refresh()
    assert (restricted_recommender.version, len(restricted_recommender.errors)) == (version, 2)
    assert hidden_ids
    assert hidden_ids.isdisjoint(get_item_ids(restricted_recommender.popular(100)))


def test_dropping_the_catalogue_is_deferred_by_a_hold_and_can_be_undone(shop, store):
    running_recommender, store_client = Recommender(store), Store(store)
    store_client.rollback(store_client.get_live_name(), hold=True)
    train(shop / "orders.csv", store, drop_catalog=True, **FAST_TRAINING)
    running_recommender.refresh()
    assert "category" in running_recommender.item("1001")
    store_client.release()
    running_recommender.refresh()
    assert ("category" in running_recommender.item("1001"), running_recommender.errors) == (False, [])
    update_catalog(store=store, undo=True)
    assert "category" in Recommender(store).item("1001")


def test_training_preserves_the_undo_target_and_a_newer_catalogue(shop, store):
    store_client = Store(store)
    first = store_client.load_catalogue()
    second = update_catalog(shop / "catalog.csv", store)["id"]
    train(shop / "orders.csv", store, **FAST_TRAINING)
    assert store_client.load_previous_catalogue().name == first.name
    active_name = store_client.load_catalogue().name

    third = update_catalog(shop / "catalog.csv", store)["id"]
    store_client.publish_version(
        store_client.load_version(store_client.get_live_name()),
        store_client.load_artifact(Catalogue, active_name),
        relinked_catalogue_name=active_name,
    )
    assert Recommender(store).snapshot.model.catalogue.manifest.id == third
    update_catalog(store=store, undo=True)
    assert Recommender(store).snapshot.model.catalogue.manifest.id == second
    with pytest.raises(InputError, match="no earlier catalogue"):
        store_client.load_previous_catalogue()


def corrupt_active_catalogue(store):
    corrupt_file(store / "catalogues" / Store(store).read_state().catalogues[-1] / "products.arrow")


def test_the_remedy_for_a_corrupt_catalogue_works(shop, store):
    corrupt_active_catalogue(store)
    with pytest.raises(Item2VecError, match="item2vec catalog FILE"):
        train(shop / "orders.csv", store, epochs=1)
    update_catalog(shop / "catalog.csv", store)
    update_catalog(shop / "catalog.csv", store)
    corrupt_active_catalogue(store)
    # Uses the previous catalogue, which is served.
    assert train(shop / "orders.csv", store, **FAST_TRAINING)["catalogue"]
    train(shop / "orders.csv", store, catalog=shop / "catalog.csv", threads=1)
    assert Recommender(store).errors == []


def test_the_replacement_for_a_corrupt_catalogue_must_include_all_stock(shop, store):
    products = pd.read_csv(shop / "catalog.csv")
    stocked = products.assign(stock=(products.item_id != 1001).astype(int))
    update_catalog(stocked, store)
    corrupt_active_catalogue(store)
    for incomplete, merge in ((products, False), (stocked.tail(1), True)):
        with pytest.raises(Item2VecError, match="with its stock"):
            update_catalog(incomplete, store, merge=merge)
    update_catalog(stocked, store)
    assert not Recommender(store).item("1001")["available"]


@pytest.mark.parametrize("condition", ["category=Tea", "category!=Tea"])
def test_a_block_rule_still_applies_after_its_catalogue_is_dropped(shop, store, condition):
    running_recommender = Recommender(store)
    running_recommender.add_rule("block", where=[condition])
    products = pd.read_csv(shop / "catalog.csv", dtype=str).item_id
    sold_ids = sorted(set(pd.read_csv(shop / "orders.csv", dtype=str).sku) & set(products))
    visible_ids = sorted(get_item_ids(running_recommender.rank(sold_ids)))
    train(shop / "orders.csv", store, drop_catalog=True, **FAST_TRAINING)
    running_recommender.refresh()
    for recommender in (running_recommender, Recommender(store)):
        assert "category" not in recommender.item(visible_ids[0])
        assert sorted(get_item_ids(recommender.rank(sold_ids))) == visible_ids
        assert "cannot be evaluated" in recommender.errors[0]
    running_recommender.update_items([{"item_id": "new", "attributes": {"title": "Kite", "category": "Toys"}}])
    assert sorted(get_item_ids(running_recommender.rank(sold_ids))) == visible_ids


def test_there_is_no_fallback_to_a_catalogue_without_a_block_rules_attribute(shop, store):
    products = pd.read_csv(shop / "catalog.csv", dtype=str)
    products["min_age"] = (products.item_id == "1001") * 18
    update_catalog(products, store)
    Recommender(store).add_rule("block", where=["min_age>=18"])
    corrupt_active_catalogue(store)
    with pytest.raises(Item2VecError, match="item2vec catalog FILE"):
        Recommender(store)
    update_catalog(products, store)
    assert get_item_ids(Recommender(store).rank(["1001", "1002"])) == ["1002"]


def test_a_version_whose_manifest_lacks_a_part_falls_back_to_the_last_intact_one(store):
    intact_name, version_directory = Store(store).get_live_name(), store / "versions" / republish_version(store)
    original_manifest = (version_directory / "manifest.json").read_text()
    for file_name in json.loads(original_manifest)["checksums"]:
        (version_directory / "manifest.json").write_text(original_manifest)
        remove_from_manifest(version_directory, file_name)
        assert Store(store).load_served_version().name == intact_name
    recommender = Recommender(store)
    assert (recommender.version, "lacks the part" in recommender.errors[0]) == (intact_name, True)


@pytest.mark.parametrize("part", ["index", "network", "features"])
def test_a_version_that_was_written_without_a_part_falls_back_to_the_last_intact_one(store, part):
    running_recommender, store_client = Recommender(store), Store(store)
    version = store_client.load_version(intact_name := store_client.get_live_name())
    if part == "index":
        version.parts.faiss_index = None
    else:
        del version.parts.tables[part]
    store_client.publish_version(version)
    running_recommender.refresh()
    for recommender in (running_recommender, Recommender(store)):
        assert (recommender.version, part in recommender.errors[0]) == (intact_name, True)


def test_a_secret_mismatch_is_reported_and_personalized_lists_keep_working(shop, store):
    running_recommender, intact_name = Recommender(store), Store(store).get_live_name()
    EventLog(store, user_secret="another").bind_secret()
    mismatched_name = train(shop / "orders.csv", store, user_secret="another", **FAST_TRAINING)["version"]
    for recommender in (running_recommender, running_recommender, Recommender(store, needs_customers=True)):
        recommender.refresh()
        assert (recommender.version, "ITEM2VEC_USER_SECRET" in recommender.errors[0]) == (intact_name, True)
        assert recommender.recommend(user_id="7")["items"][0]["source"] != "popular"
    assert (Recommender(store).version, len(Recommender(store).errors)) == (mismatched_name, 1)
    rotated = Recommender(store, user_secret="another", needs_customers=True)
    assert (rotated.version, rotated.errors) == (mismatched_name, [])


def test_a_full_disk_does_not_leave_the_last_training_as_published(store):
    def simulate_full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    assert Store(store).read_last_training().outcome == "published"
    script = "import sys, item2vec; item2vec.Store(sys.argv[1]).record_training_outcome('failed')"
    subprocess.run([sys.executable, "-c", script, store], preexec_fn=simulate_full_disk, check=True)
    assert Store(store).read_last_training().outcome == "failed"


def test_a_failed_load_does_not_keep_the_served_version_in_memory(store):
    recommender = Recommender(store)
    served_version = weakref.ref(recommender.snapshot.model.version)
    gc.disable()  # a busy service may go a long time without a collection
    try:
        intact_name = republish_version(store)
        (store / "versions" / republish_version(store) / "unit.npy").write_bytes(b"")
        recommender.refresh()
        assert recommender.version == intact_name
        assert served_version() is None
    finally:
        gc.enable()


def test_a_backup_copied_over_a_running_service_is_loaded(store, tmp_path):
    backup, first = shutil.copytree(store, tmp_path / "backup"), Store(store).get_live_name()
    cache = tmp_path / "cache"
    with (
        run_service(store, "--workers", 2, env=make_environment(cache)) as client,
        send_background_requests(client, "/recommend?item=1001"),
    ):
        wait_until(lambda: len(get_mapped_vector_files(client.process)) == 2)
        workers, before = get_mapped_vector_files(client.process).keys(), client.get("/recommend?item=1001").json()
        for path in store.glob("*/*/*"):  # simulate `cp` having truncated each file
            path.write_bytes(b"")
        assert client.get("/recommend?item=1001").json() == before
        subprocess.run(["cp", "-r", f"{backup}/.", store], check=True)
        second = republish_version(store, reverse=True)
        wait_until(lambda: client.get("/model", headers=MONITOR_HEADERS).json()["model_version"] == second)
        subprocess.run(["cp", "-r", f"{backup}/.", store], check=True)
        wait_until(lambda: client.get("/model", headers=MONITOR_HEADERS).json()["model_version"] == first)
        # They share one copy.
        wait_until(lambda: len(set().union(*get_mapped_vector_files(client.process).values())) == 1)
        assert get_mapped_vector_files(client.process).keys() == workers, client.process.log()


def make_environment(cache):
    return KEY_ENVIRONMENT | {"XDG_CACHE_HOME": str(cache), "NUMBA_CACHE_DIR": str(get_kernel_cache_directory())}


def get_mapped_vector_files(server):
    """Return the paths of the vector files that each worker has mapped, by process id."""
    paths_by_pid = defaultdict(set)
    for worker in psutil.Process(server.pid).children():
        with suppress(psutil.NoSuchProcess):
            for memory_map in worker.memory_maps():
                if memory_map.path.endswith("/unit.npy"):
                    paths_by_pid[worker.pid].add(memory_map.path)
    return paths_by_pid


@pytest.mark.parametrize("cache_is_usable", [True, False])
def test_a_recommender_outlives_its_files_and_leaves_no_copy_behind(store, tmp_path, monkeypatch, cache_is_usable):
    cache = tmp_path / "cache"
    if cache_is_usable:
        cache.mkdir()
    else:
        cache.touch()
    monkeypatch.setattr("item2vec.index.store.backends.local_copy.get_cache_directory", lambda: cache)
    recommender = Recommender(store)
    before = recommender.recommend(["1001"], user_id="7"), recommender.similar("1001", 100)
    assert any(cache.rglob("*.npy")) == cache_is_usable
    for path in store.glob("*/*/*"):
        path.write_bytes(b"")
    assert (recommender.recommend(["1001"], user_id="7"), recommender.similar("1001", 100)) == before
    del recommender
    gc.collect()
    assert not any(cache.rglob("*.npy"))


def test_pruning_deletes_only_directories_with_artifact_names(store):
    foreign_directories = [store / "versions" / name for name in ("0 keep this", "20200101T000000Z-0000.bak")]
    orphan_directory = store / "versions" / "20200101T000000Z-0000"
    for directory in (*foreign_directories, orphan_directory):
        directory.mkdir()
    republish_version(store)
    assert [directory.exists() for directory in (*foreign_directories, orphan_directory)] == [True, True, False]
    assert len(Store(store).versions()) == 2


def test_a_reserved_version_is_served_alongside_the_live_one_and_is_not_pruned(store):
    store_client, first = Store(store), Store(store).get_live_name()
    store_client.reserve_version("trial", first)
    for _ in range(4):
        live = republish_version(store, reverse=True, keep_versions=2)
    recommender = Recommender(store)
    recommender.set_available({"1002": False})
    snapshots = [recommender.loader.get_snapshot(name) for name in (None, first)]
    assert [snapshot.model.version.name for snapshot in snapshots] == [live, first]
    assert [snapshot.model.change_log.find_sold_out_ids(["1002"]) for snapshot in snapshots] == [{"1002"}] * 2
    del recommender, snapshots
    gc.collect()
    store_client.release_reservation("trial")
    republish_version(store, keep_versions=2)
    assert first not in store_client.list_names()


def test_a_warm_start_after_an_import_starts_cold(tmp_path):
    item_ids = sorted(set(make_clustered_orders().sku))
    vectors = np.random.default_rng(0).normal(size=(len(item_ids), 3))
    lines = [f"{item_id} {x:f} {y:f} {z:f}\n" for item_id, (x, y, z) in zip(item_ids, vectors, strict=True)]
    (tmp_path / "vectors.txt").write_text("".join([f"{len(item_ids)} 3\n", *lines]))
    import_vectors(tmp_path / "vectors.txt", ImportSettings(store=str(tmp_path / "store")))
    report = train(make_clustered_orders(), tmp_path / "store", warm_start=True, epochs=3)
    assert (report["status"], report["warm_start"]) == ("published", None)


@pytest.mark.parametrize("windows_setup", ["sys.platform = 'win32'", "sys.modules['fcntl'] = None"])
def test_a_windows_user_is_told_to_use_wsl(windows_setup):
    script = f"import sys; from item2vec.cli.main import main; {windows_setup}; main()"
    result = subprocess.run([sys.executable, "-c", script, "versions"], capture_output=True, text=True)
    assert (result.returncode, "WSL" in result.stderr, "Traceback" in result.stderr) == (1, True, False)
