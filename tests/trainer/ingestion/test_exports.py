import csv
import gzip
import io
import json
import zipfile

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from item2vec import InputError
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.ingestion.formats import delimited
from item2vec.trainer.ingestion.orders.reader import read_events
from item2vec.trainer.ingestion.parsing.values import parse_amounts
from tests.trainer.ingestion.exports import make_workbook, read_sentences

PLAIN_CSV = "order_id,sku\n1,tea\n1,cup\n2,cup\n2,pot\n"
EXPECTED = [["cup", "tea"], ["cup", "pot"]]
NESTED_ORDERS = [{"id": n, "line_items": [{"id": 9, "sku": sku} for sku in skus]} for n, skus in enumerate(EXPECTED)]
FRAME = pd.read_csv(io.StringIO(PLAIN_CSV))


def make_zip(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(f"{name}.csv", content)
    return buffer.getvalue()


EQUIVALENT_ORDERS = {
    "semicolons": PLAIN_CSV.replace(",", ";"),
    "pipes and CRLF": PLAIN_CSV.replace(",", "|").replace("\n", "\r\n"),
    "CR": PLAIN_CSV.replace("\n", "\r"),
    "UTF-16 with tabs": PLAIN_CSV.replace(",", "\t").encode("utf-16"),
    "BOM, spaces, empty rows": "\ufeff ORDER ID , Sku\n\n1, tea \n,\n 1,cup\n  \n2,cup\n2,pot",
    "title and total": "Orders, by line\nsep=;\n\n" + PLAIN_CSV.replace(",", ";") + "Total: 4 lines\n",
    "a total that counts the items": PLAIN_CSV + "Grand Total,4\n",
    "sqlcmd output": PLAIN_CSV.replace("sku\n", "sku\n--------,---\n") + "\n(4 rows affected)\n",
    "trailing separators": "order_id,sku\n1,tea,\n1,cup,\n2,cup,\n2,pot,\n",
    "quoted breaks": 'order,note,sku\n1,"a,\n""b""",tea\n1,5" nail,cup\n2,,cup\n2,"\n\n",pot\n',
    "concatenated files": "order_id,sku\n1,tea\n1,cup\norder_id,sku\n2,cup\n2,pot\n",
    "gzip": gzip.compress(PLAIN_CSV.encode()),
    "zip": make_zip(a=PLAIN_CSV[:25], b="sku,order_id\ncup,2\npot,2\n", README="Hello"),
    "Excel": make_workbook(FRAME, startrow=2, startcol=1),
    "Parquet": FRAME.to_parquet(),
    "nested Parquet": pd.DataFrame({"order_id": [1, 2], "items": EXPECTED}).to_parquet(),
    "JSON Lines": FRAME.to_json(orient="records", lines=True),
    "JSON array": FRAME.to_json(orient="records", indent=1),
    "nested JSON": "\n".join(map(json.dumps, NESTED_ORDERS)),
    "API response": json.dumps({"orders": NESTED_ORDERS}),
    "API response, indented": json.dumps({"orders": NESTED_ORDERS}, indent=2),
    "API response, one record per line": '{"data": [\r\n' + ",\r\n".join(map(json.dumps, NESTED_ORDERS)) + "]}",
    "returns": "invoice,sku,qty\n1,tea,10\n1,cup,0.5\n1,tea,30\n1,x,-1\n2,cup,\n2,pot,#DIV/0!\n2,y,(2)\n2,z,0.00\n",
    "fees": "order,sku,description\n1,tea,Postage stamp album\n1,cup,Coffee\n1,P,POSTAGE\n2,cup,\n2,pot,Manual whisk\n2,F,Card fee\n2,T,Tip\n2,R,Shipping Protection by Route - $1\n2,shipping,\n",
    "a few differing times": "order,sku,date\n1,tea,2026-01-01 10:00\n1,cup,2026-01-01 10:01\n2,cup,2026-01-02\n2,pot,\n",
    "customer ids only": "customer,product\nann,tea\nbob,cup\nann,cup\nbob,pot\nguest,x\n",
    "Shopify": "Name,Email,Financial Status,Lineitem name,Lineitem sku,Cancelled at\n#1,a@x,paid,T,tea,\n#1,a@x,,cup,,\n"
    "#2,b@x,voided,X,x,\n#2,b@x,,Y,y,\n#3,,partially_refunded,C,cup,\n#3,,,P,pot,\n#4,c@x,paid,X,x,2026-01-01\n#4,c@x,,Y,y,\n",
    "WooCommerce": "Order Number,Order Status,Item #,SKU,Name\n1,wc-completed,1,,tea\n1,wc-completed,2,cup,C\n5,wc-cancelled,1,x,X\n2,on-hold,1,cup,C\n2,on-hold,2,pot,P\n",
    "Magento": "item_id,order_id,parent_item_id,sku,qty_ordered\n1,1,NULL,tea,1\n2,1,1,tea-s,1\n3,1,,cup,1\n4,2,,cup,1\n5,2,,pot,1\n",
    "Amazon": "amazon-order-id\tmerchant-order-id\torder-status\tasin\tsku\titem-status\n1\t\tShipped\tB1\ttea\tShipped\n1\t\tShipped\tB2\tcup\t\n"
    "2\t\tShipped\tB2\tcup\tShipped\n2\t\tShipped\tB3\tpot\tShipped\n2\t\tShipped\tB4\tx\tCancelled\n",
    "GA4 report": "# ----\n# Purchases\n# ----\nTransaction ID,Item ID,Items purchased\n1,tea,1\n1,cup,1\n1,(not set),1\n(not set),x,1\n2,cup,1\n2,pot,1\n",
}


@pytest.mark.parametrize("case", EQUIVALENT_ORDERS)
def test_equivalent_order_exports_give_the_same_sentences(write_file, case):
    assert read_sentences(write_file(EQUIVALENT_ORDERS[case])) == EXPECTED


def make_ga4_event(user, second, item):
    event = {
        "event_name": "view_item",
        "event_timestamp": str((1772359200 + second) * 10**6),
        "user_pseudo_id": user,
        "user_id": None,
    }
    return json.dumps(
        event
        | {
            "ecommerce": {"transaction_id": "(not set)"},
            "event_params": [{"key": "a"}],
            "items": [{"item_id": item}] if item else [],
        }
    )


EQUIVALENT_VISITS = {
    "Personalize": "USER_ID,ITEM_ID,TIMESTAMP\nu,a,1772359260\nu,c,1772369260\nu,b,1772359200\nu,b,1772359300\n",
    "RecBole": "user_id:token\titem_id:token\ttimestamp:float\nu\tb\t1772359200\nu\ta\t1772359260\nu\tb\t1772359300\nu\tc\t1772369260\n",
    "milliseconds": "timestamp,visitorid,event,itemid,transactionid\n1772359200000,1,view,b,\n1772359260000,1,view,a,\n1772359300000,1,transaction,b,7\n1772369260000,1,view,c,\n",
    "positions": "order_id,product_id,add_to_cart_order\n1,b,10\n1,b,1\n1,a,2\n2,c,1\n",
    "a customer's positions": "user_id,position,item_id\n1,10,b\n1,1,b\n1,2,a\n2,1,c\n",
    "offsets": "user,item,time\nu,a,2026-03-01T11:01:00+01:00\nu,b,2026-03-01T10:00:00Z\nu,b,2026-03-01 05:02:00 -0500\nu,c,2026-03-01 13:00:00 UTC\n",
    "month first": "user,item,date\nu,a,3/13/26 1:01 PM\nu,b,3/13/26 12:59 PM\nu,b,3/13/26 1:02 PM\nu,c,4/1/26 9:00 AM\n",
    "date and time": "user;item;date;time\nu;a;02.01.2026;10:01\nu;b;02.01.2026;9:59\nu;b;02.01.2026;10:02\nu;c;01.02.2026;8:00\n",
    "month names": 'user,item,date\nu,a,"Mar 1, 2026 10:01 AM"\nu,b,"Mar 1, 2026 10:00 AM"\nu,b,1 March 2026 10:02\nu,c,2-Apr-2026\n',
    "serial dates": "user,item,date\nu,a,46082.501\nu,b,46082.5\nu,b,46082.502\nu,c,46082.6\n",
    "GA4": "\n".join(
        make_ga4_event("1.10", *event) for event in ((0, "b"), (5, None), (9, "a"), (20, "b"), (9000, "c"))
    ),
    "OTTO": '{"session":0,"events":[{"aid":"b","ts":1772359200000,"type":"clicks"},{"aid":"a","ts":1772359201000,"type":"carts"},'
    '{"aid":"b","ts":1772359202000,"type":"orders"}]}\n{"session":1,"events":[{"aid":"c","ts":1772359300000,"type":"clicks"}]}\n',
}


@pytest.mark.parametrize("case", EQUIVALENT_VISITS)
def test_equivalent_visit_logs_preserve_order_and_repeats(write_file, case):
    assert read_sentences(write_file(EQUIVALENT_VISITS[case])) == [["b", "a", "b"], ["c"]]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["Crème fraîche", "Käse"]),
        ("cp1251", ["Кружка", "Чай зелёный"]),
        ("cp932", ["ティーカップ", "緑茶のセット"]),
    ],
)
def test_encoding_is_detected_after_a_long_ascii_prefix(write_file, encoding, names):
    text = "order;product name\n" + "0;plain\n" * 60_000 + "".join(f"1;{name}\n" for name in names)
    assert read_sentences(write_file(text.encode(encoding)))[1] == names


