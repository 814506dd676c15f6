"""Build and inspect catalogues without a store."""

import tempfile
from pathlib import Path

import pandas as pd

from item2vec.trainer.core.settings import FileSettings
from item2vec.trainer.ingestion.catalogue import CatalogueFile


def build_catalogue(source, previous=None, merge=False, **settings):
    """Read a catalogue. `source` is a file's text or bytes, or a DataFrame."""
    with tempfile.TemporaryDirectory() as directory:
        if not isinstance(source, pd.DataFrame):
            path = Path(directory, "products")
            path.write_bytes(source if isinstance(source, bytes) else source.encode())
            source = path
        return CatalogueFile(source, FileSettings(**settings), previous).apply_to(previous, merge)


def get_available_products(catalogue):
    return {entry["product"] for entry in catalogue.parts.entries.to_pylist() if entry["available"]}


def get_column(catalogue, name):
    products = catalogue.parts.products
    return dict(zip(products["item_id"].to_pylist(), products[name].to_pylist(), strict=True))


def get_parents(catalogue):
    entries = catalogue.parts.entries.to_pylist()
    return {entry["item_id"]: entry["product"] for entry in entries if entry["item_id"] != entry["product"]}
