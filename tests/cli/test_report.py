"""The HTML file that `item2vec train --report` writes."""

import pandas as pd
from click.testing import CliRunner

from item2vec import InputError, QualityError
from item2vec.cli.main import cli
from tests.support.shops import make_clustered_orders


def test_report_names_its_input_and_dates_and_describes_the_latest_run(tmp_path):
    orders, report_path = make_clustered_orders(), tmp_path / "report.html"
    orders["date"] = pd.Timestamp("2026-03-01") + pd.to_timedelta(orders.order_id // 100, "D")

    def run_training(file_name, rows):
        rows.to_csv(tmp_path / file_name, index=False)
        options = ["--store", tmp_path / "store", "--report", report_path, "--threads", 1, "--epochs", 3]
        return CliRunner().invoke(cli, list(map(str, ["train", tmp_path / file_name, *options]))).exception

    assert run_training("march.csv", orders) is None
    for expected_text in ("march.csv", "from 2026-03-01 to 2026-03-30", "Published version", "Times sold"):
        assert expected_text in report_path.read_text()

    assert isinstance(run_training("<part>.csv", orders[orders.order_id % 5 == 0]), QualityError)
    for expected_text in ("&lt;part&gt;.csv", "was refused", "stays live"):
        assert expected_text in report_path.read_text()
    assert "Published" not in report_path.read_text()

    assert isinstance(run_training("empty.csv", orders[:0]), InputError)
    assert "The training failed" in report_path.read_text()
