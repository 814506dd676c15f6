"""Check that a refactoring changes no list and no trained model. It uses the public API alone.

    python -m benchmarks.recorded_lists prepare DIRECTORY   # once: trains a store for each of three shops
    python -m benchmarks.recorded_lists record DIRECTORY    # before the change
    python -m benchmarks.recorded_lists compare DIRECTORY   # after it; exits with 1 if anything differs

`record-training` and `compare-training` do the same for the checksums of every part that a training writes.
"""

import json
import os
import random
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from fastapi.testclient import TestClient

import item2vec

Request = tuple[str, dict[str, Any]]

API_KEY = "benchmark-key"
USER_SECRET = "a fixed secret, so that the hashed customer ids repeat"
REQUESTS_PER_OPTION = 4
MAX_REPORTED_DIFFERENCES = 10
# For each shop: its catalogue, a condition, and an attribute that every product has.
SHOPS = {
    "online_retail": (None, "price<3", "price"),
    "eniac": ("eniac_products", "price<50", "category"),
    "groceries": ("groceries_catalog", "category!=sausage", "category"),
}
KINDS = ("similar", "bought-together", "recommend", "rank", "popular", "trending")


def get_data_path(name: str) -> Path:
    return Path(os.environ["ITEM2VEC_DATA"], f"{name}.csv.gz")


def train_shop(shop: str, store: Path, user_secret: str | None = None) -> None:
    catalogue_name = SHOPS[shop][0]
    catalogue_path = get_data_path(catalogue_name) if catalogue_name else None
    item2vec.train(get_data_path(shop), store, catalog=catalogue_path, threads=1, epochs=3, user_secret=user_secret)


def add_rules_and_patches(shop: str, store: Path) -> None:
    recommender = item2vec.Recommender(store)
    best_sellers = [entry["item_id"] for entry in recommender.popular(k=40)["items"]]
    condition = SHOPS[shop][1]
    recommender.add_rule("block", items=best_sellers[3:5])
    recommender.add_rule("pin", items=[best_sellers[30]], position=2, lists=["similar", "recommend", "rank"])
    recommender.add_rule("pin", where=[condition], position=4, limit=1, for_items=best_sellers[6:9])
    recommender.add_rule("boost", where=[condition], factor=1.3)
    recommender.add_rule("bury", items=best_sellers[10:12], lists=["popular", "bought-together"])
    recommender.set_available({best_sellers[1]: False})
    patches = {best_sellers[2]: {"title": "Renamed product"}, "new-product": {"title": "New red case"}}
    recommender.update_items([{"item_id": item_id, "attributes": values} for item_id, values in patches.items()])


def prepare_stores(directory: Path) -> None:
    for shop in SHOPS:
        train_shop(shop, directory / shop)
        add_rules_and_patches(shop, directory / shop)


def list_options(shop: str, item_ids: list[str], user_id: str) -> list[dict[str, Any]]:
    _, condition, attribute = SHOPS[shop]
    return [
        *({}, {"k": 3}, {"k": 100}, {"offset": 7}, {"exclude": item_ids[:15]}, {"where": [condition]}),
        *({"same": [attribute]}, {"different": [attribute]}, {"diversity": 0.6}, {"fields": [attribute]}),
        *({"explain": True}, {"fallback": True}, {"fill": False}, {"repeats": True}, {"placement": "home"}),
        *({"user_id": user_id}, {"user_id": user_id, "explain": True}, {"user_id": "unknown-customer"}),
        *({"user_id": user_id, "purchased": "exclude"}, {"user_id": user_id, "purchased": "only"}),
        {"where": [condition], "explain": True, "k": 20, "offset": 3, "exclude": item_ids[:3]},
    ]


def sample_inputs(kind: str, item_ids: list[str], rng: random.Random) -> dict[str, Any]:
    """Draw from the best sellers, from all products, or from a few that include an unknown and a patched one."""
    population = rng.choice([item_ids[:40], item_ids, item_ids, [*item_ids[:6], "unknown-item", "new-product"]])
    cart = rng.sample(population, rng.choice([0, 1, 2, 5]))
    if kind in ("similar", "bought-together"):
        return {"item_id": rng.choice(population)}
    if kind == "recommend":
        return {"items": cart}
    if kind == "rank":
        return {"items": cart, "candidates": rng.choices(population, k=30)} | rng.choice([{}, {}, {"keep_order": 0.5}])
    return {}


