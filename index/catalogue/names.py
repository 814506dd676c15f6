"""Normalization of column names and keywords."""

import re
import unicodedata
from functools import lru_cache

RECBOLE_TYPE_PATTERN = re.compile(r":(token|float)(_seq)?$")


@lru_cache(10_000)
def normalize_name(name: str) -> str:
    """Remove case, accents, punctuation and a RecBole type suffix such as `:token` from a name or keyword."""
    name = RECBOLE_TYPE_PATTERN.sub("", name.strip().casefold()).removeprefix("wc-")
    name = re.sub(r"(?<=item) ?#$", "line", name)  # the column "Item #" is an order's line number
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name)))
