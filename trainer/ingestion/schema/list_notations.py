"""Parse the notations that list several items in one cell: list literals, quantities, and key-value pairs."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from item2vec.trainer.ingestion.parsing.column_names import ORDER_CONFIG, find_columns_by_name, find_columns_by_synonym
from item2vec.trainer.ingestion.parsing.values import LIST_SEPARATOR, compute_true_fraction
from item2vec.trainer.ingestion.schema.sample import MIN_MATCH_FRACTION

_QUANTITY_PREFIX = r"(-?\d{1,4})(?: ?× ?| ?[x*] |x(?=[A-Z])(?!L\b))"  # `2 x Tea`, but `2xL` is a size
_QUANTITY_SUFFIX = r"(?: [x×] ?(-?\d{1,3})| ?\((?:[x×]|[Qq]ty:?|[Qq]uantity:?)? ?(-?\d{1,3})x?\))"  # `Tea (2)`
_COLON_QUANTITY_SUFFIX = r" ?: ?(-?\d{1,3})$"  # `Tea:2`
_SEPARATOR_PATTERN = r"\s*[,;|\n]\s*"
_BRACKETED_PATTERN = re.compile(r"\[.*\]|\{.*\}|\(.*\)", re.S)
# Python's `frozenset({...})` and the like, and R's `c(...)`.
_CONSTRUCTOR_PATTERN = re.compile(r"^(?:(?:frozenset|set|list|array)\((?=[\[{])(.*)\)|c(\(.*\)))$", re.S)
_ENTRY_PATTERN = re.compile(r"""\s*(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,]+))""")  # quoted or bare
_KEY_PATTERN = re.compile(r"(?:^|[|,;\n])\s*([^\W\d][\w ]{1,30}):")
_MAX_NOTATION_CELLS = 200  # cells that are parsed to detect a notation


@dataclass(frozen=True)
class CellSplitter:
    split: Callable[[str], list[str]]  # a cell -> its item ids
    description: str  # for the report


@lru_cache(100)
def _find_item_keys(keys: tuple[str, ...]) -> list[str]:
    """Return the `keys` of an order line that can identify its item: the best id, then the titles, then other ids."""
    id_keys = find_columns_by_synonym(ORDER_CONFIG["columns"]["item"], list(keys))
    return [
        *id_keys[:1],
        *find_columns_by_synonym([*ORDER_CONFIG["columns"]["title"], "name"], list(keys)),
        *id_keys,
        *find_columns_by_name(["id"], list(keys)),
    ]


def _extract_item(line: Any) -> str:
    """Return the item id of an order line that is a dict or a string, or "" if it has none."""
    if isinstance(line, dict):
        return next((line[key] for key in _find_item_keys(tuple(line)) if line[key] and isinstance(line[key], str)), "")
    return line if isinstance(line, str) else ""


def _strip_constructor(cell: str) -> str:
    return _CONSTRUCTOR_PATTERN.sub(r"\1\2", cell)


def _parse_list_literal(cell: str) -> list[str]:
    """Return the items of a JSON, Python, NumPy, R or PostgreSQL list literal."""
    cell = _strip_constructor(cell)
    if not _BRACKETED_PATTERN.fullmatch(cell):
        return [cell]
    for json_text in (cell, cell.replace("'", '"')) if ":" in cell else (cell,):
        with suppress(ValueError, RecursionError):
            entries = json.loads(json_text, parse_int=str, parse_float=str)
            if isinstance(entries, dict) and not _find_item_keys(tuple(entries)):  # {"tea": 2}
                return list(entries)
            return list(map(_extract_item, entries if isinstance(entries, list) else [entries]))
    if re.fullmatch(r"[\d\s]+", cell[1:-1]):  # NumPy writes no commas
        return cell[1:-1].split()
    return [re.sub(r"\\(['\"\\])", r"\1", "".join(groups)) for groups in _ENTRY_PATTERN.findall(cell[1:-1])]


def _parse_key_value_lines(cell: str) -> list[dict[str, str]]:
    """Parse order lines written as `name:Tea|sku:T1|quantity:2`. A repeated key starts the next line."""
    lines: list[dict[str, str]] = []
    tokens = _KEY_PATTERN.split(cell)
    for key, value in zip(tokens[1::2], tokens[2::2], strict=True):
        if not lines or key in lines[-1]:
            lines.append({})
        lines[-1][key] = value.strip()
    return lines


def _parse_key_value_items(cell: str) -> list[str]:
    return list(map(_extract_item, _parse_key_value_lines(cell)))


def _strip_quantities(parts: list[str], quantity_pattern: str) -> list[str]:
    """Remove the quantity from each of `parts`, and drop the returns, whose quantity is 0 or less."""
    items = []
    for part in parts:
        match = re.search(quantity_pattern, part.strip())
        if match is None:
            items.append(part)
        elif int(match[match.lastindex or 0]) > 0:
            items.append(part.strip().replace(match[0], "", 1))
    return items


def _split_quantity_prefixed(cell: str) -> list[str]:
    """Split `2x A, 1x B` at the separators that precede a quantity."""
    delimited = re.sub(f"{_SEPARATOR_PATTERN}(?={_QUANTITY_PREFIX})", LIST_SEPARATOR, cell)
    return _strip_quantities(delimited.split(LIST_SEPARATOR), f"^{_QUANTITY_PREFIX}")


def _split_quantity_suffixed(cell: str) -> list[str]:
    """Split `A x2, B x1` at the separators that follow a quantity."""
    delimited = re.sub(f"(?P<quantity>{_QUANTITY_SUFFIX}){_SEPARATOR_PATTERN}", rf"\g<quantity>{LIST_SEPARATOR}", cell)
    return _strip_quantities(delimited.split(LIST_SEPARATOR), f"{_QUANTITY_SUFFIX}$")


def _split_colon_quantities(cell: str) -> list[str]:
    return _strip_quantities(split_and_trim(_SEPARATOR_PATTERN, cell), _COLON_QUANTITY_SUFFIX)


def split_and_trim(pattern: str, cell: str) -> list[str]:
    return [part.strip() for part in re.split(pattern, cell) if part.strip()]


def _are_list_literals(cells: list[str]) -> bool:
    """Check whether `cells` are list literals. Single items may be bare if some list has several quoted entries."""
    literals = [cell for cell in map(_strip_constructor, cells) if _BRACKETED_PATTERN.fullmatch(cell)]
    if len(literals) > MIN_MATCH_FRACTION * len(cells):
        return any(re.search(r"[,'\"]|\d \d", cell) for cell in literals)
    return any(re.fullmatch(r""".(['"]).*\1, ?\1.*\1.""", cell) for cell in literals)


def _is_key_value_list(cell: str) -> bool:
    """Check whether the first line of `cell` has several keys, of which one identifies the item."""
    lines = _parse_key_value_lines(cell)
    return bool(lines and len(lines[0]) > 1 and _find_item_keys(tuple(lines[0])))


def _has_colon_quantities(cells: list[str]) -> bool:
    """Check for `A:2|B:1`. Prefixed ids such as `sku:2|sku:17` differ in that the text before the colon repeats."""
    parts = [part for cell in cells for part in split_and_trim(_SEPARATOR_PATTERN, cell)]
    if len(parts) == len(cells) or not all(re.search(_COLON_QUANTITY_SUFFIX, part) for part in parts):
        return False
    return all(len(set(basket)) == len(basket) for basket in map(_split_colon_quantities, cells))


def detect_notation_splitter(cells: list[str], may_be_whole_orders: bool, is_plural: bool) -> CellSplitter | None:
    """Detect a list notation that product names do not use. `is_plural` refers to the column name."""
    cells = cells[:: 1 + len(cells) // _MAX_NOTATION_CELLS]
    if _are_list_literals(cells):
        return CellSplitter(_parse_list_literal, "lists")
    if compute_true_fraction(map(_is_key_value_list, cells)) > MIN_MATCH_FRACTION:
        return CellSplitter(_parse_key_value_items, "named fields")
    for split, quantity_pattern in (
        (_split_quantity_prefixed, f"^{_QUANTITY_PREFIX}"),
        (_split_quantity_suffixed, f"{_QUANTITY_SUFFIX}$"),
    ):
        if compute_true_fraction(re.search(quantity_pattern, cell) for cell in cells) > MIN_MATCH_FRACTION:
            has_several_items = compute_true_fraction(len(split(cell)) > 1 for cell in cells) > 0.05
            if [may_be_whole_orders, is_plural, has_several_items].count(True) >= 2:  # `6 x 330ml` can be a name
                return CellSplitter(split, "items with their counts")
    if may_be_whole_orders and is_plural and _has_colon_quantities(cells):
        return CellSplitter(_split_colon_quantities, "items with their counts")
    return None


def make_split_function(pattern: str, cells: list[str]) -> Callable[[str], list[str]]:
    """Return a function that splits a cell at `pattern`. It strips quantities if `cells` often have them: `2x A, B`."""
    parts = [part for cell in cells[:_MAX_NOTATION_CELLS] for part in split_and_trim(pattern, cell)]
    if compute_true_fraction(re.match(_QUANTITY_PREFIX, part) for part in parts) > 0.2:
        return lambda cell: _strip_quantities(split_and_trim(pattern, cell), f"^{_QUANTITY_PREFIX}")
    return partial(split_and_trim, pattern)