@given(
    st.lists(
        st.one_of(
            st.sampled_from(["007", "1.10", "NA", "null", "1e5", "gid://shop/Product/1"]),
            st.text('ab ,;"\t茶é/\\', min_size=1),
        ),
        min_size=2,
    )
)
def test_ids_round_trip_unchanged(tmp_path_factory, skus):
    path = tmp_path_factory.mktemp("ids") / "orders.csv"
    with path.open("w", newline="", encoding="utf-8") as output_file:
        csv.writer(output_file).writerows([("order_id", "sku"), (0, "x"), *((1, sku) for sku in ["y", *skus])])
    assert set(read_sentences(path)[1]) == {"y", *map(str.strip, skus)} - {""}


def test_numeric_ids_in_typed_formats_keep_their_digits(write_file):
    frame = pd.DataFrame({"order": [1, 1, 1], "sku": [8901234567890.0, None, 17]})
    for source in (frame, write_file(frame.to_parquet(), "a"), write_file(make_workbook(frame), "b")):
        assert read_sentences(source) == [["17", "8901234567890"]]
    assert read_sentences(write_file('{"order": 1, "items": [1.10, "x", 12345678901234567890]}')) == [
        ["1.10", "12345678901234567890", "x"]
    ]


def test_quoted_line_breaks_span_block_boundaries(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 7)
    assert read_sentences(write_file(EQUIVALENT_ORDERS["quoted breaks"])) == EXPECTED