def generate_requests(shop: str, item_ids: list[str], user_ids: list[str]) -> Iterator[Request]:
    rng = random.Random(0)
    for kind in KINDS:
        for _ in range(REQUESTS_PER_OPTION):
            for options in list_options(shop, item_ids, rng.choice(user_ids)):
                yield kind, sample_inputs(kind, item_ids, rng) | options


def request_in_python(recommender: item2vec.Recommender, kind: str, parameters: dict[str, Any]) -> Any:
    try:
        return recommender.answer(kind, **parameters)
    except item2vec.Item2VecError as error:
        return type(error).__name__


def request_over_http(client: TestClient, kind: str, parameters: dict[str, Any]) -> Any:
    parameters = dict(parameters)
    headers = {"authorization": f"Bearer {API_KEY}"} if "user_id" in parameters else {}
    if kind in ("recommend", "rank"):
        response = client.post(f"/{kind}", json=parameters, headers=headers)
    else:
        path = f"/{kind}/{parameters.pop('item_id')}" if "item_id" in parameters else f"/{kind}"
        response = client.get(path, params=parameters, headers=headers)
    body = response.json() | {"list_id": None} if response.is_success else None
    return [response.status_code, response.headers.get("cache-control"), body]


def collect_batches(shop: str, store: Path, item_ids: list[str], user_ids: list[str]) -> dict[str, Any]:
    recommender, answers = item2vec.Recommender(store), {}
    keys = {kind: {"items": item_ids[:100] + item_ids[-50:]} for kind in ("similar", "bought-together", "recommend")}
    for options in ({}, {"k": 4, "offset": 2}, {"where": [SHOPS[shop][1]]}, {"fill": False}, {"diversity": 0.5}):
        for kind, key in keys.items():
            answers[f"lists {kind} {options}"] = recommender.lists(kind, **key, **options).to_json()
    for options in ({}, {"purchased": "exclude"}, {"purchased": "only"}):
        answers[f"lists users {options}"] = recommender.lists("recommend", users=user_ids[:50], **options).to_json()
    return answers


def collect_lists(shop: str, store: Path) -> dict[str, Any]:
    recommender = item2vec.Recommender(store)
    item_ids = list(recommender.vectors().index)
    customers = pd.read_csv(get_data_path("online_retail"), usecols=["CustomerID"], dtype=str, nrows=20_000)
    user_ids = list(customers["CustomerID"].dropna().unique())
    answers = collect_batches(shop, store, item_ids, user_ids)
    with tempfile.TemporaryDirectory() as directory:  # the service writes an event log, so it gets a copy of the store
        store_copy = shutil.copytree(store, Path(directory, "store"))
        client = TestClient(item2vec.create_app(store_copy, api_key=API_KEY, access_log=False))
        for index, (kind, parameters) in enumerate(generate_requests(shop, item_ids, user_ids)):
            answers[f"python {index} {kind} {parameters}"] = request_in_python(recommender, kind, parameters)
            answers[f"http {index} {kind} {parameters}"] = request_over_http(client, kind, parameters)
    return answers


def collect_checksums(shop: str, _: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as directory:
        store = Path(directory, "store")
        train_shop(shop, store, USER_SECRET)
        return item2vec.Store(store).versions()[0]["checksums"]


def compare_answers(shop: str, expected: dict[str, Any], actual: dict[str, Any]) -> bool:
    differences = [key for key in expected | actual if expected.get(key) != actual.get(key)]
    print(f"{shop}: {len(differences)} of {len(expected)} differ", flush=True)
    for key in differences[:MAX_REPORTED_DIFFERENCES]:
        print(f"  {key:.200}\n    expected {expected.get(key)!s:.300}\n    actual   {actual.get(key)!s:.300}")
    return not differences


def main(command: str, directory: Path) -> int:
    if command == "prepare":
        prepare_stores(directory)
        return 0
    action, _, subject = command.partition("-")
    collect = collect_checksums if subject == "training" else collect_lists
    all_equal = True
    for shop in SHOPS:
        answers, recording = collect(shop, directory / shop), directory / f"{shop}-{subject or 'lists'}.json"
        if action == "record":
            recording.write_text(json.dumps(answers))
        else:
            all_equal &= compare_answers(shop, json.loads(recording.read_text()), answers)
    return 0 if all_equal else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
