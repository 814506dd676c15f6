"""Convert cell values to text and to numbers, and detect blank cells."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.kernels.strings import combine_chunks

MAX_CELL_LENGTH = 1000  # characters; a longer title is truncated, and an id of this length is rejected
PADDING_VALUES = ("nan", "null", "none", "na", "n/a")  # fill the unused cells of a short basket row
LIST_SEPARATOR = "\x1f"  # joins the entries of a list that is cast to text
# A spreadsheet formula error, in any language: #DIV/0!, #N/A, #WERT!, #¡REF!, Err:502, ####.
FORMULA_ERROR_PATTERN = r"^(#([^\s\da-z][^\sa-z]*[!?]|N/[AD]|NV|N/B|#+)|Err:\d{3})$"


def format_cell(value: Any) -> str | None:
    """Convert one Python value to text, as `cast_to_text` converts an array."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return str(int(value))
    return str(value)


def compute_true_fraction(values: Iterable[object]) -> float:
    """Return the fraction of `values` that are truthy, or 0 if there are none."""
    flags = list(map(bool, values))
    return sum(flags) / len(flags) if flags else 0.0


def truncate_strings(texts: pa.Array, max_length: int = MAX_CELL_LENGTH) -> pa.Array:
    if (pc.max(pc.binary_length(texts)).as_py() or 0) <= max_length:
        return texts
    return pc.utf8_slice_codeunits(texts, 0, max_length)


def cast_to_text(values: pa.Array) -> pa.Array:
    """Cast `values` to strings. An integral float loses its `.0`, unless it is too large to be exact."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_nested(values.type):
        return pc.binary_join(values.cast(pa.list_(pa.string())), LIST_SEPARATOR)
    if not pa.types.is_floating(values.type):
        return values.cast(pa.string())
    values = pc.if_else(pc.is_finite(values), values, None)
    max_exact_integer = 2.0**53 if values.type == pa.float64() else 2.0**24
    is_integral = pc.and_(pc.equal(pc.floor(values), values), pc.less_equal(pc.abs(values), max_exact_integer))
    digits = pc.if_else(is_integral, values, None).cast(pa.int64(), safe=False).cast(pa.string())
    return pc.coalesce(digits, values.cast(pa.string()))


def to_nullable_text(column: pa.ChunkedArray | pa.Array, null_values: Iterable[str] = ()) -> pa.Array:
    """Convert `column` to trimmed text, with null for empty cells, `null_values` and formula errors."""
    texts = pc.utf8_trim_whitespace(cast_to_text(combine_chunks(column)))
    return pc.if_else(is_blank(texts.fill_null(""), list(null_values), errors_as_null=True), None, texts)


def is_blank(texts: pa.Array, null_values: list[str], errors_as_null: bool) -> np.ndarray:
    """Return a mask of `texts` that are empty, one of the lowercase `null_values`, or optionally a formula error.

    For speed, each comparison runs only on the strings whose length or prefix allows a match.
    """
    lengths = np.asarray(pc.binary_length(texts))
    blank_mask = lengths == 0
    if null_values:
        is_short = lengths <= max(map(len, null_values))
        blank_mask[is_short] |= np.asarray(pc.is_in(pc.ascii_lower(texts.filter(is_short)), pa.array(null_values)))
    if errors_as_null:
        has_prefix = np.asarray(pc.or_(pc.starts_with(texts, "#"), pc.starts_with(texts, "Err:")))
        blank_mask[has_prefix] |= np.asarray(pc.match_substring_regex(texts.filter(has_prefix), FORMULA_ERROR_PATTERN))
    return blank_mask


def is_not_positive(quantities: pa.Array) -> np.ndarray:
    """Return a mask of the `quantities` that are zero or negative, in any notation: `-2`, `2-`, `(2)`, `0,00`."""
    matches = pc.match_substring_regex(quantities, r"^['\s]*[-−–(]\s*[\d.,]*\d|\d\s*-$|^[^1-9]*0[^1-9]*$")
    return np.asarray(pc.and_not(matches, pc.match_substring_regex(quantities, FORMULA_ERROR_PATTERN)))


def _extract_number_text(text: str | None) -> str:
    """Return the first number in `text`, or "". Keep its points and commas, and remove spaces and apostrophes."""
    if text and text.isascii() and text.replace(".", "", 1).isdecimal():
        return text.rstrip(".")
    text = unicodedata.normalize("NFKC", text or "").strip()
    match = re.search(r"-?(\d[\d.,'’\s]*|[.,]\d+)(?<=\d)([eE][-+]?\d+)?", text)
    if not match or re.match(FORMULA_ERROR_PATTERN, text):
        return ""
    return re.sub(r"['’\s]", "", match[0])


def _infer_decimal_mark(number: str) -> str | None:
    """Return the decimal mark that `number` implies, or None if it is ambiguous, as `1.299` and `1,299` are."""
    marks = re.findall(r"[.,]", number)
    if not marks or re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", number):
        return None
    if len(marks) > 1 and len(set(marks)) == 1:  # a repeated mark groups thousands: 1.200.000
        return "," if marks[0] == "." else "."
    return marks[-1]


def _find_majority_mark(marks: Iterable[str | None]) -> str | None:
    counts = Counter(marks)
    if counts[","] == counts["."]:
        return None
    return "," if counts[","] > counts["."] else "."


def detect_decimal_mark(texts: Iterable[str | None]) -> str | None:
    """Return the decimal mark of most of the unambiguous numbers in `texts`, or None for a tie."""
    return _find_majority_mark(_infer_decimal_mark(_extract_number_text(text)) for text in texts)


def _parse_number(number: str, decimal_mark: str) -> float | None:
    thousands_separator = "." if decimal_mark == "," else ","
    try:
        value = float(number.replace(thousands_separator, "").replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def parse_amounts(texts: list[str | None], default_mark: str | None = None) -> list[float | None]:
    """Parse amounts such as `4,50`, `$1,299.00` or `12.99 EUR`, with None for a text that has no number.

    An ambiguous amount such as `1.299` uses the decimal mark of most of `texts`, else `default_mark`, else a point.
    """
    numbers = [_extract_number_text(text) for text in texts]
    marks = [_infer_decimal_mark(number) for number in numbers]
    column_mark = _find_majority_mark(marks) or default_mark or "."
    return [_parse_number(number, mark or column_mark) for number, mark in zip(numbers, marks, strict=True)]
