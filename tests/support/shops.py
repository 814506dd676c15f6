"""Synthetic orders with a planted pattern, and functions that inspect or corrupt a store."""

import json

import numpy as np
import pandas as pd
import xxhash

from item2vec import Store


def make_clustered_orders(order_count=3000, group_count=10, group_size=8, seed=0, prefix="g"):
    """Return orders that each have four items of one group. The id `g3-5` is item 5 of group 3."""
    rng = np.random.default_rng(seed)
    members = rng.random((order_count, group_size)).argsort(axis=1)[:, :4]
    skus = [
        f"{prefix}{group}-{n}"
        for group, row in zip(rng.integers(group_count, size=order_count), members, strict=True)
        for n in row
    ]
    return pd.DataFrame({"order_id": np.repeat(np.arange(order_count), 4), "sku": skus})


def get_item_ids(answer):
    return [item["item_id"] for item in answer["items"]]


def measure_purity(recommender, items, method="similar"):
    """Return the share of each item's first five neighbours that are in its group."""
    pairs = [(item, other) for item in items for other in get_item_ids(getattr(recommender, method)(item, 5))]
    return np.mean([item.split("-")[0] == other.split("-")[0] for item, other in pairs])


def read_store_files(directory):
    """Return the content of every file except the record of the last training."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != "training.json"}


def republish_version(location, reverse=False, keep_versions=5):
    """Publish a copy of the live version without training. `reverse` reverses its neighbour lists."""
    store = Store(location)
    version = store.load_version(store.get_live_name())
    version.source_bundle.open_resources.pop(0)  # the lock on its directory
    if reverse:
        version.parts.tables["alike_rows"] = version.parts.tables["alike_rows"][:, ::-1]
    store.publish_version(version, keep_versions=keep_versions)
    return version.name


def remove_from_manifest(directory, file):
    """Remove the part `file` from a manifest, and keep the manifest's own checksum valid."""
    manifest = json.loads((directory / "manifest.json").read_text())
    del manifest["signature"], manifest["checksums"][file]
    signature = xxhash.xxh3_128_hexdigest(json.dumps(manifest).encode())
    (directory / "manifest.json").write_text(json.dumps(manifest | {"signature": signature}, indent=1))


def corrupt_file(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.unlink()  # write a new inode, so that existing memory maps stay valid
    path.write_bytes(data)
