"""Writes store.tar.gz and answers.json. Run it with the Python of an installation of commit 5725b19, and no other.

The shop is synthetic: six groups of eight products, and customers who mostly stay with one group.
"""

import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import item2vec

HERE = Path(__file__).parent
GROUPS, SIZE, CUSTOMERS, ORDERS = ("tea", "coffee", "baking", "garden", "bath", "picnic"), 8, 150, 1500
SETTINGS = {"dim": 16, "threads": 1}
QUESTIONS = [
    ("popular", {}),
    ("popular", {"where": "price<12"}),
    ("similar", {"item_id": "tea-0"}),
    ("similar", {"item_id": "coffee-0-large"}),
    ("similar", {"item_id": "garden-new"}),
    ("similar", {"item_id": "bath-3", "different": "category"}),
    *(("bought_together", {"item_id": f"{group}-1"}) for group in GROUPS),
    ("recommend", {"items": ["baking-2", "baking-5"]}),
    ("recommend", {"items": ["garden-new"]}),
    *(("recommend", {"user_id": f"customer-{n}"}) for n in range(4)),
    ("recommend", {"items": ["picnic-4"], "user_id": "customer-9"}),
    ("item", {"item_id": "tea-2"}),
]


def orders():
    rng, lines = np.random.default_rng(0), []
    appeal = rng.lognormal(0, 0.5, SIZE)
    for order in range(ORDERS):
        customer = rng.integers(CUSTOMERS)
        group = GROUPS[(customer if rng.random() < 0.7 else rng.integers(len(GROUPS))) % len(GROUPS)]
        time = pd.Timestamp("2026-01-01") + pd.Timedelta(hours=3 * order)
        for n in rng.choice(SIZE, rng.integers(2, 5), replace=False, p=appeal / appeal.sum()):
            lines.append((order, f"{group}-{n}", f"customer-{customer}", time))
    return pd.DataFrame(lines, columns=["order_id", "sku", "customer_id", "order_date"])


def catalogue(sold_out):
    rows = [(f"{group}-{n}", None, f"{group} thing {n}", group, 5 + 2 * n) for group in GROUPS for n in range(SIZE)]
    rows.append(("garden-new", None, "garden thing, new", "garden", 9))
    rows.append(("coffee-0-large", "coffee-0", "coffee thing 0, large", "coffee", 6))
    table = pd.DataFrame(rows, columns=["sku", "parent_id", "title", "category", "price"])
    return table.assign(stock=np.where(table.sku.isin(sold_out), 0, 7), cost=table.price / 2)


def answers(store):
    recommender = item2vec.Recommender(store)
    return [{"ask": name, "with": terms, "answer": getattr(recommender, name)(**terms)} for name, terms in QUESTIONS]


def main():
    with tempfile.TemporaryDirectory() as folder:
        store, history = Path(folder, "store"), orders()
        item2vec.train(history[history.order_id < 1400], store, catalog=catalogue([]), **SETTINGS)
        item2vec.train(history, store, **SETTINGS)
        item2vec.update_catalog(catalogue(["tea-2", "bath-5"]), store)
        recommender = item2vec.Recommender(store)
        recommender.set_available({"tea-1": False, "bath-5": True})
        recommender.add_rule("block", where=["category=picnic", "price>15"])
        recommender.add_rule("pin", items=["coffee-7"], for_items=["tea-0"], position=2)
        recommender.add_rule("boost", where=["category=baking"], lists=["popular"], factor=3)

        with tarfile.open(HERE / "store.tar.gz", "w:gz") as archive:
            archive.add(store, "store")
        recorded = {"versions": item2vec.Store(store).versions(), "live": answers(store)}
        item2vec.Store(store).rollback()
        recorded["rolled_back"] = answers(store)
    (HERE / "answers.json").write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    main()
