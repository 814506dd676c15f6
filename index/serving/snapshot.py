"""The state that is served at one moment: a model, the stock and the active rules. It is replaced, never modified."""

import math

import orjson
import xxhash

from item2vec.index.catalogue.conditions.rule_selector import RuleSelector
from item2vec.index.pipeline.eligibility_plan import EligibilityPlanner
from item2vec.index.pipeline.execution.executor import ListExecutor
from item2vec.index.pipeline.model import ServingModel
from item2vec.index.rules.merchandising import RuleEngine
from item2vec.index.rules.overrides import Overrides
from item2vec.index.rules.rule import Rule


class Snapshot:
    """`execute_request`, `compute_list` and `render_list` are the methods of `executor`."""

    def __init__(
        self, model: ServingModel, overrides: Overrides, now: float, previous: "Snapshot | None" = None
    ) -> None:
        """Combine the stock of `model` with the rules of `overrides` that are active at the Unix time `now`.

        Reuse `previous.rule_engine` if the rules and filters are unchanged and unexpired.
        """
        self.model, self.overrides = model, overrides
        rules = [rule for rule in overrides.rules if rule.get_active_period()[0] <= now < rule.get_active_period()[1]]
        # The snapshot expires when a relative date in a condition matches other items, or when a rule starts or ends.
        expiry_times = [model.filters.compute_expiry_time(rule.conditions, now) for rule in rules]
        expiry_times += [time for rule in overrides.rules for time in rule.get_active_period() if time > now]
        self.expires_at: float = min(expiry_times, default=math.inf)
        self.stock_mask = model.product_table.compute_stock_mask()
        self.rule_selector = RuleSelector(model.product_table, model.filters, now, model.dropped_attributes)
        if previous is None or not previous._can_reuse_rule_engine(model, rules, now):
            self.rule_engine: RuleEngine = RuleEngine(rules, self.rule_selector, len(self.stock_mask))
            self.rule_errors: list[str] = self.rule_selector.find_rule_errors(rules)
        else:
            self.rule_engine, self.rule_errors = previous.rule_engine, previous.rule_errors
        self.planner = EligibilityPlanner(model.filters, self.rule_engine, self.stock_mask)
        self.eligible_mask = self.planner.eligible_mask
        names = (model.version.name, model.catalogue and model.catalogue.name, model.filters.public_names)
        identity = orjson.dumps([*names, [rule.model_dump_json() for rule in rules]])
        self.content_hash = xxhash.xxh3_64_intdigest(identity, xxhash.xxh3_64_intdigest(self.stock_mask.data))

        self.executor = ListExecutor(model, self.planner)
        # Bound methods, since a forwarding method would add a Python call to every request.
        self.execute_request = self.executor.execute_request
        self.compute_list, self.render_list = self.executor.compute_list, self.executor.render_list

    def _can_reuse_rule_engine(self, model: ServingModel, rules: list[Rule], now: float) -> bool:
        return model.filters is self.model.filters and rules == self.rule_engine.rules and now < self.expires_at
