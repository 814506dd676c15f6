"""Column statistics of a table's first rows, which are the evidence for schema inference."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.trainer.ingestion.parsing.tables import RECORD_COLUMN
from item2vec.trainer.ingestion.parsing.values import compute_true_fraction, to_nullable_text

MAX_SAMPLE_ROWS = 1_000_000
# Tolerances that the inference rules share, so that a few irregular rows do not change the result.
MIN_MATCH_FRACTION = 0.9  # of a column's values, which must have a format for the column to have it
MAX_BLANK_FRACTION = 0.2  # of the rows of a column that counts as filled
MAX_VARYING_FRACTION = 0.1  # of the groups, in which a column that counts as constant per group may vary


class TableSample:
    def __init__(self, table: pa.Table, null_values: list[str] | tuple[str, ...]) -> None:
        """Sample the first `MAX_SAMPLE_ROWS` rows of `table`. Cells that equal one of `null_values` are blank."""
        self.table, self.null_values = table.slice(0, MAX_SAMPLE_ROWS), null_values
        self.header = [name for name in table.column_names if name != RECORD_COLUMN]
        self._codes: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.table)

    def get_text(self, column: str) -> pa.Array:
        """Return `column` as trimmed text, with null for a blank."""
        return to_nullable_text(self.table[column], self.null_values)

    def get_first_values(self, column: str, count: int = 1000) -> pa.Array:
        """Return up to `count` non-blank values from the first `5 * count` rows."""
        return to_nullable_text(self.table[column].slice(0, 5 * count), self.null_values).drop_null()[:count]

    def get_codes(self, column: str) -> np.ndarray:
        """Return the dictionary code of each row (int64), with -1 for a blank."""
        if column not in self._codes:
            self._codes[column] = np.asarray(
                pc.dictionary_encode(self.get_text(column)).indices.fill_null(-1), np.int64
            )
        return self._codes[column]

    def replace_columns(self, columns: dict[str, pa.Array]) -> "TableSample":
        return TableSample(
            pa.table({name: columns.get(name, self.table[name]) for name in self.table.column_names}), self.null_values
        )

    def filter_non_blank(self, *columns: str) -> "TableSample":
        """Return the rows that have a value in at least one of `columns`."""
        has_value = np.any([self.get_codes(column) >= 0 for column in columns], axis=0)
        return self if has_value.all() else TableSample(self.table.filter(has_value), self.null_values)

    def get_blank_fraction(self, column: str) -> float:
        return float(np.mean(self.get_codes(column) < 0)) if len(self) else 0.0

    def get_match_fraction(self, column: str, pattern: str) -> float:
        """Return the fraction of the first non-blank values in which `re.search` finds `pattern`."""
        return compute_true_fraction(map(re.compile(pattern).search, self.get_first_values(column).to_pylist()))

    def count_distinct(self, column: str) -> int:
        return int(self.get_codes(column).max(initial=-1)) + 1

    def get_duplicate_fraction(self, column: str) -> float:
        """Return the fraction of the non-blank rows that repeat the value of an earlier row."""
        value_count = np.count_nonzero(self.get_codes(column) >= 0)
        return 1 - self.count_distinct(column) / value_count if value_count else 0.0

    def get_varying_fraction(self, column: str, within: str) -> float:
        """Group the rows by `within`, and return the fraction of the multi-row groups in which `column` varies.

        Returns NaN if no group has several rows, so that every comparison except `!=` is false.
        """
        has_both = (self.get_codes(column) >= 0) & (self.get_codes(within) >= 0)
        values, groups = self.get_codes(column)[has_both], self.get_codes(within)[has_both]
        reference_values = np.zeros(self.count_distinct(within), np.int64)
        reference_values[groups] = values
        varying_count = len(np.unique(groups[values != reference_values[groups]]))
        multi_row_count = np.count_nonzero(np.bincount(groups) > 1)
        return varying_count / multi_row_count if multi_row_count else np.nan
