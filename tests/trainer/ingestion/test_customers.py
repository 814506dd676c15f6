import pandas as pd
import pytest

from item2vec import InputError
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.ingestion.orders.customers import read_user_ids
from tests.trainer.ingestion.exports import join_lines, make_workbook, read_export

EXPECTED_IDS = ["007", "ann@example.com", "12"]
RAW_IDS = ["007", "Ann@Example.com", "guest", "0", " 12 ", "ann@example.com", "007"]
CUSTOMER_FILES = {
    "a plain list": join_lines(*RAW_IDS),
    "a list after a blank line, with CRLF": "\ufeff\r\n" + "\r\n".join(RAW_IDS),
    "a list with a header": join_lines("Customer ID", *RAW_IDS),
    "a list with an unknown header": join_lines("Empfänger", *EXPECTED_IDS),
    "two concatenated lists": join_lines("user_id", *RAW_IDS[:2], "user_id", *RAW_IDS[2:]),
    "a sheet with no header": make_workbook(pd.DataFrame(RAW_IDS), header=False),
    "Parquet": pd.DataFrame({"who": RAW_IDS}).to_parquet(),
    "a table of customers": join_lines("town;Kundennummer;email", *(f"Ulm;{user_id};x@y" for user_id in RAW_IDS)),
    "a table with a bare id": join_lines("id,town", *(f"{user_id},Ulm" for user_id in RAW_IDS), "Total,7"),
    "orders": join_lines("id,order,customer,sku", *(f"{n},{n},{user_id},tea" for n, user_id in enumerate(RAW_IDS))),
    "JSON Lines": join_lines(*(f'{{"customer": {{"id": "{user_id}"}}, "town": "Ulm"}}' for user_id in RAW_IDS)),
}


@pytest.mark.parametrize("case", CUSTOMER_FILES)
def test_every_format_gives_the_same_customer_ids(write_file, case):
    assert (
        read_user_ids(write_file(CUSTOMER_FILES[case]), InputSettings(format="lines", item_column="x")) == EXPECTED_IDS
    )


def test_ids_are_normalized_as_in_training(write_file):
    assert read_export(write_file(CUSTOMER_FILES["orders"])).user_ids.to_pylist() == EXPECTED_IDS


@pytest.mark.parametrize("ids", [["ann"], ["ann", "bob"], ["1"], ["1", "2"]])
@pytest.mark.parametrize("column", [None, "1", "customer"])
def test_short_list_keeps_its_first_id(write_file, ids, column):
    assert read_user_ids(write_file(join_lines(*ids)), InputSettings(user_column=column)) == ids


def test_first_line_that_is_a_known_customer_is_not_a_header(write_file):
    assert read_user_ids(write_file(join_lines("ann", *EXPECTED_IDS)), InputSettings(), {"ann"}.__contains__) == [
        "ann",
        *EXPECTED_IDS,
    ]


@pytest.mark.parametrize(
    ("content", "column"), [("id,email\n7,a@x\n", "id"), ("wer,wo\n7,Ulm\n", "wer"), ("7,Ulm\n7,Bonn\n", "1")]
)
def test_ambiguous_column_requires_user_column_option(write_file, content, column):
    with pytest.raises(InputError, match="--user-column"):
        read_user_ids(write_file(content), InputSettings())
    assert read_user_ids(write_file(content), InputSettings(user_column=column)) == ["7"]


@pytest.mark.parametrize("content", ["", "customer_id\n", "customer_id\nguest\n"])
def test_file_without_customer_ids_is_rejected(write_file, content):
    with pytest.raises(InputError, match="contains no customer ids"):
        read_user_ids(write_file(content), InputSettings())
