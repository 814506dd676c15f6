"""`ColumnMapping`, the inferred schema, and the assignment of roles by column name.

A role is the meaning of a column: item, session, user, time, or another key of `[columns]` in systems.toml. The
`--ROLE-column` option takes priority, then the detected shop system's name for the role, then the general names.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import pyarrow as pa

from item2vec.index.core.errors import InputError
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.ingestion.parsing import times
from item2vec.trainer.ingestion.parsing.column_names import (
    ORDER_CONFIG,
    are_synonyms,
    find_columns_by_name,
    find_columns_by_synonym,
    get_keywords,
    is_known_column,
    normalize_name,
    tokenize_name,
)
from item2vec.trainer.ingestion.parsing.tables import RECORD_COLUMN, SourceTable, is_unnamed
from item2vec.trainer.ingestion.parsing.values import compute_true_fraction
from item2vec.trainer.ingestion.schema.sample import MAX_BLANK_FRACTION, MIN_MATCH_FRACTION, TableSample

EVENT_WEIGHTS = {
    normalize_name(name): float(weight) for weight, names in ORDER_CONFIG["event_weights"].items() for name in names
}
KEY_ROLES = ("item", "session", "user", "time")  # the roles that define the sentences
_NO_COLUMN = "none"  # as the value of a `--ROLE-column` option, disables the role
_BOOLEAN_VALUES = {"0", "1", *get_keywords("ticked"), *get_keywords("unticked")}
_MAX_MEAN_SESSION_ROWS = 500  # a column with more rows per value is a category, not an order id


@dataclass(frozen=True)
class ColumnMapping:
    """The schema of an order table. It is immutable: each inference step returns a new one."""

    columns: Mapping[str, str] = field(default_factory=dict)  # role -> column
    reasons: Mapping[str, str] = field(default_factory=dict)  # role -> why that column was chosen, for the report
    # role -> columns that supply a value where the role's column is blank
    fallback_columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    system: str | None = None  # the detected shop system
    null_values: tuple[str, ...] = ()  # that system's placeholders for a missing value
    header: tuple[str, ...] = ()
    needs_forward_fill: bool = False  # only the first row of an order has its id
    is_numbered_by_customer: bool = False  # order ids are unique only per customer
    is_time_inferred: bool = False  # the time column was chosen by its values, not by its name

    def __post_init__(self) -> None:
        for name in ("columns", "reasons", "fallback_columns"):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    def with_role(self, role: str, column: str, reason: str) -> Self:
        return replace(self, columns={**self.columns, role: column}, reasons={**self.reasons, role: reason})

    def with_fallbacks(self, role: str, columns: Iterable[str]) -> Self:
        return replace(self, fallback_columns={**self.fallback_columns, role: tuple(dict.fromkeys(columns))})

    def with_note(self, role: str, note: str) -> Self:
        """Return a copy with `note` appended to the reason of `role`."""
        return self.with_role(role, self.columns[role], f"{self.reasons[role]}; {note}")

    def without_roles(self, *roles: str) -> Self:
        return replace(
            self,
            columns={role: column for role, column in self.columns.items() if role not in roles},
            fallback_columns={role: columns for role, columns in self.fallback_columns.items() if role not in roles},
        )

    def get_used_columns(self) -> list[str]:
        fallbacks = [column for columns in self.fallback_columns.values() for column in columns]
        return list(dict.fromkeys([*self.columns.values(), *fallbacks]))

    def get_unused_columns(self) -> list[str]:
        used_columns = self.get_used_columns()
        return [column for column in self.header if column not in used_columns]

    def format_unused_columns(self) -> list[str]:
        """List the unused columns for the report. JSON keys can be data, so email addresses are omitted."""
        return [column.strip()[:80] for column in self.get_unused_columns() if "@" not in column][:200]

    def to_report(self) -> dict[str, dict[str, str]]:
        report = {}
        for role, column in self.columns.items():
            reason = self.reasons[role]
            if fallbacks := self.fallback_columns.get(role):
                reason += f"; where it is blank, {' or '.join(fallbacks)}"
            report[role] = {"column": "(each record)" if column == RECORD_COLUMN else column, "why": reason}
        return report


def has_header(header: Sequence[str]) -> bool:
    """Check whether `header` holds column names, as opposed to a row of data."""
    if list(header) == [str(number) for number in range(1, len(header) + 1)] or any(map(is_known_column, header)):
        return True
    return not any(re.search(r"@|\d{3}|^\d+$", name) for name in header if not is_unnamed(name))


def format_header(header: Sequence[str]) -> str:
    """Format `header` for an error message. A row of data is not quoted, since it may hold personal data."""
    if not has_header(header):
        return f"{len(header)} columns and apparently no header row"
    return ", ".join(name[:40] for name in header[:40])


def _resolve_column_option(role: str, value: str, header: list[str], source_name: str) -> str:
    """Return the column that `--ROLE-column value` selects, by name or by 1-based number. Raises `InputError`."""
    if value in header:
        return value
    if matches := find_columns_by_name([value], header):
        return matches[0]
    if value.isdecimal() and 1 <= int(value) <= len(header):
        return header[int(value) - 1]
    raise InputError(f"--{role}-column: {source_name} has no column {value!r}. It has: {format_header(header)}.")


def _detect_system(header: list[str]) -> Mapping[str, Any]:
    """Return the first entry of `[[systems]]` whose signature columns are all in `header`, or an empty dict."""
    return next(
        (
            system
            for system in ORDER_CONFIG["systems"]
            if all(find_columns_by_name([name], header) for name in system["signature"])
        ),
        {},
    )


def is_first_row_only(sample: TableSample, column: str) -> bool:
    """Check whether each value is only on its group's first row, as in a pivot table. Page breaks may repeat a few."""
    return bool((sample.get_codes(column)[:3] >= 0).any()) and sample.get_duplicate_fraction(column) < 0.05


