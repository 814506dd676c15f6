"""Inference of the order, time and item columns when their names are unusual or uninformative."""

import json
import random
from dataclasses import FrozenInstanceError

import pandas as pd
import pyarrow as pa
import pytest

from item2vec import InputError
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.ingestion.formats import delimited, json_records
from item2vec.trainer.ingestion.parsing.tables import SourceTable
from item2vec.trainer.ingestion.schema.inference import infer_schema
from tests.trainer.ingestion.exports import join_lines, make_workbook, read_baskets, read_export, read_sentences

TWO_ORDERS = [["cup", "pot"], ["cup", "tea"]]


def read_role_columns(source, **settings):
    return {role: entry["column"] for role, entry in read_export(source, **settings).report["columns"].items()}


def test_inferred_schema_is_immutable():
    table = SourceTable.from_batches("orders", [pa.table({"order": ["1", "1"], "sku": ["tea", "cup"]})])
    _, mapping = infer_schema(table, InputSettings())
    with pytest.raises(FrozenInstanceError):
        mapping.needs_forward_fill = True
    with pytest.raises(TypeError):
        mapping.columns["item"] = "order"
    assert mapping.without_roles("session").columns == {"item": "sku"}
    assert mapping.columns == {"item": "sku", "session": "order"}


@pytest.mark.parametrize(
    "header",
    [
        "id_order,id_customer,id_product",
        "SalesOrderID,CustomerKey,ProductKey",
        "SALESORDERNUMBER,CUSTID,PRODCODE",
        "N° de commande,Code client,Référence produit",
        "Auftragsnummer,Kunden-Nr.,Art.-Nr.",
        "Número de pedido,ID del cliente,Código de artículo",
        "numero_ordine,codice_cliente,codice_prodotto",
        "Bestelnummer,Klantnummer,Productcode",
        "Номер заказа,Код клиента,Артикул",
        "订单编号,客户编号,商品编号",
        "注文番号,顧客ID,商品コード",
        "eBay order number,Buyer ID,Vendor SKU",
        "Txn #,Member #,SKU (internal)",
        "Order Reference,Customer,Order Lines/Product",
    ],
)
def test_column_names_are_matched_by_synonyms(write_file, header):
    path = write_file(join_lines(header, "1,9,tea", "1,9,cup", "2,9,cup", "2,9,pot"))
    report = read_export(path).report["columns"]
    assert [report[role]["column"] for role in ("session", "user", "item")] == header.split(",")
    assert report["session"]["why"] == "its name"
    assert read_baskets(path) == TWO_ORDERS


@pytest.mark.parametrize(
    "column",
    [
        "order_line_id",
        "SalesOrderDetailID",
        "order_status_id",
        "sort_order",
        "Art",
        "parent_order_id",
        "product_category_id",
    ],
)
def test_name_that_only_contains_a_known_word_gets_no_role(write_file, column):
    path = write_file(join_lines(f"{column},customer,product name", "1,ann,tea", "2,ann,cup", "3,bob,cup", "4,bob,pot"))
    assert read_export(path).report["unused_columns"] == [column]
    assert read_baskets(path) == TWO_ORDERS


@pytest.mark.parametrize(
    ("march", "june"),
    [
        ("2026-03-01 10:00:00", "2026-06-01 10:00:00"),
        ("01.03.2026", "01.06.2026"),
        ("3/14/26 10:00 AM", "6/1/26 10:00 AM"),
        ("1 mars 2026", "1 juin 2026"),
        ("March 1st 2026", "June 1st 2026"),
        ("2026年3月1日", "2026年6月1日"),
        ("1772359200", "1780308000"),
        ("1772359200000", "1780308000000"),
        ("20260301", "20260601"),
        ("/Date(1772359200000)/", "/Date(1780308000000)/"),
    ],
)
def test_time_column_is_inferred_from_its_values(write_file, march, june):
    rows = [
        f"1980-01-01;9;{item};{time}" for item, time in zip(["tea", "cup"] * 2, [june, june, march, march], strict=True)
    ]
    path = write_file(join_lines("birth_date;customer;sku;quand", *rows).replace(f"tea;{march}", f"pot;{march}"))
    assert read_role_columns(path)["time"] == "quand"
    assert read_sentences(path) == TWO_ORDERS


