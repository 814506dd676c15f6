"""Inputs with two possible readings: padding or item, footer or row, date or number, item list or product name."""

import random

import pytest

from item2vec import InputError
from tests.trainer.ingestion.exports import join_lines, make_list_export, read_baskets, read_export, read_sentences

TWO_ORDERS = [["A", "B"], ["B", "C"]]


def make_ga4_purchases(*purchases):
    """Return a GA4 export with one of `purchases`, each (visitor, transaction id, items), per day."""
    rows = [
        f"{1772359200 + 86400 * day},purchase,{visitor},{transaction},{item}"
        for day, (visitor, transaction, items) in enumerate(purchases)
        for item in items
    ]
    return join_lines("event_timestamp,event_name,user_pseudo_id,transaction_id,item_id", *rows)


def test_transaction_resent_from_another_device_counts_once(write_file):
    assert (
        read_baskets(write_file(make_ga4_purchases(("1.1", "T1", "AB"), ("2.2", "T1", "BA"), ("1.1", "T2", "BC"))))
        == TWO_ORDERS
    )


def test_shared_transaction_id_with_different_items_counts_twice(write_file):
    assert (
        read_baskets(write_file(make_ga4_purchases(("1.1", "T1", "AB"), ("2.2", "T1", "BC"), ("2.2", "T1", "BC"))))
        == TWO_ORDERS
    )
    assert (
        read_baskets(write_file(make_ga4_purchases(("1.1", "undefined", "AB"), ("2.2", "undefined", "AB"))))
        == [["A", "B"]] * 2
    )


@pytest.mark.parametrize(
    "rows",
    [
        ("65,66,0,0,0", "66,67,68,69,70", "7,0,0,0,0"),
        ("0,0,0,65,66", "66,67,68,69,70", "0,0,0,0,7"),
        ("a1,a2,a3,a4,a5", "65,66,-1,-1,-1", "66,67,68,69,70", "7,-1,-1,-1,-1"),
    ],
)
def test_numeric_padding_is_not_an_item(write_file, rows):
    assert read_baskets(write_file(join_lines(*rows)), format="baskets") == [
        ["65", "66"],
        ["66", "67", "68", "69", "70"],
        ["7"],
    ]


@pytest.mark.parametrize("rows", [("5,0,7", "8,9,0"), ("0,5,7", "0,8,9"), ("5,7,0", "8,9")])
def test_item_id_0_is_not_padding(write_file, rows):
    assert read_baskets(write_file(join_lines(*rows)), format="baskets") == sorted(
        sorted(row.split(",")) for row in rows
    )


def test_serial_dates_are_detected_without_a_known_name(write_file):
    datetime_rows = ["9,46091.4167,A", "9,46091.4167,B", "9,46092.5,B", "9,46092.5,C"]
    date_rows = [f"{customer},{row}" for customer in (8, 9) for row in ("46091,A", "46091,B", "46098,B", "46098,C")]
    assert read_baskets(write_file(join_lines("customer,Kauf,sku", *datetime_rows))) == TWO_ORDERS
    assert read_baskets(write_file(join_lines("customer,Kauf,sku", *date_rows))) == sorted(TWO_ORDERS * 2)


@pytest.mark.parametrize("values", [(40210, 40210, 40210, 45127), (39999.99, 41500.25, 42000.75, 43999.95)])
def test_postcodes_and_amounts_are_not_serial_dates(write_file, values):
    rows = [f"{row},{value}" for row, value in zip(("7,A", "7,B", "8,B", "9,C"), values, strict=True)]
    assert "time" not in read_export(write_file(join_lines("customer,sku,x", *rows))).report["columns"]


@pytest.mark.parametrize("header", ["order_id,sku", "sku,order_id"])
@pytest.mark.parametrize("footer", ["Umsatz: 12,50", "Netto: 1.010,50 €\r\nMwSt.: 2,00 €\r\n"])
def test_decimal_comma_in_a_footer_is_not_a_delimiter(write_file, header, footer):
    rows = [row if header.startswith("order") else row[::-1] for row in ("1,A", "1,B", "2,B", "2,C")]
    assert read_baskets(write_file(join_lines(header, *rows, footer))) == TWO_ORDERS


def test_labels_on_every_row_are_not_a_footer(write_file):
    assert read_baskets(write_file(join_lines("order_id,sku", "Bon: 1,50", "Bon: 1,51", "Bon: 2,50"))) == [
        ["50"],
        ["50", "51"],
    ]


def test_space_separated_codes_are_split(write_file):
    assert read_baskets(write_file(make_list_export("12A 7B", "7B 9C"))) == [["12A", "7B"], ["7B", "9C"]]


def test_interchangeable_words_are_split(write_file):
    rng = random.Random(0)
    baskets = [rng.sample(["tea", "jam", "rye", "oil", "egg"], rng.randint(1, 4)) for _ in range(50)]
    assert read_baskets(write_file(make_list_export(*map(" ".join, baskets), column="product"))) == sorted(
        map(sorted, baskets)
    )


@pytest.mark.parametrize("column", ["product", "products"])
def test_multi_word_names_are_not_split(write_file, column):
    names = ["black tea", "green tea", "oat milk"] * 10
    assert read_baskets(write_file(make_list_export(*names, column=column))) == sorted([name] for name in names)


@pytest.mark.parametrize(
    ("column", "separator", "cells"),
    [
        ("items", " ", ["tea jam", "jam rye"]),
        ("product", ",", ["tea, jam", "tea"]),
        ("product", ",", ["tea, jam", "oil, jam, rye"]),
    ],
)
def test_ambiguous_cells_require_item_separator(write_file, column, separator, cells):
    export = write_file(make_list_export(*cells, column=column))
    with pytest.raises(InputError, match=f"--item-separator '{separator}' if several"):
        read_export(export)
    assert read_baskets(export, item_separator=separator) == sorted(
        sorted(cell.replace(",", "").split()) for cell in cells
    )
    assert read_baskets(export, item_separator="none") == sorted([cell] for cell in cells)


@pytest.mark.parametrize("group_column", ["session_id", "user_id"])
def test_recbole_sequences_end_with_the_target_item(write_file, group_column):
    export = write_file(
        join_lines(f"{group_column}:token\titem_id_list:token_seq\titem_id:token", "1\tC A C\tB", "2\tB\tA")
    )
    assert read_sentences(export) == [["C", "A", "C", "B"], ["B", "A"]]


def test_header_may_use_spaces_when_rows_use_tabs(write_file):
    assert (
        read_baskets(write_file(join_lines("session_id:token item_id:token", "1\tA", "1\tB", "2\tB", "2\tC")))
        == TWO_ORDERS
    )


def test_double_colon_is_a_delimiter(write_file):
    rows = ["1::A", "1::B", "2::B", "2::C"]
    assert read_baskets(write_file(join_lines("order::sku", *rows))) == TWO_ORDERS
    assert read_baskets(write_file(join_lines(*rows)), user_column="1", item_column="2") == TWO_ORDERS
    with pytest.raises(InputError, match="line 26: it has 3 fields"):
        read_export(write_file(join_lines("order::sku", *rows * 6, "3::A::B", *rows)))
