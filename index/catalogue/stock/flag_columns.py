"""The attributes that set an availability flag, and the parsing of their values."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources

from item2vec.index.catalogue.names import normalize_name
from item2vec.index.catalogue.stock.availability import (
    PUBLISHED_PREFIX,
    STOCK_COUNT_FLAG,
    STOCK_STATUS_FLAG,
    VISIBLE_PREFIX,
)
from item2vec.index.store.manifest import FlagColumn

AVAILABILITY_TERMS: dict[str, dict[str, list[str]]] = tomllib.loads(
    resources.files(__package__).joinpath("availability.toml").read_text("utf-8")
)
STOCK_FLAGS = {"available": STOCK_STATUS_FLAG, "stock": STOCK_COUNT_FLAG}  # by role
STATUS_PREFIXES = {"published": PUBLISHED_PREFIX, "visible": VISIBLE_PREFIX, "withdrawn": PUBLISHED_PREFIX}  # by role

_VALUES = {key: set(map(normalize_name, entries)) for key, entries in AVAILABILITY_TERMS["values"].items()}
_ROLES = {normalize_name(name): role for role, names in AVAILABILITY_TERMS["columns"].items() for name in names}
_DECIMAL = re.compile(r"-?\d+(\.\d+)?", re.ASCII)


def get_flag_name(column: FlagColumn) -> str:
    return STOCK_FLAGS.get(column.role) or STATUS_PREFIXES[column.role] + column.attribute


def parse_flag(text: str, amount: float | None, codes: Mapping[str, bool]) -> bool | None:
    """Parse a keyword, one of a shop system's `codes` or a count. `amount` is `text` as a number, if it is one."""
    keyword = normalize_name(text.rpartition("schema.org/")[2])
    if keyword in _VALUES["yes"]:
        return True
    if keyword in _VALUES["no"]:
        return False
    if amount is None:
        return None
    return codes.get(f"{amount:g}", amount > 0)


def is_checked(text: str, column_name: str) -> bool:
    """Return whether `text` sets a column such as `discontinued`: it is a yes, or the column's own name."""
    is_yes = normalize_name(text.removesuffix(".0")) in _VALUES["checked"]
    return is_yes or normalize_name(text) == normalize_name(column_name)


def parse_override(text: str | None, column: FlagColumn) -> bool | None:
    """Return the flag for an overridden value of `column`, or None if the value is blank or unreadable."""
    if not text:
        return None
    if column.role == "withdrawn":
        return not is_checked(text, column.attribute)
    amount = float(text) if _DECIMAL.fullmatch(text) else None
    return parse_flag(text, amount, column.codes)


def is_strict(column: FlagColumn) -> bool:
    """Return whether an unreadable value of `column` is an error."""
    return column.role in STOCK_FLAGS and normalize_name(column.attribute) not in _VALUES["stand_ins"]


def find_flag_columns(attribute: str, recorded: Sequence[FlagColumn]) -> list[FlagColumn]:
    """Return the availability roles of `attribute`: as `recorded` from the catalogue's files, or else by name."""
    if columns := [column for column in recorded if column.attribute == attribute]:
        return columns
    role = _ROLES.get(normalize_name(attribute))
    has_stock_column = any(column.role == "stock" for column in recorded)
    if role is None or (has_stock_column and normalize_name(attribute) in _VALUES["stand_ins"]):
        return []
    return [FlagColumn(attribute=attribute, role=role)]
