"""A flood of unauthenticated requests increases the memory of a small shop's service by less than 50 MB."""

import json
import random
import select
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.support.processes import run_service, wait_until
from tests.support.sockets import build_request_head, build_sized_request, connect_socket

MB = 2**20
MAX_MEMORY_GROWTH_BYTES = 50 * MB
IDLE_CPU_PERCENT = 10


@pytest.fixture(scope="module")
def client(trained):
    with run_service(trained) as client:
        client.post("/recommend", json={"items": ["1001"] * 40, "same": ["title"]}).raise_for_status()
        yield client


class Flood:
    """Sends data to the server, and records the server's peak resident memory."""

    def __init__(self, client, exit_stack):
        self.client, self.exit_stack = client, exit_stack
        self.server = psutil.Process(client.process.pid)
        self.initial_rss = self.peak_rss = self.server.memory_info().rss

    def record_peak_memory(self):
        self.peak_rss = max(self.peak_rss, self.server.memory_info().rss)

    def send(self, data, connection_count):
        """Open `connection_count` connections, and write to each as much of `data` as the server accepts."""
        unsent_by_connection = {}
        for _ in range(connection_count):
            connection = self.exit_stack.enter_context(connect_socket(self.client, receive_buffer_bytes=4096))
            connection.setblocking(False)
            unsent_by_connection[connection] = memoryview(data)
        while unsent_by_connection and (writable := select.select([], unsent_by_connection, [], 0.5)[1]):
            for connection in writable:
                unsent = unsent_by_connection.pop(connection)
                with suppress(ConnectionError):
                    if unsent := unsent[connection.send(unsent[: MB // 4]) :]:
                        unsent_by_connection[connection] = unsent
            self.record_peak_memory()
        wait_until(self.is_server_idle)

    def is_server_idle(self):
        self.record_peak_memory()
        return self.server.cpu_percent(0.2) < IDLE_CPU_PERCENT


def send_carts_with_title_filters(flood):
    rng, items = random.Random(0), [str(item) for item in range(1001, 1400)]
    for _ in range(400):
        cart = {"items": rng.sample(items, 300), "same": ["title"] * 50}
        flood.client.post("/recommend", json=cart).raise_for_status()


def send_long_distinct_queries(flood):
    for number in range(400):
        conditions = [f"title!={number}-{i}-{'x' * 900}" for i in range(50)]
        flood.client.get("/popular", params={"where": conditions}).raise_for_status()


def send_unbounded_header_count(flood):
    flood.send(b"GET /popular HTTP/1.1\r\n" + b"a: b\r\n" * 10**7, connection_count=4)


def send_unbounded_header_value(flood):
    flood.send(b"GET /popular HTTP/1.1\r\ncookie: " + b"x" * 60 * MB, connection_count=4)


def send_large_heads_then_idle(flood):
    flood.send(build_request_head("GET /health/live", "cookie: " + "x" * 90_000), connection_count=600)


def send_pipelines_without_reading(flood):
    flood.send(build_request_head("GET /popular?k=100") * 10**6, connection_count=10)


def request_large_responses_without_reading(flood):
    batch = json.dumps({"requests": [{"kind": "popular", "k": 100}] * 100}).encode()
    flood.send(build_sized_request("POST /batch", batch) * 20, connection_count=40)


def send_incomplete_bodies(flood):
    flood.send(build_sized_request("POST /recommend", b" " * MB)[:-1], connection_count=200)


def send_bodies_that_expand_when_parsed(flood):
    flood.send(build_sized_request("POST /batch", b'{"requests": [[%b0]]}' % (b"[]," * 100_000)), connection_count=30)


def send_bodies_with_many_unknown_fields(flood):
    cart = json.dumps({f"{number:x}": 0 for number in range(80_000)}).encode()
    flood.send(
        build_sized_request("POST /recommend", cart) + build_sized_request("POST /batch", b'{"requests": [%b]}' % cart),
        connection_count=4,
    )


@pytest.mark.parametrize(
    "send_requests",
    [
        send_carts_with_title_filters,
        send_long_distinct_queries,
        send_unbounded_header_count,
        send_unbounded_header_value,
        send_large_heads_then_idle,
        send_pipelines_without_reading,
        request_large_responses_without_reading,
        send_incomplete_bodies,
        send_bodies_that_expand_when_parsed,
        send_bodies_with_many_unknown_fields,
    ],
)
def test_a_flood_adds_bounded_memory_and_other_clients_are_still_served(client, send_requests):
    with ExitStack() as exit_stack:
        flood = Flood(client, exit_stack)
        send_requests(flood)
        flood.record_peak_memory()
        assert flood.peak_rss - flood.initial_rss < MAX_MEMORY_GROWTH_BYTES
        assert client.get("/popular?explain=true").status_code == 200
    assert "Traceback" not in client.process.log()
    assert "crash" not in client.process.log()
