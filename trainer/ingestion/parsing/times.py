"""The date parser: every date and time pattern of ingestion, and the conversion to Unix seconds.

A time without an offset is taken as UTC. There is one parser, but several patterns decide whether a column is passed
to it, and they are stricter where a false match costs more. The ISO 8601 subset that catalogues store and filters
accept is in `index.catalogue.dates`, because serving does not import the trainer.
"""

import contextlib
import re
import warnings
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.dates import DAY_SECONDS
from item2vec.index.core.errors import InputError
from item2vec.index.kernels.strings import combine_chunks
from item2vec.trainer.ingestion.parsing.categorical import CategoricalColumn, dictionary_encode
from item2vec.trainer.ingestion.parsing.column_names import ORDER_CONFIG
from item2vec.trainer.ingestion.parsing.values import cast_to_text

# Dates as text. These patterns use Arrow's RE2 syntax.
_DAY_AND_MONTH = r"(?P<first>\d\d?)(?P<separator>[-/.]) ?(?P<second>\d\d?)[-/.] ?"  # in either order
_MONTH_NAME = "|".join({name[:3] for month, names in ORDER_CONFIG["months"].items() for name in (month, *names)})
_YEAR_LAST_DATE_PATTERN = rf"^'?{_DAY_AND_MONTH}(?P<year>\d{{4}}|\d\d),?(?P<rest>$|[ T].*)"
# In an order export, a prefix is enough, since the match is confirmed by parsing.
_DATE_PREFIX_PATTERN = (
    rf"(?i)^'?(\d{{4}}[-/.年년] ?\d\d?[-/.月월] ?\d\d?|{_DAY_AND_MONTH}(\d{{4}}|\d\d)\b|/Date\("
    rf"|(\pL+,? )?(\d\d?\pL*\.?[ -](de )?)?({_MONTH_NAME})\pL*\.?,?[ -](de )?\d\d?(\d\d|\pL*,? \d{{4}}|\b))"
)
# In a catalogue, the whole cell must match, since it is then rewritten.
_FULL_DATE_PATTERN = (
    rf"^(\d{{4}}[-/.]\d\d?[-/.]\d\d?|{_DAY_AND_MONTH}\d{{4}}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    r"|(\pL+,? )?(\d\d?\.?[ -](de )?\pL{3,}\.?[ -](de )?(\d\d)?\d\d|\pL{3,}\.? \d\d?,? \d{4}))(,?[ T]\d.*)?$"
)
# A serial date (a spreadsheet's day count) could be an amount, and 4.3.26 a version, so both need a date-like name.
_LOOSE_DATE_PATTERN = rf"{_FULL_DATE_PATTERN}|^[3-6]\d{{4}}([.,]\d+)?$|^\d\d?[.-]\d\d?[.-]\d\d$"
ZERO_DATE_PATTERN = r"^0000-00-00"  # MySQL's null date
DATE_WITH_TIME_PATTERN = r":|^\d{5}[.,]0*[1-9]"  # of a known date: it has a time of day, or a fraction of a day

# Times as numbers. The strict pattern accepts only Unix seconds to nanoseconds, and YYYYMMDD.
LOOSE_TIMESTAMP_PATTERN = r"^[0-9]{5,19}([.,][0-9]+)?$"
STRICT_TIMESTAMP_PATTERN = r"^([0-9]{10}|[0-9]{13}|[0-9]{16}|[0-9]{19})(\.[0-9]+)?$|^20[0-9]{2}[01][0-9][0-3][0-9]$"
SERIAL_DATE_PATTERN = r"^[34][0-9]{4}([.,][0-9]+)?$"  # 1982 to 2036
EXCEL_EPOCH_DAYS = 25569  # the serial date of 1970-01-01

# Times of day.
TIME_OF_DAY_PATTERN = r"\d\d?:\d\d"
TIME_ONLY_PATTERN = rf"^{TIME_OF_DAY_PATTERN}(:\d\d)?( ?[APap][Mm])?$"
NON_MIDNIGHT_TIME_PATTERN = rf"[ T](?!00:00){TIME_OF_DAY_PATTERN}"
SUBDAY_PRECISION_PATTERN = r"\d:\d\d|^\d{10}"  # a time of day, or a Unix time

# Column names that suggest times, in an order export and in a catalogue.
TIME_COLUMN_PATTERN = r"(?i)date|time|day|stamp|epoch|unix|_at$|_on$|_dt$|_ts$"
_DATE_ATTRIBUTE_PATTERN = re.compile(
    r"^date|_date_|(?<!up)date$|datum|fecha|(added|created|updated|modified|released|published)_?(at|on)?$"
)

_ZONE_OFFSET_HOURS = {
    **{"UTC": 0, "GMT": 0, "BST": 1, "CET": 1, "CEST": 2, "JST": 9},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
}
_FORMAT_REPLACEMENTS = {
    r" \([^()]*\)$": "",  # JavaScript writes the zone name after the offset
    r" ?(?:GMT|UTC)([+-])(\d)$": r" \10\200",
    r" ?(?:GMT|UTC)([+-]\d\d)$": r" \100",
    r" ?(?:GMT|UTC)([+-]\d\d):?(\d\d)$": r" \1\2",  # dateutil would invert the sign, as POSIX does
    r"^/Date\((\d+).*": r"\1",
    r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]": r"\1-\2-\3 ",
    "[\u00a0\u202f]": " ",
}