def test_directories_globs_and_lines_format_are_read(write_file, tmp_path):
    write_file(PLAIN_CSV[:25], "part-2.csv")
    write_file("order_id,sku\n2,cup\n2,pot\n", "part-10.csv")
    write_file("", "_SUCCESS")
    assert read_sentences(tmp_path) == read_sentences(str(tmp_path / "part-*")) == EXPECTED
    assert read_sentences(write_file("b  a b \n\nc\n"), format="lines") == [["b", "a", "b"], ["c"]]


def test_positions_sort_user_sentences_unless_they_restart_per_order(write_file):
    assert read_sentences(write_file(EQUIVALENT_VISITS["a customer's positions"]), sentences="user") == [
        ["b", "a", "b"],
        ["c"],
    ]
    orders = "order,user,position,sku,date\n1,u,1,b,2026-01-01\n1,u,2,c,2026-01-01\n2,u,1,a,2026-01-02\n"
    assert read_sentences(write_file(orders), sentences="user") == [["b", "c", "a"]]


def test_options_override_inference_and_filter_rows(write_file):
    path = write_file(
        "order,customer,sku,date\n1,0,a,01/02/2026\n2,u,b,02/01/2026\n3,u,a,01/03/2026\n3,u,postage,01/03/2026\n4,0,c,01/04/2026\n"
    )
    assert read_sentences(path, date_order="dmy", sentences="user") == [["a"], ["b", "a"], ["c"]]
    assert read_sentences(path, date_order="mdy", sentences="user") == [["a"], ["c"], ["a", "b"]]
    assert read_sentences(path, date_order="dmy", since="2026-02-15", include_item=["postage"], exclude_item=["c"]) == [
        ["a", "postage"]
    ]
    assert read_sentences(path, date_order="dmy", since="10d") == [["c"]]
    sentences = read_sentences(
        path, time_column="none", item_column="Customer", session_column="sku", user_column="none"
    )
    assert sentences[1] == ["0", "u"]