@pytest.mark.parametrize(
    "text",
    [
        "Sun Mar 01 2026 02:00:00 GMT-0800 (Pacific Standard Time)",
        "Sun Mar 01 2026 11:00:00 GMT+0100 (Mitteleuropäische Normalzeit)",
        "Sun Mar 01 2026 15:30:00 GMT+0530",
        "Sun, 01 Mar 2026 10:00:00 GMT",
        "2026-03-01T10:00:00.000Z",
        "Mar 1, 2026, 11:00:00\u202fAM GMT+1",
        "2026-03-01 12:00 UTC+02:00",
    ],
)
def test_javascript_dates_keep_their_offset(write_file, text):
    assert read_export(write_file(f'order,sku,date\n1,a,"{text}"\n')).report["newest_event"] == 1772359200


def test_boolean_or_low_cardinality_column_is_not_an_order_id():
    frame = pd.DataFrame({"customer": range(1, 2001), "sku": "tea", "online_order": [True, False] * 1000})
    assert "session" not in read_role_columns(frame)
    assert "session" not in read_role_columns(frame.assign(transaction_code=["01", "02"] * 1000))


def test_product_table_is_not_read_as_orders(write_file):
    with pytest.raises(InputError, match="no column to group rows by"):
        read_export(write_file(join_lines("product_id,manufacturer_id", "1,7", "2,7", "3,8", "4,8")))


@pytest.mark.parametrize("times", [(46082.5, 46174.5), (1772359200, 1780308000)])
def test_translated_date_name_makes_numbers_times(times):
    frame = pd.DataFrame({"client": 9, "sku": ["cup", "pot", "tea", "cup"], "date_commande": sorted(times * 2)})
    assert read_sentences(frame) == TWO_ORDERS


def test_product_dates_and_large_order_numbers_are_not_times(write_file):
    listing_dates = {"tea": "2020-01-01", "cup": "2021-01-01", "pot": "2022-01-01"}
    rows = [f"{n},{item},{listing_dates[item]},{1500000000 + n}" for n in range(20) for item in TWO_ORDERS[n % 2]]
    assert read_role_columns(write_file(join_lines("order,sku,listed,external", *rows))) == {
        "session": "order",
        "item": "sku",
    }


def test_per_line_shipping_dates_do_not_make_a_sequence(write_file):
    rows = ["1,tea,2026-03-01 10:00", "1,cup,2026-03-02 10:00", "2,pot,2026-03-03 10:00", "2,cup,2026-03-04 10:00"]
    assert read_export(write_file(join_lines("order,sku,shipped_on", *rows))).report["order"] == "set"
    assert read_export(write_file(join_lines("visit id,sku,clicked_on", *rows))).report["order"] == "sequence"


def test_invalid_inferred_times_do_not_fail_an_export_with_order_ids(write_file):
    rows = ["1,tea,03/04/2026", "1,cup,03/04/2026", "2,cup,04/03/2026", "2,pot,04/03/2026"]
    assert read_baskets(write_file(join_lines("order,sku,Tag", *rows))) == TWO_ORDERS
    valid_rows = [f"{n},tea,2026-01-01" for n in range(6000)]
    assert len(read_baskets(write_file(join_lines("order,sku,Tag", *valid_rows, "x,cup,unknown")))) == 6001


def make_orders(customer_count, order_count, seed=0):
    """Return a DataFrame of order lines in chronological order, and its expected baskets."""
    rng, rows, expected = random.Random(seed), [], []
    for order in range(order_count):
        customer, items = order % customer_count + 1, sorted(f"p{n}" for n in rng.sample(range(300), rng.randint(1, 4)))
        expected.append(items)
        for item in items:
            rows.append(
                {
                    "row": len(rows),
                    "Vorgang": f"V-{order}",
                    "customer": customer,
                    "postcode": 10000 + customer,
                    "sku": item,
                    "shelf": int(item[1:]) % 7,
                    "rating": rng.randint(1, 5),
                    "till": order % 4,
                    "nth": order // customer_count + 1,
                }
            )
    return pd.DataFrame(rows), sorted(expected)


