"""The compiled steps against plain NumPy, and NumPy against finite differences."""

import heapq
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, log_softmax
from scipy.stats import chisquare

from item2vec.index.kernels.jit import kernel
from item2vec.index.kernels.simd import compute_log, compute_sigmoid, copy_aligned, get_address, load_lanes, store_lanes
from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.core.settings import ModelSettings
from item2vec.trainer.embeddings.fitting import SgdTrainer, initialize_weights
from item2vec.trainer.embeddings.huffman import build_huffman_paths
from item2vec.trainer.embeddings.matrix import merge_row
from item2vec.trainer.embeddings.sgd import ThreadState, train_batch
from item2vec.trainer.embeddings.targets import NOISE_TAIL_SIZE, HuffmanPaths, build_noise_table
from item2vec.trainer.embeddings.windows import BATCH_SIZE, CorpusArrays, ExampleQueue, compute_keep_probabilities

MODEL_LOSS_PAIRS = list(product(("skipgram", "cbow", "nnlm"), ("negative", "hierarchical", "softmax")))
COUNTS = np.array([300.0, 140, 60, 30, 16, 8, 4, 2, 1, 1, 1, 1])
SENTENCE, TARGET_INDEX = np.array([3, 0, 7, 9, 5, 1], np.int32), 3  # item 9 is the target


@kernel
def run_train_batch(state: ThreadState, start: int, end: int, rate: float):
    train_batch(state, start, end, rate)


@kernel
def fill_queue(queue, corpus, rng_state):
    return queue.fill_queue(corpus, 0, len(corpus.offsets) - 1, 10**9, rng_state)[1]


@kernel
def apply_sigmoid_and_log(values, output):
    store_lanes(get_address(output), 0, compute_sigmoid(load_lanes(get_address(values), 0)))
    store_lanes(get_address(output), 64, compute_log(load_lanes(get_address(values), 64)))


@kernel
def merge_rows(rows):
    merge_row(get_address(rows), get_address(rows) + 64, get_address(rows) + 128, 64, 1.0)


def compute_reference(model, loss, weights, targets):
    """Compute one example's loss and gradients, from the formulas in docs/models.md."""
    centre, context = weights["centre"], weights["context"]
    gradients = {name: np.zeros_like(matrix) for name, matrix in weights.items()}
    target, window, preceding = SENTENCE[TARGET_INDEX], np.delete(SENTENCE, TARGET_INDEX), SENTENCE[:TARGET_INDEX][::-1]
    if model == "nnlm":
        inputs = np.concatenate([[1], centre[preceding].ravel()])
        hidden = np.tanh(inputs @ weights["layer"][: len(inputs)])[None]
    elif (model, loss) == ("skipgram", "negative"):  # the item predicts its window
        window, hidden = [target], centre[[target]]
    else:
        hidden = centre[window] if model == "skipgram" else centre[window].mean(axis=0, keepdims=True)

    if loss == "softmax":
        rows, log_probabilities = np.arange(len(context)), log_softmax(hidden @ context.T, axis=1)
        loss_value, errors = -log_probabilities[:, target].sum(), np.exp(log_probabilities) - (rows == target)
    else:
        rows, labels = targets
        scores = hidden @ context[rows].T
        loss_value, errors = -np.log(expit(scores * (2 * labels - 1))).sum(), expit(scores) - labels
    np.add.at(gradients["context"], rows, errors.T @ hidden)
    hidden_gradient = errors @ context[rows]

    if model == "nnlm":
        preactivation_gradient = hidden_gradient[0] * (1 - hidden[0] ** 2)
        gradients["layer"][: len(inputs)] = np.outer(inputs, preactivation_gradient)
        gradients["centre"][preceding] = (weights["layer"][1 : len(inputs)] @ preactivation_gradient).reshape(
            len(preceding), -1
        )
    else:
        gradients["centre"][window] = hidden_gradient if model == "skipgram" else hidden_gradient / len(window)
    return loss_value, gradients


def make_example(model, loss, dim=64, negatives=7, noise=4):
    """Make a thread state with random weights and one queued example. Every negative is the item `noise`."""
    settings, rng = ModelSettings(model=model, loss=loss, dim=dim, negatives=negatives), np.random.default_rng(0)
    weights = {
        name: copy_aligned(rng.normal(0, 0.2, (len(matrix), dim)))
        for name, matrix in initialize_weights(len(COUNTS), settings).items()
    }
    sentences = Sentences(
        SENTENCE, np.array([0, len(SENTENCE)]), np.empty(0, np.float32), np.array([-1]), np.zeros(1), 12, True
    )
    state = SgdTrainer(weights, sentences, COUNTS, settings, 1).thread_states[0]
    state.queue.items[: len(SENTENCE)], state.queue.window_ends[TARGET_INDEX] = SENTENCE, len(SENTENCE)
    targets = None
    if loss == "negative":
        state.loss.sampler.noise_table[:] = noise
        positives = list(np.delete(SENTENCE, TARGET_INDEX)) if model == "skipgram" else [SENTENCE[TARGET_INDEX]]
        rows = positives + [noise] * negatives * len(positives) * int(noise not in positives)
        targets = np.array(rows), np.arange(len(rows)) < len(positives)
    elif loss == "hierarchical":
        targets = np.divmod(get_path_codes(HuffmanPaths(*build_huffman_paths(COUNTS)), SENTENCE[TARGET_INDEX]), 2)
    return state, weights, targets


