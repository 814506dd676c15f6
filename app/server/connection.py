"""uvicorn's HTTP protocol, with limits on the memory and the time that a client can use.

By default, uvicorn buffers headers without limit, queues every pipelined request that it can read, has no timeout for a
silent client, and drops the body of a request that offers an upgrade.
"""

import asyncio
from typing import Any, ClassVar

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from item2vec.app.api.schemas import MAX_BODY_BYTES
from item2vec.app.core import problems
from item2vec.app.server.admission import HEADER_OVERHEAD_BYTES, OVERLOAD_MESSAGE, estimate_request_bytes

MAX_URL_BYTES = 2**16 - 1  # the parser's own limit
MAX_HEAD_BYTES = 96 * 2**10  # the URL and the headers
MAX_HEADERS = 200
MAX_BUFFERED_BYTES = 12 * 2**20  # over all of a process's connections
PARSE_CHUNK_BYTES = 2048  # the parser cannot pause within a chunk, so this bounds the queue of pipelined requests
LINGER_SECONDS = 1  # closing on unread input resets the connection, and the client would lose the error response


class BufferBudget:
    """Tracks the bytes that connections buffer. Above the limit, the least recently active ones are rejected."""

    def __init__(self) -> None:
        self._reserved_bytes: dict[BoundedConnection, int] = {}  # in the order of their last activity
        self._total_bytes = 0

    def release(self, connection: "BoundedConnection") -> None:
        self._total_bytes -= self._reserved_bytes.pop(connection, 0)

    def reserve(self, connection: "BoundedConnection", size: int) -> None:
        self.release(connection)
        while self._reserved_bytes and self._total_bytes + size > MAX_BUFFERED_BYTES:
            oldest = next(iter(self._reserved_bytes))
            oldest.reject(503, OVERLOAD_MESSAGE)
        self._reserved_bytes[connection] = size
        self._total_bytes += size


class _BufferedFlowControl(FlowControl):
    """Keeps reading paused while input is unparsed. uvicorn would resume it for each request that it starts."""

    def __init__(self, transport: asyncio.Transport, unparsed: bytearray) -> None:
        super().__init__(transport)
        self._unparsed = unparsed

    def resume_reading(self) -> None:
        if not self._unparsed:
            super().resume_reading()


