"""The deployment files, checked by the tools that read them."""

import json
import os
import re
import shlex
import subprocess

import kubernetes_validate
import yaml
from fastapi.testclient import TestClient

from item2vec import create_app
from item2vec.cli.main import cli
from tests.support.processes import CLI_COMMAND, MONITOR_HEADERS, REPOSITORY_ROOT
from tests.support.programs import require_program
from tests.support.shops import make_clustered_orders

DOCKER = REPOSITORY_ROOT / "docker"


def check_arguments(arguments):
    cli.commands[arguments[0]].make_context(arguments[0], arguments[1:])


def test_compose_shares_the_store_and_keeps_the_root_read_only(tmp_path):
    command = [require_program("docker-compose"), "-f", DOCKER / "compose.yaml", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, env=os.environ | {"EXPORTS": str(tmp_path)}))["services"]
    assert services.keys() == {"service", "trainer"}
    for service in services.values():
        assert (service["read_only"], service["volumes"][0]["source"]) == (True, "data")
        assert REPOSITORY_ROOT.joinpath(service["build"]["context"], service["build"]["dockerfile"]).is_file()


def test_kubernetes_accepts_the_manifests_and_the_command_their_arguments():
    manifests = list(yaml.safe_load_all((DOCKER / "kubernetes.yaml").read_text()))
    job = yaml.safe_load((DOCKER / "rayjob.yaml").read_text())["spec"]
    for group in (job["rayClusterSpec"]["headGroupSpec"], *job["rayClusterSpec"]["workerGroupSpecs"]):
        manifests.append({"apiVersion": "v1", "kind": "PodTemplate", "template": group["template"]})
    for manifest in manifests:
        kubernetes_validate.validate(manifest, kubernetes_validate.utils.latest_version(), strict=True)
    for pod in (manifests[0]["spec"]["template"], manifests[2]["spec"]["jobTemplate"]["spec"]["template"]):
        check_arguments(pod["spec"]["containers"][0]["args"])
    check_arguments(shlex.split(job["entrypoint"])[1:])


def test_the_crontab_line_is_silent_unless_training_fails(tmp_path):
    line = (DOCKER / "crontab").read_text().splitlines()[-1].split(maxsplit=5)[5]
    line = line.replace("/srv/shop", str(tmp_path)).replace("item2vec", CLI_COMMAND[0])
    (tmp_path / "exports").mkdir()
    assert "no data file" in subprocess.check_output(line, shell=True, text=True)
    make_clustered_orders(300).to_csv(tmp_path / "exports/orders.csv", index=False)
    assert subprocess.check_output(line, shell=True, text=True) == ""
    assert (tmp_path / "item2vec-store/current").exists()


def test_alerts_use_metrics_that_exist_and_fire_when_they_should(trained, tmp_path):
    client = TestClient(create_app(trained, monitor_key="monitor-secret"))
    client.get("/similar/1001")
    metrics, text = client.get("/metrics", headers=MONITOR_HEADERS).text, (DOCKER / "alerts.yaml").read_text()
    subprocess.run([require_program("promtool"), "check", "metrics"], input=metrics, text=True, check=True)
    assert set(re.findall(r"item2vec_\w+", text)) <= set(re.findall(r"^item2vec_\w+", metrics, re.M))

    series = {  # each metric's samples in a healthy service, and in a failing one
        "ready": ("1x90", "0x90"),
        "event_log_failing": ("0x90", "1x90"),
        "webhook_refusals_total": ("0x90", "0+1x90"),
        'requests_total{status="200"}': ("0+100x90", "0+100x90"),
        'requests_total{status="503"}': ("0x90", "0+9x90"),
        'request_duration_seconds_bucket{route="/recommend",le="0.01"}': ("0+100x90", "0+50x90"),
        'request_duration_seconds_bucket{route="/recommend",le="1"}': ("0+100x90", "0+100x90"),
        'request_duration_seconds_bucket{route="/recommend",le="+Inf"}': ("0+100x90", "0+100x90"),
        "lists_total": ("0+100x90", "0+100x90"),
        "fallbacks_total": ("0+5x90", "0+90x90"),
        "query_ids_total": ("0+100x90", "0+100x90"),
        "unknown_ids_total": ("0+5x90", "0+90x90"),
        "reload_failing": ("0x90", "1x90"),
        'last_training_outcome{outcome="refused"}': ("0x90", "1x90"),
        "model_age_seconds": ("80000x90", "400000x90"),
        "newest_event_age_seconds": ("90000x90", "400000x90"),
    }
    firing = 'count(ALERTS{alertstate="firing"}) or vector(0)'
    cases = [
        {
            "interval": "1m",
            "input_series": [
                {"series": f"item2vec_{name}", "values": samples[scenario]} for name, samples in series.items()
            ],
            "promql_expr_test": [
                {"expr": firing, "eval_time": "80m", "exp_samples": [{"value": scenario * text.count("- alert:")}]}
            ],
        }
        for scenario in (0, 1)
    ]
    (tmp_path / "cases.yaml").write_text(yaml.dump({"rule_files": [str(DOCKER / "alerts.yaml")], "tests": cases}))
    subprocess.run([require_program("promtool"), "test", "rules", tmp_path / "cases.yaml"], check=True)
