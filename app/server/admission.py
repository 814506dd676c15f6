"""Admission control: bounds the memory used by requests that have been received but not yet answered."""

import asyncio
from collections import deque
from typing import Any

from item2vec.index.core.errors import Item2VecError

MAX_IN_FLIGHT_BYTES = 3 * 2**19  # parsed JSON takes up to 25 times its serialized size
MAX_QUEUED_BYTES = 8 * 2**20
REQUEST_OVERHEAD_BYTES, HEADER_OVERHEAD_BYTES = 4000, 150  # the size of their Python objects
OVERLOAD_MESSAGE = "The service is overloaded with pending requests. Retry in 1 second."


class OverloadError(Item2VecError):
    """The admission queue is full."""


def estimate_request_bytes(scope: Any, body: bytes | bytearray) -> int:
    header_bytes = sum(HEADER_OVERHEAD_BYTES + len(name) + len(value) for name, value in scope["headers"])
    return REQUEST_OVERHEAD_BYTES + len(scope["path"]) + len(scope["query_string"]) + header_bytes + len(body)


class AdmissionController:
    """A FIFO semaphore that counts bytes, with a wait queue of bounded size."""

    def __init__(self) -> None:
        self._in_flight_bytes = self._queued_bytes = 0
        self._queue: deque[tuple[int, asyncio.Future[None]]] = deque()

    async def acquire(self, size_bytes: int) -> None:
        """Wait until `size_bytes` can be reserved. Raises `OverloadError` if the queue would exceed its limit."""
        if not self._queue and self._has_capacity(size_bytes):
            self._in_flight_bytes += size_bytes
            return
        if self._queued_bytes + size_bytes > MAX_QUEUED_BYTES:
            raise OverloadError(OVERLOAD_MESSAGE)
        waiter = asyncio.get_running_loop().create_future()
        self._queue.append((size_bytes, waiter))
        self._queued_bytes += size_bytes
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():  # admitted just before the cancellation
                self.release(size_bytes)
            raise

    def release(self, size_bytes: int) -> None:
        self._in_flight_bytes -= size_bytes
        while self._queue and self._has_capacity(self._queue[0][0]):
            waiter_bytes, waiter = self._queue.popleft()
            self._queued_bytes -= waiter_bytes
            if not waiter.cancelled():
                self._in_flight_bytes += waiter_bytes
                waiter.set_result(None)

    def _has_capacity(self, size_bytes: int) -> bool:
        return not self._in_flight_bytes or self._in_flight_bytes + size_bytes <= MAX_IN_FLIGHT_BYTES