class AmbiguousDateError(InputError):
    """The dates of a column are valid both day first and month first."""


def compute_date_fraction(texts: pa.Array) -> float:
    """Return the fraction of `texts` that start with a date."""
    return float(pc.mean(pc.match_substring_regex(texts, _DATE_PREFIX_PATTERN)).as_py() or 0)


def get_date_pattern(attribute: str) -> str:
    """Return the RE2 pattern that a cell of the catalogue column `attribute` must match to count as a date."""
    return _LOOSE_DATE_PATTERN if _DATE_ATTRIBUTE_PATTERN.search(attribute) else _FULL_DATE_PATTERN


def combine_date_and_time(dates: pa.Array, times_of_day: pa.Array) -> pa.Array:
    """Join two columns as text, replacing any midnight time in `dates`."""
    bare_dates = pc.replace_substring_regex(cast_to_text(dates), r"[ T]00:00:00.*", "")
    return pc.binary_join_element_wise(bare_dates, cast_to_text(times_of_day).fill_null(""), " ")


def _convert_to_seconds(timestamps: pa.Array) -> np.ndarray:
    """Convert Arrow timestamps or dates to float64 Unix seconds, with NaN for null."""
    microseconds = timestamps.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return np.asarray(microseconds.cast(pa.float64(), safe=False).fill_null(np.nan)) / 1e6


def _parse_iso_times(texts: pa.Array) -> np.ndarray | None:
    """Parse ISO 8601 with Arrow's cast, or return None if any of `texts` fails."""
    for data_type in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with contextlib.suppress(pa.ArrowInvalid):
            texts[:20].cast(data_type)  # fail early: a failing cast is slow on many values
            return _convert_to_seconds(texts.cast(data_type))
    return None


def _parse_numeric_times(numbers: np.ndarray) -> np.ndarray:
    """Parse YYYYMMDD, YYYYMMDDhhmmss, serial dates or Unix times. The median's magnitude selects the format."""
    median = np.nanmedian(numbers) if np.isfinite(numbers).any() else 0
    for year_scale, time_format in ((1e4, "%Y%m%d"), (1e10, "%Y%m%d%H%M%S")):
        if 1990 * year_scale < median < 2100 * year_scale:
            digits = pa.array(numbers, from_pandas=True).cast(pa.int64(), safe=False).cast(pa.string())
            return _convert_to_seconds(pc.strptime(digits, time_format, "s", error_is_null=True))
    if 32_000 < median < 73_000:  # serial dates from 1987 to 2099
        return (numbers - EXCEL_EPOCH_DAYS) * DAY_SECONDS
    return np.asarray(numbers / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], median))  # s, ms, µs or ns


