"""Subprocess script: reads a workbook from standard input, and pickles its non-empty rows to standard output.

Calamine allocates a sheet as a dense rectangle, so one stray cell far from the table takes gigabytes. In a separate
process with a memory limit, that allocation fails immediately.
"""

import io
import pickle
import resource
import sys
from typing import Any

BASE_MEMORY_BYTES = 250 * 10**6
MEMORY_PER_FILE_BYTE = 100  # bytes of memory per byte of the compressed file
CORRUPT_EXIT_CODE = 2  # the reason is written to standard error


def _read_non_empty_rows(sheet: Any) -> dict[int, list[Any]]:
    """Map one-based row numbers to the non-empty rows of `sheet`, without their trailing blank cells."""
    rows = {}
    for row_number, row in enumerate(sheet.iter_rows() if sheet.height else (), 1):
        if row.count("") < len(row):
            while row[-1] == "":
                row.pop()
            rows[row_number] = row
    return rows


def main() -> None:
    from python_calamine import CalamineError, CalamineWorkbook

    content = sys.stdin.buffer.read()
    limit = BASE_MEMORY_BYTES + MEMORY_PER_FILE_BYTE * len(content)
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux" and (soft == resource.RLIM_INFINITY or limit < soft):  # macOS ignores it
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [
            _read_non_empty_rows(workbook.get_sheet_by_name(name, load_merged_cells=False))
            for name in workbook.sheet_names
        ]
    except CalamineError as error:
        sys.stderr.write(str(error))
        sys.exit(CORRUPT_EXIT_CODE)
    pickle.dump(sheets, sys.stdout.buffer)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    main()
