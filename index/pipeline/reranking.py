"""Reranking of the sources' entries: boosts, diversity, buried items and pins.

No step depends on the requested length, so a list is a prefix of every longer one and pages are consistent.
"""

from collections.abc import Callable, Sequence

import numpy as np

from item2vec.index.catalogue.eligibility import add_excluded_rows, is_eligible
from item2vec.index.kernels.jit import kernel
from item2vec.index.pipeline.eligibility_plan import DynamicPin, EligibilityPlan
from item2vec.index.rules.pins import PIN_DTYPE, insert_pins, make_pins

RERANK_WINDOW = 50  # the number of top entries that boosts and diversity reorder

# Takes (eligible_mask, excluded_rows, k), and returns min(k, eligible count) entries.
FetchFunction = Callable[[np.ndarray, np.ndarray, int], np.ndarray]
RerankStep = Callable[[np.ndarray], None]  # reorders entries in place


@kernel
def insert_eligible_pins(
    entries: np.ndarray, pins: np.ndarray, allowed_mask: np.ndarray, excluded_rows: np.ndarray, length: int
) -> np.ndarray:
    """Insert the eligible `pins` (`PIN_DTYPE`) into `entries` (`ENTRY_DTYPE`), and return the first `length`."""
    eligible_pins, count = np.empty(len(pins), PIN_DTYPE), 0
    for pin in pins:
        if is_eligible(allowed_mask, excluded_rows, pin["row"]):
            eligible_pins[count] = pin
            count += 1
    return insert_pins(entries, eligible_pins[:count], length)


def fetch_and_rerank(
    fetch: FetchFunction,
    plan: EligibilityPlan,
    excluded_rows: np.ndarray,
    rerank_steps: Sequence[RerankStep],
    window: int,
    length: int,
) -> np.ndarray:
    """Return the first `length` entries of the list. `rerank_steps` reorder the first `window` fetched entries."""
    pins, skipped_rows = _resolve_pins(fetch, plan, excluded_rows, length)
    entries = fetch(plan.candidate_mask, skipped_rows, max(length, window) if rerank_steps else length)
    for rerank in rerank_steps:
        rerank(entries[:window])
    if len(entries) < length and plan.buried_mask is not None:
        entries = np.concatenate([entries, fetch(plan.buried_mask, skipped_rows, length - len(entries))])
    return (
        insert_eligible_pins(entries, pins, plan.allowed_mask, excluded_rows, length) if len(pins) else entries[:length]
    )


def _resolve_pins(
    fetch: FetchFunction, plan: EligibilityPlan, excluded_rows: np.ndarray, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the query's `PIN_DTYPE` records, and `excluded_rows` plus the rows that dynamic pins selected."""
    if (static_pins := plan.get_static_pins()) is not None:
        return static_pins, excluded_rows
    pins = []
    for pin in plan.pins:
        if isinstance(pin, DynamicPin):
            selected_rows = fetch(pin.match_mask, excluded_rows, pin.limit or length)["row"]
            if pin.limit:  # without a limit, `candidate_mask` already omits all of its matches
                excluded_rows = add_excluded_rows(excluded_rows, selected_rows)
            pin = make_pins(selected_rows, pin.position)
        pins.append(pin)
    return np.concatenate(pins), excluded_rows
