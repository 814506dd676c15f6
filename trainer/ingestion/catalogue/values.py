"""Converts a catalogue's text attributes to numbers, ISO dates and lists."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.attributes import (
    AMBIGUOUS_PLACEHOLDERS,
    LIST_SEPARATOR,
    NUMBER_PATTERN,
    PATH_SEPARATOR,
    is_all_null,
    is_in_ignoring_case,
    set_null_where,
)
from item2vec.index.catalogue.dates import ISO_TIME_PATTERN
from item2vec.index.core.errors import InputError
from item2vec.trainer.ingestion.catalogue.column_mapping import ATTRIBUTE_ROLES
from item2vec.trainer.ingestion.catalogue.text_table import normalize_number_text
from item2vec.trainer.ingestion.parsing import times
from item2vec.trainer.ingestion.parsing.categorical import dictionary_encode
from item2vec.trainer.ingestion.parsing.values import detect_decimal_mark, parse_amounts

_SAMPLE_SIZE = 1000  # cells that are tested before a whole column is scanned
_UNAMBIGUOUS_NUMBER_PATTERN = r"^-?\d+(\.(\d\d?|\d{4,}))?$"  # its point cannot be a thousands separator
_CURRENCY_PATTERN = re.compile(
    r"[$£¥€₹₽₺₩]|zł|Kč|\b(EUR|USD|GBP|CHF|CAD|AUD|NZD|JPY|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RON|TRY|ZAR|SGD)\b"
)
_INFINITY_PATTERN = r"^[-+]?(inf|infinity|∞)$"


def _compute_match_fraction(texts: pa.Array, pattern: str) -> float:
    return float(pc.mean(pc.match_substring_regex(texts, pattern)).as_py() or 0)


def _mask_ambiguous_placeholders(texts: pa.Array) -> pa.Array:
    return set_null_where(texts, is_in_ignoring_case(texts, AMBIGUOUS_PLACEHOLDERS))


def _sample_values(texts: pa.Array) -> pa.Array:
    return _mask_ambiguous_placeholders(texts.drop_null()[:_SAMPLE_SIZE])


def _strip_currency(texts: pa.Array) -> pa.Array:
    """Remove the currency of the first value. Others stay, because their amounts are not comparable with it."""
    first_values = texts.drop_null()[:1].to_pylist()
    if first_values and (currency := _CURRENCY_PATTERN.search(first_values[0])):
        symbol = re.escape(currency[0])
        texts = pc.replace_substring_regex(texts, rf"^(-?){symbol}\pZ?|\pZ?{symbol}$", r"\1")
    return normalize_number_text(texts)


def _is_numeric_column(name: str, texts: pa.Array) -> bool:
    if name in ATTRIBUTE_ROLES:
        return name == "price"
    sample = _sample_values(texts)
    if not is_all_null(sample) and _compute_match_fraction(_strip_currency(sample), NUMBER_PATTERN) < 1:
        return False
    return _compute_match_fraction(_strip_currency(_mask_ambiguous_placeholders(pc.unique(texts))), NUMBER_PATTERN) == 1


def detect_file_decimal_mark(columns: dict[str, pa.Array]) -> str | None:
    """Detect the decimal mark from all numeric `columns`, for those that have only ambiguous values like `1.200`."""
    samples = {name: pc.unique(texts.drop_null()[: 10 * _SAMPLE_SIZE]) for name, texts in columns.items()}
    return detect_decimal_mark(
        text
        for name, texts in samples.items()
        if _is_numeric_column(name, texts)
        for text in texts[:_SAMPLE_SIZE].to_pylist()
    )


def convert_if_numeric(name: str, texts: pa.Array, decimal_mark: str | None) -> pa.Array:
    """Return `texts` as float64 if every cell is a number or `name` is `price`, and otherwise unchanged."""
    if not _is_numeric_column(name, texts):
        return texts
    encoded = pc.dictionary_encode(_mask_ambiguous_placeholders(texts))
    if _compute_match_fraction(encoded.dictionary, _UNAMBIGUOUS_NUMBER_PATTERN) == 1:
        numbers = encoded.dictionary.cast(pa.float64())
    else:
        numbers = pa.array(parse_amounts(_strip_currency(encoded.dictionary).to_pylist(), decimal_mark), pa.float64())
    return set_null_where(numbers, pc.invert(pc.is_finite(numbers))).take(encoded.indices)


def find_invalid_prices(texts: pa.Array) -> pa.Array:
    """Return a mask of the cells that are negative or infinite."""
    is_negative = pc.less(convert_if_numeric("price", texts, None), 0)
    is_infinite = pc.match_substring_regex(texts, _INFINITY_PATTERN, ignore_case=True)
    return pc.or_kleene(is_negative, is_infinite).fill_null(False)


def _to_iso_dates(texts: pa.Array, date_order: str | None) -> pa.Array:
    """Convert `texts` to ISO 8601, with null for invalid dates.

    `date_order` may be meant for the order export, so it applies only if the dates are ambiguous.
    """
    try:
        seconds, _ = times.merge_time_batches([dictionary_encode(texts)], None, require_exact=True)
    except InputError:
        seconds, _ = times.merge_time_batches([dictionary_encode(texts)], date_order, require_exact=True)
    timestamps = pa.array(np.round(seconds), from_pandas=True).cast(pa.int64()).cast(pa.timestamp("s"))
    has_time = pc.match_substring_regex(texts, times.DATE_WITH_TIME_PATTERN)
    return pc.if_else(has_time, pc.strftime(timestamps, "%Y-%m-%dT%H:%M:%SZ"), pc.strftime(timestamps, "%Y-%m-%d"))


def _find_non_iso_dates(name: str, texts: pa.Array) -> pa.Array:
    unique_texts = pc.unique(texts)
    is_iso, is_date = (
        pc.match_substring_regex(unique_texts, pattern) for pattern in (ISO_TIME_PATTERN, times.get_date_pattern(name))
    )
    return unique_texts.filter(pc.and_not(is_date, is_iso))


def normalize_date_columns(columns: dict[str, pa.Array], date_order: str | None) -> dict[str, pa.Array]:
    """Return the date columns in ISO 8601. The order of day and month is inferred from all of them together."""
    date_columns = {
        name: set_null_where(
            _mask_ambiguous_placeholders(texts), pc.match_substring_regex(texts, times.ZERO_DATE_PATTERN)
        )
        for name, texts in columns.items()
        if name not in ATTRIBUTE_ROLES
        and _compute_match_fraction(_sample_values(texts), times.get_date_pattern(name)) >= 0.5
    }
    if not date_columns:
        return {}
    unique_texts = pc.unique(
        pa.concat_arrays([_find_non_iso_dates(name, texts) for name, texts in date_columns.items()])
    )
    if not len(unique_texts):
        return date_columns
    iso_dates = _to_iso_dates(unique_texts, date_order)
    return {
        name: pc.coalesce(iso_dates.take(pc.index_in(texts, unique_texts)), texts)
        for name, texts in date_columns.items()
    }


def _replace_unescaped(texts: pa.Array, separator: str, replacement: str) -> pa.Array:
    texts = pc.replace_substring_regex(texts, rf"([^\\\s])\s*{re.escape(separator)}\s*", rf"\1{replacement}")
    return pc.replace_substring(texts, "\\" + separator, separator)


def normalize_list_separators(texts: pa.Array, path_separator: str | None) -> pa.Array:
    """Replace commas with `LIST_SEPARATOR`, and `path_separator` with `PATH_SEPARATOR`. A backslash escapes either."""
    texts = _replace_unescaped(texts, ",", LIST_SEPARATOR)
    return _replace_unescaped(texts, path_separator, PATH_SEPARATOR) if path_separator else texts


def extract_first_url(texts: pa.Array) -> pa.Array:
    """Return the first URL in each cell. A URL may contain `,` or `|`, but not followed by a space or another URL."""
    return pc.replace_substring_regex(texts, r"(?s)\s*([,|;]\s*(https?:)?//|[,|;!]\s).*", "")
