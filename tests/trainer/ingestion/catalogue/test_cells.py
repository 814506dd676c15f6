"""Parsing of catalogue cells: placeholders, numbers, dates, lists, stock and embeddings."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from item2vec import InputError
from tests.support.catalogues import build_catalogue, get_available_products, get_column


def parse_cells(name, *values, **settings):
    frame = pd.DataFrame({"sku": range(len(values)), name: values})
    return list(get_column(build_catalogue(frame, **settings), name).values())


@pytest.mark.parametrize("total", ["Total", "GRAND TOTAL:", "Gesamtergebnis"])
def test_total_row_and_unnamed_column_are_ignored(total):
    catalogue = build_catalogue(f"sku,price,\nA,1.50,\n,3,\nTotal Care,2,\n{total},3.50,\n")
    assert catalogue.parts.products.to_pydict() == {"item_id": ["A", "Total Care"], "price": [1.5, 2]}
    assert catalogue.manifest.left_out == {"with no id": 2}


@pytest.mark.parametrize("placeholder", ["N/A", "n/a", "NULL", "-", "#N/A", "#REF!", "\\N", "NaN", "NA", "None", "TBD"])
def test_placeholder_among_numbers_or_dates_is_null(placeholder):
    assert parse_cells("min_age", "18", placeholder) == [18, None]
    assert parse_cells("added", "14.03.2026", placeholder) == ["2026-03-14", None]


def test_ambiguous_placeholder_is_kept_in_text_columns():
    assert parse_cells("market", "NA", "EU", "None", "N/A") == ["NA", "EU", "None", None]
    assert get_available_products(build_catalogue("sku\nNA\nNULL\n")) == {"NA", "NULL"}


@pytest.mark.parametrize("text", ["1.200", "1 200", "1\u00a0200", "1\u202f200", "1'200", "1.200,00"])
def test_thousands_separators_are_parsed_in_a_file_with_decimal_commas(text):
    assert get_column(build_catalogue(f"sku;price;weight\nA;4,50;{text}\nB;2,00;3\n"), "weight") == {
        "A": 1200,
        "B": 3,
    }


def test_ambiguous_point_is_decimal_in_a_file_with_decimal_points():
    assert get_column(build_catalogue("sku,price,weight\nA,4.50,1.200\n"), "weight") == {"A": 1.2}


@pytest.mark.parametrize(
    "values", [("007", "8"), ("1.2.3", "1.2.10"), ("38,40,42", "38"), ("12345678901234567", "1"), ("10-20-30",)]
)
def test_codes_that_resemble_numbers_or_dates_stay_text(values):
    assert parse_cells("code", *values) == list(values)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("14.03.2026", "2026-03-14"),
        ("1.3.2026", "2026-03-01"),
        ("14.03.26", "2026-03-14"),
        ("3/14/2026", "2026-03-14"),
        ("2026/03/14", "2026-03-14"),
        ("14 März 2026", "2026-03-14"),
        ("March 14, 2026", "2026-03-14"),
        ("14-Mar-26", "2026-03-14"),
        ("14.03.2026 09:30", "2026-03-14T09:30:00Z"),
        ("2026-03-14T09:30:00+01:00", "2026-03-14T09:30:00+01:00"),
    ],
)
def test_dates_are_normalized_to_iso_8601(text, expected):
    assert parse_cells("added", text, None) == [expected, None]


def test_ambiguous_date_requires_date_order():
    with pytest.raises(InputError, match="--date-order"):
        parse_cells("added", "01/02/2026")
    assert parse_cells("added", "01/02/2026", date_order="mdy") == ["2026-01-02"]
    assert get_column(build_catalogue("sku,added,ends\nA,01/02/2026,25/02/2026\n"), "added") == {"A": "2026-02-01"}


def test_long_cells_are_truncated():
    catalogue = build_catalogue(pd.DataFrame({"sku": ["A"], "title": "é" * 8_000_000, "brand": "x" * 8_000_000}))
    assert (get_column(catalogue, "title"), get_column(catalogue, "brand")) == ({"A": "é" * 1000}, {"A": "x" * 5000})


def test_pipe_separated_text_and_arrays_give_the_same_list():
    expected = {"A": "red|tall|new", "B": "red|old", "C": None}
    records = [{"sku": sku, "tags": tags.split("|") if tags else []} for sku, tags in expected.items()]
    frame = pd.DataFrame(records)
    for source in ("sku,tags\nA,red|tall|new\nB,red|old\nC,\n", json.dumps(records), frame, frame.to_csv()):
        assert get_column(build_catalogue(source), "tags") == expected


def test_duplicate_id_is_in_stock_only_if_one_of_its_rows_is():
    assert get_available_products(build_catalogue("sku,stock\nA,0\nA,\nB,0\nB,2\nC,\n")) == {"B", "C"}


@pytest.mark.parametrize("text", ["-4", "−4", "(4)", "4-"])
def test_negative_stock_is_parsed_in_every_notation(text):
    catalogue = build_catalogue(f"sku,stock\nA,{text}\nB,1\n")
    assert (get_available_products(catalogue), get_column(catalogue, "stock")) == ({"B"}, {"A": -4, "B": 1})


def test_unparseable_stock_is_rejected():
    with pytest.raises(InputError, match="'stock' has the value 'ask us'"):
        build_catalogue("sku,stock\nA,ask us\n")


def test_an_embedding_is_read_from_text_or_arrays():
    frame = pd.DataFrame({"sku": ["A", "B", "C"], "embedding": [[0.5, -1e-3], None, [2, 3]]})
    arrays = frame.assign(embedding=[np.array([0.5, -1e-3]), None, np.array([2.0, 3.0])])
    sources = (frame, arrays, frame.to_csv(), arrays.to_csv(), frame.to_json(orient="records"), frame.to_parquet())
    expected = pa.array(frame.embedding.tolist(), pa.list_(pa.float32(), 2))
    for source in sources:
        assert build_catalogue(source).parts.products["embedding"].combine_chunks() == expected
    merged = build_catalogue(
        'sku,embedding\nB,"[1, 1]"\n', build_catalogue("sku,price\nB,1\nC,1\n", build_catalogue(frame)), merge=True
    )
    assert get_column(merged, "embedding") == {"B": [1, 1], "C": [2, 3]}


@pytest.mark.parametrize(("cell", "message"), [("[1]", "1 for 'B'"), ("[1, x]", "'x'"), ("[1, NaN]", "for 'B'")])
def test_invalid_embedding_is_rejected(cell, message):
    with pytest.raises(InputError, match=message):
        build_catalogue(pd.DataFrame({"sku": ["A", "B"], "embedding": ["[1, 2]", cell]}))
