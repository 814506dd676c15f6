"""Attribute types and value suggestions, for users who are writing a condition."""

from difflib import get_close_matches
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.attributes import LIST_SEPARATOR
from item2vec.index.catalogue.conditions.attribute_index import AttributeIndex
from item2vec.index.catalogue.conditions.filters import AttributeFilters
from item2vec.index.catalogue.text.title_search import fold_text

AttributeType = Literal["text", "number", "date"]
MAX_FUZZY_MATCH_VALUES = 5000  # only this many of the most frequent values are searched for a misspelling
MAX_FUZZY_MATCHES = 3


class ValueCount(NamedTuple):
    value: str
    products: int


def infer_attribute_type(column: AttributeIndex) -> AttributeType:
    if not len(column.values):
        return "text"
    if column.has_only_times:
        return "date"
    return "number" if column.has_only_numbers else "text"


class AttributeValues:
    """The values that `=` can match, with product counts: whole cells, list members and path prefixes."""

    def __init__(self, filters: AttributeFilters, name: str, listed_mask: np.ndarray) -> None:
        self._column = column = filters.get_attribute_index(name)
        cell_counts = np.bincount(column.codes[listed_mask & (column.codes >= 0)], minlength=len(column.values))
        if column.key_postings:
            self._values, offsets, cell_codes = column.key_postings
            keys = np.repeat(np.arange(len(self._values)), np.diff(offsets))
            keys, cell_codes = np.unique(np.stack([keys, cell_codes]), axis=1)
            self._product_counts = np.bincount(keys, cell_counts[cell_codes], len(self._values)).astype(np.int64)
            self._cell_codes = column.key_postings.cell_codes[offsets[:-1]]
            # Suggest the members of a list, but not the whole list.
            self._product_counts[np.asarray(pc.match_substring(self._values, LIST_SEPARATOR))] = 0
        else:
            self._values, self._product_counts = column.values.cast(pa.string()), cell_counts
            self._cell_codes = np.arange(len(cell_counts))
        descending_order = np.argsort(-self._product_counts, kind="stable")
        self._frequency_order = descending_order[: np.count_nonzero(self._product_counts)]

    def _get_value_count(self, index: int) -> ValueCount:
        """Return the value at `index` and its product count, in the catalogue's letter case if possible."""
        text = self._values[index].as_py()
        cell = self._column.get_cell_text(int(np.argmax(self._column.codes == self._cell_codes[index])))
        start = cell.lower().find(text)
        original = cell[start : start + len(text)]
        return ValueCount(original if original.lower() == text else text, int(self._product_counts[index]))

    def search_values(self, text: str, k: int) -> list[ValueCount]:
        """Return up to `k` values: an exact match for `text`, then the most frequent values that contain it.

        If there are none, return the values with the most similar spelling.
        """
        query = fold_text(pa.array([text.strip()]))[0].as_py()
        values = fold_text(self._values.take(self._frequency_order))
        exact_matches = np.flatnonzero(pc.equal(self._values.take(self._frequency_order), pc.utf8_lower(text.strip())))
        substring_matches = np.flatnonzero(pc.match_substring(values, query))[:k]
        matches = list(dict.fromkeys([*exact_matches.tolist(), *substring_matches.tolist()]))[:k]
        if not matches:
            candidates = values[:MAX_FUZZY_MATCH_VALUES].to_pylist()
            matches = [
                candidates.index(match) for match in get_close_matches(query, candidates, min(k, MAX_FUZZY_MATCHES))
            ]
        return [self._get_value_count(self._frequency_order[index]) for index in matches]
