"""An HTTP protocol that offers each request to the fast path as soon as it is parsed.

uvicorn creates a task and an event, and makes two writes, for each request, which costs more than a list does.
So a request that arrives complete on an idle connection is passed to the app with its body in the scope, and the app
either responds without suspending or declines. uvicorn handles every other request as usual. docs/benchmarks.md has
the measured gain.
"""

from typing import ClassVar
from urllib.parse import unquote

import httptools
from starlette.types import Message
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from item2vec.app.server.connection import MAX_HEADERS, BoundedConnection
from item2vec.app.server.middleware import SCOPE_BUFFERED_BODY, SCOPE_SKIP_FAST_PATH

_join_header = b": ".join
MAX_PENDING_RESPONSES = 16  # bounds the delay that batching adds to a response


class WriteBatcher:
    """Writes together the responses to requests that arrived in one iteration of the event loop.

    Each separate write may have to wake the client's process, which costs a fifth as much as a list for a cart.
    """

    def __init__(self) -> None:
        self._pending_connections: list[EagerConnection] = []

    def add(self, connection: "EagerConnection") -> None:
        if not self._pending_connections:
            connection.loop.call_soon(self._flush)
        self._pending_connections.append(connection)
        if len(self._pending_connections) == MAX_PENDING_RESPONSES:
            self._flush()

    def _flush(self) -> None:
        connections, self._pending_connections = self._pending_connections, []
        for connection in connections:
            connection.flush_response()


class EagerConnection(BoundedConnection):
    write_batcher: ClassVar = WriteBatcher()
    # Only the first request of a read is intercepted, so that a long pipeline does not delay other connections.
    _is_first_request_in_read = False
    _intercepted_body: bytes | None = None  # None unless a request is being withheld from uvicorn
    _response_head = _pending_response = b""

    def data_received(self, data: bytes) -> None:
        if self._pending_response:
            self.flush_response()
        self._is_first_request_in_read = True
        BoundedConnection.data_received(self, data)  # `super()` is measurably slower
        self._is_first_request_in_read = False
        if self._intercepted_body is not None:
            self._dispatch_to_uvicorn()

    def on_headers_complete(self) -> None:
        parser = self.parser
        is_idle = self._is_first_request_in_read and self.cycle is None
        self._is_first_request_in_read = False
        is_plain_http = (
            parser.should_keep_alive() and parser.get_http_version() == "1.1" and not parser.should_upgrade()
        )
        if not (is_idle and is_plain_http) or len(self.headers) > MAX_HEADERS:
            self.flush_response()
            return super().on_headers_complete()
        url, scope = httptools.parse_url(self.url), self.scope
        path = url.path.decode("ascii")
        scope["path"] = unquote(path) if "%" in path else path
        scope["method"] = parser.get_method().decode()
        scope["query_string"] = url.query or b""
        self._intercepted_body = b""

    def on_body(self, body: bytes) -> None:
        if self._intercepted_body is None:
            return super().on_body(body)
        self._head_bytes = 0
        self._intercepted_body += body

    def on_message_complete(self) -> None:
        if self._intercepted_body is not None:
            if self._try_fast_path():
                return self._reset_request_state()
            self._dispatch_to_uvicorn()
        super().on_message_complete()

    def _try_fast_path(self) -> bool:
        """Run the app's coroutine to completion without a task, and return whether it responded."""
        scope = self.scope
        scope[SCOPE_BUFFERED_BODY] = self._intercepted_body
        try:
            self.app(scope, None, self._send).send(None)
        except StopIteration:
            scope[SCOPE_SKIP_FAST_PATH] = True  # if the fast path declined, it is not tried again
        del scope[SCOPE_BUFFERED_BODY]
        return self._intercepted_body is None

    async def _send(self, message: Message) -> None:
        if "status" in message:
            headers = b"\r\n".join(map(_join_header, self.server_state.default_headers + message["headers"]))
            self._response_head = STATUS_LINE[message["status"]] + headers
        else:
            self._intercepted_body = None
            self._pending_response = b"%b\r\n\r\n%b" % (self._response_head, message["body"])
            self.write_batcher.add(self)

    def flush_response(self) -> None:
        """Write the pending response, if any. It must precede later responses and the close of the connection."""
        response, self._pending_response = self._pending_response, b""
        if response and not self.transport.is_closing():
            self.transport.write(response)
            if self.flow.write_paused:
                self._update_buffer_budget()

    def reject(self, status: int, detail: str) -> None:
        self.flush_response()
        super().reject(status, detail)

    def eof_received(self) -> None:
        self.flush_response()

    def shutdown(self) -> None:
        self.flush_response()
        super().shutdown()

    def _dispatch_to_uvicorn(self) -> None:
        body, self._intercepted_body = self._intercepted_body, None
        super().on_headers_complete()
        if body:
            super().on_body(body)

    def _drop_requests(self) -> None:
        self._intercepted_body = None
        super()._drop_requests()
