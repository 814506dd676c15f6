"""The arrays and tables of a version and of a catalogue. Each is one file.

Older artifacts lack a new part, so it must either allow None or be created by a step in `migrations.py`.
A ranking signal's tables need no field: they go into `tables` under the names that the signal declares.
"""

from dataclasses import MISSING, Field, dataclass, field, fields
from types import NoneType
from typing import Any, Self, get_args

import numpy as np
import pyarrow as pa

from item2vec.index.core.errors import CorruptionError

# The tables that every ranker has had since format 1.
REQUIRED_RANKER_TABLES = (
    *("network", "features", "sales", "regression", "pair_offsets", "pair_rows", "pair_values"),
    *("postings", "posting_offsets", "sentence_rows", "sentence_offsets", "sentence_ages"),
    *("history_offsets", "history_rows", "history_values", "history_orders"),
)


def make_missing_part_error(part: str) -> CorruptionError:
    return CorruptionError(f"is damaged: its manifest lacks the part {part}")


class PartDict(dict[str, Any]):
    """A missing key raises `CorruptionError`, so that the loader falls back to the last intact version."""

    def __missing__(self, name: str) -> Any:
        raise make_missing_part_error(name)


def _declare_part(stored_name: str, default_factory: Any = MISSING) -> Any:
    """Declare a field that is stored in the file `stored_name`. That name is part of the format, and never changes."""
    return field(default_factory=default_factory, metadata={"stored_name": stored_name})


@dataclass(kw_only=True, eq=False)
class ArtifactParts:
    tables: PartDict = field(default_factory=PartDict)  # the parts that no field declares

    @classmethod
    def _get_declared_fields(cls) -> dict[str, Field[Any]]:
        """Return the fields by their stored names."""
        return {part_field.metadata["stored_name"]: part_field for part_field in fields(cls) if part_field.metadata}

    @classmethod
    def from_dict(cls, parts_by_name: dict[str, Any]) -> Self:
        """Build from parts by stored name. Raise `CorruptionError` if a part that cannot be None is missing."""
        tables, values = PartDict(parts_by_name), {}
        for stored_name, part_field in cls._get_declared_fields().items():
            if stored_name not in parts_by_name and NoneType not in get_args(part_field.type):
                raise make_missing_part_error(stored_name)
            values[part_field.name] = tables.pop(stored_name, None)
        return cls(tables=tables, **values)

    def to_dict(self) -> PartDict:
        """Return every part that is not None, by stored name."""
        parts = {name: getattr(self, part_field.name) for name, part_field in self._get_declared_fields().items()}
        return PartDict({name: part for name, part in parts.items() if part is not None} | self.tables)


@dataclass(kw_only=True, eq=False)
class VersionParts(ArtifactParts):
    """Items are numbered by popularity, best seller first. `tables` holds the ranker's weights and tables."""

    # item_id, with the export's titles and prices
    items: pa.Table = _declare_part("items")
    # (items,) recent sales, as a share of the best seller's
    popularity: np.ndarray = _declare_part("popularity")
    # (items,) occurrences in the export
    occurrence_counts: np.ndarray | None = _declare_part("occurrences", lambda: None)
    # (items,) seconds since 1970, if the export had times
    last_sale_times: np.ndarray | None = _declare_part("last_sold", lambda: None)
    # (items,) true for an item whose sales would reveal a single shopper's basket
    single_buyer_mask: np.ndarray = _declare_part("lone")

    # (items, dim), trained or imported
    centre_vectors: np.ndarray = _declare_part("centre")
    context_vectors: np.ndarray | None = _declare_part("context", lambda: None)
    # the NNLM's hidden layer
    hidden_layer: np.ndarray | None = _declare_part("layer", lambda: None)

    # (items, dim) the input of the similarity model, whose own parts are in `tables`: see `SimilarityModel`
    unit_vectors: np.ndarray = _declare_part("unit")
    # the FAISS index over `unit_vectors`
    faiss_index: Any = _declare_part("index")
    # (items, neighbours) each item's nearest neighbours
    neighbour_rows: np.ndarray = _declare_part("similar_rows")
    neighbour_scores: np.ndarray = _declare_part("similar_scores")

    # the weights before training on the held-out orders, for a warm start
    warm_start_items: pa.Table | None = _declare_part("early_items", lambda: None)
    warm_start_centre: np.ndarray | None = _declare_part("early_centre", lambda: None)
    warm_start_context: np.ndarray | None = _declare_part("early_context", lambda: None)
    warm_start_layer: np.ndarray | None = _declare_part("early_layer", lambda: None)

    # (hours, 2) events by the hour; empty if the export had no times
    timeline: np.ndarray | None = _declare_part("timeline", lambda: None)
    # (items, 3) buyer counts in the last days, and in the baseline before them
    trend_counts: np.ndarray | None = _declare_part("trend", lambda: None)
    # (1,) the end of the period that `trend_counts` covers
    trend_cutoff_time: np.ndarray | None = _declare_part("trend_until", lambda: None)

    # The sorted hashes of the customers' ids; each one's index; and the hash of the empty id, which verifies a secret.
    customer_keys: np.ndarray = _declare_part("customer_keys", lambda: np.empty(0, np.uint64))
    customer_indices: np.ndarray = _declare_part("customer_numbers", lambda: np.empty(0, np.int32))
    secret_check: np.ndarray = _declare_part("secret_check", lambda: np.empty(0, np.uint64))


@dataclass(kw_only=True, eq=False)
class CatalogueParts(ArtifactParts):
    # each id, with its `product` and whether it is `available`
    entries: pa.Table = _declare_part("entries")
    # item_id and the attributes
    products: pa.Table = _declare_part("products")
    # the ids of the manual changes that this catalogue's values supersede
    superseded_change_ids: np.ndarray | None = _declare_part("ended_changes", lambda: None)
    # the attributes of each variant, so that a later merge can update a single one
    variants: pa.Table | None = _declare_part("variants", lambda: None)
    # item_id, like, weight; the sold products nearest to each unsold one
    proxy_links: pa.Table | None = _declare_part("resemblance", lambda: None)
