"""The outermost middleware: request ids, size limits, the fast path, and request metrics."""

import asyncio
import itertools
import re
import secrets
import traceback
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from item2vec.app.api.schemas import MAX_BODY_BYTES
from item2vec.app.core import problems
from item2vec.app.core.request_metrics import write_log
from item2vec.app.core.service import JSON_HEADER, NO_STORE_HEADER, RawHeaders, RecommendationService
from item2vec.app.server import fast_path
from item2vec.app.server.admission import AdmissionController, OverloadError, estimate_request_bytes
from item2vec.app.server.route_table import RouteTable
from item2vec.index.core.errors import InputError, Item2VecError

# Keys that this service adds to the ASGI scope.
SCOPE_BUFFERED_BODY = "item2vec.buffered_body"  # the whole body; the app must respond or decline without suspending
SCOPE_SKIP_FAST_PATH = "item2vec.skip_fast_path"
SCOPE_USER_MIDDLEWARE = "item2vec.user_middleware"  # a caller has added middleware around the routes

PROBE_PATHS = ("/health/live", "/health/ready")
_REQUEST_ID_PATTERN = re.compile(rb"[\w.:-]{1,64}")


class BodyTooLargeError(InputError):
    http_status = 413

    def __init__(self) -> None:
        super().__init__(f"The body exceeds {MAX_BODY_BYTES:,} bytes. Split it into smaller requests.", "body")


class TruncatedBodyError(InputError):
    http_status = 400

    def __init__(self) -> None:
        super().__init__("The connection closed before the body ended, so nothing was done.", "body")


async def _read_body(receive: Receive, headers: dict[bytes, bytes]) -> bytes:
    if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
        raise BodyTooLargeError
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise TruncatedBodyError
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES:
            raise BodyTooLargeError
        if not message.get("more_body"):
            return bytes(body)


def _is_plain_events_post(scope: Scope) -> bool:
    can_bypass_routes = not scope["query_string"] and SCOPE_USER_MIDDLEWARE not in scope
    return can_bypass_routes and scope["path"] == "/events" and scope["method"] == "POST"


def _log_crash(request_id: bytes, error: Exception) -> None:
    """Log the exception's type and traceback. Its message is omitted, because it might quote the request."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    write_log("crash", "error", request_id=request_id.decode(), error=type(error).__name__, traceback=frames)


def _replay_body(body: bytes) -> Receive:
    """Return a `receive` callable that yields `body`, which has already been read."""
    messages = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        if not messages:
            await asyncio.Future()  # no further message arrives
        return messages.pop()

    return receive


class _ResponseSender:
    """A `send` callable that adds the common response headers and records the status."""

    def __init__(self, send: Send, request_id: bytes) -> None:
        self._send, self.request_id = send, request_id
        self.status = 0

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            headers = [*message["headers"], (b"x-request-id", self.request_id)]
            if b"cache-control" not in dict(headers):
                headers.append(NO_STORE_HEADER)
            message = {**message, "headers": headers}
        await self._send(message)


class RequestMiddleware:
    def __init__(self, routes: ASGIApp, service: RecommendationService, route_table: RouteTable) -> None:
        self.routes, self.service = routes, service
        self._route_table = route_table
        self._record_request = service.request_metrics.record_request
        self._admission = AdmissionController()
        self._events_admission = AdmissionController()  # separate, so that a stalled event log blocks no list
        self._id_format = secrets.token_hex(4).encode() + b"-%x"
        self._request_counter = itertools.count()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.routes(scope, receive, send)
        start = perf_counter()
        if scope["path"].endswith("/"):
            self._route_table.strip_trailing_slash(scope)
        headers = dict(reversed(scope["headers"]))  # the first of a repeated header wins, as in FastAPI
        request_id = headers.get(b"x-request-id")
        if request_id is None or not _REQUEST_ID_PATTERN.fullmatch(request_id):
            request_id = self._id_format % next(self._request_counter)
        try:
            body = scope[SCOPE_BUFFERED_BODY] if SCOPE_BUFFERED_BODY in scope else await _read_body(receive, headers)
            response = None if SCOPE_SKIP_FAST_PATH in scope else self._try_fast_path(scope, headers, body, request_id)
            if response:
                route, status, response_headers, content = response
                response_headers.append((b"x-request-id", request_id))
                if content:
                    response_headers.append((b"content-length", b"%d" % len(content)))
                await send({"type": "http.response.start", "status": status, "headers": response_headers})
                await send({"type": "http.response.body", "body": content})
            elif SCOPE_BUFFERED_BODY in scope:
                return None
            elif _is_plain_events_post(scope):
                status = await self._add_events(scope, headers, body, _ResponseSender(send, request_id))
                route = "/events"
            else:
                status = await self._dispatch_to_routes(scope, body, _ResponseSender(send, request_id))
                route = getattr(scope.get("route"), "path_format", "other")
        except (BodyTooLargeError, TruncatedBodyError, OverloadError) as error:
            route, status = self._route_table.find_template(scope) or "other", error.http_status
            problem = problems.make_problem_response(status, str(error), error.field)
            await problem(scope, receive, _ResponseSender(send, request_id))
        self._record_request(request_id, scope["method"], route, status, perf_counter() - start)

    def _try_fast_path(
        self, scope: Scope, headers: dict[bytes, bytes], body: bytes, request_id: bytes
    ) -> tuple[str, int, RawHeaders, bytes] | None:
        """Return the route, status, headers and body, or None if the fast path declines. A crash gives a 500."""
        try:
            return fast_path.try_serve_request(self.service, scope, headers, body)
        except Exception as error:
            _log_crash(request_id, error)
            content = problems.serialize_problem(500, "The service's log has the cause, under this request's id.")
            return "other", 500, [(b"content-type", problems.PROBLEM_MEDIA_TYPE.encode()), NO_STORE_HEADER], content

    async def _add_events(self, scope: Scope, headers: dict[bytes, bytes], body: bytes, sender: _ResponseSender) -> int:
        """Handle `POST /events` without FastAPI's overhead, and return the status."""
        reserved_bytes = estimate_request_bytes(scope, body)
        await self._events_admission.acquire(reserved_bytes)
        try:
            content = await self.service.add_events(
                body, self.service.authenticator.resolve_roles(headers.get(b"authorization"))
            )
        except Item2VecError as error:
            problem = problems.make_problem_response(error.http_status, str(error), error.field)
            status, response_headers, content = problem.status_code, problem.raw_headers, bytes(problem.body)
        else:
            status, response_headers = 200, [JSON_HEADER, NO_STORE_HEADER, (b"content-length", b"%d" % len(content))]
        finally:
            self._events_admission.release(reserved_bytes)
        await sender({"type": "http.response.start", "status": status, "headers": response_headers})
        await sender({"type": "http.response.body", "body": content})
        return status

    async def _dispatch_to_routes(self, scope: Scope, body: bytes, sender: _ResponseSender) -> int:
        """Run FastAPI and return the status. The reservation ends as the response starts, so slow readers hold none."""
        reserved_bytes = 0
        if scope["path"] not in PROBE_PATHS:  # a busy service must not be restarted
            reserved_bytes = estimate_request_bytes(scope, body)
            await self._admission.acquire(reserved_bytes)

        def release_reservation() -> None:
            nonlocal reserved_bytes
            self._admission.release(reserved_bytes)
            reserved_bytes = 0

        async def send(message: Message) -> None:
            release_reservation()
            await sender(message)

        try:
            await self.routes(scope, _replay_body(body), send)
        except Exception as error:
            _log_crash(sender.request_id, error)
        finally:
            release_reservation()
        return sender.status
