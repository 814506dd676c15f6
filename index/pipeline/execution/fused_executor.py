"""The most common requests, each as a single kernel call from ids to JSON.

The kernels chain the steps that `ListExecutor` otherwise calls one at a time, because each call from Python costs more
than the step itself. They return `b""` if the request needs the general steps, for example because an id is unknown.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from item2vec.index.catalogue.text.term_locator import TermLocator
from item2vec.index.kernels.jit import cache_entry_points, cast_to_bytes, kernel, subroutine
from item2vec.index.kernels.numba_compat.packing import pack_struct
from item2vec.index.kernels.strings import IdHashTable, encode_id, encode_ids, lookup_known_rows, lookup_row
from item2vec.index.pipeline.eligibility_plan import EligibilityPlanner, StaticPlan
from item2vec.index.pipeline.execution import fused_kernels
from item2vec.index.pipeline.hidden_products import HiddenProducts
from item2vec.index.pipeline.model import ServingModel, get_empty_term_locators
from item2vec.index.pipeline.query import compute_excluded_rows
from item2vec.index.pipeline.requests.kinds import LIST_KINDS, ListRequest
from item2vec.index.pipeline.requests.options import FUSED_SOURCES, Ranking
from item2vec.index.pipeline.serialization.explanations import explain_ranked_entries, explain_similar_entries
from item2vec.index.pipeline.serialization.renderer import JsonFragments, render_entries
from item2vec.index.ranking.history import NO_HISTORY, PurchaseHistory
from item2vec.index.retrieval.similarity.neighbour_table import NeighbourTable
from item2vec.index.retrieval.similarity.scoring import EmbeddingSpace
from item2vec.index.rules.table import RuleTable


class KernelInputs(NamedTuple):
    """The data of one snapshot. Each member is the result of `pack_struct`."""

    id_table: IdHashTable
    neighbour_table: NeighbourTable
    fitted_space: EmbeddingSpace
    cold_start_space: EmbeddingSpace
    ranker_tables: Any
    fragments: JsonFragments
    rule_table: RuleTable


@subroutine
def _make_empty_bytes() -> bytes:
    return cast_to_bytes(np.empty(0, np.uint8))


@kernel
def render_similar_list(
    inputs: KernelInputs,
    plan: StaticPlan,
    term_locator: TermLocator,
    explain: bool,
    include_private: bool,
    k: int,
    encoded_id: Any,
) -> bytes:
    """Return the JSON of the `k` items most similar to `encoded_id`, which comes from `encode_id`."""
    query_rows, explanations = np.full(1, lookup_row(inputs.id_table, encoded_id), np.int32), _make_empty_bytes()
    if query_rows[0] < 0:
        return _make_empty_bytes()
    excluded_rows = compute_excluded_rows(query_rows[:0], query_rows, False, query_rows[:0], False)
    entries = fused_kernels.compute_similar_list(
        inputs.neighbour_table, inputs.rule_table, plan, query_rows, excluded_rows, k
    )
    if not len(entries):
        return _make_empty_bytes()
    if explain:
        explanations = explain_similar_entries(
            inputs.fitted_space,
            inputs.cold_start_space,
            inputs.fragments,
            term_locator,
            query_rows,
            entries,
            include_private,
        )
    return render_entries(inputs.fragments, entries, inputs.fragments.all_columns, explanations)


@kernel
def render_ranked_list(
    inputs: KernelInputs,
    plan: StaticPlan,
    term_locator: TermLocator,
    explain: bool,
    include_private: bool,
    k: int,
    encoded_ids: Any,
    query_count: int,
    candidate_count: int,
    history: PurchaseHistory,
    repeats: bool,
    exclude_purchased: bool,
    is_bought_together: bool,
) -> bytes:
    """Return the JSON of the ranker's top `k` items, among the candidates if there are any.

    `encoded_ids` comes from `encode_ids`, and holds `query_count` query ids followed by `candidate_count` candidates.
    """
    id_count, ranker_tables = query_count + candidate_count, inputs.ranker_tables
    rows, explanations = lookup_known_rows(inputs.id_table, encoded_ids, id_count), _make_empty_bytes()
    if len(rows) < id_count:
        return _make_empty_bytes()
    query_rows = rows[:query_count]
    excluded_rows = compute_excluded_rows(rows[:0], query_rows, repeats, history.rows, exclude_purchased)
    if candidate_count:
        entries = fused_kernels.compute_candidate_list(
            ranker_tables,
            inputs.neighbour_table,
            inputs.rule_table,
            plan,
            query_rows,
            history,
            excluded_rows,
            rows[query_count:],
            k,
        )
    else:
        entries = fused_kernels.compute_ranker_list(
            ranker_tables, inputs.rule_table, plan, query_rows, history, excluded_rows, is_bought_together, k
        )
    if not len(entries):
        return _make_empty_bytes()
    if explain:
        explanations = explain_ranked_entries(
            ranker_tables, inputs.fragments, term_locator, query_rows, history, entries, include_private
        )
    return render_entries(inputs.fragments, entries, inputs.fragments.all_columns, explanations)


# For compilation: the arguments that each kernel takes after `k`.
_EXAMPLE_ARGUMENTS: dict[Any, tuple[Any, ...]] = {
    render_similar_list: (b"",),
    render_ranked_list: (b"", 0, 0, NO_HISTORY, False, False, False),
}


class FusedExecutor:
    def __init__(self, model: ServingModel, planner: EligibilityPlanner, hidden_products: HiddenProducts) -> None:
        self._model, self._planner, self._hidden_products = model, planner, hidden_products
        self._empty_term_locators = get_empty_term_locators()
        self._inputs = pack_struct(
            KernelInputs(
                model.product_table.id_index.hash_table,
                model.similar_search.neighbour_table,
                *model.similar_search.spaces,
                model.ranker.packed_tables,
                model.renderer.fragments,
                planner.rule_engine.rule_table,
            )
        )
        available_sources = FUSED_SOURCES if model.ranker.is_available else ("neighbours",)
        # The kinds whose primary source a kernel implements, for a single list or for a batch.
        self.supported_kinds = {kind for kind in LIST_KINDS.values() if kind.primary_source in available_sources}
        inputs, locator = self._inputs, self._empty_term_locators.ranker  # capturing `self` would be a reference cycle
        self.get_entry_point = cache_entry_points(
            lambda: (inputs, planner.make_example_plan(), locator, False, False, 0), _EXAMPLE_ARGUMENTS
        )

    def try_render_list(
        self, request: ListRequest, query_ids: list[str], history: PurchaseHistory, include_private: bool
    ) -> bytes | None:
        """Return the list's JSON, or None or `b""` if it needs the general steps. See `resolve_context`."""
        kind, _, options, use_best_sellers, keeps_caller_order = request
        if kind not in self.supported_kinds or use_best_sellers or keeps_caller_order:
            return None
        if not kind.unfused_options.isdisjoint(options.model_fields_set):
            return None
        if (plan := self._planner.get_static_plan(kind, options, include_private)) is None:
            return None
        source, explain = kind.primary_source, options.explain
        if explain and not include_private and self._hidden_products.has_any(query_ids):
            return None  # the general steps redact the explanations
        term_locators = self._model.get_term_locators() if explain else self._empty_term_locators
        if source == "neighbours":
            return self.get_entry_point(render_similar_list)(
                self._inputs,
                plan,
                term_locators.similarity,
                explain,
                include_private,
                options.k,
                encode_id(query_ids[0]),
            )
        if options.user_id and (not len(history.rows) or options.purchased == "only"):
            return None  # the general steps add `unknown_user`, or fetch from the `repurchase` source
        candidate_ids: list[str] = []
        if source == "candidates" and not (candidate_ids := cast(Ranking, options).candidates):
            return None
        if (encoded_ids := encode_ids(query_ids + candidate_ids)) is None:
            return None
        return self.get_entry_point(render_ranked_list)(
            self._inputs,
            plan,
            term_locators.ranker,
            explain,
            include_private,
            options.k,
            encoded_ids,
            len(query_ids),
            len(candidate_ids),
            history,
            options.repeats,
            options.purchased == "exclude",
            source == "bought_together",
        )
