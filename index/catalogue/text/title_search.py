"""Substring search over ids and titles, in any script.

A *label* is the searchable text of a product or variant. Labels are grouped into blocks, and a bit-sliced signature
file (as in BitFunnel, Goodwin et al. 2017) records which n-grams of up to three bytes each block can contain. Only the
blocks that have all n-grams of a query are scanned.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.kernels.jit import inline, kernel
from item2vec.index.kernels.simd import count_trailing_zeros
from item2vec.index.kernels.strings import StringArray, combine_chunks, find_indices
from item2vec.index.store.parts import CatalogueParts

MAX_QUERY_WORDS = 10
LABELS_PER_BLOCK, BLOCKS_PER_STRIPE = 16, 64  # a stripe has one bit per block in a 64-bit word
NGRAM_HASH_BITS = 12
# Applied after NFKD decomposition. The combining marks of other scripts distinguish words, so they are kept.
_ACCENT_AND_QUOTE_PATTERN = r"[\x{300}-\x{36f}‘’‚‛ʼ′“”„‟″]"
_QUOTES = "'\"`"
_TRANSLITERATIONS = {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ı": "i", "ς": "σ", "–": "-"}


def _fold_unicode(texts: pa.Array) -> pa.Array:
    texts = pc.utf8_lower(pc.utf8_normalize(texts, "NFKD"))
    texts = pc.replace_substring_regex(texts, _ACCENT_AND_QUOTE_PATTERN, "")
    for letter, replacement in _TRANSLITERATIONS.items():
        texts = pc.replace_substring(texts, letter, replacement)
    return texts


def fold_text(texts: pa.Array) -> pa.Array:
    """Convert `texts` to lowercase, and remove accents and straight or curly quotes."""
    texts = pc.ascii_lower(texts)
    is_unicode = pc.invert(pc.string_is_ascii(texts))
    if is_unicode.true_count:
        texts = pc.replace_with_mask(texts, is_unicode, _fold_unicode(texts.filter(is_unicode)))
    for quote in _QUOTES:
        texts = pc.replace_substring(texts, quote, "")
    return texts


class LabelIndex(NamedTuple):
    texts: StringArray  # the output of `fold_text`, ordered by product row
    rows: np.ndarray  # (labels,): each label's product row
    public_mask: np.ndarray  # bool (labels,): false for an unavailable variant
    signatures: np.ndarray  # int64 (stripes, hashes): a bit for each block that can contain an n-gram with that hash


@inline
def _hash_ngram(ngram: int) -> int:
    return (ngram * 0x9E3779B1 & 0xFFFFFFFF) >> (32 - NGRAM_HASH_BITS)


@kernel
def _build_signatures(texts: StringArray, signatures: np.ndarray) -> None:
    """Set the bits of every 1-, 2- and 3-byte n-gram of `texts` in `signatures`, int64 (stripes, hashes)."""
    for label in range(len(texts.offsets) - 1):
        stripe = label // (LABELS_PER_BLOCK * BLOCKS_PER_STRIPE)
        bit, ngram = 1 << (label // LABELS_PER_BLOCK % BLOCKS_PER_STRIPE), 0
        for offset in range(texts.offsets[label], texts.offsets[label + 1]):
            ngram = (ngram << 8 | texts.data[offset]) & 0xFFFFFF
            signatures[stripe, _hash_ngram(ngram & 0xFF)] |= bit
            signatures[stripe, _hash_ngram(ngram & 0xFFFF)] |= bit
            signatures[stripe, _hash_ngram(ngram)] |= bit


@inline
def _find_candidate_blocks(signatures: np.ndarray, stripe: int, words: StringArray) -> int:
    """Return the bitmask of the blocks in `stripe` that can contain all `words`."""
    blocks = -1
    for word in range(len(words.offsets) - 1):
        ngram = 0
        for offset in range(words.offsets[word], words.offsets[word + 1]):
            ngram = (ngram << 8 | words.data[offset]) & 0xFFFFFF
            blocks &= signatures[stripe, _hash_ngram(ngram)]
    return blocks


@inline
def _contains_word(texts: StringArray, label: int, words: StringArray, word: int) -> bool:
    word_start, size = words.offsets[word], words.offsets[word + 1] - words.offsets[word]
    for start in range(texts.offsets[label], texts.offsets[label + 1] - size + 1):
        matched_count = 0
        while matched_count < size and texts.data[start + matched_count] == words.data[word_start + matched_count]:
            matched_count += 1
        if matched_count == size:
            return True
    return False


@inline
def _contains_all_words(texts: StringArray, label: int, words: StringArray) -> bool:
    word = 0
    while word < len(words.offsets) - 1 and _contains_word(texts, label, words, word):
        word += 1
    return word == len(words.offsets) - 1


@kernel
def _find_matching_rows(
    labels: LabelIndex, words: StringArray, visible_mask: np.ndarray, public_only: bool, max_count: int
) -> np.ndarray:
    """Return, as int32, the first `max_count` rows with a label that contains all `words`.

    `visible_mask` is a bool array, indexed by product row, of the rows that may be returned.
    """
    rows, count = np.empty(max_count, np.int32), 0
    for stripe in range(len(labels.signatures)):
        blocks = _find_candidate_blocks(labels.signatures, stripe, words)
        while blocks and count < max_count:
            first_label = (stripe * BLOCKS_PER_STRIPE + count_trailing_zeros(blocks)) * LABELS_PER_BLOCK
            blocks &= blocks - 1
            for label in range(first_label, min(first_label + LABELS_PER_BLOCK, len(labels.rows))):
                row = labels.rows[label]
                is_new = count < max_count and (count == 0 or rows[count - 1] != row)
                is_visible = visible_mask[row] and (labels.public_mask[label] or not public_only)
                if is_new and is_visible and _contains_all_words(labels.texts, label, words):
                    rows[count] = row
                    count += 1
    return rows[:count]


def _build_labels(table: pa.Table, include_titles: bool) -> pa.Array:
    if not include_titles or "title" not in table.column_names:
        return combine_chunks(table["item_id"])
    return combine_chunks(
        pc.binary_join_element_wise(table["item_id"], table["title"].cast(pa.string()).fill_null(""), " ")
    )


def _get_variants(catalogue: CatalogueParts) -> pa.Table:
    """Return the entries that are variants, with their titles if the catalogue has them."""
    entries, variant_attributes = catalogue.entries, catalogue.variants
    variants = entries.filter(pc.not_equal(entries["item_id"], entries["product"]))
    if variant_attributes is None or "title" not in variant_attributes.column_names:
        return variants
    titles = variant_attributes["title"].take(
        pc.index_in(variants["item_id"], combine_chunks(variant_attributes["item_id"]))
    )
    return variants.append_column("title", titles)


class TitleSearch:
    """Indexes a label for each product and variant. Labels contain only ids unless `include_titles` is true."""

    def __init__(self, products: pa.Table, catalogue: CatalogueParts | None, include_titles: bool) -> None:
        texts = _build_labels(products, include_titles).cast(pa.large_string())
        rows, is_public = np.arange(len(texts), dtype=np.int32), np.ones(len(texts), np.bool_)
        if catalogue and (variants := _get_variants(catalogue)):
            parent_rows = find_indices(variants["product"], products["item_id"])
            variant_labels, space = _build_labels(variants, include_titles).cast(texts.type), pa.scalar(" ", texts.type)
            rows = np.concatenate([rows, parent_rows])
            order = np.argsort(rows, kind="stable")
            texts = pa.concat_arrays(
                [texts, pc.binary_join_element_wise(texts.take(parent_rows), variant_labels, space)]
            ).take(order)
            rows, is_public = rows[order], np.concatenate([is_public, variants["available"]])[order]
        signatures = np.zeros((len(rows) // (LABELS_PER_BLOCK * BLOCKS_PER_STRIPE) + 1, 1 << NGRAM_HASH_BITS), np.int64)
        self._label_index = LabelIndex(StringArray.from_arrow(fold_text(texts)), rows, is_public, signatures)
        _build_signatures(self._label_index.texts, signatures)

    def find_rows(self, text: str, visible_mask: np.ndarray, max_count: int, public_only: bool = False) -> np.ndarray:
        """Return the first `max_count` rows in `visible_mask` with a label that contains every word of `text`.

        If `public_only` is true, the labels of unavailable variants are ignored.
        """
        words = fold_text(pa.array([text.encode(errors="replace").decode()]))[0].as_py().split()[:MAX_QUERY_WORDS]
        if text.strip() and not words:
            return np.empty(0, np.int32)
        return _find_matching_rows(
            self._label_index,
            StringArray.from_arrow(pa.array(words, pa.string())),
            visible_mask,
            public_only,
            max_count,
        )
