"""Tests of a store in a directory and on a real S3-compatible server."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import pytest
from fastapi.testclient import TestClient

from item2vec import InputError, Item2VecError, Recommender, Store, create_app, train
from item2vec.index.store.backends import bucket
from item2vec.trainer.ingestion.formats.sources import expand_sources
from tests.support.processes import run_cli, run_service, send_background_requests, wait_until
from tests.support.shops import corrupt_file, get_item_ids, make_clustered_orders, measure_purity, republish_version

DIRECTORY_MARKER_XML = (
    "<Contents><Key>{}</Key><LastModified>2020-01-01T00:00:00Z</LastModified><Size>0</Size></Contents>"
)


@pytest.fixture(params=["directory", "s3"])
def location(request, tmp_path):
    if request.param == "s3":
        request.getfixturevalue("s3")
    location = f"s3://shop/{secrets.token_hex(4)}" if request.param == "s3" else str(tmp_path / "store")
    train(make_clustered_orders(), location, epochs=3)
    return location


def get_statuses(location):
    return [version["status"] for version in Store(location).versions()]


def test_rollback_skips_versions_that_were_rolled_back(location):
    store = Store(location)
    first, second = store.get_live_name(), republish_version(location)
    assert store.rollback() == first
    republish_version(location)
    assert store.rollback() == first
    with pytest.raises(InputError, match="no earlier"):
        store.rollback()
    assert get_statuses(location) == ["rolled back", "rolled back", "live"]
    assert store.rollback(second) == Recommender(location).version == second


def test_a_hold_defers_later_versions(location):
    store, first = Store(location), Store(location).get_live_name()
    republish_version(location)
    store.rollback(hold=True)
    newest = [republish_version(location, keep_versions=2) for _ in range(3)][-1]
    assert (store.get_live_name(), get_statuses(location)) == (first, ["waiting", "rolled back", "held"])
    assert store.release() == newest
    assert republish_version(location) == store.get_live_name()


def test_old_versions_are_pruned(location):
    names = [republish_version(location, keep_versions=3) for _ in range(5)]
    assert Store(location).list_names() == names[-3:]


def test_concurrent_writers_lose_no_update(location):
    def mark_sold_out(n):
        Recommender(location).set_available({f"g{n % 10}-{n // 10}": False})

    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(republish_version, location, keep_versions=10) for _ in range(4)]
        list(pool.map(mark_sold_out, range(24)))
    assert len(Recommender(location).item_overrides()["items"]) == 24
    assert sorted(get_statuses(location)) == ["earlier"] * 4 + ["live"]
    assert Recommender(location).version in [future.result() for future in futures]


def test_a_version_that_is_being_read_is_pruned_only_afterwards(store):
    open_version = Store(store).load_version(Store(store).get_live_name())
    directory = store / "versions" / open_version.name
    for _ in range(4):
        republish_version(store, keep_versions=2)
    assert directory.exists()
    del open_version
    republish_version(store, keep_versions=2)
    assert not directory.exists()


def test_a_flipped_byte_in_any_file_is_detected(store):
    name = Store(store).get_live_name()
    for path in (store / "versions" / name).iterdir():
        corrupt_file(path)
        with pytest.raises(Item2VecError, match=f"damaged: {path.name}"):
            Store(store).load_version(name)
        corrupt_file(path)
    assert Store(store).load_version(name).get_stored_manifest()["format"] == 2


@pytest.fixture
def bucket_url(relay):
    bucket_url = f"s3://shop/{secrets.token_hex(4)}"
    train(make_clustered_orders(), bucket_url, epochs=3, threads=1)
    return bucket_url


def get_listed_prefix(path):
    return parse_qs(urlsplit(path).query).get("prefix", [""])[0]


def test_directory_markers_and_foreign_objects_are_ignored(relay, bucket_url):
    first, root = Store(bucket_url).get_live_name(), bucket_url.removeprefix("s3://shop/")
    markers = [f"{root}/versions/", f"{root}/catalogues/", f"{root}/versions/{first}/"]

    def add_markers(request, status, body):  # as S3 does; the test server turns them into directories
        matching_keys = [
            key for key in markers if "list-type" in request.path and key.startswith(get_listed_prefix(request.path))
        ]
        marker_xml = "".join(DIRECTORY_MARKER_XML.format(key) for key in matching_keys).encode()
        return status, body.replace(b"<Contents>", marker_xml + b"<Contents>", 1)

    relay.intercept = add_markers
    remote = bucket.connect_bucket(bucket_url)
    assert "versions" in [metadata["path"] for metadata in remote.list("versions").collect()]
    remote.put("versions/0-notes/readme.txt", b"Not ours.")
    second = republish_version(bucket_url)
    assert [version["version"] for version in Store(bucket_url).versions()] == [second, first]
    assert Store(bucket_url).rollback() == Recommender(bucket_url).version == first
    assert remote.head("versions/0-notes/readme.txt")


def test_a_version_that_was_corrupt_in_the_bucket_is_fetched_again_once_restored(bucket_url):
    remote, name = bucket.connect_bucket(bucket_url), Store(bucket_url).get_live_name()
    original_content = bytes(remote.get(f"versions/{name}/unit.npy").bytes())
    remote.put(f"versions/{name}/unit.npy", original_content[:-1])
    with pytest.raises(Item2VecError, match="damaged: unit"):
        Store(bucket_url).load_version(name)
    remote.put(f"versions/{name}/unit.npy", original_content)
    assert Store(bucket_url).load_version(name).name == name


def drop_next_write_response(relay, file_name, concurrent_action=lambda: None):
    """Commit the next write of `file_name`, call `concurrent_action`, and respond with status 500."""

    def fail_response(request, status, body):
        if request.command != "PUT" or not request.path.endswith(file_name):
            return status, body
        relay.intercept = lambda request, status, body: (status, body)
        concurrent_action()
        return 500, b""

    relay.intercept = fail_response


def test_a_write_whose_response_is_lost_is_applied_once(relay, bucket_url):
    recommender, other = Recommender(bucket_url), Recommender(bucket_url)
    drop_next_write_response(relay, "overrides.json")
    first = recommender.add_rule("block", items=["g1-1"])
    drop_next_write_response(relay, "overrides.json", lambda: other.add_rule("block", items=["g3-3"]))
    recommender.add_rule("block", items=["g2-2"])
    drop_next_write_response(relay, "overrides.json", lambda: other.set_available({"g4-4": False}))
    recommender.delete_rule(first.id)
    assert [rule.items for rule in recommender.rules()] == [["g2-2"], ["g3-3"]]

    names = [Store(bucket_url).get_live_name()]
    for file_name in ("state.json", "current"):
        drop_next_write_response(relay, file_name)
        names.append(republish_version(bucket_url))
    drop_next_write_response(relay, "current")
    assert Store(bucket_url).rollback() == Store(bucket_url).get_live_name() == names[1]
    assert [status for method, _, status in relay.requests if method == "PUT"].count(412) == 6


def test_a_download_restarts_if_the_object_is_replaced(relay, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket, "RANGE_BYTES", 4)
    remote = bucket.connect_bucket("s3://shop")
    remote.put("replaced", b"old old old ")

    def replace_after_the_first_range(request, status, body):
        if body == b"old ":
            remote.put("replaced", b"new new new ")
        return status, body

    relay.intercept = replace_after_the_first_range
    bucket.download_object(remote, "replaced", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"new new new "


@pytest.mark.parametrize(
    ("path", "expected_names"),
    [("orders/", "2 10"), ("orders", "2 10"), ("orders/*.csv", "2 10"), ("orders/10.csv", "10")],
)
def test_expanding_an_input_lists_only_its_own_prefix(relay, path, expected_names):
    remote = bucket.connect_bucket("s3://shop")
    for key in ("orders/2.csv", "orders/10.csv", "orders-old/1.csv"):
        remote.put(key, b"order,sku\n")
    assert expand_sources(f"s3://shop/{path}") == [f"s3://shop/orders/{name}.csv" for name in expected_names.split()]
    assert {get_listed_prefix(path) for _, path, _ in relay.requests if "list-type" in path} <= {"orders/"}


def test_a_poll_is_one_conditional_read_and_three_polls_detect_any_change(relay, bucket_url):
    writer, remote = Recommender(bucket_url), bucket.connect_bucket(bucket_url)
    best_seller_id, second = get_item_ids(writer.popular(2))
    writer.set_available({best_seller_id: False})
    backup = bytes(remote.get("overrides.json").bytes())
    reader = Recommender(bucket_url)

    def poll_three_times():
        for _ in range(3):
            reader.loader.poll_store()

    relay.requests.clear()
    for _ in range(4):
        poll_three_times()
    assert [(method, status) for method, _, status in relay.requests] == [("GET", 304)] * 12

    writer.set_available({second: False})
    version = republish_version(bucket_url)
    poll_three_times()
    assert (reader.version, second in get_item_ids(reader.popular())) == (version, False)
    for corrupt in (remote.delete, lambda key: remote.put(key, b"{")):
        for key in ("overrides.json", "state.json"):
            content = bytes(remote.get(key).bytes())
            corrupt(key)
            poll_three_times()
            assert (key in reader.errors[0], second in get_item_ids(reader.popular())) == (True, False)
            remote.put(key, content)
            poll_three_times()
            assert reader.errors == []
    remote.put("overrides.json", backup)
    poll_three_times()
    assert get_item_ids(reader.popular())[0] == second


def test_an_idle_service_only_polls_three_files_in_round_robin_order(relay, bucket_url):
    Recommender(bucket_url).set_available({"g1-1": False})
    with TestClient(create_app(bucket_url)) as client:
        assert client.get("/similar/g1-2").is_success
        relay.requests.clear()
        wait_until(lambda: len(relay.requests) >= 9)
    files = [path.rpartition("/")[2] for _, path, _ in relay.requests[:9]]
    assert sorted(files) == ["current"] * 3 + ["overrides.json"] * 3 + ["state.json"] * 3
    assert {status for _, _, status in relay.requests[:9]} == {304}


def test_a_service_loads_new_versions_from_a_bucket_and_survives_its_outage(s3):
    orders, remote = make_clustered_orders(), bucket.connect_bucket("s3://shop")
    for n in range(2):
        remote.put(f"history/{n}.parquet", orders[6000 * n : 6000 * (n + 1)].to_parquet())
    assert (
        '"rows": 12000'
        in run_cli("train", "s3://shop/history/*.parquet", "--store", "s3://shop/replicated", "--json").stdout
    )
    assert measure_purity(Recommender("s3://shop/replicated"), set(orders.sku)) > 0.95
    with run_service("s3://shop/replicated") as client, send_background_requests(client, "/similar/g1-1"):
        newer = republish_version("s3://shop/replicated")
        wait_until(lambda: client.get("/health/ready").json()["model_version"] == newer)
        s3.kill()
        wait_until(lambda: "reload_failed" in client.process.log())
        assert client.get("/health/ready").json()["model_version"] == newer
    assert (
        "Cannot use s3://shop/replicated"
        in run_cli("versions", "--store", "s3://shop/replicated", expected_status=1).stderr
    )
