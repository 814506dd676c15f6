"""A date in a rule includes its whole day."""

import json
from datetime import UTC, date, datetime

import pytest

from item2vec import InputError, Recommender
from item2vec.index.rules.rule import Rule
from tests.support.processes import ADMIN_HEADERS, run_cli, run_service
from tests.support.shops import get_item_ids

NEXT_MIDNIGHT = datetime(2030, 1, 9, tzinfo=UTC)


@pytest.mark.parametrize(
    ("end", "expected"),
    [
        ("2030-01-08", NEXT_MIDNIGHT),
        (date(2030, 1, 8), NEXT_MIDNIGHT),
        ("2030-01-08T00:00", datetime(2030, 1, 8, tzinfo=UTC)),
        (datetime(2030, 1, 8), datetime(2030, 1, 8, tzinfo=UTC)),
        ("2030-01-08T12:00+02:00", datetime(2030, 1, 8, 10, tzinfo=UTC)),
        ("9999-12-31", datetime.max.replace(tzinfo=UTC)),
    ],
)
def test_an_end_date_includes_its_day_and_an_end_time_is_exact(store, end, expected):
    assert Recommender(store).add_rule("block", items=["1001"], end=end).end == expected
    assert Recommender(store).rules()[0].end == expected


def test_a_rule_that_starts_and_ends_today_is_active(store):
    recommender, today = Recommender(store), datetime.now(UTC).date()
    recommender.add_rule("pin", items=["1300"], start=today, end=today)
    assert get_item_ids(recommender.popular(1)) == ["1300"] or datetime.now(UTC).date() != today


@pytest.mark.parametrize("period", [{"end": "2030-02-30"}, {"start": "2030-01-09", "end": "2030-01-08"}])
def test_an_invalid_period_is_rejected(store, period):
    with pytest.raises(InputError, match="end"):
        Recommender(store).add_rule("block", items=["1001"], **period)


def test_a_stored_end_time_is_not_extended():
    stored = '{"action": "block", "items": ["1001"], "end": "2030-01-09T00:00:00Z"}'
    assert Rule.model_validate_json(stored).end == NEXT_MIDNIGHT


def test_http_and_the_command_line_accept_a_one_day_rule(store):
    arguments = ["--items", "1001", "--start", "2030-01-08", "--end", "2030-01-08", "--store", store, "--json"]
    from_command = json.loads(run_cli("rules", "add", "block", *arguments).stdout)
    with run_service(store) as client:
        rule = {"action": "block", "items": ["1002"], "start": "2030-01-08", "end": "2030-01-08"}
        from_http = client.post("/admin/rules", json=rule, headers=ADMIN_HEADERS).json()
    for added_rule in (from_command, from_http):
        assert (added_rule["start"], added_rule["end"]) == ("2030-01-08T00:00:00Z", "2030-01-09T00:00:00Z")
