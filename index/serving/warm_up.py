"""Compile the serving kernels before there is a model, so that no request or reload waits for them."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from subprocess import DEVNULL
from typing import Any

import numpy as np
import pyarrow as pa

from item2vec.index.catalogue.eligibility import apply_code_ranges, filter_eligible_entries
from item2vec.index.kernels.entries import NO_ENTRIES, NO_ROWS
from item2vec.index.kernels.threads import count_usable_cores
from item2vec.index.pipeline.execution import fused_executor
from item2vec.index.pipeline.reranking import insert_eligible_pins
from item2vec.index.ranking.accumulator import deduplicate_rows
from item2vec.index.ranking.explanation import compute_attributions
from item2vec.index.ranking.features import compute_candidate_features
from item2vec.index.ranking.ranker import compile_kernels
from item2vec.index.ranking.scoring import rank_rows, rank_shortlist
from item2vec.index.ranking.signals.repurchase import compute_repurchase_scores
from item2vec.index.rules.pins import NO_PINS
from item2vec.index.serving.inspection.lookup import ProductLookup
from item2vec.index.serving.queries import QueryService
from item2vec.index.store.contents import Version
from item2vec.index.store.manifest import DataSummary, TrainingParameters, VersionManifest
from item2vec.index.store.parts import VersionParts


def _make_minimal_version() -> Version:
    """Return a one-item version whose arrays have the same Numba types as a trained version's."""
    vectors = np.zeros((1, 16), np.float32)
    parts = VersionParts(
        items=pa.table({"item_id": ["a"]}),
        popularity=np.ones(1, np.float32),
        single_buyer_mask=np.zeros(1, np.bool_),
        centre_vectors=vectors,
        unit_vectors=vectors,
        faiss_index=None,
        neighbour_rows=np.zeros((1, 0), np.int32),
        neighbour_scores=np.zeros((1, 0), np.float32),
    )
    settings = TrainingParameters(model="skipgram", loss="negative", dim=16)
    manifest = VersionManifest.from_settings(
        settings, DataSummary(inputs=[], items=1, events=0, orders=0, newest_event=None), {}
    )
    return Version(manifest, parts)


@contextmanager
def _compile_in_background(kernel: Any) -> Iterator[None]:
    """If `kernel` is not cached, fill the cache from a subprocess while the block runs. Numba uses only one core."""
    if count_usable_cores() == 1 or not kernel.cache.needs_compilation():
        yield
        return
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()  # any kernel that it has not cached is compiled on first use


def compile_ranker_in_background() -> AbstractContextManager[None]:
    """Compile the ranker's kernels in a subprocess, while training compiles and runs its own."""
    return _compile_in_background(rank_shortlist)


def _compile_serving_kernels() -> None:
    snapshot = QueryService.from_version(_make_minimal_version()).get_snapshot()
    ProductLookup(snapshot).search_items("a", 1)
    mask = snapshot.eligible_mask.copy()
    apply_code_ranges(mask, NO_ROWS, np.zeros((1, 2), np.int64), True)
    insert_eligible_pins(filter_eligible_entries(NO_ENTRIES, mask, NO_ROWS, 0), NO_PINS, mask, NO_ROWS, 0)
    deduplicate_rows(NO_ROWS)
    snapshot.executor.fused_executor.get_entry_point(fused_executor.render_similar_list)
    compile_kernels(
        compute_repurchase_scores, compute_attributions, compute_candidate_features, rank_rows, rank_shortlist
    )
    snapshot.executor.fused_executor.get_entry_point(fused_executor.render_ranked_list)


def warm_up_kernels() -> None:
    with _compile_in_background(fused_executor.render_ranked_list):
        _compile_serving_kernels()


if __name__ == "__main__":
    # The subprocess starts with the slowest kernels, which the parent reaches last in `_compile_serving_kernels`.
    compile_kernels(compute_candidate_features, rank_shortlist)
    QueryService.from_version(_make_minimal_version()).get_snapshot().executor.fused_executor.get_entry_point(
        fused_executor.render_ranked_list
    )
    _compile_serving_kernels()
