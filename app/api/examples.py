"""Request examples for the OpenAPI schema. They use the shop's best sellers, so `/docs` can send them unedited."""

import copy
from typing import Any

import numpy as np

from item2vec.index.serving.snapshot import Snapshot

PLACEHOLDER_IDS = ["1001", "1002", "1003"]  # used while no model is loaded


def _build_example_bodies(item_ids: list[str]) -> dict[str, Any]:
    """Return an example request body for each path. Examples of writes have the smallest possible effect."""
    item_id = item_ids[0]
    rule = {"action": "boost", "items": [item_id], "factor": 1.25, "lists": ["trending"]}
    return {
        "/recommend": {"items": item_ids[:2], "k": 5},
        "/rank": {"items": [item_id], "candidates": item_ids},
        "/batch": {"requests": [{"kind": "similar", "item_id": item_id, "k": 5}, {"kind": "popular", "k": 5}]},
        "/events": {"events": [{"type": "view", "item_id": item_id, "visitor_id": "an-example-visitor"}]},
        "/console/lists/{kind}": {"item_id": item_id, "explain": True},
        "/console/items": {"items": item_ids},
        "/admin/items": {"items": [{"item_id": item_id, "available": True}]},
        "/admin/rules": rule,
        "/admin/rules/preview": {"rule": {"action": "pin", "items": [item_id]}},
        "/admin/rules/restore": {"rule": {"id": "example", **rule}},
        "/admin/experiments": {"name": "example", "arms": {"a": {}, "b": {}}},
        "/admin/rollback": {"hold": False},
    }


def _build_example_parameters(item_ids: list[str], snapshot: Snapshot | None) -> dict[str, str]:
    version = snapshot.model.version.name if snapshot else "20270101T020000Z-0000"
    attribute_names = snapshot.model.filters.public_names if snapshot else []
    return {
        "item_id": item_ids[0],
        "kind": "similar",
        "old": version,
        "new": version,
        "attribute": next(iter(attribute_names), "title"),
        "name": "example",
        "rule_id": "example",
        "user_id": "an-example-customer",
    }


def add_examples(schema: dict[str, Any], snapshot: Snapshot | None) -> dict[str, Any]:
    """Return a copy of the OpenAPI `schema` with examples. They disclose nothing that `/popular` does not."""
    item_ids = PLACEHOLDER_IDS
    if snapshot and snapshot.eligible_mask.any():
        item_ids = snapshot.model.product_table.ids.take(np.flatnonzero(snapshot.eligible_mask)[:3]).to_pylist()
    bodies, parameters = _build_example_bodies(item_ids), _build_example_parameters(item_ids, snapshot)
    schema = copy.deepcopy(schema)
    for path, operations in schema["paths"].items():
        for operation in operations.values():
            for parameter in operation.get("parameters", []):
                if parameter["required"] and parameter["name"] in parameters:
                    parameter["example"] = parameters[parameter["name"]]
            if "requestBody" in operation and path in bodies:
                operation["requestBody"]["content"]["application/json"]["example"] = bodies[path]
    return schema
