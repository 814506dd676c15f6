"""Parsing of dates in cells and conditions to Unix seconds. A time without an offset is in UTC."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.core.timeline import DAY_SECONDS

ISO_TIME_PATTERN = (
    r"(?i)^(?P<day>\d{4}-\d\d-\d\d)(?:[ T](?P<hours>\d\d):(?P<minutes>\d\d)(?::(?P<seconds>\d\d)(?:\.\d+)?)?"
    r" ?(?:Z|UTC|(?P<sign>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?)?$"
)
_RELATIVE_TIME_PATTERN = re.compile(r"([-+]?\d{1,6})([hdw])", re.ASCII | re.IGNORECASE)
_UNIT_SECONDS = {"h": 3600, "d": DAY_SECONDS, "w": 7 * DAY_SECONDS}


def parse_iso_times(texts: pa.Array) -> np.ndarray:
    """Parse texts such as 2026-03-14 or 2026-03-14T09:30:00Z to whole Unix seconds. Other text gives NaN."""
    groups = pc.extract_regex(texts, ISO_TIME_PATTERN)

    def parse_group(name: str) -> np.ndarray:
        return np.asarray(pc.utf8_lpad(pc.struct_field(groups, name), 1, "0").cast(pa.float64()).fill_null(0))

    days = pc.strptime(pc.struct_field(groups, "day"), "%Y-%m-%d", "s", error_is_null=True)
    midnights = np.asarray(days.cast(pa.int64()).cast(pa.float64()).fill_null(np.nan))
    time_of_day = 3600 * parse_group("hours") + 60 * parse_group("minutes") + parse_group("seconds")
    utc_offset = 3600 * parse_group("zone_hours") + 60 * parse_group("zone_minutes")
    is_negative_offset = np.asarray(pc.equal(pc.struct_field(groups, "sign"), "-").fill_null(False))
    return np.asarray(midnights + time_of_day - np.where(is_negative_offset, -utc_offset, utc_offset))


def parse_relative_time(text: str) -> int | None:
    """Parse `-14d`, `-12h` or `+2w` to an offset in seconds. Return None for any other text."""
    match = _RELATIVE_TIME_PATTERN.fullmatch(text)
    return int(match[1]) * _UNIT_SECONDS[match[2].lower()] if match else None
