"""Uncommon export layouts, list notations and translated headers."""

import pytest

from tests.trainer.ingestion.exports import join_lines, make_list_export, read_baskets

TWO_ORDERS = [["A", "B"], ["B", "C"]]


@pytest.mark.parametrize(
    "notation", ["frozenset({'%s', '%s'})", 'c("%s", "%s")', "2x%s, 1x%s", "%s:2|%s:1", "%s\u3001%s", "%s\uff0c%s"]
)
def test_list_notations_are_split(write_file, notation):
    assert read_baskets(write_file(make_list_export(notation % ("A", "B"), notation % ("B", "C")))) == TWO_ORDERS


def test_bare_item_is_accepted_among_list_literals(write_file):
    assert read_baskets(write_file(make_list_export("['A', 'B']", "C"))) == [["A", "B"], ["C"]]


def test_prefixed_ids_are_not_read_as_quantities(write_file):
    assert read_baskets(write_file(make_list_export("p:1|p:2", "p:2|p:3"))) == [["p:1", "p:2"], ["p:2", "p:3"]]


@pytest.mark.parametrize("names", [["Cap / Red", "Tee / Red"], ["2xL", "3xL"], ["茶杯\uff0c大", "茶壶\uff0c大"]])
def test_names_containing_separators_are_not_split(write_file, names):
    assert read_baskets(write_file(make_list_export(*names, column="product"))) == sorted([name] for name in names)


@pytest.mark.parametrize("header", ["c1,c2,c3", "Spalte 1,Spalte 2,Spalte 3", "1,2,3"])
def test_numbered_header_is_not_a_basket(write_file, header):
    assert read_baskets(write_file(join_lines(header, "A,B,", "B,C,")), format="baskets") == TWO_ORDERS


def test_numbered_order_ids_are_not_items(write_file):
    assert read_baskets(write_file("T1,I1,I2\nT2,I2,I3\n"), format="baskets") == [["I1", "I2"], ["I2", "I3"]]
    assert read_baskets(write_file("I1,I2\nI2,I3\n"), format="baskets") == [["I1", "I2"], ["I2", "I3"]]


def test_item_repeated_in_one_column_does_not_imply_one_hot_format(write_file):
    assert read_baskets(write_file("A,B,C\nD,B\n"), format="baskets") == [["A", "B", "C"], ["B", "D"]]
    assert read_baskets(write_file("A,B,C\nA,B,\n,B,C\n"), format="baskets") == TWO_ORDERS


def test_ids_equal_to_column_numbers_are_not_a_repeated_header(write_file):
    assert read_baskets(write_file("1,4\n1,2\n"), session_column="1", item_column="2") == [["2", "4"]]


def test_small_samples_of_codes_or_pipe_separated_names_are_split(write_file):
    assert read_baskets(write_file(make_list_export("205, 4410", "37, 4410", column="product"))) == [
        ["205", "4410"],
        ["37", "4410"],
    ]
    assert read_baskets(write_file(make_list_export("oat milk|jam", "tea|jam", column="product"))) == [
        ["jam", "oat milk"],
        ["jam", "tea"],
    ]


def test_lines_format_keeps_commas(write_file):
    assert read_baskets(write_file("well, yes\nno, 1,000 times no\n"), format="lines")[1] == ["well,", "yes"]


@pytest.mark.parametrize(
    "header",
    [
        "Référence de la commande;Lignes de commande/Produit",
        "Auftragsreferenz;Auftragspositionen/Produkt",
        "Referencia del pedido;Líneas del pedido/Producto",
    ],
)
def test_translated_odoo_headers_are_recognized(write_file, header):
    assert read_baskets(write_file(join_lines(header, "S1;A", ";B", "S2;B", ";C"))) == TWO_ORDERS


def test_amazon_settlement_report_keeps_only_orders(write_file):
    orders = [f"1,Order,{n},{sku},Mug" for n, skus in enumerate(TWO_ORDERS) for sku in skus]
    other_entries = ["1,Shipping Services,1,,Label", "1,Liquidations,7,D,Mug", *["1,Service Fee,,,Advertising"] * 6]
    assert (
        read_baskets(write_file(join_lines("settlement id,type,order id,sku,description", *orders, *other_entries)))
        == TWO_ORDERS
    )


def test_total_label_may_follow_the_last_column(write_file):
    rows = [",,4,Grand total", "T1,A,1", "T1,B,1", "T2,B,1", "T2,C,1"]
    assert read_baskets(write_file(join_lines("Transaction ID,Item ID,Items purchased", *rows))) == TWO_ORDERS


def test_key_value_cells_are_not_a_header(write_file):
    format_line = "name:Tea|product_id:1|sku:{}|quantity:1".format
    rows = [f"{n},{format_line(first)},{format_line(second)}" for n, (first, second) in enumerate(TWO_ORDERS)]
    assert read_baskets(write_file(join_lines("order_id,line_item_1,line_item_2", *rows))) == TWO_ORDERS
