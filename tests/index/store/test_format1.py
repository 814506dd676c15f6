"""Backward compatibility with the first release. format1/ has a store that it wrote, and its recorded responses."""

import json
import tarfile
from pathlib import Path

import pytest

from item2vec import Item2VecError, Recommender, Store, train, update_catalog
from item2vec.index.serving.repair import repair_store
from tests.index.store.format1.make import SETTINGS
from tests.index.store.format1.make import orders as make_orders
from tests.support.shops import get_item_ids, read_store_files, remove_from_manifest

DIRECTORY = Path(__file__).with_name("format1")
RECORDED = json.loads((DIRECTORY / "answers.json").read_text())
LIVE_VERSION, EARLIER_VERSION = (version["version"] for version in RECORDED["versions"])
HIDDEN_IDS = {"tea-1", "tea-2", "picnic-6", "picnic-7"}  # by stock, by the catalogue, and by a rule


@pytest.fixture
def released_store(tmp_path):
    with tarfile.open(DIRECTORY / "store.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "store"


def assert_recorded_responses(store, recorded_calls):
    recommender = Recommender(store)
    assert recommender.errors == []
    for call in recorded_calls:
        response, expected = getattr(recommender, call["ask"])(**call["with"]), call["answer"]
        if call["ask"] == "item":
            assert response.items() >= expected.items()
            continue
        assert (response["model_version"], get_item_ids(response)) == (
            expected["model_version"],
            get_item_ids(expected),
        ), call["with"]
        for item, recorded_item in zip(response["items"], expected["items"], strict=True):
            expected_item = recorded_item | {"score": pytest.approx(recorded_item["score"], rel=0.01, abs=1e-4)}
            if (
                recorded_item["source"] == "ranker" and item["source"] == "popular"
            ):  # the first release reported both as `ranker`
                expected_item["source"] = "popular"
            assert {name: item[name] for name in recorded_item} == expected_item, call["with"]


def test_the_lists_are_the_recorded_ones_and_the_store_is_unchanged(released_store):
    contents_before = read_store_files(released_store)
    assert_recorded_responses(released_store, RECORDED["live"])
    assert Store(released_store).versions() == RECORDED["versions"]
    assert read_store_files(released_store) == contents_before


def test_an_old_version_supports_warm_start_and_rollback(released_store):
    report = train(make_orders(), released_store, warm_start=True, **SETTINGS)
    recommender = Recommender(released_store)
    assert (report["warm_start"], recommender.version) == (LIVE_VERSION, report["version"])
    assert len(recommender.rules()) == 3
    assert HIDDEN_IDS.isdisjoint(get_item_ids(recommender.popular(100)))
    assert get_item_ids(recommender.recommend(user_id="customer-1"))[0].startswith("coffee")
    assert get_item_ids(recommender.similar("tea-0"))[1] == "coffee-7"

    assert Store(released_store).rollback() == LIVE_VERSION
    assert_recorded_responses(
        released_store, [call for call in RECORDED["live"] if "garden-new" not in json.dumps(call)]
    )
    assert Store(released_store).rollback() == EARLIER_VERSION
    assert Recommender(released_store).version == EARLIER_VERSION

    (released_store / "overrides.json").unlink()
    with pytest.raises(Item2VecError, match="item2vec repair"):
        Recommender(released_store)


def test_the_earlier_version_gives_its_recorded_lists(released_store):
    Store(released_store).rollback()
    assert_recorded_responses(released_store, RECORDED["rolled_back"])


@pytest.mark.parametrize("file_name", ["overrides.json", "state.json"])
def test_a_file_deleted_while_serving_is_detected_on_restart_and_can_be_repaired(released_store, file_name):
    recommender, contents_before = Recommender(released_store), (released_store / file_name).read_bytes()
    (released_store / file_name).unlink()
    recommender.refresh()
    with pytest.raises(Item2VecError, match="item2vec repair"):
        Recommender(released_store)
    repair_store(Store(released_store))
    assert (released_store / file_name).read_bytes() == contents_before


def test_a_store_that_never_had_overrides_opens(released_store):
    (released_store / "overrides.json").unlink()
    recommender = Recommender(released_store)
    assert (recommender.rules(), recommender.errors) == ([], [])
    assert recommender.add_rule("block", items=["tea-0"]) == Recommender(released_store).rules()[0]


@pytest.mark.parametrize("file_name", ["items.arrow", "unit.npy", "sales.npy", "pair_rows.npy", "customer_keys.npy"])
def test_a_version_with_a_missing_part_falls_back_to_the_earlier_one(released_store, file_name):
    remove_from_manifest(released_store / "versions" / LIVE_VERSION, file_name)
    recommender = Recommender(released_store)
    assert (recommender.version, "lacks the part" in recommender.errors[0]) == (EARLIER_VERSION, True)


def test_hidden_items_stay_hidden_after_a_catalogue_update_and_a_manual_change(released_store):
    entries = Store(released_store).load_catalogue().parts.entries.select(["item_id"]).to_pandas()
    Recommender(released_store).update_items([{"item_id": "tea-3", "attributes": {"title": "Teapot"}}])
    update_catalog(entries.assign(cost=1), released_store)
    recommender = Recommender(released_store)
    assert HIDDEN_IDS.isdisjoint(get_item_ids(recommender.popular(100)))
    assert recommender.item("coffee-0-large")["item_id"] == "coffee-0"
    assert recommender.item("tea-3").items() >= {"title": "Teapot", "cost": 1, "available": True}.items()
