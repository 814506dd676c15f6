"""Tokenization of products into terms: the words of titles and the values of attributes.

A *facet* is a column with a tokenizer, such as the title's words or its last word. Training learns for each shop which
facets predict similarity, so this module extracts all of them.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.attributes import EMBEDDING_COLUMN, LIST_SEPARATOR, PATH_SEPARATOR, is_all_null
from item2vec.index.kernels.strings import combine_chunks, find_indices

NON_DESCRIPTIVE_COLUMNS = ("item_id", "url", "image", EMBEDDING_COLUMN)
MAX_TOKENIZED_LENGTH = 200  # characters of a cell that are split into words
MAX_CELL_VALUES = 32  # list members or path levels in one cell
MIN_PROSE_WORDS = 6  # mean words per cell at which a column of mostly distinct cells is split into words
PROSE_SAMPLE_SIZE = 1000  # cells
LOG_BIN_OFFSET = 0.01  # keeps the logarithm of zero finite

_UNSPACED_SCRIPT_PATTERN = r"[\p{Han}\p{Hiragana}\p{Katakana}\x{30FC}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_NON_WORD_PATTERN = r"[^\pL\pN\pM]+"
_QUANTITY_PATTERN = r"[a-z]*[0-9]+[a-z0-9]*( [a-z]{1,2}\b){0,2}"  # `500ml`, `16 fl oz`, `a4`
_PLURAL_PATTERN = r"(\pL\pL[^s\PL])s( |$)"
# A phrase followed by a qualifier. The prepositions are English, German and Dutch, where the noun ends the phrase.
_QUALIFIER_PATTERN = r"(?is)(\pL\pL.*?)(,\s|[(\[|]|\s[-\x{2013}]\s|\s(with|w/?|for|in|mit|für|met|voor)\s+\pL).*"

TERM_VOCABULARY_SCHEMA = pa.schema(dict.fromkeys(("column", "reading", "text"), pa.string()))

RowTokens = tuple[np.ndarray, pa.Array]  # parallel arrays: each token's row, and its text


class Facet(NamedTuple):
    column: str
    reading: str  # a key of TOKENIZERS; stored in the vocabulary under this name


def _flatten_lists(lists: pa.Array) -> RowTokens:
    return np.asarray(pc.list_parent_indices(lists)), pc.list_flatten(lists)


def normalize_unicode(column: pa.Array) -> pa.Array:
    return pc.utf8_normalize(column.cast(pa.string()), "NFKC")


def _fold_case(column: pa.Array) -> pa.Array:
    return pc.utf8_lower(normalize_unicode(column))


def _truncate_text(column: pa.Array) -> pa.Array:
    return pc.utf8_slice_codeunits(column.cast(pa.string()), 0, MAX_TOKENIZED_LENGTH)


def _normalize_words(column: pa.Array) -> pa.Array:
    """Convert each cell to space-separated lowercase words without a plural `s`.

    Scripts without spaces are split into character bigrams.
    """
    text = _fold_case(_truncate_text(column))
    text = pc.replace_substring_regex(text, f"({_UNSPACED_SCRIPT_PATTERN}+)", r" \1 ")
    text = pc.replace_substring_regex(text, f"({_UNSPACED_SCRIPT_PATTERN})", r"\1 \1")  # ABC becomes A AB BC C
    text = pc.replace_substring_regex(text, _NON_WORD_PATTERN, " ")
    return pc.utf8_trim(pc.replace_substring_regex(text, _PLURAL_PATTERN, r"\1 "), " ")


def _extract_words(column: pa.Array) -> RowTokens:
    return _flatten_lists(pc.split_pattern(_normalize_words(column), " "))


def _extract_edge_word(column: pa.Array, is_last: bool) -> RowTokens:
    """Return each cell's first or last word, ignoring quantities. The head noun's position depends on the language."""
    text = pc.utf8_trim(pc.replace_substring_regex(_normalize_words(column), _QUANTITY_PATTERN, ""), " ")
    rows, words = _flatten_lists(pc.split_pattern(text, " ", max_splits=1, reverse=is_last))
    edge_indices = np.flatnonzero(np.diff(rows, append=-1) if is_last else np.diff(rows, prepend=-1))
    return rows[edge_indices], words.take(edge_indices)


def _extract_last_words(column: pa.Array) -> RowTokens:
    """Return the last word of each cell, and of its first phrase.

    One of the two is the head noun, both in `Oak stool, grey` and in `Acme - Oak stool`.
    """
    rows, words = _extract_edge_word(column, is_last=True)
    column = _truncate_text(column)
    qualified_rows = np.flatnonzero(pc.match_substring_regex(column, _QUALIFIER_PATTERN).fill_null(False))
    phrase_indices, nouns = _extract_edge_word(
        pc.replace_substring_regex(column.take(qualified_rows), _QUALIFIER_PATTERN, r"\1"), is_last=True
    )
    return np.concatenate([rows, qualified_rows[phrase_indices]]), pa.concat_arrays([words, nouns])


def _extract_values(column: pa.Array) -> RowTokens:
    """Return list members and path prefixes: `a|b` gives `a` and `b`, and `a > b` gives `a > b` and `a`."""
    rows, values = _flatten_lists(
        pc.list_slice(pc.split_pattern(_fold_case(column), LIST_SEPARATOR), 0, MAX_CELL_VALUES)
    )
    levels = [(rows, pc.utf8_trim_whitespace(values))]
    while (
        len(levels) < MAX_CELL_VALUES
        and pc.any(has_parent := pc.match_substring(levels[-1][1], PATH_SEPARATOR)).as_py()
    ):
        parents = pc.list_element(
            pc.split_pattern(levels[-1][1].filter(has_parent), PATH_SEPARATOR, max_splits=1, reverse=True), 0
        )
        levels.append((levels[-1][0][np.asarray(has_parent)], parents))
    return np.concatenate([rows for rows, _ in levels]), pa.concat_arrays([values for _, values in levels])


def _extract_numbers(column: pa.Array) -> RowTokens:
    """Return each number as a token, because it can be an identifier such as a manufacturer code."""
    return np.arange(len(column)), column.cast(pa.string())


def _extract_log_bins(column: pa.Array) -> RowTokens:
    """Return each number's base-2 logarithmic bin, so that amounts in one bin are within a factor of two."""
    if not pa.types.is_floating(column.type):
        return np.empty(0, np.int64), pa.array([], pa.string())
    return _extract_numbers(pc.floor(pc.log2(pc.add(pc.abs(column), LOG_BIN_OFFSET))))


