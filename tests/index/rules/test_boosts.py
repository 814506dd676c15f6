import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from item2vec.index.kernels.entries import SOURCE_VECTORS, make_entries
from item2vec.index.kernels.jit import kernel
from item2vec.index.rules.boosts import apply_boosts, compute_boost_upper_bound
from item2vec.index.rules.table import RuleTable, make_rule_bitset

SCORES = st.floats(-1, 1, width=32)
FACTORS = st.sampled_from([0.5, 1.1, 2, 3]) | st.floats(0.01, 1000)


@kernel
def compute_upper_bound(table, boost_bits, score):
    return compute_boost_upper_bound(table, boost_bits, score)


@given(st.lists(st.tuples(FACTORS, st.booleans()), min_size=1, max_size=4), SCORES, SCORES)
def test_a_boosted_score_never_exceeds_the_upper_bound_of_a_higher_score(rules, score, other_score):
    factors, is_targeted = zip(*rules, strict=True)
    all_rules, target_bits = make_rule_bitset([True] * len(rules)), make_rule_bitset(is_targeted)[None]
    table = RuleTable(target_bits, target_bits, all_rules, np.float32(factors))
    entries = make_entries([0], min(score, other_score), SOURCE_VECTORS)
    apply_boosts(table, all_rules, entries)
    assert entries["score"][0] <= compute_upper_bound(table, all_rules, max(score, other_score))
