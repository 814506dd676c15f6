"""Fragmented, pipelined, oversized and incomplete requests, sent to a real server."""

import json
import shutil
import socket
import time
from contextlib import ExitStack
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from item2vec import Store
from item2vec.app.core.settings import ServeSettings
from tests.support.processes import ADMIN_HEADERS, run_service, wait_until
from tests.support.shops import republish_version
from tests.support.sockets import (
    build_chunked_request,
    build_request_head,
    build_sized_request,
    connect_socket,
    read_response,
)

CART_BODY = b'{"items": ["1001"]}'
H2C_UPGRADE_HEADERS = (
    "connection: Upgrade, HTTP2-Settings",
    "upgrade: h2c",
    "http2-settings: AAMAAABkAAQAoAAAAAIAAAAA",
)
ADMIN_HEADER = f"authorization: {ADMIN_HEADERS['authorization']}"


@pytest.fixture(scope="module")
def served_store(trained, tmp_path_factory):
    return shutil.copytree(trained, tmp_path_factory.mktemp("served") / "store")


@pytest.fixture(scope="module")
def client(served_store):
    with run_service(served_store, "--cors-origin", "https://shop.example") as client:
        yield client
        assert "Traceback" not in client.process.log()
        assert "crash" not in client.process.log()


EQUIVALENT_URLS = {
    build_request_head("GET /similar/1001?k=2"): "/similar/1001?k=2",
    build_request_head("GET /similar/1001?k=3", *H2C_UPGRADE_HEADERS): "/similar/1001?k=3",
    build_request_head("GET /similar/1001?k=4", "cookie: " + "x" * 5000): "/similar/1001?k=4",
    build_sized_request("GET /similar/%31002", b"{}"): "/similar/1002",
    build_request_head("GET /similar/nothing", "origin: https://shop.example"): "/similar/nothing",
    build_request_head("GET /popular?explain=true"): "/popular?explain=true",
    build_sized_request("POST /recommend", CART_BODY): "/recommend?item=1001",
    build_sized_request("POST /recommend", CART_BODY + b" " * 150_000): "/recommend?item=1001",
    build_sized_request("POST /recommend", CART_BODY, *H2C_UPGRADE_HEADERS): "/recommend?item=1001",
    build_chunked_request("POST /recommend", CART_BODY): "/recommend?item=1001",
    build_chunked_request("POST /recommend", CART_BODY, *H2C_UPGRADE_HEADERS): "/recommend?item=1001",
}


@given(
    requests=st.lists(st.sampled_from(list(EQUIVALENT_URLS)), min_size=1, max_size=4),
    split_points=st.lists(st.floats(0, 1)),
)
def test_responses_keep_request_order_however_the_bytes_are_fragmented(client, requests, split_points):
    data = b"".join(requests)
    with connect_socket(client) as connection, connection.makefile("rb") as reader:
        for start, end in pairwise(sorted([0, 1, *split_points])):
            connection.sendall(data[int(start * len(data)) : int(end * len(data))])
            time.sleep(0.001)
        for request in requests:
            status, headers, body = read_response(reader)
            expected = client.get(
                EQUIVALENT_URLS[request], headers={"connection": "close"}
            )  # bypasses the eager connection handling
            assert (status, body) == (expected.status_code, expected.content)
            assert set(map(str.lower, headers)) >= set(expected.headers) - {"connection", "etag"}


def test_a_long_pipeline_with_a_slow_reader_loses_no_response(client):
    lengths = [100 - number % 7 for number in range(600)]
    with connect_socket(client, receive_buffer_bytes=16_384) as connection, connection.makefile("rb") as reader:
        connection.sendall(b"".join(build_request_head(f"GET /popular?k={k}") for k in lengths))
        time.sleep(0.5)  # let the server's buffers fill
        assert [len(json.loads(read_response(reader)[2])["items"]) for _ in lengths] == lengths
        connection.sendall(build_request_head("GET /popular"))
        assert read_response(reader)[0] == 200


@pytest.mark.parametrize("build_request", [build_sized_request, build_chunked_request])
def test_a_request_with_an_upgrade_header_keeps_its_body(client, served_store, build_request):
    republish_version(served_store)
    with connect_socket(client) as connection, connection.makefile("rb") as reader:
        connection.sendall(build_request("POST /admin/rollback", b'{"hold": true}', ADMIN_HEADER, *H2C_UPGRADE_HEADERS))
        assert json.loads(read_response(reader)[2])["status"] == "held"
        connection.sendall(build_request_head("POST /admin/release", ADMIN_HEADER, *H2C_UPGRADE_HEADERS))
        assert json.loads(read_response(reader)[2])["status"] == "live"


