"""The alert on refused Shopify deliveries, and the counter that it reads."""

import re
import subprocess

import pytest
import yaml
from fastapi.testclient import TestClient

from item2vec import create_app
from item2vec.app.api.schemas import MAX_BODY_BYTES
from tests.support.processes import MONITOR_HEADERS, REPOSITORY_ROOT
from tests.support.programs import require_program
from tests.support.shopify import WEBHOOK_SECRET, make_line_item, make_order, post_webhook

METRIC = "item2vec_webhook_refusals_total"


def get_refusal_count(client):
    return float(re.search(rf"^{METRIC} (.+)$", client.get("/metrics", headers=MONITOR_HEADERS).text, re.M)[1])


def test_every_refused_delivery_is_counted_from_zero(store):
    with TestClient(create_app(store, monitor_key="monitor-secret", shopify_secret=WEBHOOK_SECRET)) as client:
        assert get_refusal_count(client) == 0
        assert post_webhook(client, make_order(make_line_item("1001", "5.00"))).status_code == 200
        assert client.get("/similar/unknown").status_code == 404
        assert get_refusal_count(client) == 0
        responses = [
            post_webhook(client, make_order(), secret="wrong"),
            post_webhook(client, make_order(), topic="products/create"),
            client.post("/webhooks/shopify/", content=b"{}"),
            client.post("/webhooks/shopify", content=b" " * (MAX_BODY_BYTES + 1)),  # refused before routing
        ]
        assert [response.status_code for response in responses] == [401, 422, 401, 413]
        assert get_refusal_count(client) == 4


@pytest.mark.parametrize(
    ("samples", "expected_alert_count"),
    [
        pytest.param("0x180", 0, id="no_refusal"),
        pytest.param("0x179 1", 1, id="first_refusal"),
        pytest.param("_x180 1", 1, id="refusal_before_the_first_scrape"),
        pytest.param("0x9 3x159 4x10", 1, id="later_refusal"),
        pytest.param("0x9 3x159 0x4 1x5", 1, id="refusal_after_a_restart"),
        pytest.param("0x9 3x170", 0, id="old_refusal"),
        pytest.param("0x9 3x89 _x30 3x50", 0, id="old_refusal_and_a_gap_in_scrapes"),
    ],
)
def test_the_alert_fires_for_a_refusal_in_the_last_hour(samples, expected_alert_count, tmp_path):
    expression = 'count(ALERTS{alertname="Item2vecWebhookRefused", alertstate="firing"}) or vector(0)'
    case = {
        "interval": "1m",
        "input_series": [{"series": METRIC, "values": samples}],
        "promql_expr_test": [
            {"expr": expression, "eval_time": "180m", "exp_samples": [{"value": expected_alert_count}]}
        ],
    }
    (tmp_path / "cases.yaml").write_text(
        yaml.dump({"rule_files": [str(REPOSITORY_ROOT / "docker/alerts.yaml")], "tests": [case]})
    )
    subprocess.run([require_program("promtool"), "test", "rules", tmp_path / "cases.yaml"], check=True)