@pytest.mark.parametrize("customer_count", [20, 2500])
def test_order_id_column_is_inferred_from_its_values(write_file, customer_count):
    frame, expected = make_orders(customer_count, 4000)
    path = write_file(frame.to_csv(index=False))
    assert read_role_columns(path)["session"] == "Vorgang"
    assert read_baskets(path) == read_baskets(frame.sample(frac=1, random_state=0)) == expected


@pytest.mark.parametrize("customer_count", [20, 2500])
def test_row_customer_and_product_attributes_are_not_order_ids(write_file, customer_count):
    frame, _ = make_orders(customer_count, 4000)
    path = write_file(frame.drop(columns=["Vorgang", "nth"]).to_csv(index=False))
    assert read_role_columns(path) == {"item": "sku", "user": "customer"}
    assert len(read_baskets(path)) == customer_count


def test_per_customer_order_numbers_are_not_merged():
    frame, expected = make_orders(20, 200)
    assert read_baskets(frame.drop(columns="Vorgang").rename(columns={"nth": "order_number"})) == expected
    assert read_baskets(frame.drop(columns="Vorgang")) == expected


def test_two_order_id_candidates_require_session_column_option():
    frame, expected = make_orders(20, 200)
    frame["Sendung"] = frame["customer"] * 100 + frame["nth"] // 2
    with pytest.raises(InputError, match="--session-column 'Vorgang'"):
        read_export(frame)
    assert read_baskets(frame, session_column="Vorgang") == expected


FIRST_ROW_ONLY = join_lines(
    "Order,Customer,Date,Status,Product",
    *("S1,ann,2026-03-01,done,tea", ",,,,cup"),
    *("S2,ann,2026-03-02,Cancelled,jam", ",,,,bun"),
    *("S3,bob,2026-03-03,done,", ",,,,cup", ",,,,pot", ",eve,2026-03-04,done,stray", ",,,,Total"),
)


def test_forward_fill_applies_order_id_and_status_to_following_rows(write_file, monkeypatch):
    path = write_file(FIRST_ROW_ONLY)
    assert (
        read_baskets(path)
        == read_baskets(pd.read_csv(path))
        == read_baskets(write_file(make_workbook(pd.read_csv(path)), "b"))
        == TWO_ORDERS
    )
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1)
    assert read_baskets(path) == TWO_ORDERS


def test_blank_order_id_is_dropped_if_ids_repeat_on_every_row(write_file):
    assert read_baskets(write_file(join_lines("order,sku", "1,tea", "1,cup", ",stray", "2,cup", "2,pot"))) == TWO_ORDERS


@pytest.mark.parametrize("group_column", ["order", "customer"])
def test_sparse_blanks_in_a_shuffled_file_are_not_forward_filled(group_column):
    group_ids = [None if n % 50 == 49 else n + 1 for n in range(1000)]
    assert read_export(pd.DataFrame({group_column: group_ids, "sku": range(1000)})).report["dropped"] == {
        "no order or customer id": 20
    }