TOKENIZERS: dict[str, Callable[[pa.Array], RowTokens]] = {
    "words": _extract_words,
    "first word": lambda column: _extract_edge_word(column, is_last=False),
    "last word": _extract_last_words,
    "value": _extract_values,
    "number": _extract_numbers,
    "band": _extract_log_bins,
}


def _is_prose(column: pa.Array) -> bool:
    non_null = column.drop_null()
    sample = non_null.take(np.linspace(0, len(non_null) - 1, min(len(non_null), PROSE_SAMPLE_SIZE), dtype=int))
    if 2 * len(pc.unique(sample)) <= len(sample) or pc.any(pc.match_substring_regex(sample, r"^[^.]*(\|| > )")).as_py():
        return False
    return bool(np.count_nonzero(pc.utf8_is_alpha(_extract_words(sample)[1])) >= MIN_PROSE_WORDS * len(sample))


def infer_facets(products: pa.Table) -> list[Facet]:
    """Return every facet that applies to the columns of `products`."""
    facets = []
    for name in products.column_names:
        column, tokenizer_names = combine_chunks(products[name]), list[str]()
        if name in NON_DESCRIPTIVE_COLUMNS or is_all_null(column):
            continue
        if pa.types.is_floating(column.type):
            tokenizer_names = ["band"] if name == "price" else ["number", "band"]
        elif name == "title":
            tokenizer_names = ["words", "first word", "last word"]
        elif pa.types.is_string(column.type):
            tokenizer_names = ["words"] if _is_prose(column) else ["value"]
        facets += [Facet(name, tokenizer_name) for tokenizer_name in tokenizer_names]
    return facets


