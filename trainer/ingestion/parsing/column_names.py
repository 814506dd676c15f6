"""Match column names against the names and synonyms in systems.toml.

A name is split into words, and each word is replaced by its *term*: the key under which `[synonyms]` lists it. Two
names are synonyms if they have the same set of terms, as `N° de commande` and `order_id` do.
"""

import re
import tomllib
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from importlib import resources
from itertools import dropwhile
from typing import Any

from item2vec.index.catalogue.names import RECBOLE_TYPE_PATTERN, normalize_name
from item2vec.index.catalogue.stock.flag_columns import AVAILABILITY_TERMS


def _load_catalogue_config() -> dict[str, Any]:
    """Load catalogue/systems.toml, extended with the column names and values for availability."""
    config = tomllib.loads(
        resources.files("item2vec.trainer.ingestion").joinpath("catalogue/systems.toml").read_text("utf-8")
    )
    for section, lists in AVAILABILITY_TERMS.items():
        for key, entries in lists.items():
            config[section].setdefault(key, []).extend(entries)
    return config


ORDER_CONFIG: dict[str, Any] = tomllib.loads(resources.files(__package__).joinpath("systems.toml").read_text("utf-8"))
CATALOGUE_CONFIG = _load_catalogue_config()
MAX_KNOWN_NAME_LENGTH = 80  # characters
_WORD_BREAK_PATTERN = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# Matches Odoo's `Order Lines/Product` and `Lignes de commande/Produit`. The slash in `date/time` is not a path.
_LINE_ITEM_PATH_PATTERN = re.compile(
    r"(?i)(lines?|items|ids|positionen|regels|^(lignes|l[ií]neas|righe|linhas) [^/]+)/"
)
_UNKNOWN_TERM, _STOP_WORD_TERM = "?", "filler"
_TERM_BY_WORD = {
    normalize_name(word): term for term, synonyms in ORDER_CONFIG["synonyms"].items() for word in (term, *synonyms)
} | {term: term for term in ORDER_CONFIG["values"]["terms"]}


def get_keywords(group: str) -> set[str]:
    """Return the normalized words of the list `group` in the `[values]` table."""
    return set(map(normalize_name, ORDER_CONFIG["values"][group]))


def _split_compound_word(word: str, max_parts: int) -> list[str] | None:
    """Split a compound such as `Bestellnummer` into at most `max_parts` known words, or return None."""
    if word in _TERM_BY_WORD:
        return [word]
    if max_parts > 1:
        for end in range(len(word) - 1, 0, -1):
            if word[:end] in _TERM_BY_WORD and (rest := _split_compound_word(word[end:], max_parts - 1)):
                return [word[:end], *rest]
    return None


def _tokenize_word(word: str) -> list[str]:
    """Return the terms of `word`. A split into very short ASCII words is rejected: "node" is not "no" + "de"."""
    parts = _split_compound_word(word, max_parts=3)
    if parts is None or (len(parts) > 1 and word.isascii() and max(map(len, parts)) < 3):
        return [_UNKNOWN_TERM]
    return [_TERM_BY_WORD[part] for part in parts]


@lru_cache(10_000)
def tokenize_name(name: str) -> tuple[str, ...]:
    """Return the terms of a column name, without stop words: `N° de commande` gives `("id", "order")`."""
    if len(name) > MAX_KNOWN_NAME_LENGTH:
        return (_UNKNOWN_TERM,)
    if normalize_name(name).endswith("itemline"):
        return ("item", "line")
    name = RECBOLE_TYPE_PATTERN.sub("", unicodedata.normalize("NFKC", name)).replace("#", " id ").replace("(s)", "s")
    words = filter(None, map(normalize_name, _WORD_BREAK_PATTERN.split(name)))
    return tuple(term for word in words for term in _tokenize_word(word) if term != _STOP_WORD_TERM)


@lru_cache(10_000)
def _list_name_variants(column: str) -> tuple[str, ...]:
    """Return the full name, the name without a remark (`SKU` for `SKU (internal)`), and the suffixes of its path."""
    base_name = re.sub(r"\s\((?!column \d)[^()]*\)$", "", column)
    if {"id", "sku", "quantity"}.isdisjoint(tokenize_name(base_name)):
        base_name = column
    path = column.replace("/", ".") if _LINE_ITEM_PATH_PATTERN.search(column) else column
    parts = re.split(r"\.(?=\s*\w)", path)
    return column, base_name, *(".".join(parts[start:]) for start in range(1, len(parts)))


