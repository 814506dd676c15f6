"""The result of a list request, before serialization."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from item2vec.index.pipeline.requests.options import Ranking


@dataclass(slots=True)
class RankedList:
    entries: np.ndarray  # `ENTRY_DTYPE` records, best first
    unranked_candidates: Sequence[tuple[int, str]] = ()  # (index in the page, id) of each unknown candidate, by index
    unknown_ids: Sequence[str] = ()  # all of the request's ids that have no row
    is_unknown_user: bool = False
    is_fallback: bool = False  # no query item or customer was known, so the entries are best sellers
    note: str | None = None  # why the kind's primary source is unavailable
    explanations: list[bytes] | None = None  # JSON for each entry, if `explain` was set


def paginate_in_caller_order(
    options: Ranking, entries: np.ndarray, unknown_ids: list[str], find_row: Callable[[str], int]
) -> RankedList:
    """Return the page of `options.candidates` that are in `entries` or `unknown_ids`, each at its first occurrence."""
    entry_indices = {row: index for index, row in enumerate(entries["row"].tolist())}
    remaining_unknown_ids = set(unknown_ids)
    sequence: list[int | str] = []  # an index into `entries`, or an unknown id
    for item_id in options.candidates:
        row = find_row(item_id)
        if row in entry_indices:
            sequence.append(entry_indices.pop(row))
        elif item_id in remaining_unknown_ids:
            remaining_unknown_ids.remove(item_id)
            sequence.append(item_id)
    page = sequence[options.offset : options.offset + options.k]
    page_entries = entries[[element for element in page if isinstance(element, int)]]
    unranked = [(index, element) for index, element in enumerate(page) if isinstance(element, str)]
    return RankedList(page_entries, unranked)