def _tokenize_facet(products: pa.Table, facet: Facet) -> RowTokens:
    """Return product rows and their dictionary-encoded tokens. Each distinct cell is tokenized once."""
    cells = pc.dictionary_encode(combine_chunks(products[facet.column]))
    cell_indices, tokens = TOKENIZERS[facet.reading](cells.dictionary)
    order = np.flatnonzero(pc.not_equal(tokens, "").fill_null(False))
    order = order[np.argsort(cell_indices[order], kind="stable")]
    offsets = np.searchsorted(cell_indices[order], np.arange(len(cells.dictionary) + 1))
    lists = pa.LargeListArray.from_arrays(offsets, pc.dictionary_encode(tokens.take(order)))
    return _flatten_lists(lists.take(cells.indices))


def _group_by_product(
    rows: list[np.ndarray], term_ids: list[np.ndarray], product_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Convert parallel chunks of `rows` and `term_ids` to CSR offsets and sorted distinct term ids."""
    keys = np.sort(np.concatenate(rows).astype(np.int64) << 32 | np.concatenate(term_ids))
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return np.searchsorted(keys >> 32, np.arange(product_count + 1)), (keys & 0xFFFFFFFF).astype(np.int32)


class ProductTerms(NamedTuple):
    """Product p has the distinct terms `term_ids[offsets[p]:offsets[p + 1]]`, which are rows of `vocabulary`."""

    offsets: np.ndarray  # int64 (products + 1,)
    term_ids: np.ndarray  # int32, ascending within a product
    vocabulary: pa.Table  # TERM_VOCABULARY_SCHEMA; each facet's terms are contiguous

    @classmethod
    def from_products(cls, products: pa.Table, facets: Iterable[Facet] | None = None) -> "ProductTerms":
        """Tokenize `products` and build a vocabulary. `facets` defaults to `infer_facets(products)`."""
        rows, term_ids, term_count = [np.empty(0, np.int64)], [np.empty(0, np.int32)], 0
        vocabularies = [TERM_VOCABULARY_SCHEMA.empty_table()]
        for facet in infer_facets(products) if facets is None else facets:
            token_rows, tokens = _tokenize_facet(products, facet)
            rows.append(token_rows)
            term_ids.append(np.asarray(tokens.indices) + term_count)
            labels = {name: pa.repeat(value, len(tokens.dictionary)) for name, value in facet._asdict().items()}
            vocabularies.append(pa.table(labels | {"text": tokens.dictionary}))
            term_count += len(tokens.dictionary)
        return cls(*_group_by_product(rows, term_ids, len(products)), pa.concat_tables(vocabularies).combine_chunks())

    @classmethod
    def from_vocabulary(cls, vocabulary: pa.Table, products: pa.Table) -> "ProductTerms":
        """Tokenize `products` with an existing `vocabulary`, omitting unknown terms."""
        rows, term_ids = [np.empty(0, np.int64)], [np.empty(0, np.int32)]
        for facet, term_range in get_facet_slices(vocabulary).items():
            if facet.column in products.column_names:
                token_rows, tokens = _tokenize_facet(products, facet)
                indices = _find_indices_in_large_array(
                    tokens.dictionary, combine_chunks(vocabulary["text"])[term_range]
                )
                token_ids = indices[np.asarray(tokens.indices)]
                rows.append(token_rows[token_ids >= 0])
                term_ids.append(token_ids[token_ids >= 0] + term_range.start)
        return cls(*_group_by_product(rows, term_ids, len(products)), vocabulary)

    def compute_product_rows(self) -> np.ndarray:
        """Return the product row of each element of `term_ids`."""
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))


def _find_indices_in_large_array(values: pa.Array, large_array: pa.Array) -> np.ndarray:
    """Return the index in `large_array` of each of the distinct `values`, or -1.

    Unlike `find_indices`, this builds the hash table from `values`, which can be much smaller.
    """
    inverse = find_indices(large_array, values)
    indices = np.full(len(values), -1, np.int32)
    indices[inverse[inverse >= 0]] = np.flatnonzero(inverse >= 0)
    return indices


def get_facet_slices(vocabulary: pa.Table) -> dict[Facet, slice]:
    """Return the rows of `vocabulary` that belong to each facet."""
    columns, readings = combine_chunks(vocabulary["column"]), combine_chunks(vocabulary["reading"])
    ends = np.union1d(*(pc.run_end_encode(array).run_ends for array in (columns, readings))).tolist()
    return {
        Facet(columns[start].as_py(), readings[start].as_py()): slice(start, end)
        for start, end in zip([0, *ends], ends, strict=False)
    }
