"""The session cache, with explicit times."""

from hypothesis import given
from hypothesis import strategies as st

from item2vec.events.core.rows import SECOND
from item2vec.events.realtime.recent_activity import SessionCache

MINUTE = 60 * SECOND


def compute_expected_items(views, now):
    """Apply the documented rule to `(minute, item)` views: the last 10 items, since the last 30 inactive minutes."""
    items, previous_minute = [], None
    for minute, item in sorted(views, key=lambda view: view[0]):
        if previous_minute is not None and min(minute, now) - previous_minute >= 30:
            items = []
        items, previous_minute = [*(other for other in items if other != item), item], minute
    return items[-10:] if items and now - previous_minute < 30 else []


@given(
    st.lists(st.tuples(st.sampled_from(range(0, 120, 10)), st.sampled_from("abcdefghijklmnop")), max_size=20),
    st.sampled_from(range(0, 160, 10)),
)
def test_a_session_has_the_last_items_since_the_last_timeout_in_any_arrival_order(views, now):
    cache = SessionCache()
    for minute, item in views:
        cache.add_view(1, minute * MINUTE, item)
    assert cache.get_items(1, now * MINUTE) == compute_expected_items(views, now)


def test_a_late_view_does_not_expire_an_active_session():
    cache = SessionCache()
    cache.add_view(1, 100 * MINUTE, "new")
    cache.add_view(1, 0, "old")
    cache.evict_expired(110 * MINUTE)
    assert cache.get_items(1, 110 * MINUTE) == ["new"]
