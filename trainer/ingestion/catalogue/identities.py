"""Extracts each row's id and parent id, following the conventions of the exporting system."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.attributes import AMBIGUOUS_PLACEHOLDERS, is_all_null, is_in_ignoring_case, set_null_where
from item2vec.index.catalogue.variant_groups import take_first_valid
from item2vec.index.kernels.strings import combine_chunks, find_indices
from item2vec.trainer.ingestion.catalogue.column_mapping import CatalogueColumnMapping
from item2vec.trainer.ingestion.catalogue.rows import PARENT_COLUMN
from item2vec.trainer.ingestion.catalogue.text_table import mask_placeholders
from item2vec.trainer.ingestion.parsing.tables import SUMMARY_ROW_PATTERN
from item2vec.trainer.ingestion.schema.order_lines import sanitize_ids


def _look_up(keys: pa.Array, table_keys: pa.Array, values: pa.Array) -> pa.Array:
    """Return, for each of `keys`, the entry of `values` at its first index in `table_keys`, or null."""
    return combine_chunks(values).take(pc.index_in(keys, combine_chunks(table_keys), skip_nulls=True))


def drop_translation_rows(cells: pa.Table, mapping: CatalogueColumnMapping) -> pa.Table:
    """Drop the store-view rows of products that also have a default row."""
    if not (view_column := mapping.get_column("view")):
        return cells
    ids, is_default = combine_chunks(cells[mapping.columns["item"]]), combine_chunks(cells[view_column]).is_null()
    return cells.filter(pc.or_(is_default, pc.invert(pc.is_in(ids, ids.filter(is_default)))))


def _build_order_line_names(cells: pa.Table, mapping: CatalogueColumnMapping) -> pa.Array:
    """Build each row's name as on order lines, such as `Tee - S / Red`. It is null if the row only adds an image."""
    titles = combine_chunks(cells[mapping.columns["title"]])
    if not (group_column := mapping.get_column("group") or mapping.get_column("family")):
        return titles
    handles = combine_chunks(cells[group_column])
    groups = find_indices(handles, handles)
    names = take_first_valid(titles, groups, len(groups)).take(groups)
    options = [combine_chunks(cells[name]) for name in mapping.find_columns("options")]
    if mapping.get_column("family"):  # the parent row lists every option value, not one variant's
        options = [set_null_where(option, titles.is_valid()) for option in options]
    is_variant = titles.is_valid()
    for index, option in enumerate(options):
        is_variant = pc.or_(is_variant, option.is_valid())
        label = set_null_where(option, pc.is_in(option, pa.array(mapping.system.no_options, pa.string())))
        names = pc.coalesce(pc.binary_join_element_wise(names, label, " / " if index > 0 else " - "), names)
    return set_null_where(names, pc.invert(is_variant))


def _is_heading_row(cells: pa.Table) -> pa.Array:
    """Return a mask of the rows with a single filled cell, in a table with more columns than an id and a name."""
    filled_counts = np.sum([np.asarray(column.is_valid()) for column in cells.columns], axis=0)
    return pa.array((filled_counts == 1) & (cells.num_columns > 2))


def extract_item_ids(cells: pa.Table, mapping: CatalogueColumnMapping) -> pa.Array:
    """Return each row's id, falling back to its order-line name. It is null if the row is not a product."""
    ids = combine_chunks(cells[mapping.columns["item"]])
    if ids.null_count and not mapping.system.needs_ids and "title" in mapping.columns:
        names = set_null_where(_build_order_line_names(cells, mapping), pc.or_(ids.is_valid(), _is_heading_row(cells)))
        ids = pc.coalesce(ids, sanitize_ids(names))
    return set_null_where(ids, pc.match_substring_regex(ids, SUMMARY_ROW_PATTERN))


def _clean_parent_ids(parents: pa.Array, ids: pa.Array) -> pa.Array:
    """Replace `0` with null, and also placeholders such as `N/A` that are not among `ids`."""
    is_placeholder = pc.or_(mask_placeholders(parents).is_null(), is_in_ignoring_case(parents, AMBIGUOUS_PLACEHOLDERS))
    is_placeholder = pc.and_(is_placeholder, pc.invert(pc.is_in(parents, ids)))
    return set_null_where(parents, pc.or_(is_placeholder, pc.equal(parents, "0")))


def _resolve_numbered_parents(
    parents: pa.Array, numbers: pa.Array, ids: pa.Array, current_parents: pa.Array
) -> pa.Array:
    """Resolve a parent `id:20` to the id of the row with that number. If there is none, keep the current parent."""
    parent_numbers = pc.struct_field(pc.extract_regex(parents, r"^id:\s*(?P<number>\d+)$"), "number")
    if is_all_null(parent_numbers):
        return parents
    resolved_ids = pc.coalesce(_look_up(parent_numbers, numbers, ids), current_parents, parents)
    return pc.if_else(parent_numbers.is_valid(), resolved_ids, parents)


def _derive_parents_from_groups(groups: pa.Array, ids: pa.Array, current_parents: pa.Array) -> pa.Array:
    """Use the group as the parent if it has several variants, or is already among `current_parents`."""
    has_sibling = pc.not_equal(_look_up(groups, groups, ids), ids)
    parent_ids = pa.concat_arrays([groups.filter(has_sibling), combine_chunks(current_parents).drop_null()])
    return set_null_where(groups, pc.invert(pc.is_in(groups, parent_ids)))


def extract_child_links(cells: pa.Table, mapping: CatalogueColumnMapping, ids: pa.Array) -> pa.Table:
    """Return the `item_id` and `parent` of the variants that are listed in a parent row's `children` column."""
    if not (column := mapping.get_column("children")):
        return pa.table({"item_id": ids[:0], PARENT_COLUMN: ids[:0]})
    variations = pc.split_pattern(combine_chunks(cells[column]), "|")
    skus = pc.struct_field(pc.extract_regex(pc.list_flatten(variations), r"(?:^|,)\s*sku=(?P<sku>[^,]+)"), "sku")
    parents = ids.take(pc.list_parent_indices(variations))
    return pa.table({"item_id": pc.utf8_trim_whitespace(skus), PARENT_COLUMN: parents}).drop_null()


def extract_parent_ids(
    cells: pa.Table, mapping: CatalogueColumnMapping, ids: pa.Array, current_rows: pa.Table
) -> pa.Array | None:
    """Return each row's parent id, null where it has none; or None if the file has no column for parents."""
    current_parents = _look_up(ids, current_rows["item_id"], current_rows[PARENT_COLUMN])
    if mapping.get_column("children"):
        links = extract_child_links(cells, mapping, ids)
        # A parent in the file lists all its variants, so only parents that are absent from it are retained.
        retained_parents = set_null_where(current_parents, pc.is_in(current_parents, ids))
        return pc.coalesce(_look_up(ids, links["item_id"], links[PARENT_COLUMN]), retained_parents)
    if column := mapping.get_column("parent"):
        parents = _clean_parent_ids(combine_chunks(cells[column]), ids)
        if number_column := mapping.get_column("number"):
            return _resolve_numbered_parents(parents, combine_chunks(cells[number_column]), ids, current_parents)
        return parents
    if column := mapping.get_column("family"):
        first_ids = _look_up(combine_chunks(cells[column]), cells[column], ids)
        return set_null_where(first_ids, pc.equal(first_ids, ids))
    if column := mapping.get_column("group"):
        return _derive_parents_from_groups(combine_chunks(cells[column]), ids, current_rows[PARENT_COLUMN])
    return None