class BoundedConnection(HttpToolsProtocol):
    """A client has `timeout_keep_alive` seconds each to begin a request, to finish it, and to read the response."""

    budget: ClassVar = BufferBudget()
    cycle: Any  # the newest request that is running or queued; None once all have a response
    scope: Any  # the request being parsed; None between requests

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._unparsed = bytearray()
        self.flow = _BufferedFlowControl(transport, self._unparsed)
        self._reset_request_state()
        self._active_cycle: RequestResponseCycle | None = None
        self._has_unsent_response = self._is_dropped = False
        self._waiting_since = self.loop.time()
        self._timer = self.loop.call_later(self.timeout_keep_alive, self._check_timeout)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._drop_requests()
        super().connection_lost(None)  # with an error, uvicorn would leave its timer running and leak this object

    # Input

    def data_received(self, data: bytes) -> None:
        if self._is_dropped:
            return self.flow.pause_reading()
        if not self._request_bytes:
            self._waiting_since = self.loop.time()
        self._unparsed += data
        self._parse_input()

    def _parse_input(self) -> None:
        """Parse input until a request has to wait for an earlier one's response."""
        unparsed = self._unparsed
        while unparsed and not self.pipeline and not self.flow.write_paused:
            chunk = unparsed[:PARSE_CHUNK_BYTES]
            del unparsed[:PARSE_CHUNK_BYTES]
            self._request_bytes += len(chunk)
            self._head_bytes += len(chunk)
            try:
                self.parser.feed_data(chunk)
            except httptools.HttpParserUpgrade as upgrade:
                self._skip_upgrade(remainder=chunk[upgrade.args[0] :])
            except httptools.HttpParserError:
                self._reject_input()
            if self._request_bytes and self._is_head_too_large():
                self._reject_input()
        if unparsed:
            self.flow.pause_reading()
        self._update_buffer_budget()

    def _skip_upgrade(self, remainder: bytearray) -> None:
        """Parse the head again without `Upgrade`, because the parser treats what follows one as another protocol."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            return self.reject(400, "This service is not a proxy.")
        lines = [b"%b %b HTTP/%b" % (method, self.url, version)]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        self._unparsed[:0] = b"\r\n".join(lines) + b"\r\n\r\n" + remainder
        self._head_bytes = 0
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as in uvicorn's parser

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        if len(self.headers) > MAX_HEADERS:  # `_parse_input` would detect it only after the request had started
            raise httptools.HttpParserError
        super().on_headers_complete()
        if not self.pipeline:
            self._active_cycle = self.cycle

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            self._reset_request_state()

    def _reset_request_state(self) -> None:
        self.scope, self.url, self.headers = None, b"", []
        self._request_bytes = 0
        self._head_bytes = 0  # counted since the request's start or its last body chunk, so that trailers count too

    # Output

    def on_response_complete(self) -> None:
        """Start the next request, but only once the client has read this response."""
        self._waiting_since = self.loop.time()
        self._has_unsent_response = self.flow.write_paused
        if self._has_unsent_response or self.transport.is_closing():
            return self._update_buffer_budget()
        self._active_cycle = self.pipeline[-1][0] if self.pipeline else None
        super().on_response_complete()
        self._resume_input()

    def resume_writing(self) -> None:
        super().resume_writing()
        self.loop.call_soon(self._on_write_drained)  # the transport is still inside a write

    def _on_write_drained(self) -> None:
        if self._has_unsent_response:
            self.on_response_complete()
        elif not self.transport.is_closing():
            self._resume_input()

    def _resume_input(self) -> None:
        self._parse_input()
        if not self.pipeline:
            self.flow.resume_reading()

    # Limits

    def _update_buffer_budget(self) -> None:
        if self._is_dropped:
            return
        if self.cycle and self.cycle.response_complete and self.cycle.scope is not self.scope:
            self.cycle = None
        size = len(self._unparsed)
        if self.flow.write_paused:
            size += self.transport.get_write_buffer_size()
        if self._request_bytes:
            header_overhead = HEADER_OVERHEAD_BYTES * len(self.headers)
            size += min(self._request_bytes, MAX_HEAD_BYTES + MAX_BODY_BYTES) + header_overhead
        for cycle, _ in self.pipeline:
            size += estimate_request_bytes(cycle.scope, cycle.body)
        if size:
            self.budget.reserve(self, size)
        else:
            self.budget.release(self)

    def timeout_keep_alive_handler(self) -> None:
        """Do nothing: `_check_timeout` enforces the timeout without a new timer for each request."""

    def _check_timeout(self) -> None:
        active_cycle, now = self._active_cycle, self.loop.time()
        if active_cycle and not (active_cycle.more_body or active_cycle.response_complete or self.flow.write_paused):
            self._waiting_since = now  # the client is waiting for the app, so it is not idle
        remaining_seconds = self._waiting_since + self.timeout_keep_alive - now
        if remaining_seconds > 0:
            self._timer = self.loop.call_later(remaining_seconds, self._check_timeout)
        elif self.scope:
            self.reject(408, f"The request took over {self.timeout_keep_alive} seconds to arrive.")
        else:
            self.transport.abort()

    def _is_head_too_large(self) -> bool:
        return self._head_bytes > MAX_HEAD_BYTES or len(self.headers) > MAX_HEADERS

    def _reject_input(self) -> None:
        if len(self.url) > MAX_URL_BYTES:
            self.reject(400, "The address is over 64 KB. Send the parameters in the body of a POST.")
        elif self._is_head_too_large():
            self.reject(431, f"Send at most {MAX_HEADERS} headers, of {MAX_HEAD_BYTES // 1024} KB with the address.")
        else:
            self.reject(400, "The request is not valid HTTP/1.1.")

    def reject(self, status: int, detail: str) -> None:
        """Close the connection, with an error response unless the client would match that to another request."""
        active_cycle = self._active_cycle
        is_response_pending = active_cycle and (active_cycle.response_started or not active_cycle.more_body)
        can_respond = not (is_response_pending or self.transport.is_closing() or self.transport.get_write_buffer_size())
        self._drop_requests()
        self._timer.cancel()
        if can_respond:
            self.transport.write(_serialize_error_response(status, detail))
            self.transport.write_eof()
            self._timer = self.loop.call_later(LINGER_SECONDS, self.transport.abort)
        else:
            self.transport.abort()

    def _drop_requests(self) -> None:
        self._is_dropped = True
        if self._active_cycle:  # uvicorn notifies only the newest request of a pipeline
            self._active_cycle.disconnected = True
            self._active_cycle.body = bytearray()
            self._active_cycle.message_event.set()
        self.pipeline.clear()
        self._unparsed.clear()
        self._reset_request_state()
        self.budget.release(self)
        self.cycle = self._active_cycle = None
        self.parser = None  # type: ignore[assignment]


def _serialize_error_response(status: int, detail: str) -> bytes:
    body = problems.serialize_problem(status, detail)
    headers = f"content-type: {problems.PROBLEM_MEDIA_TYPE}\r\ncontent-length: {len(body)}\r\nconnection: close\r\n\r\n"
    return STATUS_LINE[status] + headers.encode() + body
