"""The state that all routes share: the recommender, reloaded in the background, and the serving of lists."""

import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from xxhash import xxh3_64_intdigest

from item2vec.app.core.auth import AuthenticationError, Authenticator, RoleSet, require_role
from item2vec.app.core.request_metrics import RequestMetrics, write_log
from item2vec.app.core.settings import ServeSettings
from item2vec.events.ingestion import intake
from item2vec.events.realtime.activity_reader import ShopperKeys
from item2vec.events.tracker import EventTracker
from item2vec.index.core.errors import CorruptionError, Item2VecError, NoModelError, UnknownItemError
from item2vec.index.kernels.entries import NO_ENTRIES
from item2vec.index.pipeline.ranked_list import RankedList
from item2vec.index.pipeline.requests.activity import RealtimeActivity
from item2vec.index.pipeline.requests.kinds import ListRequest
from item2vec.index.pipeline.serialization.renderer import append_json_members
from item2vec.index.serving.inspection.lookup import ProductLookup
from item2vec.index.serving.recommender import Recommender
from item2vec.index.serving.snapshot import Snapshot
from item2vec.index.serving.warm_up import warm_up_kernels

STORE_POLL_SECONDS = 0.2  # in a bucket, polls rotate over three files, and a change must be seen within a second
POLLS_PER_LOAD_ATTEMPT = 4  # until a model is loaded: one attempt costs as many reads as this many polls
METRICS_FLUSH_SECONDS = 0.05
RawHeaders = list[tuple[bytes, bytes]]
JSON_HEADER = (b"content-type", b"application/json")
NO_STORE_HEADER = (b"cache-control", b"private, no-store")


def _report_event_log_error(error: str | None) -> None:
    if error:
        write_log("event_log_failed", "error", cause=error)
    else:
        write_log("event_log_recovered")


