"""Reading orders from a database query."""

import sqlite3

from item2vec import Recommender
from tests.support.processes import run_cli
from tests.support.shops import make_clustered_orders, measure_purity, read_store_files

QUERY = "SELECT order_id, sku FROM lines WHERE sku LIKE 'g%' AND ':x' <> '' ORDER BY order_id"


def test_training_from_postgresql_never_prints_or_stores_the_password(postgres, tmp_path):
    orders = make_clustered_orders(20_000)
    orders.to_sql("lines", postgres)
    results = [
        run_cli("train", postgres, "--query", QUERY, "--store", tmp_path, "--json"),
        run_cli("inspect", postgres, "--query", "SELECT nothing", expected_status=2),
        run_cli("inspect", postgres.replace("hunter2", "hunter2x"), "--query", QUERY, expected_status=2),
        run_cli("inspect", postgres.replace("hunter2", "x@hunter2"), "--query", QUERY, expected_status=2),
        run_cli("inspect", postgres, expected_status=2),
    ]
    assert '"rows": 80000' in results[0].stdout
    assert measure_purity(Recommender(tmp_path), set(orders.sku)) > 0.95
    assert not any("hunter2" in result.stdout + result.stderr for result in results)
    assert b"hunter2" not in b"".join(read_store_files(tmp_path).values())


def test_sqlite_query_is_read_and_a_missing_database_is_rejected(tmp_path):
    with sqlite3.connect(tmp_path / "shop.db") as database:
        database.executescript(
            "CREATE TABLE lines (order_id, sku); INSERT INTO lines VALUES (1, 'g1'), ('1', 'g2'), (2, 'x');"
        )
    result = run_cli("inspect", f"sqlite:///{tmp_path}/shop.db", "--query", QUERY, "--print-sentences")
    assert result.stdout == '["g1", "g2"]\n'
    result = run_cli("inspect", f"sqlite:///{tmp_path}/typo.db", "--query", QUERY, expected_status=2)
    assert "no sqlite database" in result.stderr
