"""An `EventTracker` with no HTTP and no consumer thread, so that a test decides when it reads the log."""

import time
from types import SimpleNamespace

import orjson
import pytest

from item2vec.events import storage
from item2vec.events.ingestion import intake
from item2vec.events.tracker import EventTracker
from item2vec.index.pipeline.requests.kinds import LIST_KINDS, ListRequest

DAY_SECONDS = 86400
PARENTS = {"mug-red": "mug", "mug-blue": "mug"}

sqlite_only = pytest.mark.parametrize("events_db", [None], ids=["sqlite"])


def make_visitor_id(name):
    return f"visitor-{name}".ljust(16, ".")


def get_past_time(days=0, seconds=0):
    return time.time() - days * DAY_SECONDS - seconds


def make_event(event_type, item, visitor=None, user=None, **fields):
    return {
        "type": event_type,
        "item_id": item,
        "visitor_id": make_visitor_id(visitor) if visitor else None,
        "user_id": user,
        **fields,
    }


def make_request(visitor, user):
    """Return a request for an empty cart. Its ids are not validated, and no `user` counts as a guest."""
    options = SimpleNamespace(visitor_id=make_visitor_id(visitor) if visitor else None, customer_id=user)
    return ListRequest(LIST_KINDS["recommend"], [], options)


class ManualTracker(EventTracker):
    def post_events(self, *events, unauthenticated=False):
        commit, accepted_count = self.add_events(
            intake.parse_events(orjson.dumps({"events": events})), unauthenticated, PARENTS.get
        )
        assert commit.future.result(60), self.error
        return accepted_count

    def load_shopper(self, visitor=None, user=None):
        self.poll_log()
        assert self.error is None
        request = make_request(visitor, user)
        key, customer = self.identify_shopper(request.options)
        activity, assigner = self.get_activity(None, request, (key, customer)), self.state.arm_assigner
        return SimpleNamespace(
            customer=customer,
            session_items=list(activity.visit_item_ids),
            purchases=activity.purchases,
            is_erased=activity.is_erased,
            arm_name=assigner and assigner.assign_arm(key, customer),
        )

    def get_purchased_items(self, user):
        return [item for item, _ in self.load_shopper(user=user).purchases]

    def serve_list(self, visitor=None, user=None, placement="home", unauthenticated=False):
        """Enrol the shopper and record a served list. Return the arm's name, or None."""
        shopper = self.identify_shopper(make_request(visitor, user).options)
        arm_name, arm = self.enrol(shopper, placement, unauthenticated, lambda version: True)
        self.record_served_list(shopper, arm, placement, unauthenticated)
        return arm_name

    def sync_log(self):
        self.writer.flush_pending_writes()
        self.poll_log()

    def make_click(self, item, placement, visitor=None, user=None, **fields):
        return make_event(
            "click", item, visitor, user, list_id=self.log.get_hasher().create_list_id(placement), **fields
        )

    def get_attributed_totals(self, days=30):
        """Return `(orders, revenue)` for each placement that has orders."""
        placements = self.log.results(days)["placements"]
        return {
            name: (metrics["orders"], metrics["revenue"]) for name, metrics in placements.items() if metrics["orders"]
        }

    def read_rows(self):
        with self.log.database.open_connection() as connection:
            return storage.journal.read_page_after(connection, 0, storage.journal.get_last_seq(connection))

    def close(self):
        self.writer.stop()
        self.log.close()
