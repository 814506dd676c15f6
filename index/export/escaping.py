"""Escape ids and labels that would break an export's format, or that a spreadsheet would evaluate."""

import re
from urllib.parse import quote

from item2vec.index.core.errors import InputError
from item2vec.index.export.settings import ExportSettings

FORMULA_PATTERN = r"^(?!-[\d.]+$)[=+\-@\t\r]"  # the start of a spreadsheet formula, but not of a negative number


def escape_ids(ids: list[str], unsafe_pattern: str, settings: ExportSettings) -> list[str]:
    """Percent-encode `%` and the matches of `unsafe_pattern` in `ids`, if `settings.escape` is set.

    Otherwise return `ids` unchanged, or raise `InputError` if one of them matches.
    """
    if settings.escape:
        return [
            re.sub(f"%|{unsafe_pattern}", lambda match: quote(match[0], safe="").replace("-", "%2D"), value)
            for value in ids
        ]
    if unsafe_id := next(filter(re.compile(unsafe_pattern).search, ids), None):
        raise InputError(
            f"--format {settings.format} cannot safely represent the id {unsafe_id!r}. Use --escape to "
            "percent-encode such characters, or export to Parquet."
        )
    return ids


def escape_label(label: str) -> str:
    """Prefix `label` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return re.sub(FORMULA_PATTERN, r"'\g<0>", label)