def is_count_column(sample: TableSample, column: str) -> bool:
    """Check whether a column such as `Item(s)` holds item counts instead of item ids."""
    return (
        normalize_name(column) in ("items", "products", "articles")
        and sample.get_match_fraction(column, r"^\d{1,3}$") == 1
    )


def _is_line_number_column(sample: TableSample, column: str, alternatives: list[str]) -> bool:
    """Check whether a column such as `Item No` counts 1, 2, 3 in each order, independently of the `alternatives`."""
    if sample.get_match_fraction(column, r"^[0-9]{1,3}$") < 1:
        return False
    numbers = np.asarray(sample.get_first_values(column).cast(pa.int32()))
    restarts_or_increments = (numbers[1:] == numbers[0]) | (np.diff(numbers) == max(numbers[0], 1))
    return bool(restarts_or_increments.all()) and all(
        sample.get_varying_fraction(other, within=column) > 0.5 for other in alternatives
    )


def _compute_candidate_penalty(role: str, candidates: list[str], sample: TableSample, column: str) -> int:
    """Score how badly the values of `column` fit `role`: 3 empty, 2 counts or line numbers, 1 sparse, or 0."""
    blank_fraction = sample.get_blank_fraction(column)
    if blank_fraction == 1:
        return 3
    if role == "item":
        alternatives = [other for other in candidates if other != column and sample.get_blank_fraction(other) < 1]
        if is_count_column(sample, column) or _is_line_number_column(sample, column, alternatives):
            return 2
    if blank_fraction <= MAX_BLANK_FRACTION:
        return 0
    if role == "session":  # forward filling can repair an order id that is not almost always blank
        return int(not is_first_row_only(sample, column) or blank_fraction > 0.9)
    if find_columns_by_name(ORDER_CONFIG["columns"][role], [column]):
        return 0
    # A sparse synonym ranks below another id column, but not below a title column, which can be its fallback.
    title_columns = find_columns_by_synonym(ORDER_CONFIG["columns"]["title"], candidates)
    return int(any(other != column and other not in title_columns for other in candidates))


def _can_have_role(role: str, column: str, sample: TableSample) -> bool:
    """Check the values of a column whose name matches `role`.

    A listed name mostly needs no check, but a synonym does: `online_order` is a flag, and `data` can be anything.
    """
    if role == "clock":
        return sample.get_match_fraction(column, f"^{times.TIME_OF_DAY_PATTERN}") > 0
    if role == "time" and sample.get_match_fraction(column, times.TIME_ONLY_PATTERN) > MIN_MATCH_FRACTION:
        return False
    if role not in KEY_ROLES or find_columns_by_name(ORDER_CONFIG["columns"][role], [column]):
        return True
    values = sample.get_first_values(column)
    if role == "time":
        return times.compute_date_fraction(values) > MIN_MATCH_FRACTION
    if len(tokenize_name(column)) == 1 and re.fullmatch("[a-z]{1,3}", normalize_name(column)):  # `Art`, `inv`
        return False
    if len(values) and all(normalize_name(value) in _BOOLEAN_VALUES for value in values.to_pylist()):
        return "id" in tokenize_name(column) and len(sample) < 100  # a tiny file may have only the ids 0 and 1
    value_count = len(sample) * (1 - sample.get_blank_fraction(column))
    return role != "session" or sample.count_distinct(column) * _MAX_MEAN_SESSION_ROWS >= value_count


def _find_fallback_columns(role: str, candidates: list[str], sample: TableSample) -> list[str]:
    """Return the `candidates` that hold the first one's value in records of another shape, and only in those."""
    primary, *others = candidates
    has_primary = sample.get_codes(primary) >= 0

    def is_related(other: str) -> bool:
        shares_path = primary.rpartition(".")[0] in (other.rpartition(".")[0], other) or other.startswith(f"{primary}.")
        return are_synonyms(primary, other) or (role == "item" and shares_path)

    return [
        other
        for other in others
        if is_related(other)
        and sample.get_blank_fraction(other) < 1
        and (sample.get_codes(other)[has_primary] < 0).all()
    ]


