"""The command line, run as a subprocess."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import tomllib

import httpx
import pandas as pd
import pytest

from item2vec import Recommender
from tests.support.processes import CLI_COMMAND, REPOSITORY_ROOT, run_cli, run_in_background, run_service, wait_until
from tests.support.shops import make_clustered_orders


def test_help_does_not_import_heavy_modules():
    for arguments in (["--help"], ["train", "--help"]):
        imported_modules = set(
            re.findall(r"\| +(\w+)$", run_cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr, re.M)
        )
        assert "click" in imported_modules
        assert not imported_modules & {"numba", "faiss", "pandas", "numpy", "pyarrow", "fastapi"}


def test_option_overrides_environment_which_overrides_config_file(tmp_path):
    make_clustered_orders(300).to_csv(tmp_path / "orders.csv", index=False)
    (tmp_path / "shop.toml").write_text(
        'window = 2\nmin-count = 2\nseed = 2\nport = 9000\nvectors_only = true\nstore = "custom-store"\n'
    )
    environment = {"ITEM2VEC_WINDOW": "3", "ITEM2VEC_MIN_COUNT": "3"}
    report = json.loads(
        run_cli(
            "train", "orders.csv", "--config", "shop.toml", "--window", 0, "--json", env=environment, cwd=tmp_path
        ).stdout
    )
    assert [report["settings"][name] for name in ("window", "min_count", "seed", "dim")] == [0, 3, 2, 64]
    assert (report["ranker"], (tmp_path / "custom-store" / "current").read_text().strip()) == (None, report["version"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train missing.csv", "no file at missing.csv"),
        ("train x.csv --epochs many", "--epochs"),
        ("train x.csv --config typo.toml", "unknown key 'epoch'"),
        ("train x.csv --report nowhere/report.html", "--report"),
        ("similar A", "No model is published"),
        ("serve --prot 1", "--port"),
    ],
)
def test_invalid_input_exits_2_with_a_message(tmp_path, arguments, message):
    (tmp_path / "typo.toml").write_text("epoch = 3")
    process = run_cli(*arguments.split(), expected_status=2, cwd=tmp_path)
    assert (process.stdout, message in process.stderr, (tmp_path / "item2vec-store").exists()) == ("", True, False)


def test_quality_gate_rejection_exits_3(shop, store):
    truncated_csv = "".join((shop / "orders.csv").read_text().splitlines(keepends=True)[:30_000])
    assert (
        "--force"
        in run_cli("train", "-", "--store", store, "--epochs", 3, input=truncated_csv, expected_status=3).stderr
    )


def test_summary_and_report_describe_the_run_and_escape_titles(tmp_path):
    orders = make_clustered_orders(3000, group_count=1, group_size=40).assign(
        title=lambda rows: "<b>[red]\x1b[2J" + rows.sku
    )
    pd.concat([orders, pd.DataFrame({"order_id": [1], "sku": "P", "title": "Postage"})]).to_csv(
        tmp_path / "orders.csv", index=False
    )
    process = run_cli("train", "orders.csv", "--report", "report.html", cwd=tmp_path)
    for expected_text in (
        "3,000 orders, 40 items",
        "P (Postage)",
        "no better than best sellers",
        "<b>[red]",
        "item2vec serve",
    ):
        assert expected_text in process.stdout
    assert "\x1b" not in process.stdout + process.stderr
    assert re.search(r"Training vectors: 100%  loss \d", process.stderr)
    html = (tmp_path / "report.html").read_text()
    assert ("<polyline" in html, "&lt;b&gt;" in html, "<b>" in html) == (True, True, False)


def test_list_and_rule_commands_match_the_python_api(store):
    def run_json_command(command_line):
        return json.loads(run_cli(*command_line.split(), "--store", store, "--json").stdout)

    rule = run_json_command("rules add pin --items 1300 --position 2")
    recommender = Recommender(store)
    assert run_json_command(
        "recommend 1001 1002 --user 7 -k 3 --where price<30 --where price>5 --explain"
    ) == recommender.recommend(["1001", "1002"], "7", 3, where=["price<30", "price>5"], explain=True)
    assert run_json_command("similar 1001")["items"][1]["item_id"] == "1300"
    assert run_json_command("rules list") == {"rules": [rule]}
    run_json_command(f"rules delete {rule['id']}")
    assert recommender.rules() == []


def test_tune_writes_a_config_that_train_accepts(tmp_path):
    make_clustered_orders(1500).to_csv(tmp_path / "orders.csv", index=False)
    (tmp_path / "item2vec.toml").write_text("port = 9000  # set by the user\n")
    result = json.loads(
        run_cli("tune", "orders.csv", "--minutes", 0.2, "--dim", 64, "--negatives", 7, "--json", cwd=tmp_path).stdout
    )
    assert result["hit_rate"] >= result["hit_rate_before"] > 0.9
    assert tomllib.loads((tmp_path / "item2vec.toml").read_text()) == {"port": 9000, **result["settings"]}
    run_cli("train", "orders.csv", "--config", "item2vec.toml", cwd=tmp_path)


def test_ctrl_c_stops_training_and_publishes_nothing(shop, tmp_path):
    command = [*CLI_COMMAND, "train", shop / "orders.csv", "--epochs", 30_000]
    with run_in_background(
        command, cwd=tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as trainer:
        wait_until(lambda: "s left" in trainer.log())
        trainer.send_signal(signal.SIGINT)
        assert trainer.wait(20) == 130
        assert "Traceback" not in trainer.log()
    assert not (tmp_path / "item2vec-store").exists()


def test_ctrl_c_inside_a_kernel_prints_no_traceback():
    script = """
import ctypes, signal, numba, numpy as np
from item2vec.cli.main import cli, main
signal.signal(signal.SIGINT, signal.default_int_handler)
send = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(("raise", ctypes.CDLL(None)))
kernel = numba.njit(lambda number: (send(number), np.zeros(1), np.zeros(1)))
kernel(0)
cli.command("interrupted")(lambda: kernel(2))
main()
"""
    process = subprocess.run([sys.executable, "-c", script, "interrupted"], capture_output=True, text=True)
    assert (process.returncode, process.stderr.strip()) == (130, "Stopped.")


def test_demo_in_a_terminal_shows_a_progress_bar_and_a_console_url_with_a_key():
    terminal, child_terminal = pty.openpty()
    with subprocess.Popen(
        [*CLI_COMMAND, "demo", "--port", "0"], stderr=child_terminal, env=os.environ | {"TERM": "xterm"}
    ) as demo:
        try:
            os.close(child_terminal)
            output = b""
            while not (link := re.search(rb"(http://\S+)/console#key=(\S+)\s", output)):
                output += os.read(terminal, 4096)
            headers = {"authorization": b"Bearer " + link[2]}
            assert wait_until(
                lambda: httpx.get(f"{link[1].decode()}/admin/rules", headers=headers, trust_env=False)
            ).json() == {"rules": []}
            assert b"synthetic" in output
            assert "━".encode() in output
        finally:
            demo.terminate()


def test_serve_without_a_terminal_generates_no_key_and_reports_a_port_in_use(trained):
    with run_service(trained, env={}) as client:
        assert "key=" not in client.process.log()
        assert "--port" in run_cli("serve", "--port", client.base_url.port, expected_status=2).stderr


def test_python_dash_m_prints_the_version():
    version = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert subprocess.check_output([sys.executable, "-m", "item2vec", "--version"], text=True).endswith(f"{version}\n")
