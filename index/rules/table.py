"""Per-product bitsets of rules, so that a thousand rules cost little more than one.

A bitset is a uint64 array in which rule n is bit n % 64 of word n // 64.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from item2vec.index.kernels.jit import inline, kernel
from item2vec.index.rules.rule import Rule


class ProductSelector(Protocol):
    """Selects a rule's products: rows in the order of the rule's ids, or a mask if it has no ids."""

    def select_targets(self, rule: Rule) -> np.ndarray: ...

    def select_triggers(self, rule: Rule) -> np.ndarray: ...


class RuleTable(NamedTuple):
    target_bits: np.ndarray  # uint64 (products, words): the rules that act on each product
    trigger_bits: np.ndarray  # uint64 (products, words): the rules triggered by a query that contains the product
    unconditional_bits: np.ndarray  # uint64 (words,): the rules that apply to every query
    boost_factors: np.ndarray  # float32 (rules,)


def make_rule_bitset(rule_mask: Sequence[bool]) -> np.ndarray:
    bits = np.zeros(-(-len(rule_mask) // 64) * 64, np.bool_)
    bits[: len(rule_mask)] = rule_mask
    return np.packbits(bits, bitorder="little").view(np.uint64).copy()


def list_rule_indices(rule_bits: np.ndarray) -> list[int]:
    """Return the indices of the rules in `rule_bits`, oldest first."""
    return list(np.flatnonzero(np.unpackbits(rule_bits.view(np.uint8), bitorder="little")))


def build_rule_table(rules: Sequence[Rule], selector: ProductSelector, mask_length: int) -> RuleTable:
    """Build the bitsets of `rules`. `mask_length` is the length of an eligibility mask, including its padding."""
    unconditional_bits = make_rule_bitset([rule.is_unconditional for rule in rules])
    # Filled one rule at a time, then transposed for lookup by product.
    target_bits = np.zeros((len(unconditional_bits), mask_length), np.uint64)
    trigger_bits = np.zeros_like(target_bits)
    for rule_index, rule in enumerate(rules):
        _set_rule_bit(target_bits, rule_index, selector.select_targets(rule))
        if not rule.is_unconditional:
            _set_rule_bit(trigger_bits, rule_index, selector.select_triggers(rule))
    factors = np.array([rule.factor for rule in rules], np.float32)
    return RuleTable(
        np.ascontiguousarray(target_bits.T), np.ascontiguousarray(trigger_bits.T), unconditional_bits, factors
    )


def _set_rule_bit(bits: np.ndarray, rule_index: int, selection: np.ndarray) -> None:
    word, bit = divmod(rule_index, 64)
    if selection.dtype == np.bool_:
        bits[word] |= selection * np.uint64(1 << bit)
    else:
        bits[word, selection] |= np.uint64(1 << bit)


def compute_target_mask(table: RuleTable, rule_bits: np.ndarray) -> np.ndarray:
    """Return the mask of the products that any rule in `rule_bits` targets."""
    mask = np.zeros(len(table.target_bits), np.bool_)
    for word in np.flatnonzero(rule_bits):
        mask |= (table.target_bits[:, word] & rule_bits[word]) != 0
    return mask


@kernel
def find_triggered_rules(table: RuleTable, rule_bits: np.ndarray, query_rows: np.ndarray) -> np.ndarray:
    """Return the subset of `rule_bits`, uint64 (words,), that applies to a query with the int32 `query_rows`."""
    triggered_bits = np.empty(len(rule_bits), np.uint64)
    for word in range(len(rule_bits)):
        bits = table.unconditional_bits[word]
        for row in query_rows:
            bits |= table.trigger_bits[row, word]
        triggered_bits[word] = bits & rule_bits[word]
    return triggered_bits


@inline
def is_bitset_empty(rule_bits: np.ndarray) -> bool:
    for word in rule_bits:  # noqa: SIM110, since Numba compiles no generator
        if word:
            return False
    return True
