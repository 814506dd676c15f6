"""Backward compatibility with commit 6221488. format2/ has its store, event log and recorded responses."""

import json
import tarfile
from dataclasses import fields
from pathlib import Path

import pytest

from item2vec import EventLog, Recommender, Store
from item2vec.index.retrieval.similarity.model import SimilarityModel
from item2vec.index.store.contents import Catalogue, Version
from tests.support.shops import read_store_files

DIRECTORY = Path(__file__).with_name("format2")
RECORDED = json.loads((DIRECTORY / "answers.json").read_text())
MAX_RESULT_DAYS = 3660
# The parts in the fixture that the ranker, the console and the trainer access by their stored names, not by a field.
VERSION_TABLE_NAMES = {
    *("network", "features", "sales", "regression", "orders", "intervals", "page_weights"),
    *("sentence_rows", "sentence_offsets", "sentence_ages", "postings", "posting_offsets"),
    *("pair_offsets", "pair_rows", "pair_values", "pair_orders"),
    *("history_offsets", "history_rows", "history_values", "history_orders"),
    *("terms", "item_terms", "term_weights", "term_offsets", "term_rows", "term_confidences"),
    *("content_digest", "map_points"),
}


@pytest.fixture
def released_store(tmp_path):
    with tarfile.open(DIRECTORY / "shop.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "store"


@pytest.fixture
def frozen_clock(monkeypatch):
    """Set the time to that of the recording, because a live purchase's weight decays with its age."""
    monkeypatch.setattr("time.time", lambda: RECORDED["recorded_at"])
    monkeypatch.setattr("time.time_ns", lambda: int(RECORDED["recorded_at"] * 1e9))


def make_scores_approximate(response):
    if "items" not in response:
        return response
    items = [item | {"score": pytest.approx(item["score"], rel=0.01, abs=1e-4)} for item in response["items"]]
    return response | {"items": items}


def test_the_lists_are_the_recorded_ones_and_the_store_is_unchanged(released_store, frozen_clock):
    contents_before = read_store_files(released_store)
    recommender = EventLog(released_store).recommender()
    assert recommender.errors == []
    for call in RECORDED["answers"]:
        response = getattr(recommender, call["ask"])(**call["with"])
        assert response == make_scores_approximate(call["answer"]), call["with"]
    assert read_store_files(released_store) == contents_before


def load_with_stored_names(store_path, artifact_type):
    """Return the newest artifact of `artifact_type`, and the part names that its manifest.json lists."""
    store = Store(store_path)
    name = store.list_names(artifact_type)[-1]
    manifest = json.loads((store_path / artifact_type.DIRECTORY / name / "manifest.json").read_text())
    return store.load_artifact(artifact_type, name), set(manifest["parts"])


def get_declared_names(parts):
    """Return the stored names of the fields of `parts` that have a value, without the undeclared tables."""
    return set(parts.to_dict()) - set(parts.tables)


def test_version_and_similarity_fields_keep_their_stored_names(released_store):
    version, stored_names = load_with_stored_names(released_store, Version)
    similarity_names = {name for name in stored_names if name.startswith("alike_")}
    assert set(SimilarityModel.from_version(version).to_parts(version)) == similarity_names
    assert get_declared_names(version.parts) == stored_names - similarity_names - VERSION_TABLE_NAMES

    # Only the NNLM has a hidden layer, so the fixture lacks these two parts.
    version.parts.hidden_layer, version.parts.warm_start_layer = "final", "early"
    assert [version.parts.to_dict()[name] for name in ("layer", "early_layer")] == ["final", "early"]
    assert len(get_declared_names(version.parts)) == len(fields(version.parts)) - 1  # every field except `tables`


def test_catalogue_fields_keep_their_stored_names(released_store):
    catalogue, stored_names = load_with_stored_names(released_store, Catalogue)
    assert get_declared_names(catalogue.parts) == stored_names
    assert len(stored_names) == len(fields(catalogue.parts)) - 1  # every field except `tables`


def test_the_versions_and_rules_match_the_recorded_ones(released_store):
    assert Store(released_store).versions() == RECORDED["versions"]
    rules = [rule.model_dump(mode="json") for rule in Recommender(released_store).rules()]
    assert rules == RECORDED["rules"]


def test_the_results_match_the_recorded_ones(released_store):
    assert EventLog(released_store).results(MAX_RESULT_DAYS)["placements"] == RECORDED["placements"]


@pytest.mark.parametrize("name", RECORDED["experiments"])
def test_an_experiment_retains_its_visitors_and_revenue(released_store, name):
    report, expected = EventLog(released_store).experiment(name), RECORDED["experiments"][name]
    assert report["status"] == expected["status"]
    for arm, metrics in expected["arms"].items():
        for metric in ("visitors", "buyers", "revenue"):
            assert report["arms"][arm][metric] == metrics[metric]