@pytest.mark.parametrize(
    ("framing_header", "partial_body"),
    [("content-length: 14", b""), ("content-length: 14", b"{}"), ("transfer-encoding: chunked", b"2\r\n{}\r\n")],
)
def test_a_request_with_a_truncated_body_has_no_effect(client, served_store, framing_header, partial_body):
    live_version, request_id = republish_version(served_store), f"cut-{len(partial_body)}"
    with connect_socket(client) as connection:
        connection.sendall(
            build_request_head("POST /admin/rollback", ADMIN_HEADER, framing_header, f"x-request-id: {request_id}")
            + partial_body
        )
    log_lines = wait_until(lambda: [line for line in client.process.log().splitlines() if request_id in line])
    assert json.loads(log_lines[0])["status"] == 400
    assert Store(served_store).get_live_name() == live_version


@pytest.mark.parametrize(
    ("raw_request", "expected_status"),
    [
        (build_request_head("GET /popular?_=" + "x" * 60_000, "cookie: " + "x" * 30_000), 200),
        (build_request_head("GET /popular?_=" + "x" * 70_000), 400),
        (build_request_head("GET /popular?_=" + "x" * 200_000), 400),
        (build_request_head("GET /popular", "cookie: " + "x" * 110_000), 431),
        (build_request_head("GET /popular", *["a: b"] * 201), 431),
        (build_chunked_request("POST /recommend", CART_BODY)[:-2] + b"trailer: " + b"x" * 110_000, 431),
        (build_request_head("CONNECT localhost:1"), 400),
        (b"\x16\x03\x01 hello", 400),
    ],
)
def test_an_oversized_or_malformed_head_is_rejected_with_a_problem_document(client, raw_request, expected_status):
    with connect_socket(client) as connection, connection.makefile("rb") as reader:
        connection.sendall(raw_request)
        status, _, body = read_response(reader)
    assert status == json.loads(body).get("status", 200) == expected_status


def is_closed(connection, filler):
    """Return whether the server has closed `connection`, by sending `filler`. Nothing is read."""
    try:
        connection.send(filler)
    except ConnectionError:
        return True
    return False


def test_idle_and_stalled_connections_are_closed(trained):
    assert ServeSettings().idle_seconds < 60
    expected_status_by_request = {
        b"": b"",
        build_request_head("GET /popular?k=1"): b"200",
        build_request_head("GET /health/ready"): b"200",
        build_request_head("GET /popular")[:-5]: b"408",
        build_sized_request("POST /recommend", CART_BODY)[:-5]: b"408",
    }
    filler_by_request = {
        b"": b"\r\n",
        b"GET /popular HTTP/1.1\r\ncookie: ": b"x",
        build_request_head("POST /recommend", "content-length: 100000"): b" ",
        build_request_head("POST /recommend", "content-length: 10000000"): b" ",
        build_request_head("GET /popular?k=100") * 1000: b"\n",  # the responses are never read
    }
    with run_service(trained, "--idle-seconds", 1) as client, ExitStack() as connections:

        def open_connection(first_bytes):
            connection = connections.enter_context(connect_socket(client, receive_buffer_bytes=4096))
            connection.sendall(first_bytes)
            return connection

        idle_connections = {
            open_connection(request): expected_status for request, expected_status in expected_status_by_request.items()
        }
        slow_connections = {open_connection(request): filler for request, filler in filler_by_request.items()}
        wait_until(lambda: sum(is_closed(*entry) for entry in slow_connections.items()) == len(slow_connections), 40)
        for connection, expected_status in idle_connections.items():
            with connection.makefile("rb") as reader:
                assert reader.read()[9:12] == expected_status
        assert "Traceback" not in client.process.log()


@pytest.mark.parametrize("trailing_bytes", [b"", b"not HTTP\r\n\r\n"])
def test_concurrent_half_closed_connections_each_get_their_own_response(client, trailing_bytes):
    with ExitStack() as stack:
        connections = [stack.enter_context(connect_socket(client)) for _ in range(40)]
        for k, connection in enumerate(connections, 1):
            connection.sendall(build_request_head(f"GET /popular?k={k}") + trailing_bytes)
            connection.shutdown(socket.SHUT_WR)
        for k, connection in enumerate(connections, 1):
            reader = stack.enter_context(connection.makefile("rb"))
            assert len(json.loads(read_response(reader)[2])["items"]) == k
            if trailing_bytes:
                assert read_response(reader)[0] == 400
