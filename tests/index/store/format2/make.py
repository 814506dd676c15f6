"""Write shop.tar.gz and answers.json. Run it with the Python of an installation of commit 6221488, and no other.

The archive holds a store and its event log. The shop is the synthetic one of `format1/make.py`.
"""

import json
import tarfile
import tempfile
import time
from pathlib import Path

from fastapi.testclient import TestClient

import item2vec
from tests.index.store.format1.make import QUESTIONS, SETTINGS, catalogue, orders

DIRECTORY = Path(__file__).parent
ADMIN_KEY = "fixture-admin-key"
RETENTION_DAYS = 36_500
VISITOR_COUNT = 24
ERASED_CUSTOMER = "customer-3"
EXPERIMENTS = ("finished", "running")
LIVE_QUESTIONS = [("recommend", {"user_id": f"customer-{number}", "purchased": "only"}) for number in (0, 3, 6, 12)]


def create_store(store: Path) -> None:
    history = orders()
    item2vec.train(history[history.order_id < 1400], store, catalog=catalogue([]), **SETTINGS)
    item2vec.train(history, store, **SETTINGS)
    item2vec.update_catalog(catalogue(["tea-2", "bath-5"]), store)
    recommender = item2vec.Recommender(store)
    recommender.set_available({"tea-1": False, "bath-5": True})
    recommender.add_rule("block", where=["category=picnic", "price>15"], end="2099-01-08")
    recommender.add_rule("pin", items=["coffee-7"], for_items=["tea-0"], position=2)
    recommender.add_rule("boost", where=["category=baking"], lists=["popular"], factor=3)


def post_json(client: TestClient, path: str, body: dict) -> None:
    client.post(path, json=body).raise_for_status()


def simulate_visitor(client: TestClient, number: int) -> None:
    """Click in two placements. Every third visitor orders from both, and every sixth returns one line."""
    visitor = {"visitor_id": f"fixture-visitor-{number:03}"}
    lines = {"home": "coffee-0-large", "product-page": f"garden-{number % 8}"}
    for placement, item_id in lines.items():
        list_id = client.get("/popular", params=visitor | {"placement": placement}).json()["list_id"]
        events = [{"type": "view", "item_id": item_id}, {"type": "click", "item_id": item_id, "list_id": list_id}]
        post_json(client, "/events", {"events": [event | visitor for event in events]})
    if number % 3:
        return
    order = visitor | {"user_id": f"customer-{number}", "order_id": f"live-{number}"}
    for index, item_id in enumerate(lines.values()):
        purchase = {"type": "purchase", "item_id": item_id, "value": 10.5 + number, "id": f"live-{number}/{index}"}
        post_json(client, "/events", {"events": [order | purchase]})
    if number % 6 == 0:
        post_json(client, "/events", {"events": [order | {"type": "refund", "item_id": lines["product-page"]}]})


def simulate_traffic(store: Path) -> dict:
    """Fill the event log through the service, and return what the service then reports."""
    app = item2vec.create_app(store, admin_key=ADMIN_KEY, keep_events=RETENTION_DAYS)
    with TestClient(app, headers={"authorization": f"Bearer {ADMIN_KEY}"}) as client:
        attributes = {
            "coffee-3": {"price": 19.5},
            "tea-new": {"title": "tea thing, new", "category": "tea", "price": 8},
        }
        patches = [{"item_id": item_id, "attributes": values} for item_id, values in attributes.items()]
        client.patch("/admin/items", json={"items": patches}).raise_for_status()
        for index, name in enumerate(EXPERIMENTS):
            post_json(client, "/admin/experiments", {"name": name, "arms": {"a": {}, "b": {"popular": True}}})
            for number in range(index * VISITOR_COUNT // 2, (index + 1) * VISITOR_COUNT // 2):
                simulate_visitor(client, number)
            if name == "finished":
                post_json(client, f"/admin/experiments/{name}/stop", {})
        client.delete(f"/admin/customers/{ERASED_CUSTOMER}").raise_for_status()
        time.sleep(2)
        return {
            "placements": client.get("/results").json()["placements"],
            "experiments": {name: client.get(f"/admin/experiments/{name}").json() for name in EXPERIMENTS},
        }


def record_answers(store: Path) -> list[dict]:
    log = item2vec.EventLog(store)
    recommender = log.recommender()
    questions = [*QUESTIONS, *LIVE_QUESTIONS, ("item", {"item_id": "coffee-3"}), ("item", {"item_id": "tea-new"})]
    return [{"ask": name, "with": terms, "answer": getattr(recommender, name)(**terms)} for name, terms in questions]


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        store = Path(directory, "store")
        create_store(store)
        recorded = simulate_traffic(store)
        with tarfile.open(DIRECTORY / "shop.tar.gz", "w:gz") as archive:
            archive.add(store, "store")
            archive.add(Path(directory, "store-events"), "store-events")
        recorded |= {
            "recorded_at": time.time(),
            "versions": item2vec.Store(store).versions(),
            "rules": [rule.model_dump(mode="json") for rule in item2vec.Recommender(store).rules()],
            "answers": record_answers(store),
        }
    (DIRECTORY / "answers.json").write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    main()
