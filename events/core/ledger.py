"""Net purchases: what remains of purchases after refunds.

Results, experiments, real-time purchase histories, trending and training all use these rules. docs/results.md states
them.
"""

from collections import defaultdict
from collections.abc import Iterable

from item2vec.events.core.rows import EventKind, EventRow

MAX_ORDER_LINES = 1000  # per order; only the newest lines are attributed
_VALUE_TOLERANCE = 1e-6


def compute_net_purchases(sales: Iterable[EventRow]) -> list[EventRow]:
    """Return the purchases in `sales` that are not wholly refunded, each with its remaining value."""
    purchases: defaultdict[int | None, list[EventRow]] = defaultdict(list)
    refunds: defaultdict[int | None, list[EventRow]] = defaultdict(list)
    for row in sales:
        (purchases if row.kind == EventKind.PURCHASE else refunds)[row.order].append(row)
    for order in purchases.keys() & refunds.keys():
        purchases[order] = _apply_refunds(purchases[order], refunds[order])
    return [line for lines in purchases.values() for line in lines]


def find_refunded_order(refund: EventRow, purchases: Iterable[EventRow]) -> int | None:
    """Infer the order of a refund with no order id, from the last matching line in `purchases` that precedes it."""
    earlier_lines = [line for line in purchases if line.time <= refund.time]
    matches = [earlier_lines[index] for index in _find_matching_lines(refund, earlier_lines)]
    return max(matches, key=lambda line: (line.time, line.seq)).order if matches else None


def _find_matching_lines(refund: EventRow, lines: list[EventRow]) -> list[int]:
    """Return the indices of the lines of the refunded item, its variants or its parent; or else of sibling variants."""
    related_indices = [
        index
        for index, line in enumerate(lines)
        if refund.item in (line.item, line.product) or refund.product == line.item
    ]
    return related_indices or [index for index, line in enumerate(lines) if line.product == refund.product]


def _apply_refunds(lines: list[EventRow], refunds: list[EventRow]) -> list[EventRow]:
    remaining = dict(enumerate(lines))
    for refund in sorted(refunds, key=_get_refund_priority):
        indices = [index for index in _find_matching_lines(refund, lines) if index in remaining]
        indices.sort(key=lambda index: _get_line_priority(remaining[index], refund))
        _deduct_refund(refund, remaining, indices)
    return list(remaining.values())


def _get_refund_priority(refund: EventRow) -> tuple[bool, bool, int, str, float]:
    """Sort specific refunds first, so that one of a parent or with no value does not use up their lines."""
    return refund.item == refund.product, refund.value is None, refund.time, refund.item, refund.value or 0


def _get_line_priority(line: EventRow, refund: EventRow) -> tuple[bool, bool, float, int, str]:
    """Sort the refund's own item first, then the cheapest line that covers its value, then by descending value."""
    value = line.value or 0
    covers_refund = refund.value is not None and value > refund.value - _VALUE_TOLERANCE
    return line.item != refund.item, not covers_refund, value if covers_refund else -value, line.time, line.item


def _deduct_refund(refund: EventRow, remaining: dict[int, EventRow], indices: list[int]) -> None:
    """Deduct `refund` from the lines of `remaining` at `indices`, in that order, and delete those that it covers."""
    paid_indices = [index for index in indices if remaining[index].value]
    free_indices = [index for index in indices if not remaining[index].value]
    if refund.value is None and paid_indices:
        del remaining[paid_indices[0]]
    elif refund.value and paid_indices:
        _deduct_amount(refund.value, remaining, paid_indices)
    elif free_indices:
        del remaining[free_indices[0]]


def _deduct_amount(amount: float, remaining: dict[int, EventRow], indices: list[int]) -> None:
    for index in indices:
        value = remaining[index].value or 0
        if amount < value - _VALUE_TOLERANCE:
            remaining[index] = remaining[index]._replace(value=value - amount)
            return
        del remaining[index]
        amount -= value
        if amount < _VALUE_TOLERANCE:
            return
