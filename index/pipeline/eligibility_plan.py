"""The items that stock, rules and a request's filters allow. Plans are cached, since a shop's pages repeat filters."""

import math
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from item2vec.index.catalogue.conditions.filters import AttributeFilters, FilterClause
from item2vec.index.core.cache import ByteCache
from item2vec.index.kernels.entries import NO_ROWS
from item2vec.index.kernels.numba_compat.packing import PACKED_OVERHEAD_BYTES, pack_struct
from item2vec.index.pipeline.requests.kinds import LIST_KINDS, ListKind
from item2vec.index.pipeline.requests.options import ListOptions
from item2vec.index.rules.merchandising import RuleEngine
from item2vec.index.rules.pins import NO_PINS, make_pins

MIN_CACHE_BYTES, MIN_CACHED_MASKS = 2**23, 64


class DynamicPin(NamedTuple):
    """A pin rule that selects the best of its matching items for each query."""

    match_mask: np.ndarray
    position: int
    limit: int | None


class EligibilityPlan(NamedTuple):
    allowed_mask: np.ndarray  # the items that may be shown
    candidate_mask: np.ndarray  # the allowed items that sources may return: not buried, and not pinned for every query
    buried_mask: np.ndarray | None
    pins: tuple[np.ndarray | DynamicPin, ...]  # oldest rule first; an array holds `PIN_DTYPE` records
    expires_at: float = math.inf  # the Unix time at which a relative date such as -14d starts to match other items

    def restrict_to_rows(self, rows: np.ndarray) -> "EligibilityPlan":
        """Return a copy in which only `rows` can be eligible."""
        rows = rows.astype(np.intp)  # otherwise NumPy converts them on every indexing

        def restrict_mask(mask: np.ndarray) -> np.ndarray:
            restricted_mask = np.zeros(len(mask), np.bool_)
            restricted_mask[rows] = mask[rows]
            return restricted_mask

        return self.map_masks(restrict_mask)

    def map_masks(self, restrict: Callable[[np.ndarray], np.ndarray]) -> "EligibilityPlan":
        """Return a copy with `restrict` applied to each mask. Static pins are kept, and checked on insertion."""
        pins = tuple(
            pin._replace(match_mask=restrict(pin.match_mask)) if isinstance(pin, DynamicPin) else pin
            for pin in self.pins
        )
        buried_mask = None if self.buried_mask is None else restrict(self.buried_mask)
        allowed_mask = restrict(self.allowed_mask)
        candidate_mask = allowed_mask if self.candidate_mask is self.allowed_mask else restrict(self.candidate_mask)
        return EligibilityPlan(allowed_mask, candidate_mask, buried_mask, pins, self.expires_at)

    def get_static_pins(self) -> np.ndarray | None:
        """Return all pins as `PIN_DTYPE` records, or None if any is dynamic."""
        if not self.pins:
            return NO_PINS
        return self.pins[0] if len(self.pins) == 1 and not isinstance(self.pins[0], DynamicPin) else None


class StaticPlan(NamedTuple):
    """A plan for the fused kernels. It is valid for the queries that trigger none of `conditional_rules`."""

    allowed_mask: np.ndarray
    candidate_mask: np.ndarray
    pins: np.ndarray  # `PIN_DTYPE` records
    boost_rules: np.ndarray  # a bitset of rules
    conditional_rules: np.ndarray  # a bitset of rules
    candidate_count: int  # the number of items in `candidate_mask`