def _translate_zones_and_months(texts: pa.Array) -> pa.Array:
    """Replace time zone abbreviations with offsets, and month names with English ones."""
    offsets = {rf" {zone}$": f" {hours:+03}00" for zone, hours in _ZONE_OFFSET_HOURS.items()}
    months = {
        rf"(?i)(\bde )?\b({'|'.join(sorted(names, key=len, reverse=True))})\b\.?( de\b)?": month
        for month, names in ORDER_CONFIG["months"].items()
    }
    for replacements in (offsets, months):
        if not pc.match_substring_regex(texts, r"\pL{3}").true_count:  # no words remain, and each pass is slow
            break
        for pattern, replacement in replacements.items():
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def _normalize_formats(texts: pa.Array) -> pa.Array:
    """Rewrite rare formats as common ones. Each pass is slow, so it runs only if it matches in a sample of `texts`."""
    sample_indices = np.arange(0, len(texts), 1 + len(texts) // 20_000)
    for pattern, replacement in _FORMAT_REPLACEMENTS.items():
        if pc.match_substring_regex(texts.take(sample_indices), pattern).true_count:
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def _parse_text_times(texts: pa.Array) -> np.ndarray:
    """Parse `texts` whose day and month are unambiguous, trying the fastest parser first. Invalid ones give NaN."""
    if (seconds := _parse_iso_times(texts)) is not None:
        return seconds
    texts = _normalize_formats(texts)
    seconds = _convert_to_seconds(pc.strptime(texts, "%a %b %d %Y %H:%M:%S %z", "s", error_is_null=True))  # JavaScript
    if not np.isnan(seconds).any():
        return seconds
    import pandas as pd  # the import takes 0.3 s, and most files do not need it

    series = _translate_zones_and_months(texts).to_pandas()
    seconds = _parse_numeric_times(pd.to_numeric(series.str.replace(",", "."), errors="coerce").to_numpy(float))
    for time_format in ("ISO8601", "%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", None, "mixed"):
        pending_mask = np.isnan(seconds) & series.str.contains(r"\d{4}|[A-Za-z]{3}.*\d").fillna(False).to_numpy(bool)
        with warnings.catch_warnings(action="ignore"):
            parsed = pd.to_datetime(series[pending_mask], format=time_format, utc=True, errors="coerce")
        seconds[pending_mask] = _convert_to_seconds(pa.array(parsed))
    return seconds


def _parse_with_date_order(texts: pa.Array, date_order: str | None, require_exact: bool) -> np.ndarray:
    """Parse `texts`, reading dates such as 01/02/2026 in `date_order`, or else in the order that the values imply."""
    parts = pc.extract_regex(texts, _YEAR_LAST_DATE_PATTERN)
    if parts.null_count == len(parts):
        return _parse_text_times(texts)
    first, separator, second, year, rest = parts.flatten()
    max_first, max_second = (pc.max(part.cast(pa.int32())).as_py() for part in (first, second))
    year = pc.if_else(pc.equal(pc.binary_length(year), 2), pc.binary_join_element_wise("20", year, ""), year)

    def parse_dates(day: pa.Array, month: pa.Array) -> np.ndarray:
        date = pc.binary_join_element_wise(year, pc.utf8_lpad(month, 2, "0"), pc.utf8_lpad(day, 2, "0"), "-")
        seconds = _parse_text_times(pc.coalesce(pc.binary_join_element_wise(date, rest, ""), texts))
        return np.where(np.asarray(pc.greater(month.cast(pa.int32()), 12).fill_null(False)), np.nan, seconds)

    if date_order is None and (max(max_first, max_second) > 12 or pc.all(pc.equal(separator, ".")).as_py()):
        date_order = "mdy" if max_first <= 12 < max_second else "dmy"
    if date_order:
        return parse_dates(first, second) if date_order == "dmy" else parse_dates(second, first)
    dmy, mdy = parse_dates(first, second), parse_dates(second, first)
    if np.array_equal(dmy, mdy, equal_nan=True) or (not require_exact and np.array_equal(dmy.argsort(), mdy.argsort())):
        return min(dmy, mdy, key=lambda seconds: np.nanmax(seconds) - np.nanmin(seconds))  # the shorter time span
    example = texts[int(np.nanargmax(np.abs(dmy - mdy)))]
    raise AmbiguousDateError(
        f"The date {example} could be day first or month first. Give --date-order dmy or --date-order mdy."
    )


def parse_time_batch(column: pa.ChunkedArray | pa.Array) -> np.ndarray | pa.DictionaryArray:
    """Parse one batch as Unix seconds. If its format depends on the whole column, return it as encoded text.

    Pass the results for all batches to `merge_time_batches`.
    """
    array = combine_chunks(column)
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        return _convert_to_seconds(array)
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        array[:20].cast(pa.float64(), safe=False)  # fail early
        return _parse_numeric_times(np.asarray(array.cast(pa.float64(), safe=False).fill_null(np.nan)))
    is_non_empty_text = pa.types.is_string(array.type) and pc.min(pc.binary_length(array)).as_py()
    if is_non_empty_text and (seconds := _parse_iso_times(array)) is not None:  # faster than dictionary encoding
        return seconds
    encoded = dictionary_encode(array)
    seconds = _parse_iso_times(pc.if_else(pc.equal(encoded.dictionary, ""), None, encoded.dictionary))
    return encoded if seconds is None else seconds[np.asarray(encoded.indices)]


def merge_time_batches(
    batches: list[np.ndarray | pa.DictionaryArray], date_order: str | None, require_exact: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's Unix seconds (NaN if blank or invalid), and the indices of the invalid rows.

    Empties `batches` to free memory. Raises `AmbiguousDateError` if `date_order` is None and the day-first and
    month-first readings differ; without `require_exact`, only if they also sort the rows differently.
    """
    starts = np.cumsum([0, *map(len, batches)])
    seconds, text_batches = np.empty(starts[-1]), []
    while batches:
        batch, start = batches.pop(), starts[len(batches)]
        if isinstance(batch, np.ndarray):
            seconds[start : start + len(batch)] = batch
        else:
            text_batches.append((np.arange(start, start + len(batch)), batch))
    if not text_batches:
        return seconds, np.empty(0, np.int64)
    text_rows = np.concatenate([rows for rows, _ in text_batches])
    column = CategoricalColumn.from_batches(
        [batch for _, batch in text_batches],
        null_values=["null", "none", "nan", "nat", "n/a", "na", "-", "0000-00-00 00:00:00"],
        errors_as_null=False,
    )
    parsed = column.map_to_rows(_parse_with_date_order(column.values, date_order, require_exact), np.float64(np.nan))
    seconds[text_rows] = parsed
    return seconds, np.sort(text_rows[np.isnan(parsed) & (column.codes >= 0)])


def parse_since(since: str, newest_time: float) -> float:
    """Convert `--since` to Unix seconds. It is an ISO date, or a number of days before `newest_time`, as in `90d`."""
    if since.endswith("d"):
        return newest_time - DAY_SECONDS * int(since[:-1])
    start = datetime.fromisoformat(since)
    return start.replace(tzinfo=start.tzinfo or UTC).timestamp()
