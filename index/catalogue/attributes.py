"""Attribute names and cell formats. A column is numeric or text, and text can hold lists, paths or dates."""

import re

import pyarrow as pa
import pyarrow.compute as pc

EMBEDDING_COLUMN = "embedding"  # a product column that is not an attribute
RESERVED_NAMES = frozenset({"", "item_id", "parent", "available", "score", "source", "explain"})
MAX_TITLE_LENGTH, MAX_TEXT_LENGTH = 1000, 5000  # characters; longer values are truncated
MAX_QUOTED_LENGTH = 80  # characters of a cell that an error message quotes
LIST_SEPARATOR, PATH_SEPARATOR = "|", " > "

NULL_PLACEHOLDERS = ["n/a", "#n/a", "n.a.", "k.a.", "null", "(null)", "\\n", "nan", "<na>", "-", "--", "---", "–", "—"]
# These mean null only in a numeric or date column. In text they can be real values: NA is Namibia.
AMBIGUOUS_PLACEHOLDERS = ["na", "none", "nil", "nat", "tbd", "tba", "unknown", "undefined", "not set", "?", "."]

_GROUPED_NUMBER_PATTERN = (
    r"[1-9]\d{0,2}((\.\d{3}){1,4}(,\d+)?|(,\d\d){0,3}(,\d{3}){1,4}(\.\d+)?|([\pZ'’]\d{3}){1,4}([.,]\d+)?)"
)
# A value with leading zeros, such as `007`, is an identifier and does not match.
NUMBER_PATTERN = rf"^-?((0|[1-9]\d{{0,14}})([.,]\d+)?([eE][-+]\d\d)?|[.,]\d+|{_GROUPED_NUMBER_PATTERN})$"


def normalize_attribute_name(column: str) -> str:
    """Convert `column` to snake_case, and remove a RecBole type suffix such as `:token`."""
    untyped = re.sub(r":(token|float)(_seq)?$", "", column.lower())
    return re.sub(r"\W+", "_", untyped).strip("_")


def get_attribute_names(products: pa.Table) -> list[str]:
    return [name for name in products.column_names if name not in ("item_id", EMBEDDING_COLUMN)]


def get_max_text_length(attribute: str) -> int:
    return MAX_TITLE_LENGTH if attribute == "title" else MAX_TEXT_LENGTH


def is_in_ignoring_case(texts: pa.Array, words: list[str]) -> pa.Array:
    """Return a mask of the `texts` that equal one of the lowercase `words`, ignoring ASCII case."""
    return pc.is_in(pc.ascii_lower(texts), pa.array(words))


def set_null_where(values: pa.Array, mask: pa.Array) -> pa.Array:
    if not mask.true_count:
        return values
    return pc.if_else(mask.fill_null(False), pa.scalar(None, values.type), values)


def convert_array_literals(texts: pa.Array) -> pa.Array:
    """Convert JSON or Python string lists such as `["UK", "DE"]` to `UK|DE`. An empty list becomes null."""
    is_array = pc.match_substring_regex(texts, r"""^\[\s*(['"].*['"])?\s*\]$""")
    if not is_array.true_count:
        return texts
    members = pc.replace_substring_regex(texts, r"""^\[\s*['"]?|['"]?\s*\]$""", "")
    members = pc.replace_substring_regex(members, r"""['"](,\s*|\s+)['"]""", LIST_SEPARATOR)
    return pc.if_else(is_array, set_null_where(members, pc.equal(members, "")), texts)


def is_all_null(values: pa.Array | pa.ChunkedArray) -> bool:
    return bool(values.null_count == len(values))
