"""Parses one catalogue file into rows. Columns that the file lacks are absent, so that merging can keep them."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.attributes import (
    EMBEDDING_COLUMN,
    RESERVED_NAMES,
    convert_array_literals,
    get_max_text_length,
    normalize_attribute_name,
)
from item2vec.index.core.errors import InputError
from item2vec.index.kernels.strings import combine_chunks
from item2vec.index.store.manifest import FlagColumn
from item2vec.trainer.core.settings import FileSettings
from item2vec.trainer.ingestion.catalogue import identities, values
from item2vec.trainer.ingestion.catalogue.availability import list_flag_columns, read_flags
from item2vec.trainer.ingestion.catalogue.column_mapping import ATTRIBUTE_ROLES, CatalogueColumnMapping
from item2vec.trainer.ingestion.catalogue.rows import PARENT_COLUMN, get_attribute_names, merge_duplicate_ids
from item2vec.trainer.ingestion.catalogue.text_table import mask_placeholders, read_text_table
from item2vec.trainer.ingestion.orders.cleaning import check_ids
from item2vec.trainer.ingestion.parsing.tables import BadRowHandler
from item2vec.trainer.ingestion.parsing.values import truncate_strings


@dataclass(frozen=True)
class CatalogueContents:
    rows: pa.Table  # in the layout of rows.py, with attributes still as text
    child_links: pa.Table  # `item_id` and `parent` of the variants listed by a parent row; they may have no rows
    decimal_mark: str | None  # None if the file's numbers are ambiguous
    source_columns: dict[str, str]  # role -> column name
    flag_columns: list[FlagColumn]
    dropped_counts: dict[str, int]  # reason -> number of dropped rows


def _strip_formula_escapes(cells: pa.Table) -> pa.Table:
    """Remove the leading apostrophe that stops a spreadsheet from reading a cell as a formula or a number."""
    for index, name in enumerate(cells.column_names):
        column = cells[name]
        if pa.types.is_string(column.type) and pc.any(pc.starts_with(column, "'")).as_py():
            cells = cells.set_column(index, name, pc.replace_substring_regex(column, r"^'([-+=@]|\d[^' ]*$)", r"\1"))
    return cells


def _map_attribute_columns(cells: pa.Table, mapping: CatalogueColumnMapping) -> dict[str, str]:
    """Map each attribute name to its source column."""
    columns = {role: mapping.columns[role] for role in ATTRIBUTE_ROLES if role in mapping.columns}
    used_columns = {
        *columns.values(),
        *map(mapping.get_column, ("item", "parent", "available", "group", "children", "view")),
    }
    for column in cells.column_names:
        if column not in used_columns and normalize_attribute_name(column) not in RESERVED_NAMES:
            columns.setdefault(normalize_attribute_name(column), column)
    return columns


def _parse_attribute(name: str, column: str, texts: pa.Array, mapping: CatalogueColumnMapping) -> pa.Array:
    texts = mask_placeholders(truncate_strings(texts, get_max_text_length(name)))
    if name == "url" and column == mapping.get_column("group"):
        return pc.binary_join_element_wise(mapping.system.page, texts, "")
    if name != "title" and pc.any(pc.starts_with(texts, "[")).as_py():
        texts = convert_array_literals(texts)
    if name == "image" and column in mapping.find_columns("gallery"):
        return values.extract_first_url(texts)
    if column in mapping.match_names(mapping.system.lists):
        return values.normalize_list_separators(texts, mapping.get_path_separator(column))
    return texts


def _parse_attributes(cells: pa.Table, mapping: CatalogueColumnMapping, date_order: str | None) -> dict[str, pa.Array]:
    columns = _map_attribute_columns(cells, mapping)
    embedding_column = columns.pop(EMBEDDING_COLUMN, None)
    attributes = {
        name: _parse_attribute(name, column, combine_chunks(cells[column]), mapping) for name, column in columns.items()
    }
    attributes |= values.normalize_date_columns(attributes, date_order)
    if embedding_column:
        attributes[EMBEDDING_COLUMN] = combine_chunks(cells[embedding_column])
    return attributes


def _drop_invalid_prices(rows: pa.Table, bad_rows: BadRowHandler) -> pa.Table:
    """Report each negative or infinite price to `bad_rows`, which raises `InputError` unless they are skipped."""
    if "price" not in rows.column_names:
        return rows
    is_invalid = values.find_invalid_prices(combine_chunks(rows["price"]))
    if not is_invalid.true_count:
        return rows
    row = rows.select(["item_id", "price"]).filter(is_invalid)[:1].to_pylist()[0]
    problem = f"the price of {row['item_id']!r} is {row['price'][:80]!r}, but must be finite and not negative"
    if is_invalid.true_count == len(rows):
        raise InputError(f"The catalogue has no valid row: {problem}. Check the export.")
    bad_rows.report("In the catalogue", problem, is_invalid.true_count)
    return rows.filter(pc.invert(is_invalid))


def read_catalogue_contents(
    source: Any, settings: FileSettings, current_rows: pa.Table, source_columns: dict[str, str]
) -> CatalogueContents:
    """Read and validate `source`. Raises `InputError`.

    `current_rows` are the current catalogue's rows, and `source_columns` maps its roles to the columns that gave them.
    """
    bad_rows = BadRowHandler(settings.skip_bad_rows)
    cells = read_text_table(source, settings, bad_rows)
    mapping = CatalogueColumnMapping(cells, get_attribute_names(current_rows), source_columns)
    if mapping.system.escaped:
        cells = _strip_formula_escapes(cells)
    cells = identities.drop_translation_rows(cells, mapping)

    ids = identities.extract_item_ids(cells, mapping)
    missing_id_count = ids.null_count
    cells, ids = cells.filter(ids.is_valid()), ids.drop_null()
    if not len(ids):
        raise InputError(f"The catalogue's id column {mapping.columns['item']!r} is empty. Fill it in, or remove it.")
    columns = {"item_id": ids}
    if (parents := identities.extract_parent_ids(cells, mapping, ids, current_rows)) is not None:
        columns[PARENT_COLUMN] = parents
    check_ids(pa.concat_arrays(list(columns.values())).drop_null(), lambda _: "In the catalogue")

    attributes = _parse_attributes(cells, mapping, settings.date_order)
    rows = _drop_invalid_prices(pa.table(columns | read_flags(cells, mapping) | attributes), bad_rows)
    dropped_counts = {"malformed": bad_rows.skipped_count, "with no id": missing_id_count}
    return CatalogueContents(
        rows=merge_duplicate_ids(rows),
        child_links=identities.extract_child_links(cells, mapping, ids),
        decimal_mark=values.detect_file_decimal_mark(
            {name: attributes[name] for name in attributes if name != EMBEDDING_COLUMN}
        ),
        source_columns={role: mapping.columns[role] for role in ATTRIBUTE_ROLES if role in mapping.columns},
        flag_columns=list_flag_columns(mapping),
        dropped_counts={reason: count for reason, count in dropped_counts.items() if count},
    )
