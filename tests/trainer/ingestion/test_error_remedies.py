"""Every option that an input error suggests must make the same input readable."""

import re
import shlex
from importlib.util import find_spec

import pytest
import sqlalchemy

from item2vec import InputError
from tests.trainer.ingestion.exports import join_lines, read_export

# Each case: file contents, the initial options, and the values for options that the message suggests without one.
ERROR_CASES = {
    "ragged baskets": (["green tea,oat milk,jam\noat milk,jam\n"], {}, {}),
    "baskets as lines": (["fruit,yogurt,coffee\nwhole milk,yogurt\n"], {"format": "lines"}, {}),
    "slashes in a cell": (["order,items\n1,A / B\n2,B / C\n"], {}, {}),
    "plus signs in a cell": (["order,items\n1,A+B\n2,B+C\n"], {}, {}),
    "padded baskets with nothing in common": (["tea,,\ncup,jam,rye\n"], {}, {}),
    "baskets of numbered ids": (["SKU-1,SKU-2,SKU-3\nSKU-3,SKU-4,SKU-2\n"], {}, {}),
    "one-hot": (["tea,cup,pot\n1,1,0\n0,1,1\n"], {}, {}),
    "words": (["tea cup\ncup pot jam\n"], {}, {}),
    "baskets under a header of two": (["order_id,items\n1,tea,cup\n2,cup,pot,jam\n3,tea\n"], {}, {}),
    "baskets under a header of one": (["items\ntea,cup\ncup,pot,jam\n"], {}, {}),
    "no header": (["1,2026-03-01,A\n1,2026-03-01,B\n"], {}, {"item_column": "3", "session_column": "1"}),
    "unknown names": (["Vorgang,Ware\n1,tea\n1,cup\n"], {}, {"item_column": "Ware", "session_column": "Vorgang"}),
    "an unknown item": (["order,Ware\n1,tea\n1,cup\n"], {}, {"item_column": "Ware"}),
    "an unknown order": (["Vorgang,sku\n1,tea\n1,cup\n"], {}, {"session_column": "Vorgang", "user_column": "Vorgang"}),
    "an unknown customer": (["order,Wer,sku\n1,a,tea\n2,a,cup\n"], {"sentences": "user"}, {"user_column": "Wer"}),
    "blank orders": (["order,sku\n1,a\n1,b\n,c\n,d\n"], {}, {}),
    "two possible orders": ([join_lines("a,b,user,sku", *(f"{n // 2},{n // 4},u,p{n}" for n in range(8)))], {}, {}),
    "low-cardinality order id": (["lot,user,sku\nred,u,a\nred,u,b\nblue,u,b\nblue,u,c\n"], {}, {}),
    "one product or two": (['order,product\n1,"Mug, large"\n2,"tea, cup"\n'], {}, {}),
    "a long row": (["order,sku\n1,a\n1,b,c\n2,d\n"], {}, {}),
    "a short row": (["order,sku,qty\n1,a,1\n1,b\n2,d,1\n"], {}, {}),
    "a broken record": (['{"order": 1, "sku": "a"}\n{oops\n'], {}, {}),
    "one unreadable time": (["order,sku,date\n1,a,2026-01-01\n1,b,soon\n"], {}, {}),
    "no readable time": (["user,sku,date,time\n1,a,Monday,10:00\n1,b,soon,11:00\n"], {}, {}),
    "the wrong order of dates": (["order,sku,date\n1,a,14/03/2026\n"], {"date_order": "mdy"}, {}),
    "day or month": (["user,item,date\nu,a,03/04/2026\nu,b,04/03/2026\n"], {}, {}),
    "day or month, in an inferred column": (["user,item,Tag\nu,a,03/04/2026\nu,b,04/03/2026\n"], {}, {}),
    "files with and without times": (["order,sku,date\n1,a,2026-01-01\n", "order,sku\n2,a\n"], {}, {}),
    "files that differ in two roles": (["order,user,sku,date\n1,u,a,2026-01-01\n", "user,sku\nu,a\n"], {}, {}),
    "multi-line text as the id": (['order,description,Ware\n1,"a\nb",tea\n1,c,cup\n'], {}, {"item_column": "Ware"}),
    "the wrong encoding": (["order,sku\n1,Käse\n".encode("cp1252")], {"encoding": "utf-8"}, {"encoding": "cp1252"}),
    "weights with no types": (["order,sku,Art\n1,a,x\n"], {"event_weight": ["x=1"]}, {"event_column": "Art"}),
}
OPTION_VALUE_PATTERN = r"'[^']+'|\b(?:baskets|lines|none|dmy|mdy|session)\b"


def iter_suggested_options(message, values):
    """Yield each set of options that `message` suggests. The word `or` separates the alternatives."""
    remedy = message.split(". ", 1)[1]
    for alternative in re.split(r"\bor\b", remedy):
        options = {}
        for name, value in re.findall(rf"--([a-z-]+)(?: ({OPTION_VALUE_PATTERN}))?", alternative):
            name = name.replace("-", "_")
            options[name] = True if name == "skip_bad_rows" else shlex.split(value)[0] if value else values[name]
        if options:
            yield options


@pytest.mark.parametrize("case", ERROR_CASES)
def test_every_suggested_option_makes_the_input_readable(write_file, case):
    contents, initial_options, values = ERROR_CASES[case]
    paths = [write_file(content, f"part{n}") for n, content in enumerate(contents)]
    with pytest.raises(InputError) as error:
        read_export(paths, **initial_options)
    suggestions = list(iter_suggested_options(str(error.value), values))
    assert suggestions, error.value
    for suggestion in suggestions:
        assert read_export(paths, **initial_options | suggestion).report["events"], suggestion


@pytest.mark.parametrize(
    "contents",
    [["order,sku\n1,a\n", "user,sku\nu,a\n"], ["order,sku,qty\n1,a\n1,b\n"], [bytes(range(256)) * 9]],
    ids=["no grouping in common", "every row malformed", "binary data"],
)
def test_error_suggests_no_option_if_none_would_help(write_file, contents):
    with pytest.raises(InputError) as error:
        read_export([write_file(content, f"part{n}") for n, content in enumerate(contents)])
    assert " --" not in str(error.value)


@pytest.mark.skipif(bool(find_spec("MySQLdb")), reason="the default driver is installed")
def test_missing_driver_error_suggests_matching_url_scheme_and_hides_password():
    with pytest.raises(InputError, match="pip install pymysql") as error:
        read_export("mysql://shop:secret@127.0.0.1/shop", query="SELECT 1")
    scheme = str(error.value).split()[-1]
    assert sqlalchemy.make_url(scheme).get_dialect().driver == "pymysql"
    assert "secret" not in str(error.value)