class RecommendationService:
    def __init__(self, settings: ServeSettings, counts_directory: Path | None = None) -> None:
        self.settings, self.authenticator = settings, Authenticator(settings)
        self.request_metrics = RequestMetrics(counts_directory, settings.access_log)
        self.recommender: Recommender | None = None
        self.reload_errors: list[str] = []
        self.tracker = EventTracker(settings, _report_event_log_error)
        self.tracker.log.verify_binding()
        self._public_cache_header = (b"cache-control", b"public, max-age=%d" % settings.cache_seconds)
        self._not_ready_reason, self._version_name = "", ""
        self._poll_count = 0
        self._indexed_titles: object = None  # the `get_title_search` that was last indexed
        self._indexer_thread = threading.Thread()  # at most one runs, however often titles change
        warm_up_kernels()
        self.reload()

    def require_recommender(self) -> Recommender:
        if self.recommender is None:
            raise NoModelError(self._not_ready_reason)
        return self.recommender

    def _open_recommender(self) -> Recommender:
        settings = self.settings.model_dump(include={"store", "user_secret", "public_attributes"})
        accepts_user_ids = bool(self.settings.api_key or self.settings.admin_key)
        return Recommender(needs_customers=accepts_user_ids, **settings)

    def _load_or_refresh(self, polling: bool) -> list[str]:
        """Load the recommender or refresh it, and return the errors that remain."""
        try:
            if self.recommender is None:
                self.recommender = self._open_recommender()
            elif polling:
                self.recommender.loader.poll_store()
            else:
                self.recommender.refresh()
        except NoModelError:
            self._not_ready_reason = "No model is published in the store yet. Run `item2vec train`."
            return []
        except CorruptionError as error:
            self._not_ready_reason = "A file of the store is missing or damaged. Restore it, or run `item2vec repair`."
            return [str(error)]
        except Exception as error:
            self._not_ready_reason = "The store is damaged or cannot be read. See the service's log for the remedy."
            return [str(error) if isinstance(error, Item2VecError) else traceback.format_exc()]
        return self.recommender.errors

    def poll_store(self) -> None:
        self._poll_count += 1
        if self.recommender or self._poll_count % POLLS_PER_LOAD_ATTEMPT == 0:
            self.reload(polling=True)
        if self.recommender:
            self._index_new_titles(self.recommender.snapshot)

    def reload(self, polling: bool = False) -> None:
        """Load the current contents of the store. On any error, keep serving the previous snapshot."""
        errors = self._load_or_refresh(polling)
        for error in set(errors) - set(self.reload_errors):
            self.request_metrics.counts["reload_failures",] += 1
            write_log("reload_failed", "error", cause=error)
        self.reload_errors = errors
        if self.recommender and self.recommender.version != self._version_name:
            self._version_name = self.recommender.version
            self.tracker.log.reload_secret()
            write_log("serving", model_version=self._version_name)

    def _index_new_titles(self, snapshot: Snapshot) -> None:
        """Build the title index ahead of the first search, on its own thread so that stock updates are not delayed."""
        if snapshot.model.get_title_search is not self._indexed_titles and not self._indexer_thread.is_alive():
            self._indexed_titles = snapshot.model.get_title_search
            self._indexer_thread = threading.Thread(target=ProductLookup(snapshot).get_title_search, daemon=True)
            self._indexer_thread.start()

    @contextmanager
    def run_background_tasks(self) -> Iterator[None]:
        """Poll the store, flush the metrics and consume the event log, each on its own thread."""
        stop_event = threading.Event()

        def run_periodically(task: Callable[[], None], interval_seconds: float) -> None:
            while not stop_event.wait(interval_seconds):
                task()

        for schedule in ((self.poll_store, STORE_POLL_SECONDS), (self.request_metrics.flush, METRICS_FLUSH_SECONDS)):
            threading.Thread(target=run_periodically, args=schedule, daemon=True).start()
        try:
            with self.tracker.run_consumer():
                yield
        finally:
            stop_event.set()
            self.request_metrics.flush()

    def serve_list(
        self,
        snapshot: Snapshot,
        request: ListRequest,
        roles: RoleSet,
        shown_ids: list[str] | None = None,
        may_block: bool = True,
    ) -> bytes:
        """Return a list's JSON and count it in the metrics. Append the listed ids to `shown_ids`, if it is given.

        Unless `may_block`, this raises `WouldBlockError` instead of waiting for the event log.
        """
        include_private, counts, options = "api" in roles, self.request_metrics.counts, request.options
        if options.user_id:
            require_role("api", roles, "user_id")
        if shopper := self.tracker.identify_shopper(options):
            body = self._serve_shopper_list(snapshot, request, shopper, include_private, shown_ids, may_block)
        else:
            body = self._render_list(
                snapshot, request, include_private, self.tracker.get_activity(snapshot, request, None), shown_ids
            )
        counts["lists", request.kind.name] += 1
        counts["query_ids", request.kind.name] += len(request.item_ids)
        return body

    def preview_list(self, snapshot: Snapshot, request: ListRequest, roles: RoleSet) -> bytes:
        """Return a list's JSON without counting it in the metrics or results, and outside any experiment."""
        if request.options.user_id:
            require_role("api", roles, "user_id")
        activity = self.tracker.get_activity(snapshot, request, self.tracker.identify_shopper(request.options))
        return snapshot.execute_request(request, "api" in roles, activity)[0]

    def _serve_shopper_list(
        self,
        snapshot: Snapshot,
        request: ListRequest,
        shopper: ShopperKeys,
        include_private: bool,
        shown_ids: list[str] | None,
        may_block: bool,
    ) -> bytes:
        """Return a list's JSON for the shopper's recent activity and experiment arm, and record it in the results."""
        tracker, loader = self.tracker, self.require_recommender().loader
        placement, unauthenticated = request.placement, not include_private
        arm_name, arm = tracker.enrol(shopper, placement, unauthenticated, loader.has_version, may_block)
        if arm and arm.version:
            snapshot = loader.get_snapshot(arm.version)
        arm_request = arm.apply_to_request(request) if arm else request
        if arm_request is None:
            body = snapshot.render_list(RankedList(NO_ENTRIES), request.options, include_private)
        else:
            activity = tracker.get_activity(snapshot, request, shopper)
            body = self._render_list(snapshot, arm_request, include_private, activity, shown_ids)
        members = {"list_id": tracker.record_served_list(shopper, arm, placement, unauthenticated)}
        if arm_name:
            members["arm"] = arm_name
        return append_json_members(body, members)

    def _render_list(
        self,
        snapshot: Snapshot,
        request: ListRequest,
        include_private: bool,
        activity: RealtimeActivity,
        shown_ids: list[str] | None,
    ) -> bytes:
        counts, kind_name = self.request_metrics.counts, request.kind.name
        try:
            body, ranked = snapshot.execute_request(request, include_private, activity, shown_ids)
        except UnknownItemError:
            counts["query_ids", kind_name] += 1
            counts["unknown_ids", kind_name] += 1
            raise
        if ranked and ranked.unknown_ids:
            counts["unknown_ids", kind_name] += len(set(ranked.unknown_ids).intersection(request.item_ids))
        if ranked and ranked.is_fallback:
            counts["fallbacks", kind_name] += 1
        return body

    async def add_events(self, body: bytes, roles: RoleSet) -> bytes:
        """Store the events in `body`, and return the JSON response once they are durable."""
        unauthenticated = "api" not in roles
        if unauthenticated and not self.settings.track:
            raise AuthenticationError(
                "Events need the service's ITEM2VEC_API_KEY, sent as `Authorization: Bearer KEY`. To take views, "
                "clicks and carts with no key, serve with --track.",
                "Authorization",
            )
        events = intake.parse_events(body)
        if unauthenticated and (field := intake.find_restricted_field(events)):
            require_role("api", roles, field)
        commit, accepted_count = self.tracker.add_events(events, unauthenticated, self.get_product_id)
        await commit.wait_until_durable()
        self.request_metrics.counts["events",] += accepted_count
        return b'{"accepted":%d,"expired":%d}' % (accepted_count, len(events) - accepted_count)

    def get_product_id(self, item_id: str) -> str | None:
        """Return the parent's id for a variant, the item's own id otherwise, or None if it is unknown."""
        if self.recommender is None:
            return None
        product_table = self.recommender.snapshot.model.product_table
        row = product_table.id_index.get_row(item_id)
        return product_table.ids[row].as_py() if row >= 0 else None

    def build_raw_response(
        self,
        snapshot: Snapshot,
        body: bytes,
        method: str,
        roles: RoleSet,
        visitor_id: str | None,
        if_none_match: bytes | None,
    ) -> tuple[int, RawHeaders, bytes]:
        """Return the status, headers and body. Only a GET with no key and no `visitor_id` is cacheable."""
        if method != "GET" or roles or visitor_id:
            return 200, [JSON_HEADER, NO_STORE_HEADER], body
        # The body is hashed too, since a list can change with time or with events while the snapshot does not.
        etag = b'"%x"' % xxh3_64_intdigest(body, snapshot.content_hash)
        if if_none_match and etag in if_none_match:
            return 304, [self._public_cache_header, (b"etag", etag)], b""
        return 200, [JSON_HEADER, self._public_cache_header, (b"etag", etag)], body