EQUIVALENT_ORDERS = {
    "no SKU": join_lines("order,sku,item name", "1,tea,Tea", "1,,cup", "2,#N/A,cup", "2,pot,Pot", "2,,Subtotal"),
    "no SKU, and a bare name": join_lines("order,sku,name", "1,tea,Tea", "1,,cup", "2,,cup", "2,pot,Pot"),
    "no SKU, and the customer's name": join_lines(
        "order,sku,name", "1,tea,Ann", "1,,Ann", "1,cup,Ann", "2,cup,Bo", "2,pot,Bo"
    ),
    "Odoo": join_lines(
        "name,partner_id,state,order_line/product_id",
        *("S1,Ann,sale,tea", ",,,cup", "S2,Ann,cancel,jam", ",,,bun", "S3,Ann,sale,cup", ",,,pot"),
    ),
    "no SKU, in French": join_lines(
        "commande,Réf. produit,Nom du produit", "1,tea,Thé", "1,,cup", "2,,cup", "2,pot,Pot"
    ),
    "line numbers": join_lines("order,item no,product", "1,10,tea", "1,20,cup", "2,10,cup", "2,20,pot"),
    "Square": join_lines(
        "Date,Time,Item,SKU,Qty,Transaction ID,Event Type",
        *("2026-03-01,10:00,Tea,tea,1,a,Payment", "2026-03-01,10:00,cup,,1,a,Payment"),
        *("2026-03-02,10:00,cup,,1,b,Payment", "2026-03-02,10:00,Pot,pot,1,b,Payment"),
        *("2026-03-02,10:00,Custom Amount,,1,b,Payment", "2026-03-03,10:00,Tea,tea,1,c,Refund"),
    ),
    "Amazon's transactions": join_lines(
        "Typ,Bestellnummer,SKU,Menge",
        *("Bestellung,1,tea,1", "Bestellung,1,cup,1", "Erstattung,3,tea,1", "Bestellung,2,cup,1", "Bestellung,2,pot,1"),
    ),
    "a type of product": join_lines("order,sku,type", "1,tea,Draft", "1,cup,Bottle", "2,cup,Bottle", "2,pot,Return"),
    "GA4, sent twice": join_lines(
        "event_timestamp,event_name,user_pseudo_id,ga_session_id,transaction_id,item_id",
        *(f"{1772359200 + delay},purchase,1,7,T1,{item}" for delay in (90000, 0, 0, 5) for item in ("tea", "cup")),
        *(f"1772359200,purchase,2,7,T2,{item}" for item in ("cup", "pot")),
    ),
    "a log with a transaction sent twice": join_lines(
        "time,event,visitor,transaction_id,item",
        *("1772359200,view,1,,tea", "1772359200,view,2,,pot", "1772359201,purchase,1,T1,cup"),
        *("1772359201,purchase,2,T2,cup", "1772459201,purchase,2,T2,cup"),
    ),
    "order ids that were floats": join_lines("Vorgang,user,sku", "7.0,u,tea", "7.0,u,cup", "8.0,u,cup", "8.0,u,pot"),
    "RecBole with spaces": join_lines(
        "user_id:token item_id:token rating:float", "1 tea 5", "1 cup 4", "2 cup 5", "2 pot 1"
    ),
    **{
        f"the footer {footer}": join_lines("order;sku;qty", "1;tea;1", "1;cup;1", "2;cup;1", "2;pot;1", "", footer)
        for footer in ("Gesamtumsatz: 12", "Gesamtumsatz:;12;", "Nombre de lignes : 4", "Vielen Dank", "Totale;4")
    },
    "a footer with a decimal comma": join_lines("order,sku", "1,tea", "1,cup", "2,cup", "2,pot", "Gesamtumsatz: 12,50"),
}


@pytest.mark.parametrize("case", EQUIVALENT_ORDERS)
def test_system_specific_exports_give_the_same_orders(write_file, case):
    assert read_baskets(write_file(EQUIVALENT_ORDERS[case])) == TWO_ORDERS


def test_square_payment_event_is_a_purchase(write_file):
    assert read_export(write_file(EQUIVALENT_ORDERS["Square"])).report["event_weights"] == {"Payment": 1, "Refund": 0}


@pytest.mark.parametrize("header", ["amazon-order-id,x,sku,quantity", "order-id,order-item-id,sku,quantity-purchased"])
def test_amazon_line_total_is_converted_to_a_unit_price(write_file, header):
    items = read_export(
        write_file(join_lines(f"{header},item-price", "1,1,cup,3,13.50", "1,2,tea,1,2.00", "2,3,cup,2,9.00"))
    ).items
    assert items["price"].to_pylist() == [4.5, 2]


@pytest.mark.parametrize("header", ["", "sid,when,thing\n", "session,date,item\n"])
@pytest.mark.parametrize("separator", ",\t ")
def test_columns_are_selected_by_number_with_or_without_a_header(write_file, header, separator):
    rows = join_lines("1,2026-03-02,tea", "1,2026-03-02,cup", "2,2026-03-01,cup", "2,2026-03-01,pot")
    assert (
        read_sentences(write_file((header + rows).replace(",", separator)), session_column="1", item_column="3")
        == TWO_ORDERS
    )


def test_worksheet_without_a_header_keeps_its_first_row(write_file):
    sheet = make_workbook(pd.DataFrame([[1, "tea"], [1, "cup"], [2, "cup"], [2, "pot"]]), header=False)
    assert read_baskets(write_file(sheet), session_column="1", item_column="2") == TWO_ORDERS


