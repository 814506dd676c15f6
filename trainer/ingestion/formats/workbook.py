"""Reader for Excel and OpenDocument workbooks."""

import pickle
import subprocess
import sys
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO, Any

import pyarrow as pa

from item2vec.index.core.errors import InputError
from item2vec.trainer.core.settings import FileSettings
from item2vec.trainer.ingestion.formats import unpack_workbook
from item2vec.trainer.ingestion.formats.baskets import read_baskets
from item2vec.trainer.ingestion.formats.header import (
    HEADER_SEARCH_ROWS,
    find_header,
    is_headerless,
    make_positional_names,
)
from item2vec.trainer.ingestion.parsing.tables import SourceTable, deduplicate_names, make_corrupt_file_error
from item2vec.trainer.ingestion.parsing.values import format_cell


def _read_sheets(name: str, file: IO[bytes]) -> list[dict[int, list[Any]]]:
    """Return each non-empty sheet's rows by row number. Raises `InputError` for a corrupt or oversized workbook."""
    process = subprocess.run([sys.executable, "-P", unpack_workbook.__file__], input=file.read(), capture_output=True)
    if process.returncode == unpack_workbook.CORRUPT_EXIT_CODE and b"Cell limit" not in process.stderr:
        raise make_corrupt_file_error(name, process.stderr.decode(errors="replace"))
    if process.returncode:
        raise InputError(
            f"{name} has a sheet that is too large to open, as when a stray cell lies far from the table. "
            "Ctrl+End shows the last cell. Delete it, or copy the table to a new workbook."
        )
    return list(filter(None, pickle.loads(process.stdout)))


def _format_cells(row: list[Any]) -> list[str]:
    return [format_cell(value) or "" for value in row]


@dataclass
class _Sheet:
    header: list[str]
    header_score: int  # from `find_header`; above 1 if the header has known column names
    body: dict[int, list[Any]]  # data rows by row number
    first_rows: list[list[str]]

    @classmethod
    def from_rows(cls, rows: dict[int, list[Any]], settings: FileSettings) -> "_Sheet":
        first_rows = [_format_cells(row) for row in islice(rows.values(), 2 * HEADER_SEARCH_ROWS)]
        width = max(map(len, first_rows))
        padded_rows = [row + [""] * (width - len(row)) for row in first_rows]
        if is_headerless(padded_rows, settings):
            return cls(make_positional_names(width), 0, rows, first_rows)
        header_index, header_score = find_header(padded_rows)
        return cls(
            first_rows[header_index], header_score, dict(islice(rows.items(), header_index + 1, None)), first_rows
        )


def read_workbook(name: str, file: IO[bytes], settings: FileSettings) -> SourceTable:
    """Read the longest sheet, preferring those with known column names, and all sheets with the same header.

    With `--format baskets`, only the longest sheet is read.
    """
    raw_sheets = _read_sheets(name, file)
    if not raw_sheets:
        return SourceTable.from_batches(name, [])
    if settings.format == "baskets":
        return read_baskets(name, map(_format_cells, max(raw_sheets, key=len).values()), settings)
    sheets = [_Sheet.from_rows(rows, settings) for rows in raw_sheets]
    main_sheet = max(sheets, key=lambda sheet: (sheet.header_score > 1, len(sheet.body)))
    header = main_sheet.header
    row_numbers = [number for sheet in sheets if sheet.header == header for number in sheet.body]
    rows = [row for sheet in sheets if sheet.header == header for row in sheet.body.values()]
    width = min(len(header), max(map(len, rows), default=0))
    columns = {
        column: pa.array([format_cell(row[index]) if index < len(row) else "" for row in rows], pa.string())
        for index, column in enumerate(deduplicate_names(header[:width]))
    }
    columns |= {column.strip(): pa.nulls(len(rows), pa.string()) for column in header[width:] if column}
    table = SourceTable.from_batches(name, [pa.table(columns)])
    return replace(table, locate_row=lambda row: f"row {row_numbers[row]}", first_rows=main_sheet.first_rows)
