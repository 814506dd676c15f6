"""Small files that decompress to gigabytes are rejected or truncated, in a process with a memory limit."""

import gzip
import json
import subprocess
import sys
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

READ_SCRIPT = """
import json, resource, sys
import psutil
from item2vec import InputError
from item2vec.trainer.ingestion.orders.reader import read_events
from item2vec.trainer.core.settings import InputSettings

def read_outcome(path):
    # The error message, or the length of the longest value in each column.
    try:
        items = read_events(path, InputSettings(format="lines" if "words" in path else "auto")).items
    except InputError as error:
        return str(error)
    return {name: max(map(len, items[name].to_pylist())) for name in items.column_names}

read_outcome(sys.argv[1])  # loads the kernels and starts the threads
limit = psutil.Process().memory_info().data + 600 * 10**6
resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
print(json.dumps([read_outcome(path) for path in sys.argv[2:]]))
"""
HEADER, TITLE = b"order_id,sku,title\n", "t" * 8_000_000


def make_gzip_writer(prefix, unit):
    """Return a function that writes `prefix` and then 3 GB of repeated `unit`, as concatenated gzip members."""
    member = gzip.compress(unit * (10**7 // len(unit)))
    return lambda path: path.write_bytes(gzip.compress(prefix) + member * 300)


def write_zipped_long_line(path):
    with zipfile.ZipFile(path, "w") as archive:
        make_gzip_writer(b"", b"a")(path.with_suffix(".gz"))
        archive.write(path.with_suffix(".gz"), "orders.csv.gz")


def make_stray_cell_writer(address):
    def write(path):
        workbook = openpyxl.Workbook()
        for row in (["order_id", "sku"], [1, "tea"], [1, "cup"]):
            workbook.active.append(row)
        workbook.active[address] = "x"
        workbook.save(path)

    return write


def write_repeated_title_parquet(path):
    titles = pa.DictionaryArray.from_arrays([0] * 5000, [TITLE])
    table = pa.table({"order_id": range(5000), "sku": ["tea"] * 5000, "title": titles})
    pyarrow.parquet.write_table(table, path, store_schema=False, dictionary_pagesize_limit=10**8)


def make_text_writer(content):
    return lambda path: path.write_text(content)


LONG_ROW_ERROR, TRUNCATED_LENGTHS = "over 16 million characters", {"item_id": 3, "title": 1000}
CASES = {
    "one line": (make_gzip_writer(b"", b"a"), LONG_ROW_ERROR),
    "one line of commas": (make_gzip_writer(b"", b"a,"), LONG_ROW_ERROR),
    "a line after the sample": (make_gzip_writer(HEADER + b"1,a,b\n" * 6000, b"a"), LONG_ROW_ERROR),
    "an unclosed quote": (make_gzip_writer(HEADER + b'1,a,"', b"a" * 99 + b"\n"), "never closed"),
    "one line of words": (make_gzip_writer(b"", b"a "), LONG_ROW_ERROR),
    "one line in a zip": (write_zipped_long_line, LONG_ROW_ERROR),
    "a JSON string": (make_gzip_writer(b'{"order": 1, "sku": "', b"a"), LONG_ROW_ERROR),
    "a JSON string in a list": (make_gzip_writer(b'[{"order": 1, "sku": "', b"a"), LONG_ROW_ERROR),
    "a second JSON line": (make_gzip_writer(b'{"order": 1, "sku": "a"}\n{"sku": "', b"a"), LONG_ROW_ERROR),
    "deep JSON": (make_gzip_writer(b'[{"order":', b"["), "not valid"),
    "wide rows": (make_gzip_writer(b"", b"ab," * 10**6 + b"\n"), "over 20,000 columns"),
    "a wide row after the sample": (
        make_text_writer("order,sku\n" + "1,a\n" * 6000 + "ab," * 4 * 10**6 + "\n1,a\n"),
        "over 20,000 columns",
    ),
    "a cell at Z1048576": (make_stray_cell_writer("Z1048576"), "stray cell"),
    "a cell at XFD1048576": (make_stray_cell_writer("XFD1048576"), "stray cell"),
    "a cell at XFD1": (make_stray_cell_writer("XFD1"), {"item_id": 3}),
    "a cell at A1048576": (make_stray_cell_writer("A1048576"), {"item_id": 3}),
    "a title": (make_text_writer(f"order_id,sku,title\n1,tea,{TITLE}\n"), TRUNCATED_LENGTHS),
    "a title in JSON": (
        make_text_writer(json.dumps({"order": 1, "title": TITLE, "items": ["tea"] * 500})),
        TRUNCATED_LENGTHS,
    ),
    "a title in Parquet": (write_repeated_title_parquet, TRUNCATED_LENGTHS),
    "an id": (make_text_writer(f"order_id,sku\n1,{TITLE}\n"), "over 512 characters"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("large")
    (directory / "small").write_bytes(HEADER + b"1,a,b\n")
    for name, (write, _) in CASES.items():
        write(directory / name)
    process = subprocess.run(
        [sys.executable, "-c", READ_SCRIPT, "small", *CASES], cwd=directory, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return dict(zip(CASES, json.loads(process.stdout), strict=True))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
@pytest.mark.parametrize("case", CASES)
def test_oversized_input_is_rejected_or_truncated_within_the_memory_limit(outcomes, case):
    expected = CASES[case][1]
    if isinstance(expected, str):
        assert expected in outcomes[case]
    else:
        assert outcomes[case] == expected