EQUIVALENT_RECORDS = {
    "a field that changes type": [
        {"order": 1, "meta": "x", "items": [{"sku": "tea", "image": {"id": 1}}, {"sku": "cup", "image": []}]},
        {"order": 2, "meta": {"a": [1, {}]}, "items": [{"sku": "cup", "image": False}, {"sku": "pot", "image": "x"}]},
    ],
    "entries of two shapes": [
        {"order": 1, "items": ["tea", {"sku": "cup"}]},
        {"order": 2, "items": [{"sku": "cup"}, "pot"]},
    ],
    "a list of one, unwrapped": [
        {"order": 1, "items": [{"sku": "tea"}, {"sku": "cup"}]},
        *({"order": 2, "items": {"sku": sku}} for sku in ("cup", "pot")),
    ],
    "flat beside nested": [
        {"orderId": 1, "items": [{"sku": "tea"}, {"sku": "cup"}]},
        *({"order_id": 2, "sku": sku} for sku in ("cup", "pot")),
    ],
    "Metarank": [
        *({"event": "item", "id": "e", "timestamp": "1", "item": sku} for sku in ("tea", "cup", "pot", "jam")),
        {"event": "ranking", "id": "r", "timestamp": "2", "user": "u", "session": 0, "items": [{"id": "jam"}]},
        *(
            {
                "event": "interaction",
                "id": sku,
                "timestamp": "3",
                "user": "u",
                "session": n,
                "type": "click",
                "item": sku,
            }
            for n, skus in enumerate(TWO_ORDERS)
            for sku in skus
        ),
    ],
    "no order id": [{"customer": 9, "products": ["tea", "cup"]}, {"customer": 9, "products": ["cup", "pot"]}],
    "a customer's orders": [
        {
            "customer": 9,
            "orders": [
                {"order_id": n, "orderLines": [{"sku": sku} for sku in skus]} for n, skus in enumerate(TWO_ORDERS)
            ],
        }
    ],
    "a list under another name": [{"order": n, "sku": skus} for n, skus in enumerate(TWO_ORDERS)],
    "pages of an API": [
        {"count": 2, "next": "x", "results": [{"order": n, "items": skus}]} for n, skus in enumerate(TWO_ORDERS)
    ],
    "GraphQL": [
        {
            "data": {
                "orders": {
                    "edges": [
                        {"node": {"id": n, "lineItems": {"nodes": [{"sku": sku} for sku in skus]}}}
                        for n, skus in enumerate(TWO_ORDERS)
                    ]
                }
            }
        }
    ],
}


@pytest.mark.parametrize("case", EQUIVALENT_RECORDS)
def test_json_records_of_any_shape_give_the_same_orders(write_file, case):
    records = EQUIVALENT_RECORDS[case]
    assert read_baskets(write_file(join_lines(*map(json.dumps, records)))) == TWO_ORDERS
    assert read_baskets(write_file("\n".join(json.dumps(record, indent=1) for record in records))) == TWO_ORDERS


@pytest.mark.parametrize("empty_fields", [{}, {"items": []}, {"items": None}])
def test_items_may_first_appear_after_many_records(write_file, empty_fields, monkeypatch):
    monkeypatch.setattr(json_records, "BATCH_CHARACTERS", 500_000)
    views = [{"event": "page_view", "session": n, "title": "Home"} | empty_fields for n in range(25_000)]
    purchases = [
        {"event": "purchase", "session": n, "items": [{"sku": sku} for sku in skus]}
        for n, skus in enumerate(TWO_ORDERS)
    ]
    assert read_baskets(write_file(join_lines(*map(json.dumps, views + purchases)))) == TWO_ORDERS


def test_json_document_longer_than_max_row_length_is_streamed(write_file, monkeypatch):
    orders = [{"order": n, "items": TWO_ORDERS[n % 2]} for n in range(50)]
    monkeypatch.setattr(json_records, "MAX_ROW_LENGTH", 100)
    for document in (orders, {"count": 50, "orders": orders, "next": None}):
        content = json.dumps(document, indent=1)
        assert read_baskets(write_file(content)) == sorted(TWO_ORDERS * 25)
        with pytest.raises(InputError, match="cut short"):
            read_export(write_file(content[:-1]))