def get_path_codes(tree, item):
    return tree.path_codes[tree.offsets[item] : tree.offsets[item + 1]].astype(int)


@pytest.mark.parametrize(("model", "loss"), MODEL_LOSS_PAIRS)
def test_reference_gradients_match_finite_differences(model, loss):
    _, weights, targets = make_example(model, loss, dim=3)
    weights = {name: matrix[:, :3].astype(float) for name, matrix in weights.items()}
    for name, gradient in compute_reference(model, loss, weights, targets)[1].items():
        for index in np.ndindex(gradient.shape):
            epsilon = np.zeros_like(gradient)
            epsilon[index] = 1e-6
            loss_above, loss_below = (
                compute_reference(model, loss, weights | {name: weights[name] + delta}, targets)[0]
                for delta in (epsilon, -epsilon)
            )
            assert gradient[index] == pytest.approx((loss_above - loss_below) / 2e-6, abs=1e-6)


@pytest.mark.parametrize(
    ("model", "loss", "overrides"),
    [
        *((*pair, {}) for pair in MODEL_LOSS_PAIRS),
        ("cbow", "negative", {"noise": SENTENCE[TARGET_INDEX]}),  # a negative that is the target is skipped
        ("skipgram", "negative", {"negatives": 1}),
        ("skipgram", "hierarchical", {"dim": 100}),
        ("skipgram", "negative", {"dim": 37, "negatives": 10}),  # padding, an odd number of cache lines, several tiles
    ],
)
def test_one_step_follows_the_reference_gradient(model, loss, overrides):
    state, weights, targets = make_example(model, loss, **overrides)
    dim, rate = overrides.get("dim", 64), 2e-4  # small, since the noise row is updated many times within the step
    initial_weights = {name: matrix[:, :dim].astype(float) for name, matrix in weights.items()}
    loss_value, gradients = compute_reference(model, loss, initial_weights, targets)
    (state.loss.train_batch if loss == "softmax" else run_train_batch)(state, TARGET_INDEX, TARGET_INDEX + 1, rate)

    assert state.loss.loss_totals[0] == pytest.approx(loss_value, rel=1e-4)
    rate_factors = {
        "centre": len(SENTENCE) - 1 if model == "cbow" else 1,
        "context": 1,
        "layer": getattr(state.model, "layer_rate_ratio", 0),
    }
    if (model, loss) == ("skipgram", "negative"):
        rate_factors = {"centre": 1 / 1.75, "context": 1.75}
    for name, matrix in weights.items():
        expected = -rate * rate_factors[name] * gradients[name]
        assert np.abs(expected).max() > 1e-6
        np.testing.assert_allclose(
            matrix[:, :dim] - initial_weights[name], expected, atol=6e-8 + 0.01 * np.abs(expected).max()
        )
        assert not matrix[:, dim:].any()


@pytest.mark.parametrize(("window", "negatives"), [(1, 1), (5, 7), (0, 7), (0, 100)])
def test_shared_negatives_weigh_as_much_as_separate_ones_for_each_positive(window, negatives):
    rng, settings = np.random.default_rng(0), ModelSettings(window=window, negatives=negatives, subsample=0)
    offsets = np.cumsum([0, 2, 3, 9, 42, 200])
    items, event_weights = rng.integers(12, size=BATCH_SIZE, dtype=np.int32), rng.uniform(0.5, 1.5, BATCH_SIZE)
    sentences = Sentences(items, offsets, event_weights.astype(np.float32), np.full(5, -1), np.zeros(5), 12, True)
    trainer = SgdTrainer(initialize_weights(12, settings), sentences, COUNTS, settings, 1)
    state = trainer.thread_states[0]
    run_train_batch(state, 0, fill_queue(state.queue, trainer.corpus, state.rng_state), 1e-3)

    queue, targets = state.queue, state.loss.targets
    for i, (start, end) in zip(queue.batch_order, pairwise(targets.offsets), strict=True):
        window_indices = np.setdiff1d(np.arange(queue.window_starts[i], queue.window_ends[i]), i)
        weights, is_positive = targets.weights[start:end], targets.labels[start:end] == 1
        np.testing.assert_allclose(weights[is_positive], event_weights[window_indices] / event_weights.mean(), 1e-5)
        assert weights[~is_positive].sum() == pytest.approx(negatives * weights[is_positive].sum(), rel=1e-4)
        assert np.count_nonzero(~is_positive) >= negatives * max(1, min(len(window_indices), 20) / 5)