def _assign_by_name(mapping: ColumnMapping, role: str, system: Mapping[str, Any], sample: TableSample) -> ColumnMapping:
    """Return `mapping` with `role` assigned to the best unused column with a matching name, if there is one."""
    system_matches = find_columns_by_name(system.get("columns", {}).get(role, []), sample.header)
    ignored_columns = find_columns_by_name(system.get("ignored", []), sample.header)
    general_matches = [
        column
        for column in find_columns_by_synonym(ORDER_CONFIG["columns"].get(role, []), sample.header)
        if column not in ignored_columns and _can_have_role(role, column, sample)
    ]
    used_columns = [] if role == "title" else mapping.get_used_columns()  # the title may also be the item id
    candidates = [column for column in dict.fromkeys(system_matches + general_matches) if column not in used_columns]
    if not candidates:
        return mapping
    if len(candidates) > 1 and role in KEY_ROLES:
        candidates = sorted(candidates, key=partial(_compute_candidate_penalty, role, candidates, sample))
        mapping = mapping.with_fallbacks(role, _find_fallback_columns(role, candidates, sample))
    reason = f"{mapping.system}'s name for it" if candidates[0] in system_matches else "its name"
    if len(candidates) > 1:
        reason += f", before {', '.join(candidates[1:])}"
    return mapping.with_role(role, candidates[0], reason)


def _is_event_type_column(sample: TableSample, column: str) -> bool:
    """Check that most values are known event types, and that some weigh less than a purchase."""
    event_types = [normalize_name(value) for value in sample.get_first_values(column).to_pylist()]
    known_types = EVENT_WEIGHTS.keys() | get_keywords("no_purchase")
    return compute_true_fraction(name in known_types for name in event_types) > 0.5 and any(
        EVENT_WEIGHTS.get(name, 1) < 1 for name in event_types
    )


def is_purchase_type(event_type: str) -> bool:
    return EVENT_WEIGHTS.get(normalize_name(event_type)) == 1


def _has_purchase_values(sample: TableSample, column: str) -> bool:
    return any(map(is_purchase_type, sample.get_first_values(column).to_pylist()))


def _is_title_column(mapping: ColumnMapping, sample: TableSample, column: str) -> bool:
    """Check for text that the item id determines. A `name` that is constant within an order is the customer's."""
    if (
        sample.get_match_fraction(column, r"[^\W\d]") < MIN_MATCH_FRACTION
        or sample.get_varying_fraction(column, within=mapping.columns["item"]) > 0.2
    ):
        return False
    if "name" not in tokenize_name(column):
        return True
    group_column = mapping.columns.get("session") or mapping.columns.get("user")
    return group_column is not None and sample.get_varying_fraction(column, within=group_column) > 0.5


def _assign_if_values_match(mapping: ColumnMapping, role: str, predicate: Callable[[str], bool]) -> ColumnMapping:
    """Return `mapping` with an unassigned `role` given to the first `[likely]` column that satisfies `predicate`."""
    if role not in mapping.columns:
        for column in find_columns_by_synonym(ORDER_CONFIG["likely"][role], mapping.get_unused_columns()):
            if predicate(column):
                return mapping.with_role(role, column, "its name and its values")
    return mapping


def _add_title_fallback(mapping: ColumnMapping) -> ColumnMapping:
    """Return `mapping` with the title as a fallback for a blank item id."""
    item, title = mapping.columns["item"], mapping.columns.get("title")
    if title is None or title == item:
        return mapping
    is_outside_lines = "." in item.rstrip(".") and "." not in title
    if normalize_name(title) in ("title", "description") and ("event" in mapping.columns or is_outside_lines):
        return mapping  # it may be the title of a page or of the whole order
    return mapping.with_fallbacks("item", [*mapping.fallback_columns.get("item", ()), title])


def map_columns_by_name(table: SourceTable, settings: InputSettings) -> ColumnMapping:
    """Assign the roles that options and column names determine. Raises `InputError` if an option names no column."""
    system = _detect_system(table.sample.column_names)
    sample = TableSample(table.sample, system.get("blanks", []))
    mapping = ColumnMapping(
        system=system.get("name"), null_values=tuple(sample.null_values), header=tuple(sample.header)
    )
    for role, value in settings.named_columns.items():
        if value != _NO_COLUMN:
            mapping = mapping.with_role(
                role, _resolve_column_option(role, value, sample.header, table.name), f"--{role}-column"
            )
    for role in dict.fromkeys([*ORDER_CONFIG["columns"], *system.get("columns", {})]):
        if role not in settings.named_columns:
            mapping = _assign_by_name(mapping, role, system, sample)
    if not settings.event_column:
        mapping = _assign_if_values_match(mapping, "event", partial(_is_event_type_column, sample))
    if settings.status_column != _NO_COLUMN:
        mapping = _assign_if_values_match(mapping, "kind", partial(_has_purchase_values, sample))
    if "item" in mapping.columns:
        mapping = _assign_if_values_match(mapping, "title", partial(_is_title_column, mapping, sample))
        mapping = _add_title_fallback(mapping)
    return mapping
