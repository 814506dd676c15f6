"""Detects the shop system that exported a catalogue and maps roles to its columns, as declared in systems.toml."""

from dataclasses import dataclass, field

import pyarrow as pa

from item2vec.index.catalogue.attributes import is_all_null, normalize_attribute_name
from item2vec.index.core.errors import InputError
from item2vec.trainer.ingestion.parsing.column_names import (
    CATALOGUE_CONFIG,
    find_columns_by_name,
    find_columns_by_synonym,
)

ATTRIBUTE_ROLES = ("title", "category", "brand", "price", "url", "image")
_SINGLE_COLUMN_ROLES = ("item", "parent", "available", "stock", *ATTRIBUTE_ROLES)
_SYNONYM_MATCHED_ROLES = ("item", "stock", "published", "title", "price")


@dataclass(frozen=True)
class SourceSystem:
    """The export conventions of one shop system. The fields are documented in systems.toml."""

    name: str = ""
    signatures: list[list[str]] = field(default_factory=list)
    columns: dict[str, list[str]] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    codes: dict[str, dict[str, bool]] = field(default_factory=dict)
    unlimited: list[dict[str, list[str]]] = field(default_factory=list)
    lists: list[str] = field(default_factory=list)
    paths: dict[str, str] = field(default_factory=dict)
    page: str = ""
    needs_ids: bool = False
    no_options: list[str] = field(default_factory=list)
    escaped: bool = False
    parent_stock: bool = False
    only_variants: bool = False


_SYSTEMS = [SourceSystem(**fields) for fields in CATALOGUE_CONFIG["systems"]]


def _detect_system(header: list[str]) -> SourceSystem:
    """Return the first system with a signature that `header` contains, or a generic one."""
    for system in _SYSTEMS:
        if any(all(find_columns_by_name([name], header) for name in signature) for signature in system.signatures):
            return system
    return SourceSystem()


class CatalogueColumnMapping:
    """The detected `system`, and in `columns` the column chosen for each role that takes only one."""

    def __init__(self, cells: pa.Table, current_attributes: list[str], source_columns: dict[str, str]) -> None:
        """Map the columns of `cells`. Raises `InputError` if there is no id column.

        `current_attributes` are the current catalogue's attribute names, and `source_columns` maps its roles to the
        columns from which they were read.
        """
        self._header = cells.column_names
        self.system = _detect_system(self._header)
        self.columns: dict[str, str] = {}
        for role in _SINGLE_COLUMN_ROLES:
            candidates = [name for name in self.find_columns(role) if name not in self.columns.values()]
            if role in ATTRIBUTE_ROLES:
                candidates = [
                    name
                    for name in candidates
                    if not self._has_conflicting_meaning(name, role, current_attributes, source_columns)
                ]
            non_empty = [name for name in candidates if not is_all_null(cells[name])]
            if candidates:
                self.columns[role] = (non_empty or candidates)[0]
        if (
            self.find_columns("group")
            and "title" in self.columns
            and (sku_columns := find_columns_by_name(["sku", "variant sku"], self._header))
        ):
            self.columns["item"] = sku_columns[0]  # even if it is empty, because order lines have no barcodes
        group_column = self.get_column("group")
        has_other_urls = "url" in current_attributes and source_columns.get("url") != group_column
        if self.system.page and group_column and not has_other_urls:
            self.columns.setdefault("url", group_column)
        if "item" not in self.columns:
            column_list = ", ".join(name[:40] for name in self._header[:40])
            raise InputError(f"The catalogue has no id column among: {column_list}. Name it item_id or sku.")

    def _get_role_names(self, role: str) -> list[str]:
        return [*self.system.columns.get(role, []), *CATALOGUE_CONFIG["columns"].get(role, [])]

    def find_columns(self, role: str) -> list[str]:
        """Return the columns that have one of the names of `role`. Some roles fall back to matching by synonyms."""
        matches = self.match_names(self._get_role_names(role))
        if not matches and role in _SYNONYM_MATCHED_ROLES:
            matches = find_columns_by_synonym(self._get_role_names(role), self._header)
        ignored_columns = self.match_names(self.system.ignored)
        return [column for column in matches if column not in ignored_columns]

    def get_column(self, role: str) -> str | None:
        if role in _SINGLE_COLUMN_ROLES:
            return self.columns.get(role)
        return next(iter(self.find_columns(role)), None)

    def match_names(self, names: list[str]) -> list[str]:
        return find_columns_by_name(names, self._header)

    def get_codes(self, column: str) -> dict[str, bool]:
        """Return the numeric codes that the system uses for true and false in `column`."""
        return next((codes for name, codes in self.system.codes.items() if column in self.match_names([name])), {})

    def get_path_separator(self, column: str) -> str | None:
        """Return the separator between the category levels in `column`, if the system has its own."""
        return next(
            (separator for name, separator in self.system.paths.items() if column in self.match_names([name])), None
        )

    def is_fallback_column(self, column: str, role: str) -> bool:
        """Return whether `column` is a weak match for `role`: an ambiguous name, or a match only by synonyms."""
        is_ambiguous = column in self.match_names(CATALOGUE_CONFIG["values"]["stand_ins"])
        return is_ambiguous or column not in self.match_names(self._get_role_names(role))

    def _has_conflicting_meaning(
        self, column: str, role: str, current_attributes: list[str], source_columns: dict[str, str]
    ) -> bool:
        """Return whether `column` is a weak match that would overwrite better values, as `description` would titles."""
        if normalize_attribute_name(column) == role or source_columns.get(role) == column:
            return False
        has_better_values = role in source_columns or (
            normalize_attribute_name(column) in current_attributes and role in current_attributes
        )
        return has_better_values and self.is_fallback_column(column, role)
