"""The entry point of the list pipeline, and its general steps.

The general steps define every answer: plan the eligibility, fetch from the sources, rerank, paginate and explain. A
fused kernel produces the same bytes in one call, or declines the request.
"""

from functools import partial

import numpy as np

from item2vec.index.kernels.entries import NO_ROWS, SOURCE_POPULAR
from item2vec.index.kernels.jit import compile_entry_point
from item2vec.index.pipeline.eligibility_plan import EligibilityPlan, EligibilityPlanner
from item2vec.index.pipeline.execution.fused_executor import FusedExecutor
from item2vec.index.pipeline.hidden_products import HiddenProducts
from item2vec.index.pipeline.model import ServingModel
from item2vec.index.pipeline.query import ResolvedQuery, compute_excluded_rows, resolve_context, resolve_query
from item2vec.index.pipeline.ranked_list import RankedList, paginate_in_caller_order
from item2vec.index.pipeline.requests.activity import NO_ACTIVITY, RealtimeActivity
from item2vec.index.pipeline.requests.kinds import LIST_KINDS, ListKind, ListRequest
from item2vec.index.pipeline.requests.options import ListOptions, Ranking
from item2vec.index.pipeline.reranking import RERANK_WINDOW, RerankStep, fetch_and_rerank
from item2vec.index.pipeline.sources.base import BaseSource, collect_explanations, fetch_from_sources
from item2vec.index.pipeline.sources.registry import create_sources
from item2vec.index.ranking.history import NO_HISTORY
from item2vec.index.retrieval.diversity import rerank_for_diversity


