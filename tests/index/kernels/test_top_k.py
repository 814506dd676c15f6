import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from item2vec.index.kernels.top_k import select_top_k, sort_indices_descending

SCORES = st.lists(st.sampled_from([-np.inf, 0, 1]) | st.floats(2**-100, 2**100, width=32), max_size=80)


@njit
def sort_and_select(scores, k):
    return sort_indices_descending(scores), select_top_k(scores, k)


@given(scores=SCORES.map(np.float32), k=st.integers(1, 40))
def test_sorting_and_top_k_selection_match_a_stable_argsort(scores, k):
    expected = [index for index in np.argsort(-scores, kind="stable")[:k] if scores[index] >= 0]
    sorted_indices, selected_indices = sort_and_select(scores, k)
    assert sorted_indices.tolist() == np.argsort(-scores, kind="stable").tolist()
    assert selected_indices.tolist() == sorted(expected)
