"""The active rules: which ones a request triggers, and which products each one targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from item2vec.index.kernels.entries import NO_ENTRIES, NO_ROWS
from item2vec.index.kernels.jit import compile_entry_point
from item2vec.index.kernels.numba_compat.packing import pack_struct
from item2vec.index.rules.boosts import apply_boosts
from item2vec.index.rules.rule import Rule
from item2vec.index.rules.table import (
    ProductSelector,
    build_rule_table,
    compute_target_mask,
    find_triggered_rules,
    list_rule_indices,
    make_rule_bitset,
)


class ListKindRules(NamedTuple):
    """The rules that apply to one kind of list, as bitsets. Global blocks are in `global_block_mask` instead."""

    boost_rules: np.ndarray
    static_rules: np.ndarray  # block, bury and pin rules that apply to every query
    conditional_rules: np.ndarray  # block, bury and pin rules with `for_items` or `for_where`


class RuleEngine:
    def __init__(self, rules: Sequence[Rule], selector: ProductSelector, mask_length: int) -> None:
        """Build the rule table. `mask_length` is the length of an eligibility mask, including its padding."""
        self.rules, self._selector = rules, selector
        self._unpacked_table = build_rule_table(rules, selector, mask_length)
        self.rule_table = pack_struct(self._unpacked_table)
        self.global_block_mask = compute_target_mask(
            self._unpacked_table, make_rule_bitset([rule.is_global_block for rule in rules])
        )
        self._find_triggered_rules = compile_entry_point(
            find_triggered_rules, self.rule_table, self._unpacked_table.unconditional_bits, NO_ROWS
        )
        self._apply_boosts = compile_entry_point(
            apply_boosts, self.rule_table, self._unpacked_table.unconditional_bits, NO_ENTRIES
        )

    def get_rules_for_kind(self, kind: str) -> ListKindRules:
        kind_bits = make_rule_bitset([rule.is_for_kind(kind) and not rule.is_global_block for rule in self.rules])
        boost_bits = make_rule_bitset([rule.action == "boost" for rule in self.rules])
        other_bits = kind_bits & ~boost_bits
        return ListKindRules(
            kind_bits & boost_bits,
            other_bits & self._unpacked_table.unconditional_bits,
            other_bits & ~self._unpacked_table.unconditional_bits,
        )

    def find_triggered_rules(self, rule_bits: np.ndarray, query_rows: np.ndarray) -> np.ndarray:
        """Return the bitset of the rules in `rule_bits` that apply to a query with `query_rows`."""
        return self._find_triggered_rules(self.rule_table, rule_bits, query_rows)

    def apply_boosts(self, boost_bits: np.ndarray, entries: np.ndarray) -> None:
        self._apply_boosts(self.rule_table, boost_bits, entries)

    def compute_target_mask(self, rule_bits: np.ndarray, action: str) -> np.ndarray:
        """Return the mask of the products targeted by the rules in `rule_bits` that have this `action`."""
        return compute_target_mask(
            self._unpacked_table, rule_bits & make_rule_bitset([rule.action == action for rule in self.rules])
        )

    def get_pin_rules(self, rule_bits: np.ndarray) -> list[tuple[Rule, np.ndarray]]:
        """Return the pin rules in `rule_bits`, oldest first, with their targets: ordered rows or a mask."""
        rules = (self.rules[index] for index in list_rule_indices(rule_bits))
        return [(rule, self._selector.select_targets(rule)) for rule in rules if rule.action == "pin"]

    def find_rules_for_row(self, row: int) -> list[Rule]:
        """Return the rules that target product `row`, on any kind of list."""
        return [self.rules[index] for index in list_rule_indices(self._unpacked_table.target_bits[row])]
