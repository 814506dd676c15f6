"""Real server processes under continuous load: no change or failure of the store causes a request to fail."""

import json
import resource
import signal
import socket
import subprocess
import sys
from collections import defaultdict

import pytest
from prometheus_client.parser import text_string_to_metric_families

from item2vec import Recommender, Store, train
from tests.support.processes import (
    ADMIN_HEADERS,
    CLI_COMMAND,
    MONITOR_HEADERS,
    REPOSITORY_ROOT,
    run_cli,
    run_service,
    send_background_requests,
    wait_for_all_workers,
    wait_until,
)
from tests.support.shops import corrupt_file, get_item_ids, make_clustered_orders, read_store_files, republish_version

# Republishes the live version, and kills itself just before the write to the store whose index is `sys.argv[2]`.
CRASHING_PUBLISHER_SCRIPT = """
import os, signal, sys
from tests.support.shops import republish_version
store, remaining_writes = sys.argv[1], int(sys.argv[2])
def kill_before_write(event, arguments):
    global remaining_writes
    opens_file = event == "open" and arguments[1] == "w" and str(arguments[0]).endswith((".new", "unit.npy", ".json"))
    is_write = opens_file or event in ("os.mkdir", "os.rename", "shutil.rmtree")
    if is_write and store in str(arguments[0]) and (remaining_writes := remaining_writes - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill_before_write)
republish_version(store, keep_versions=2)
"""


def wait_until_served(client, version):
    wait_for_all_workers(client, "/health/ready", lambda response: response.json().get("model_version") == version)


def get_metrics(client):
    families = text_string_to_metric_families(client.get("/metrics", headers=MONITOR_HEADERS).text)
    return {
        (sample.name.removeprefix("item2vec_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_publishing_and_rolling_back_reach_every_worker_and_never_mix_versions(store):
    first_version = Store(store).get_live_name()

    def publish_during_hold():
        republish_version(store, reverse=True)
        return first_version

    with run_service(store, "--workers", 2) as client:
        with send_background_requests(client, "/similar/1001") as responses:
            for switch_version in (
                lambda: republish_version(store, reverse=True),
                lambda: json.loads(run_cli("rollback", "--store", store, "--json").stdout)["model_version"],
                lambda: republish_version(store, reverse=True),
                lambda: client.post("/admin/rollback", json={"hold": True}, headers=ADMIN_HEADERS).json()[
                    "model_version"
                ],
                publish_during_hold,
                lambda: client.post("/admin/release", headers=ADMIN_HEADERS).json()["model_version"],
            ):
                wait_until_served(client, switch_version())
        lists_by_is_first_version = defaultdict(set)
        for response in responses:
            lists_by_is_first_version[response.json()["model_version"] == first_version].add(
                tuple(get_item_ids(response.json()))
            )
        assert len(lists_by_is_first_version[True]) == len(lists_by_is_first_version[False]) == 1
        assert lists_by_is_first_version[True] != lists_by_is_first_version[False]

        metric_key = ("requests_total", "/similar/{item_id}", "200")
        wait_until(lambda: get_metrics(client)[metric_key] == len(responses), 10)
        sold_out_id = get_item_ids(client.get("/popular").json())[0]
        client.patch(
            "/admin/items", json={"items": [{"item_id": sold_out_id, "available": False}]}, headers=ADMIN_HEADERS
        )
        wait_for_all_workers(client, "/popular", lambda response: sold_out_id not in get_item_ids(response.json()))


def test_a_trainer_killed_at_any_step_of_publishing_leaves_the_store_consistent(store):
    republish_version(store)
    with run_service(store) as client, send_background_requests(client, "/recommend?item=1001"):
        for step in range(50):
            exit_status = subprocess.run(
                [sys.executable, "-c", CRASHING_PUBLISHER_SCRIPT, str(store), str(step)], cwd=REPOSITORY_ROOT
            ).returncode
            assert Recommender(store).version == Store(store).get_live_name()
            if exit_status != -signal.SIGKILL:
                break
        assert (exit_status, step > 8) == (0, True)
        wait_until_served(client, Store(store).get_live_name())
    assert not list(store.glob(".staging*"))


def test_concurrent_trainers_and_a_full_disk_do_not_disrupt_serving(shop, store):
    arguments = ["train", shop / "orders.csv", "--store", store, "--epochs", "5"]
    with run_service(store) as client, send_background_requests(client, "/similar/1001"):
        trainers = [subprocess.Popen([*CLI_COMMAND, *arguments], stdout=subprocess.DEVNULL) for _ in range(2)]
        assert [trainer.wait() for trainer in trainers] == [0, 0]
        assert len(Store(store).versions()) == 3
        wait_until_served(client, Store(store).get_live_name())

        files_before = read_store_files(store)
        # A file size limit makes writes fail part-way, as a full disk does, and does not require root.
        failed_process = run_cli(
            *arguments,
            expected_status=1,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
        )
        assert "free space" in failed_process.stderr
        assert read_store_files(store) == files_before
        assert get_metrics(client)["last_training_outcome", "failed"] == 1


def test_a_corrupt_version_is_rejected_and_a_restart_loads_the_last_valid_one(store):
    valid_version = Store(store).get_live_name()
    republish_version(store)
    Store(store).rollback()
    with run_service(store) as client, send_background_requests(client, "/similar/1001"):
        client.process.send_signal(signal.SIGSTOP)  # so that it cannot load the version before it is corrupted
        corrupt_version = republish_version(store)
        corrupt_file(store / "versions" / corrupt_version / "unit.npy")
        client.process.send_signal(signal.SIGCONT)
        assert "unit.npy" in wait_until(lambda: client.get("/model", headers=MONITOR_HEADERS).json()["faults"])[0]
        assert get_metrics(client)["reload_failures_total",] == get_metrics(client)["reload_failing",] == 1
        wait_until_served(client, valid_version)
    with run_service(store) as client:
        wait_until_served(client, valid_version)
        assert corrupt_version in client.process.log()


def test_a_service_started_on_an_empty_store_becomes_ready_after_training(tmp_path):
    with run_service(tmp_path / "store") as client:
        for path in ("/health/ready", "/similar/g1-1"):
            assert (client.get(path).status_code, "item2vec train" in client.get(path).json()["detail"]) == (503, True)
        assert get_metrics(client)["ready",] == 0
        wait_until_served(client, train(make_clustered_orders(), tmp_path / "store")["version"])
        client.get("/recommend?item=x&item=y")
        client.get("/recommend?item=g1-1")
        samples = get_metrics(client)
        expected_counts = {"lists": 2, "fallbacks": 1, "query_ids": 3, "unknown_ids": 2}
        assert {name: samples[f"{name}_total", "recommend"] for name in expected_counts} == expected_counts
        assert samples["last_training_outcome", "published"] == 1
        assert 0 <= samples["model_age_seconds",] < 600


def test_sigterm_lets_a_running_request_finish(trained):
    with run_service(trained) as client, socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(
            b"POST /recommend HTTP/1.1\r\nhost: x\r\ncontent-type: application/json\r\n"
            b"expect: 100-continue\r\ncontent-length: 2\r\n\r\n"
        )
        assert b"100 Continue" in connection.recv(100)
        client.process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            client.process.wait(1)
        connection.sendall(b"{}")
        assert connection.recv(100).startswith(b"HTTP/1.1 200")
        assert client.process.wait(30) == 0