class EligibilityPlanner:
    def __init__(self, filters: AttributeFilters, rule_engine: RuleEngine, stock_mask: np.ndarray) -> None:
        self._filters, self.rule_engine = filters, rule_engine
        self.eligible_mask = stock_mask & ~rule_engine.global_block_mask
        self.rules_by_kind = {kind: rule_engine.get_rules_for_kind(kind.name) for kind in LIST_KINDS.values()}
        self._query_dependent_kinds = {
            kind for kind, rules in self.rules_by_kind.items() if rules.conditional_rules.any()
        }
        self._static_boosts = {
            kind: self._compute_boost_rules(kind, NO_ROWS)
            for kind, rules in self.rules_by_kind.items()
            if np.array_equal(rules.boost_rules, rule_engine.find_triggered_rules(rules.boost_rules, NO_ROWS))
        }
        cache_bytes = max(MIN_CACHE_BYTES, MIN_CACHED_MASKS * len(stock_mask))
        self._plan_cache: ByteCache[Hashable, EligibilityPlan] = ByteCache(cache_bytes)
        self._static_plan_cache: ByteCache[Hashable, tuple[StaticPlan, float]] = ByteCache(cache_bytes // 2)

    def get_plan(
        self, kind: ListKind, query_rows: np.ndarray, options: ListOptions, include_private: bool
    ) -> EligibilityPlan:
        """Return the plan for a query. Raise `InputError` for an invalid `where`, `same` or `different`."""
        rules = self.rules_by_kind[kind].static_rules
        if kind in self._query_dependent_kinds:
            conditional_rules = self.rules_by_kind[kind].conditional_rules
            rules = rules | self.rule_engine.find_triggered_rules(conditional_rules, query_rows)
        comparisons = (
            self._compile_comparisons(query_rows, options, include_private) if options.same or options.different else ()
        )
        return self._get_or_build_plan(rules, options.where, include_private, comparisons)

    def _get_or_build_plan(
        self, rules: np.ndarray, where: list[str], include_private: bool, comparisons: tuple[FilterClause, ...]
    ) -> EligibilityPlan:
        key = (rules.tobytes(), tuple(where), include_private, comparisons)
        plan, now = self._plan_cache.get(key), time.time()
        if plan is not None and now < plan.expires_at:
            return plan
        if comparisons:  # these vary with the query's attribute values, so derive them all from one base plan
            plan = self._get_or_build_plan(rules, where, include_private, ())
            plan = plan.map_masks(partial(np.logical_and, self._filters.apply_clauses(plan.allowed_mask, comparisons)))
        else:
            plan = self._build_plan(rules, self._filters.compile_conditions(where, include_private, now))
            plan = plan._replace(expires_at=self._filters.compute_expiry_time(where, now))
        return self._plan_cache.put(key, plan, _measure_plan_bytes(plan))

    def get_static_plan(self, kind: ListKind, options: ListOptions, include_private: bool) -> StaticPlan | None:
        """Return the packed plan for `options.where`, or None if it has a dynamic pin."""
        key = (kind.name, include_private, tuple(options.where))
        cached = self._static_plan_cache.get(key)  # (plan, expiry time)
        if cached is not None and time.time() < cached[1]:
            return cached[0]
        plan = self.get_plan(kind, NO_ROWS, options, include_private)
        if (pins := plan.get_static_pins()) is None:
            return None
        rules, count = self.rules_by_kind[kind], int(np.count_nonzero(plan.candidate_mask))
        packed = pack_struct(
            StaticPlan(plan.allowed_mask, plan.candidate_mask, pins, rules.boost_rules, rules.conditional_rules, count)
        )
        self._static_plan_cache.put(key, (packed, plan.expires_at), _measure_plan_bytes(plan) + PACKED_OVERHEAD_BYTES)
        return packed

    def make_example_plan(self) -> StaticPlan:
        """Return a packed plan whose type the kernels are compiled for."""
        no_rules = self.rule_engine.get_rules_for_kind("").boost_rules
        return pack_struct(StaticPlan(self.eligible_mask, self.eligible_mask, NO_PINS, no_rules, no_rules, 0))

    def get_boost_rules(self, kind: ListKind, query_rows: np.ndarray) -> np.ndarray | None:
        """Return the bitset of boost rules that the query triggers, or None if it is empty."""
        if kind in self._static_boosts:
            return self._static_boosts[kind]
        return self._compute_boost_rules(kind, query_rows)

    def _compute_boost_rules(self, kind: ListKind, query_rows: np.ndarray) -> np.ndarray | None:
        boost_rules = self.rule_engine.find_triggered_rules(self.rules_by_kind[kind].boost_rules, query_rows)
        return boost_rules if any(boost_rules.tolist()) else None

    def _compile_comparisons(
        self, query_rows: np.ndarray, options: ListOptions, include_private: bool
    ) -> tuple[FilterClause, ...]:
        clauses: tuple[FilterClause, ...] = ()
        for must_match, attributes in ((True, options.same), (False, options.different)):
            for attribute in dict.fromkeys(attributes):
                clauses += self._filters.compile_comparison(attribute, query_rows.tolist(), must_match, include_private)
        return clauses

    def _build_plan(self, rules: np.ndarray, clauses: tuple[FilterClause, ...]) -> EligibilityPlan:
        allowed_mask = self._filters.apply_clauses(self.eligible_mask, clauses) if clauses else self.eligible_mask
        if not rules.any():
            return EligibilityPlan(allowed_mask, allowed_mask, None, ())
        allowed_mask = allowed_mask & ~self.rule_engine.compute_target_mask(rules, "block")
        pins, unpinned_mask = self._assign_pins(rules, allowed_mask)
        buried_mask = unpinned_mask & self.rule_engine.compute_target_mask(rules, "bury")
        candidate_mask = unpinned_mask & ~buried_mask
        return EligibilityPlan(allowed_mask, candidate_mask, buried_mask if buried_mask.any() else None, pins)

    def _assign_pins(
        self, rules: np.ndarray, allowed_mask: np.ndarray
    ) -> tuple[tuple[np.ndarray | DynamicPin, ...], np.ndarray]:
        """Return the pins and the mask of unpinned items. An item belongs to one pin, and static pins take priority."""
        unpinned_mask, pin_rules = allowed_mask.copy(), self.rule_engine.get_pin_rules(rules)
        pins_by_index: dict[int, np.ndarray | DynamicPin] = {}
        for index, (rule, rows) in enumerate(pin_rules):
            if not rule.is_dynamic_pin:
                pins_by_index[index] = make_pins(rows[unpinned_mask[rows]], rule.position)
                unpinned_mask[rows] = False
        if len(pins_by_index) == len(pin_rules):
            return (np.concatenate([NO_PINS, *pins_by_index.values()]),), unpinned_mask
        for index, (rule, rows) in enumerate(pin_rules):
            if rule.is_dynamic_pin:
                match_mask = np.zeros_like(unpinned_mask)
                match_mask[rows] = unpinned_mask[rows]
                pins_by_index[index] = DynamicPin(match_mask, rule.position, rule.limit)
                if rule.limit is None:
                    unpinned_mask &= ~match_mask
        return tuple(pins_by_index[index] for index in sorted(pins_by_index)), unpinned_mask


def _measure_plan_bytes(plan: EligibilityPlan) -> int:
    """Return the total size of the plan's arrays, counting a shared array once."""
    arrays = [plan.allowed_mask, plan.candidate_mask, plan.buried_mask]
    arrays += [pin.match_mask if isinstance(pin, DynamicPin) else pin for pin in plan.pins]
    return sum({id(array): array.nbytes for array in arrays if array is not None}.values())