class ListExecutor:
    """Answers list requests from one model and one set of rules. It may be shared between threads.

    In every method, `include_private` gives access to all attributes and to order counts.
    """

    def __init__(self, model: ServingModel, planner: EligibilityPlanner) -> None:
        self.model, self.planner = model, planner
        self._hidden_products = HiddenProducts(model, planner)
        self.fused_executor = FusedExecutor(model, planner, self._hidden_products)
        self._sources = create_sources(model)
        self._notes = {kind: source.note for kind in self._sources for source in self._sources[kind] if source.note}
        self._compute_excluded_rows = compile_entry_point(
            compute_excluded_rows, NO_ROWS, NO_ROWS, False, NO_ROWS, False
        )

    def execute_request(
        self,
        request: ListRequest,
        include_private: bool,
        activity: RealtimeActivity = NO_ACTIVITY,
        shown_ids: list[str] | None = None,
    ) -> tuple[bytes, RankedList | None]:
        """Return the list's JSON, and the `RankedList` unless a fused kernel answered. Raise as `compute_list` does.

        If `shown_ids` is given, the ids of the listed items are appended to it.
        """
        if activity is NO_ACTIVITY and not request.options.user_id:  # nothing to resolve; the call costs 3% of /similar
            query_ids, history = request.item_ids, NO_HISTORY
        else:
            query_ids, history = resolve_context(self.model, request, activity)
        if shown_ids is None and (
            body := self.fused_executor.try_render_list(request, query_ids, history, include_private)
        ):
            return body, None
        query = resolve_query(self.model, request, activity, query_ids, history)
        ranked = self._run_general_steps(request, query, include_private)
        if shown_ids is not None:
            shown_ids += self._get_item_ids(ranked)
        return self.render_list(ranked, request.options, include_private), ranked

    def compute_list(
        self, request: ListRequest, include_private: bool, activity: RealtimeActivity = NO_ACTIVITY
    ) -> RankedList:
        """Compute a list with the general steps alone. Raise `InputError` or its subclass `UnknownItemError`."""
        query = resolve_query(self.model, request, activity, *resolve_context(self.model, request, activity))
        return self._run_general_steps(request, query, include_private)

    def render_list(self, ranked: RankedList, options: ListOptions, include_private: bool) -> bytes:
        """Serialize `ranked` as the JSON of an HTTP response."""
        return self.model.renderer.render_list(ranked, self.resolve_fields(options, include_private))

    def resolve_fields(self, options: ListOptions, include_private: bool) -> list[str] | None:
        """Return the column names for `options.fields`, or None if it is empty. Raise `InputError` if unknown."""
        if not options.fields:
            return None
        names = (name.strip() for text in options.fields for name in text.split(","))
        attributes = [name for name in names if name not in ("", "item_id", "score", "source")]
        return [self.model.filters.resolve_attribute(name, include_private, "fields") for name in attributes]

    def _run_general_steps(self, request: ListRequest, query: ResolvedQuery, include_private: bool) -> RankedList:
        kind, options = request.kind, request.options
        sources = self._sources[LIST_KINDS["popular"] if request.use_best_sellers else kind]
        plan = self.planner.get_plan(kind, query.rows, options, include_private)
        if query.candidate_rows is not None:
            plan = plan.restrict_to_rows(query.candidate_rows)
        if options.purchased == "only":
            plan = plan.restrict_to_rows(query.history.rows)
        requested_rows = self.model.product_table.id_index.get_known_rows(options.exclude)
        excluded_rows = self._compute_excluded_rows(
            requested_rows, query.rows, options.repeats, query.history.rows, options.purchased == "exclude"
        )
        if request.keeps_caller_order:
            ranked = self._list_in_caller_order(kind, query, plan, excluded_rows)
        else:
            ranked = self._paginate(query, self._compute_entries(kind, sources, query, plan, excluded_rows))
        has_history = len(query.history.rows) > 0
        ranked.unknown_ids, ranked.is_unknown_user = query.unknown_ids, bool(options.user_id) and not has_history
        ranked.is_fallback = kind.has_query and not len(query.rows) and not has_history
        if options.explain:
            ranked.explanations = collect_explanations(sources, query, ranked.entries, include_private)
            if not include_private:
                ranked.explanations = self._hidden_products.redact_explanations(ranked.explanations, query.rows)
        ranked.note = self._notes.get(kind)
        return ranked

    def _compute_entries(
        self,
        kind: ListKind,
        sources: list[BaseSource],
        query: ResolvedQuery,
        plan: EligibilityPlan,
        excluded_rows: np.ndarray,
    ) -> np.ndarray:
        """Return the reranked entries from the top of the list to the end of the requested page."""
        options = query.options
        window, length = RERANK_WINDOW, options.offset + options.k
        if query.candidate_rows is not None:
            window = len(query.candidate_rows)
            length = min(length, window)
        steps: list[RerankStep] = []
        if (boost_rules := self.planner.get_boost_rules(kind, query.rows)) is not None:
            steps.append(partial(self.planner.rule_engine.apply_boosts, boost_rules))
        if options.diversity:
            steps.append(
                partial(rerank_for_diversity, self.model.similar_search.get_vectors, options.diversity, length)
            )
        return fetch_and_rerank(partial(fetch_from_sources, sources, query), plan, excluded_rows, steps, window, length)

    def _paginate(self, query: ResolvedQuery, all_entries: np.ndarray) -> RankedList:
        """Return the requested page. Unknown candidates follow all ranked entries."""
        options = query.options
        entries = all_entries[options.offset :] if options.offset else all_entries
        if not options.fill:
            entries = entries[entries["source"] != SOURCE_POPULAR]
        if not (query.unknown_ids and isinstance(options, Ranking)):
            return RankedList(entries)
        start = options.offset - len(all_entries)
        unknown_ids = self._find_unknown_candidates(options)[max(start, 0) : start + options.k]
        return RankedList(entries, list(enumerate(unknown_ids, len(entries))))

    def _list_in_caller_order(
        self, kind: ListKind, query: ResolvedQuery, plan: EligibilityPlan, excluded_rows: np.ndarray
    ) -> RankedList:
        """Return the requested page of the eligible and the unknown candidates. No pin, boost or bury rule applies."""
        options = query.options
        assert isinstance(options, Ranking)
        sources = self._sources[kind]
        entries = fetch_from_sources(sources, query, plan.allowed_mask, excluded_rows, len(options.candidates))
        unknown_ids = self._find_unknown_candidates(options)
        return paginate_in_caller_order(options, entries, unknown_ids, self.model.product_table.id_index.get_row)

    def _find_unknown_candidates(self, options: Ranking) -> list[str]:
        """Return the candidates that have no row, except those that are sold out or in `options.exclude`."""
        if options.purchased == "only":
            return []
        unknown_ids = self.model.product_table.id_index.find_unknown_ids(options.candidates)
        sold_out_ids = self.model.change_log.find_sold_out_ids([item_id.strip() for item_id in unknown_ids])
        excluded_ids = sold_out_ids | {item_id.strip() for item_id in options.exclude}
        return [item_id for item_id in unknown_ids if item_id.strip() not in excluded_ids]

    def _get_item_ids(self, ranked: RankedList) -> list[str]:
        item_ids = self.model.product_table.ids.take(ranked.entries["row"]).to_pylist()
        for index, item_id in ranked.unranked_candidates:
            item_ids.insert(index, item_id)
        return item_ids
