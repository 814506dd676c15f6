"""The interface of an entry source, and fetching from several sources in turn."""

from collections.abc import Sequence

import numpy as np
import orjson

from item2vec.index.catalogue.eligibility import add_excluded_rows, find_eligible_rows
from item2vec.index.kernels.entries import NO_ENTRIES, SOURCE_NAMES
from item2vec.index.pipeline.model import ServingModel
from item2vec.index.pipeline.query import ResolvedQuery

ExplanationJson = bytes  # a JSON object: `signal`, the responsible query item as `item_id` or null, and any evidence
_DEFAULT_EXPLANATIONS = [orjson.dumps({"signal": source, "item_id": None}) for source in SOURCE_NAMES]


class BaseSource:
    """A source is created once for each snapshot, outside the request path."""

    explained_sources: tuple[int, ...] = ()  # the source codes of the entries that `explain_entries` handles
    is_exhaustive = False  # whether it has an entry for every eligible item, so that later sources can be skipped
    note: str | None = None  # why the source is unavailable, if it is

    def __init__(self, model: ServingModel) -> None:
        self.model = model

    def fetch_entries(
        self, query: ResolvedQuery, eligible_mask: np.ndarray, excluded_rows: np.ndarray, k: int
    ) -> np.ndarray:
        """Return up to `k` eligible entries, best first, in an order that does not depend on `k`."""
        raise NotImplementedError

    def explain_entries(
        self, query: ResolvedQuery, entries: np.ndarray, include_private: bool
    ) -> list[ExplanationJson]:
        """Return an explanation for each entry. `include_private` adds order counts and private attributes."""
        raise NotImplementedError


def fetch_from_sources(
    sources: Sequence[BaseSource], query: ResolvedQuery, eligible_mask: np.ndarray, excluded_rows: np.ndarray, k: int
) -> np.ndarray:
    """Return up to `k` entries, from each source in turn.

    Scores of different sources are not comparable, so entries after those of the first non-empty source score 0.
    """
    entries = NO_ENTRIES
    for source in sources:
        new_entries = source.fetch_entries(query, eligible_mask, excluded_rows, k - len(entries))
        if not len(new_entries):
            continue
        if len(entries):
            new_entries["score"] = 0
        entries = np.concatenate([entries, new_entries]) if len(entries) else new_entries
        if len(entries) == k or source.is_exhaustive:
            break
        excluded_rows = add_excluded_rows(excluded_rows, new_entries["row"])
        if not len(find_eligible_rows(eligible_mask, excluded_rows, 1)):
            break
    return entries


def collect_explanations(
    sources: Sequence[BaseSource], query: ResolvedQuery, entries: np.ndarray, include_private: bool
) -> list[ExplanationJson]:
    """Return an explanation for each entry. That of a pin or a best seller names only its source."""
    codes = entries["source"].tolist()
    explanations = [_DEFAULT_EXPLANATIONS[code] for code in codes]
    for source in sources:
        if indices := [index for index, code in enumerate(codes) if code in source.explained_sources]:
            source_explanations = source.explain_entries(query, entries[indices], include_private)
            for index, explanation in zip(indices, source_explanations, strict=True):
                explanations[index] = explanation
    return explanations
