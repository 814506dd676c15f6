"""Reads a product export into a catalogue: which products are listed and available, and their attributes.

`file_contents` parses the file, `merging` applies its rows to the current ones, and `rows` converts the result.
"""

import copy
import secrets
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.changes.log import CREATION_FIELD, STOCK_FIELD
from item2vec.index.catalogue.stock.availability import OWN_STOCK_FLAG, get_flag_names
from item2vec.index.kernels.strings import combine_chunks
from item2vec.index.store.contents import Catalogue
from item2vec.index.store.manifest import CatalogueManifest, FlagColumn
from item2vec.trainer.core.settings import FileSettings, InputSettings
from item2vec.trainer.ingestion.catalogue.file_contents import CatalogueContents, read_catalogue_contents
from item2vec.trainer.ingestion.catalogue.merging import merge_rows, split_unknown_ids
from item2vec.trainer.ingestion.catalogue.rows import convert_catalogue_to_rows, convert_rows_to_parts


class CatalogueFile:
    """A parsed catalogue file. It can be applied to a newer catalogue than the one that it was read against."""

    def __init__(self, source: Any, settings: FileSettings, current: Catalogue | None = None) -> None:
        """Read `source`, resolving column roles and parents against `current`. Raises `InputError`."""
        self.contents: CatalogueContents = read_catalogue_contents(
            source, settings, convert_catalogue_to_rows(current), _get_source_columns(current)
        )

    @classmethod
    def from_settings(cls, settings: InputSettings, current: Catalogue | None = None) -> "CatalogueFile":
        """Read the file given by `--catalog`, ignoring the options that describe only the order export."""
        shared_options = settings.model_dump(include={"skip_bad_rows", "encoding", "date_order"})
        return cls(settings.catalog, FileSettings(**shared_options), current)

    def drop_unknown_ids(self, listed_ids: pa.Array) -> tuple[Self, list[str]]:
        """Return a copy without the untitled rows that belong to none of `listed_ids`, and the ids of those rows."""
        file = copy.copy(self)
        file.contents, unknown_ids = split_unknown_ids(self.contents, listed_ids)
        return file, unknown_ids

    def _merge_flag_columns(self, current: Catalogue | None) -> list[FlagColumn]:
        """Return the flag columns of the file and of `current`, whose codes stay if the file's system is unknown."""
        current_columns = current.manifest.flag_columns if current else []
        columns = {(column.attribute, column.role): column for column in current_columns}
        for column in self.contents.flag_columns:
            if column.codes or (column.attribute, column.role) not in columns:
                columns[column.attribute, column.role] = column
        return list(columns.values())

    def apply_to(self, current: Catalogue | None, merge: bool = False) -> Catalogue:
        """Return `current` updated by the file. Products that the file omits are removed, unless `merge` is true."""
        manifest = CatalogueManifest(
            id=secrets.token_hex(8),
            columns=_get_source_columns(current) | self.contents.source_columns,
            flag_columns=self._merge_flag_columns(current),
            left_out=self.contents.dropped_counts,
        )
        return Catalogue(
            manifest, convert_rows_to_parts(merge_rows(convert_catalogue_to_rows(current), self.contents, merge))
        )

    def list_entry_cells(self, catalogue: Catalogue) -> tuple[pa.Array, list[str]]:
        """Return the file's ids and their products in `catalogue`, and the change-log fields that the file sets."""
        rows, entries = self.contents.rows, catalogue.parts.entries
        ids = combine_chunks(rows["item_id"])
        products = combine_chunks(entries["product"].filter(pc.is_in(entries["item_id"], ids)))
        has_stock = any(name != OWN_STOCK_FLAG for name in get_flag_names(rows))
        return pa.concat_arrays([ids, products]), [CREATION_FIELD, STOCK_FIELD] if has_stock else [CREATION_FIELD]


def _get_source_columns(catalogue: Catalogue | None) -> dict[str, str]:
    return catalogue.manifest.columns if catalogue else {}


def read_catalogue_option(settings: InputSettings) -> Catalogue | None:
    """Return the catalogue given by `--catalog` alone, or None without it. For jobs that have no store."""
    return None if settings.catalog is None else CatalogueFile.from_settings(settings).apply_to(None)


def get_parent_mapping(catalogue: Catalogue | None) -> pa.Table | None:
    """Return the `item_id` to `product` table with which `read_events` merges variants into their product."""
    return catalogue.parts.entries.select(["item_id", "product"]) if catalogue else None