MALFORMED_EXPORTS = {
    "line 4: it has 3 fields": 'order,sku\n1,"a"\n\n1,b,c\n2,d\n',
    "line 3: it has 2 fields": "order,sku,qty\n1,a,1\n1,b\n2,d,1\n",
    "line 3: its time": "order,sku,date\n1,a,2026-01-01\n1,b,soon\n2,d,2026-01-02\n",
    "line 2: it is not a JSON": '{"order": 1, "sku": "a"}\n{oops\n{"order": 2, "sku": "d"}\n',
}


@pytest.mark.parametrize("message", MALFORMED_EXPORTS)
def test_malformed_row_is_reported_or_skipped(write_file, message):
    with pytest.raises(InputError, match=message):
        read_sentences(write_file(MALFORMED_EXPORTS[message]))
    assert read_sentences(write_file(MALFORMED_EXPORTS[message]), skip_bad_rows=True) == [["a"], ["d"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *(
            (content[:-9], "cut short")
            for content in (
                gzip.compress(PLAIN_CSV.encode()),
                make_zip(a=PLAIN_CSV),
                FRAME.to_parquet(),
                make_workbook(FRAME),
            )
        ),
        ("order,sku,qty\n1,a,1\n1,b", "cut short"),
        ('order,sku,note\n1,a,\n1,b,"leave it\n2,c,\n', "cut short"),
        ('{"order": 1, "sku": "a"}\n{"order": 1, "sk', "cut short"),
        ("order,sku\n1,4.00638E+12\n1,b\n", "line 2.*scientific"),
        ("user,item,date\nu,a,03/04/2026\nu,b,04/03/2026\n", "--date-order"),
        ("Order,Total\n1,9.50\n", "--item-column"),
        ("sku,price\na,1\n", "--session-column"),
        ("order,sku\n1,a\n1,b\n,c\n2,a\n,d\n", "Fill it in"),
        ("order,sku\n", "no rows"),
        ("", "no rows"),
        ("order,sku,qty\n1,a,-1\n", "No events are left"),
        ("1001,ann@example.com,a\n1001,ann@example.com,b\n", "no header row"),
        (bytes(range(256)) * 9, "not text"),
    ],
)
def test_unreadable_input_is_rejected_even_with_skip_bad_rows(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_sentences(write_file(content), skip_bad_rows=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3. März 2026 14:05", "2026-03-03 14:05"),
        ("1 févr. 2026", "2026-02-01"),
        ("02 AOÛT 2026", "2026-08-02"),
        ("4 de março de 2026", "2026-03-04"),
        ("5 de enero de 2026", "2026-01-05"),
        ("06-Okt-26", "2026-10-06"),
        ("7 giu 2026", "2026-06-07"),
        ("8 mei 2026 10:00 CEST", "2026-05-08 08:00"),
    ],
)
def test_month_names_are_parsed_in_other_languages(write_file, text, expected):
    report = read_events(write_file(f"order,sku,date\n1,a,{text}\n"), InputSettings()).report
    assert report["newest_event"] == pd.Timestamp(expected, tz="UTC").timestamp()


def test_lines_format_has_no_fee_detection(write_file):
    assert read_sentences(write_file("the tax on delivery\n"), format="lines") == [["the", "tax", "on", "delivery"]]


def test_amounts_are_parsed_in_any_locale():
    assert parse_amounts(["$1,299.00", "12.5 EUR", "1,299", None, "free"]) == [1299, 12.5, 1299, None, None]
    assert parse_amounts(["4,50 €", "1.299", "1 299,90"]) == [4.5, 1299, 1299.9]
    assert parse_amounts(["４．５０", "#DIV/0!"]) == [4.5, None]
