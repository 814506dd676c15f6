"""The batched form of `ListExecutor`: one kind of list for many items or customers, on all cores.

A kernel computes blocks of complete lists without the GIL. The general steps compute the lists that it declines.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from item2vec.index.core.errors import InputError
from item2vec.index.core.parameters import coerce_id
from item2vec.index.kernels.entries import ENTRY_DTYPE, SOURCE_NAMES, SOURCE_POPULAR
from item2vec.index.kernels.jit import kernel, subroutine
from item2vec.index.kernels.threads import count_usable_cores, map_blocks
from item2vec.index.pipeline.eligibility_plan import StaticPlan
from item2vec.index.pipeline.execution import fused_kernels
from item2vec.index.pipeline.execution.executor import ListExecutor
from item2vec.index.pipeline.query import compute_excluded_rows
from item2vec.index.pipeline.requests.kinds import ListKind, ListRequest
from item2vec.index.ranking.history import lookup_history
from item2vec.index.retrieval.similarity.neighbour_table import NeighbourTable
from item2vec.index.rules.table import RuleTable

KeyColumn = Literal["item_id", "user_id"]
LISTS_PER_TABLE, LISTS_PER_CALL = 20_000, 250
NOT_COMPUTED = -1


class _ListBuffer(NamedTuple):
    entries: np.ndarray  # (list count, offset + k) `ENTRY_DTYPE`; column 0 is the top of each list
    lengths: np.ndarray  # (list count,) int64; NOT_COMPUTED until the list is stored


@subroutine
def _store_list(buffer: _ListBuffer, list_index: int, entries: np.ndarray) -> None:
    for i in range(len(entries)):
        buffer.entries[list_index, i] = entries[i]
    buffer.lengths[list_index] = len(entries) if len(entries) else NOT_COMPUTED


@kernel
def _fill_similar_lists(
    table: NeighbourTable,
    rules: RuleTable,
    plan: StaticPlan,
    requested_rows: np.ndarray,
    rows: np.ndarray,
    buffer: _ListBuffer,
) -> None:
    """Store a list for each of the int32 `rows`, skipping -1. `requested_rows` are those of the `exclude` option."""
    length = buffer.entries.shape[1]
    for i in range(len(rows)):
        if rows[i] >= 0:
            query_rows = rows[i : i + 1]
            excluded_rows = compute_excluded_rows(requested_rows, query_rows, False, rows[:0], False)
            entries = fused_kernels.compute_similar_list(table, rules, plan, query_rows, excluded_rows, length)
            _store_list(buffer, i, entries)


@kernel
def _fill_ranker_lists(
    ranker_tables: Any,
    rules: RuleTable,
    plan: StaticPlan,
    requested_rows: np.ndarray,
    keys: np.ndarray,
    buffer: _ListBuffer,
    keys_are_customers: bool,
    is_bought_together: bool,
    exclude_purchased: bool,
) -> None:
    """Store a list for each of the int32 `keys`, which are item rows or customer indices, skipping -1."""
    length = buffer.entries.shape[1]
    for i in range(len(keys)):
        if keys[i] >= 0:
            query_rows = keys[:0] if keys_are_customers else keys[i : i + 1]
            history = lookup_history(ranker_tables, keys[i] if keys_are_customers else -1)
            excluded_rows = compute_excluded_rows(requested_rows, query_rows, False, history.rows, exclude_purchased)
            entries = fused_kernels.compute_ranker_list(
                ranker_tables, rules, plan, query_rows, history, excluded_rows, is_bought_together, length
            )
            _store_list(buffer, i, entries)


class BatchExecutor:
    """Computes a list for each of many values of `key_column`, with the same other `parameters`."""

    def __init__(
        self, executor: ListExecutor, kind: ListKind, key_column: KeyColumn, parameters: dict[str, Any]
    ) -> None:
        """Raise `InputError` if `parameters` are invalid, or if `kind` does not depend on `key_column`."""
        self._executor, self._key_column = executor, key_column
        if key_column == "item_id" and not kind.has_query:
            raise InputError(f"items: `{kind.name}` is the same list for every item.", "items")
        if key_column == "user_id" and kind.has_parameter("item_id") and "item_id" not in parameters:
            raise InputError(f"users: `{kind.name}` is a list for an item. For customers, use `recommend`.", "users")
        self._has_only_batched_options = parameters.keys() <= kind.batched_options
        placeholder = {key_column: "any"} if kind.has_parameter(key_column) else {}  # replaced for each list
        self._request = kind.build_request(**parameters | placeholder)
        self._fields = self._executor.resolve_fields(self._request.options, include_private=True) or []

    def iter_tables(self, ids: Sequence[Any]) -> Iterator[pa.Table]:
        """Yield tables of up to LISTS_PER_TABLE lists, with a row for each entry. For no `ids`, yield an empty one."""
        for start in range(0, max(len(ids), 1), LISTS_PER_TABLE):
            yield self._build_table(_validate_ids(ids[start : start + LISTS_PER_TABLE], self._key_column))

    def _build_table(self, ids: list[str]) -> pa.Table:
        options = self._request.options
        buffer = _ListBuffer(
            np.empty((len(ids), options.offset + options.k), ENTRY_DTYPE), np.full(len(ids), NOT_COMPUTED)
        )
        self._fill_with_kernel(ids, buffer)
        explanations = self._fill_remaining(ids, buffer)
        positions = np.arange(buffer.entries.shape[1])
        output_mask = (positions >= options.offset) & (positions < buffer.lengths[:, None])
        if not options.fill:
            output_mask &= buffer.entries["source"] != SOURCE_POPULAR
        entries, products = buffer.entries[output_mask], self._executor.model.product_table.products
        columns = {
            self._key_column: pa.array(ids, pa.string()).take(np.nonzero(output_mask)[0]),
            "rank": (options.offset + np.cumsum(output_mask, axis=1, dtype=np.int32))[output_mask],
            "neighbour_id": products["item_id"].take(entries["row"]),
            "score": entries["score"].astype(np.float64).round(6),
            "source": pa.array(SOURCE_NAMES).take(entries["source"]),
            **{name: products[name].take(entries["row"]) for name in self._fields},
        }
        if options.explain:
            columns["explain"] = pa.array(explanations, pa.string())
        return pa.table(columns)

    def _fill_with_kernel(self, ids: list[str], buffer: _ListBuffer) -> None:
        """Store the lists that a batch kernel can compute, which may be none."""
        model, planner, options = self._executor.model, self._executor.planner, self._request.options
        kind = self._request.kind
        if kind not in self._executor.fused_executor.supported_kinds or not self._has_only_batched_options:
            return
        if options.purchased == "only" or (options.purchased and model.product_table.parent_rows is not None):
            return  # the kernel has no `repurchase` source, and does not map purchased variants to their parents
        if (plan := planner.get_static_plan(kind, options, include_private=True)) is None:
            return
        id_index, keys_are_customers = model.product_table.id_index, self._key_column == "user_id"
        find_key = model.customers.find_customer if keys_are_customers else id_index.get_row
        rules, requested_rows = planner.rule_engine.rule_table, id_index.get_known_rows(options.exclude)

        def fill_block(start: int, end: int) -> None:
            keys = np.fromiter(map(find_key, ids[start:end]), np.int32)
            block = _ListBuffer(buffer.entries[start:end], buffer.lengths[start:end])
            if kind.primary_source == "neighbours":
                _fill_similar_lists(model.similar_search.neighbour_table, rules, plan, requested_rows, keys, block)
            else:
                _fill_ranker_lists(
                    model.ranker.packed_tables,
                    rules,
                    plan,
                    requested_rows,
                    keys,
                    block,
                    keys_are_customers,
                    kind.primary_source == "bought_together",
                    options.purchased == "exclude",
                )

        map_blocks(fill_block, len(ids), LISTS_PER_CALL, count_usable_cores())

    def _fill_remaining(self, ids: list[str], buffer: _ListBuffer) -> list[str]:
        """Store the missing lists with the general steps, and return the JSON explanations of their entries."""
        explanations, offset = [], self._request.options.offset
        for i in np.flatnonzero(buffer.lengths == NOT_COMPUTED).tolist():
            ranked = self._executor.compute_list(self._build_request(ids[i]), include_private=True)
            buffer.lengths[i] = offset + len(ranked.entries)
            buffer.entries[i, offset : buffer.lengths[i]] = ranked.entries
            explanations += [explanation.decode() for explanation in ranked.explanations or ()]
        return explanations

    def _build_request(self, key: str) -> ListRequest:
        if self._key_column == "item_id":
            return self._request._replace(item_ids=[key])
        return self._request._replace(options=self._request.options.model_copy(update={"user_id": key}))


def _validate_ids(values: Sequence[Any], key_column: KeyColumn) -> list[str]:
    ids = [value if type(value) is str else coerce_id(value) for value in values]
    for value in ids:
        if not isinstance(value, str) or not value:
            raise InputError(
                f"{key_column}: {value!r} is not a valid id. Pass strings or integers, and drop empty values.",
                key_column,
            )
    return ids