def find_columns_by_name(names: Iterable[str], header: list[str]) -> list[str]:
    """Return the columns of `header` that have one of `names`, in that order. A suffix of a dotted path matches too."""
    variants = [(normalize_name(column), column) for column in header]
    for column in header:
        parts = column.split(".")
        variants += [(normalize_name("".join(parts[start:])), column) for start in range(len(parts) - 1, 0, -1)]
    matches = [
        column for name in map(normalize_name, names) for variant, column in variants if variant == name and name
    ]
    return list(dict.fromkeys(matches))


def _get_term_set(name: str) -> frozenset[str]:
    """Return a key that ignores language and word order. A name with an unknown word matches only itself."""
    if _UNKNOWN_TERM in tokenize_name(name) or not tokenize_name(name):
        return frozenset([_UNKNOWN_TERM + normalize_name(name)])
    return frozenset(tokenize_name(name))


def _get_unprefixed_term_set(name: str) -> frozenset[str]:
    """Return the terms after any leading unknown words if they name an id, or else an empty set.

    `eBay order number` is an order id, but `Sort order` is not, and `admin user id` is not a customer id.
    """
    terms = frozenset(dropwhile(lambda term: term == _UNKNOWN_TERM, tokenize_name(name)))
    is_id = "sku" in terms or ("id" in terms and len(terms) > 1)
    return terms if is_id and "user" not in terms else frozenset()


def are_synonyms(first: str, second: str) -> bool:
    """Check whether the last path components of two column names have the same terms."""
    return _get_term_set(first.rpartition(".")[2]) == _get_term_set(second.rpartition(".")[2])


def find_columns_by_synonym(names: list[str], header: list[str]) -> list[str]:
    """Return the columns of `header` that match one of `names` exactly or as a synonym, in the order of `names`.

    A synonym ranks just after the last of `names` that has its terms. Matches after an unknown prefix rank last.
    """
    rank_by_name = {normalize_name(name): index for index, name in reversed(list(enumerate(names)))}
    rank_by_terms = {_get_term_set(name): index + 0.5 for index, name in enumerate(names)}
    sort_keys: dict[str, tuple[float, int]] = {}
    for column in header:
        for depth, variant in enumerate(_list_name_variants(column)):
            rank = rank_by_name.get(normalize_name(variant), rank_by_terms.get(_get_term_set(variant)))
            if rank is not None:
                sort_keys[column] = min(sort_keys.get(column, (rank, depth)), (rank, depth))
        if column not in sort_keys and (terms := _get_unprefixed_term_set(column)) in rank_by_terms:
            sort_keys[column] = (len(names) + rank_by_terms[terms], 0)
    return sorted(sort_keys, key=sort_keys.__getitem__)


def strip_column_number(name: str) -> str:
    """Remove the index from a name: `Item 2` and a duplicate `Item` give `Item`; `items[0].sku` gives `items.sku`."""
    name = re.sub(r" \(column \d+\)$", "", name)
    return re.sub(r"^\d+[\s_.]*|[\s_./#\[(-]*\d+[\])]?", "", name, count=1)


_KNOWN_NAMES = [
    name
    for group in (ORDER_CONFIG["columns"], ORDER_CONFIG["likely"], CATALOGUE_CONFIG["columns"])
    for names in group.values()
    for name in names
]
_NORMALIZED_NAMES = set(map(normalize_name, _KNOWN_NAMES))
_KNOWN_TERM_SETS = set(map(_get_term_set, _KNOWN_NAMES))


@lru_cache(10_000)
def is_known_column(name: str) -> bool:
    """Check whether `name` is a known column name of an order export or a catalogue, or a synonym of one."""
    if len(name) > MAX_KNOWN_NAME_LENGTH or not re.search(r"[^\W\d]", name):
        return False
    return any(
        normalize_name(variant) in _NORMALIZED_NAMES or _get_term_set(variant) in _KNOWN_TERM_SETS
        for variant in _list_name_variants(name)[:2]
    )