def test_sigmoid_and_logarithm_are_accurate():
    output = np.empty(32, np.float32)
    for scores, positives in zip(
        np.linspace(-40, 40, 1600).reshape(-1, 16), np.geomspace(1, 1e5, 1600).reshape(-1, 16), strict=True
    ):
        apply_sigmoid_and_log(np.concatenate([scores, positives]).astype(np.float32), output)
        np.testing.assert_allclose(output[:16], expit(scores), atol=1e-5)
        np.testing.assert_allclose(output[16:], np.log(positives), atol=0.006)


@pytest.mark.parametrize(
    ("local", "expected"), [([0, 2], [1, 2]), ([1, 0], [1, 0]), ([3, 0], [3, 0]), ([-1, 0], [0, 0])]
)
def test_merge_adds_orthogonal_updates_and_discounts_overlapping_ones(local, expected):
    rows = copy_aligned(np.array([[1, 0], local, [0, 0]]))
    merge_rows(rows)
    np.testing.assert_allclose(rows[:, :2], [expected] * 3, atol=1e-6)


@pytest.mark.parametrize("exponent", [0, 0.5, 0.75])
def test_noise_distribution_is_proportional_to_counts_to_the_exponent(exponent):
    sentences = Sentences(SENTENCE, np.array([0, 6]), np.empty(0, np.float32), np.array([-1]), np.zeros(1), 12, True)
    settings = ModelSettings(noise_exponent=exponent)
    noise_table = (
        SgdTrainer(initialize_weights(12, settings), sentences, COUNTS, settings, 1)
        .thread_states[0]
        .loss.sampler.noise_table
    )
    probabilities = COUNTS**exponent / (COUNTS**exponent).sum()
    np.testing.assert_allclose(
        np.bincount(noise_table[:-NOISE_TAIL_SIZE]) / len(noise_table[:-NOISE_TAIL_SIZE]), probabilities, atol=2e-5
    )
    assert (
        chisquare(np.bincount(noise_table[5000:15_000]), 10_000 * probabilities).pvalue > 0.001
    )  # any slice is an unbiased sample


def test_noise_table_contains_rare_items():
    assert set(build_noise_table(np.arange(1.0, 50_001) ** -0.75, np.random.default_rng(0))) == set(range(50_000))


def generate_examples(items, offsets, keep_probabilities=(), is_ordered=True, rng_state=None):
    """Fill a queue, and yield its items, window starts and window ends."""
    corpus = CorpusArrays(
        items.astype(np.int32),
        np.array(offsets),
        np.empty(0, np.float32),
        np.array(keep_probabilities, np.uint32),
        is_ordered,
        5,
        True,
    )
    queue = ExampleQueue.allocate(len(items))
    size = fill_queue(queue, corpus, np.zeros(1, np.uint64) if rng_state is None else rng_state)
    return (array[:size].astype(int) for array in (queue.items, queue.window_starts, queue.window_ends))


def test_subsampling_keeps_with_probability_sqrt_t_over_f_in_each_epoch():
    counts, rng_state = np.array([90_000, 9000, 1000]), np.zeros(1, np.uint64)
    epochs = [
        np.bincount(
            next(
                generate_examples(
                    np.repeat(range(3), counts), [0, 100_000], compute_keep_probabilities(counts, 0.02), True, rng_state
                )
            )
        )
        for _ in range(2)
    ]
    np.testing.assert_allclose(epochs[0] / counts, np.minimum(np.sqrt(0.02 / (counts / 1e5)), 1), rtol=0.03)
    assert epochs[0][0] != epochs[1][0]


def test_window_radius_is_uniform_and_windows_stay_in_their_sentence():
    _, starts, ends = generate_examples(np.arange(20_000), [0, 10_000, 20_000])
    assert ends[:10_000].max() == starts[10_000:].min() == 10_000
    assert chisquare(np.bincount((np.arange(20_000) - starts)[10:9990])[1:]).pvalue > 0.001


def test_large_basket_is_reshuffled_and_not_truncated():
    rng_state = np.zeros(1, np.uint64)
    first, second = (
        next(generate_examples(np.arange(20_000), [0, 20_000], is_ordered=False, rng_state=rng_state)) for _ in range(2)
    )
    assert sorted(first) == sorted(second) == list(range(20_000))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05


@given(st.lists(st.integers(1, 10**6), min_size=2, max_size=60))
def test_huffman_tree_is_an_optimal_prefix_code_whose_probabilities_sum_to_one(counts):
    tree = HuffmanPaths(*build_huffman_paths(np.array(counts, float)))
    heap, optimum = sorted(counts), 0
    while len(heap) > 1:
        optimum += (merged := heapq.heappop(heap) + heapq.heappop(heap))
        heapq.heappush(heap, merged)
    assert np.diff(tree.offsets) @ counts == optimum

    paths, scores = (
        [get_path_codes(tree, item) for item in range(len(counts))],
        np.random.default_rng(0).normal(size=len(counts)),
    )
    codes = sorted("".join(map(str, path % 2)) for path in paths)
    assert not any(map(str.startswith, codes[1:], codes))
    assert sum(expit(scores[path // 2] * (2 * (path % 2) - 1)).prod() for path in paths) == pytest.approx(1)
