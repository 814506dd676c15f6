"""Fits the ranker's network to held-out orders, with a softmax loss over each case's candidates."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from item2vec.index.catalogue.eligibility import create_mask
from item2vec.index.kernels.bfloat16 import decode_bfloat16_array, from_bfloat16, to_bfloat16
from item2vec.index.kernels.jit import kernel, subroutine
from item2vec.index.kernels.simd import (
    LANE_TILE,
    LINE_BYTES,
    accumulate_lanes,
    compute_dot,
    compute_lane_dots,
    copy_aligned,
    get_address,
    make_strided_tile,
)
from item2vec.index.kernels.threads import map_blocks
from item2vec.index.ranking.candidates import SHORTLIST_SIZE
from item2vec.index.ranking.features import FEATURE_COUNT, FEATURES
from item2vec.index.ranking.network import (
    BIAS_ROW,
    HIDDEN_UNITS,
    LINEAR_ROW,
    OUTPUT_ROW,
    apply_softmax,
    get_linear_weights,
    run_forward_pass,
)
from item2vec.index.ranking.ranker import Ranker
from item2vec.trainer.evaluation.cases import EvaluationCase

EPOCHS = 7
BATCH_SIZE = 32
LEARNING_RATE, WEIGHT_DECAY = 0.01, 0.02
FILTERED_CASE_WEIGHT = 0.3  # the weight of a filtered case; unfiltered cases, the most common requests, have 1
MIN_FEATURE_ORDERS = 30  # a feature is fitted only if it occurs in this many orders
MIN_FEATURE_STD = 0.02  # standardising a nearly constant feature would amplify its noise
MOMENT_SAMPLE_SIZE = 500  # cases sampled to estimate the features' means and standard deviations
HALF_CONFIDENCE_ORDERS = 700  # held-out orders at which the fitted and the prior weights count equally


class RankingExamples(NamedTuple):
    """Training examples: one row per case that has a target among its candidates."""

    features: np.ndarray  # bfloat16 (cases, FEATURE_COUNT, SHORTLIST_SIZE)
    labels: np.ndarray  # float32 (cases, SHORTLIST_SIZE): each candidate's share of the case's targets
    candidate_counts: np.ndarray  # int64 (cases,)
    feature_mask: np.ndarray  # bool (cases, FEATURE_COUNT): whether the feature is non-zero for any candidate
    order_indices: np.ndarray  # int64 (cases,): the held-out order that the case comes from


@kernel
def _assign_labels(rows: np.ndarray, targets: np.ndarray, labels: np.ndarray) -> bool:
    """Set the float32 `labels` of the candidates `rows` to 1 / len(targets) or 0. Return whether any is a target."""
    has_target = False
    for n in range(len(rows)):
        labels[n] = 0
        for target in targets:
            if rows[n] == target:
                labels[n], has_target = 1 / len(targets), True
    return has_target


@kernel
def _store_features(features: np.ndarray, candidate_count: int, stored: np.ndarray, feature_mask: np.ndarray) -> None:
    """Copy float32 `features` (FEATURE_COUNT, SHORTLIST_SIZE) to bfloat16 `stored`, and fill `feature_mask`."""
    for feature in range(FEATURE_COUNT):
        is_present = False
        for n in range(candidate_count):
            stored[feature, n] = to_bfloat16(features[feature, n])
            is_present |= features[feature, n] != 0
        feature_mask[feature] = is_present


def _build_shortlist(ranker: Ranker, case: EvaluationCase, all_items_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    excluded_rows = case.cart[:0] if ranker.tables.ordered else np.sort(case.cart)
    if case.excluded_items is not None:
        excluded_rows = np.union1d(excluded_rows, case.excluded_items)
    return ranker.compute_shortlist(
        case.cart,
        ranker.get_history(case.user),
        all_items_mask if case.candidate_mask is None else case.candidate_mask,
        excluded_rows,
    )


def build_examples(ranker: Ranker, cases: Sequence[EvaluationCase], thread_count: int) -> RankingExamples:
    """Compute the candidates and features of `cases` with the code that serving uses."""
    examples = RankingExamples(
        np.zeros((len(cases), FEATURE_COUNT, SHORTLIST_SIZE), np.uint16),  # untouched pages use no memory
        np.zeros((len(cases), SHORTLIST_SIZE), np.float32),
        np.zeros(len(cases), np.int64),
        np.zeros((len(cases), FEATURE_COUNT), np.bool_),
        np.zeros(len(cases), np.int64),
    )
    all_items_mask, row_counter = create_mask(len(ranker.tables.sales), True), itertools.count()

    def fill_block(first: int, last: int) -> None:
        labels = np.zeros(SHORTLIST_SIZE, np.float32)
        for case in cases[first:last]:
            rows, features = _build_shortlist(ranker, case, all_items_mask)
            if _assign_labels(rows, case.targets, labels):
                row = next(row_counter)
                if case.candidate_mask is not None or case.excluded_items is not None:
                    labels *= FILTERED_CASE_WEIGHT
                examples.labels[row], examples.candidate_counts[row] = labels, len(rows)
                examples.order_indices[row] = case.order_index
                _store_features(features, len(rows), examples.features[row], examples.feature_mask[row])

    map_blocks(fill_block, len(cases), 256, thread_count)
    example_count = next(row_counter)
    return RankingExamples(*(column[:example_count] for column in examples))


@kernel
def accumulate_gradient(
    network: np.ndarray, features: np.ndarray, labels: np.ndarray, scratch: np.ndarray, gradient: np.ndarray
) -> None:
    """Add the gradient of -sum(labels * log(probabilities)) for one case to `gradient`, which is shaped like `network`.

    All arrays are float32. `features` is (FEATURE_COUNT, width), `labels` is (candidates,) and `scratch` is
    (HIDDEN_UNITS + 1, width).
    """
    probabilities = apply_softmax(run_forward_pass(network, features, scratch)[: len(labels)])
    errors, label_sum = scratch[HIDDEN_UNITS], labels.sum()
    for n in range(len(errors)):
        errors[n] = probabilities[n] * label_sum - labels[n] if n < len(labels) else 0

    stride, gradient_address = features.strides[0], get_address(gradient)
    unit_rows = make_strided_tile(LANE_TILE, get_address(scratch), stride)
    output_gradient = compute_lane_dots(unit_rows, get_address(errors), stride)
    accumulate_lanes(gradient_address, OUTPUT_ROW * LINE_BYTES, output_gradient)

    # Replace each activation with the gradient at the unit's input.
    for unit in range(HIDDEN_UNITS):
        output_weight, bias_gradient = network[OUTPUT_ROW, unit], np.float32(0)
        for n in range(len(errors)):
            scratch[unit, n] = output_weight * errors[n] if scratch[unit, n] > 0 else np.float32(0)
            bias_gradient += scratch[unit, n]
        gradient[BIAS_ROW, unit] += bias_gradient

    for feature in range(FEATURE_COUNT):
        values = get_address(features) + feature * stride
        input_gradient = compute_lane_dots(unit_rows, values, stride)
        accumulate_lanes(gradient_address, feature * LINE_BYTES, input_gradient)
        linear_gradient = compute_dot(features, feature, scratch, HIDDEN_UNITS)
        gradient[LINEAR_ROW + feature // HIDDEN_UNITS, feature % HIDDEN_UNITS] += linear_gradient


@subroutine
def _scale_features(stored: np.ndarray, mean: np.ndarray, scale: np.ndarray, features: np.ndarray) -> None:
    """Standardise bfloat16 `stored` into float32 `features`. Both are (FEATURE_COUNT, SHORTLIST_SIZE)."""
    for feature in range(FEATURE_COUNT):
        centre, factor = mean[feature], scale[feature]
        for n in range(SHORTLIST_SIZE):
            features[feature, n] = (from_bfloat16(stored[feature, n]) - centre) * factor


@kernel
def _run_adamw(
    network: np.ndarray, examples: RankingExamples, mean: np.ndarray, scale: np.ndarray, case_indices: np.ndarray
) -> None:
    """Train `network` in place with AdamW (Loshchilov and Hutter 2019), visiting the examples in `case_indices`.

    beta1 is 0.9 and beta2 is 0.99, and the learning rate decays linearly to zero. `mean` and `scale` are float32
    (FEATURE_COUNT,).
    """
    features = np.empty((FEATURE_COUNT, SHORTLIST_SIZE), np.float32)
    scratch = np.empty((HIDDEN_UNITS + 1, SHORTLIST_SIZE), np.float32)
    state = np.zeros((3, len(network), HIDDEN_UNITS), np.float32)
    gradient, first_moment, second_moment = state[0], state[1], state[2]
    step_count = len(case_indices) // BATCH_SIZE
    for step in range(step_count):
        for case in case_indices[step * BATCH_SIZE : (step + 1) * BATCH_SIZE]:
            _scale_features(examples.features[case], mean, scale, features)
            accumulate_gradient(
                network, features, examples.labels[case, : examples.candidate_counts[case]], scratch, gradient
            )
        learning_rate = LEARNING_RATE * (1 - step / step_count)
        bias_correction = np.sqrt(1 - 0.99 ** (step + 1)) / (1 - 0.9 ** (step + 1))
        for row in range(len(network)):
            decay = WEIGHT_DECAY if row < LINEAR_ROW else 0
            for unit in range(HIDDEN_UNITS):
                derivative, gradient[row, unit] = gradient[row, unit], 0
                first_moment[row, unit] += 0.1 * (derivative - first_moment[row, unit])
                second_moment[row, unit] += 0.01 * (derivative * derivative - second_moment[row, unit])
                update = bias_correction * first_moment[row, unit] / (np.sqrt(second_moment[row, unit]) + 1e-4)
                network[row, unit] -= learning_rate * (update + decay * network[row, unit])


def _compute_feature_moments(examples: RankingExamples, case_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's mean and standard deviation over the candidates of the examples in `case_indices`."""
    sample = decode_bfloat16_array(
        np.hstack([examples.features[case, :, : examples.candidate_counts[case]] for case in case_indices])
    )
    return sample.mean(axis=1, dtype=np.float64), sample.std(axis=1, dtype=np.float64)


def _train_network(
    priors: np.ndarray, examples: RankingExamples, fitted_mask: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Train a network on the standardised features in `fitted_mask`, and fold the standardisation into its weights."""
    example_count = len(examples.candidate_counts)
    mean, std = _compute_feature_moments(examples, rng.choice(example_count, MOMENT_SAMPLE_SIZE))
    std = np.maximum(std, MIN_FEATURE_STD)
    scale = np.where(fitted_mask, 1 / std, 0)
    network = copy_aligned(priors)
    get_linear_weights(network)[:] *= std
    network[:FEATURE_COUNT] = rng.normal(0, FEATURE_COUNT**-0.5, (FEATURE_COUNT, HIDDEN_UNITS))
    case_indices = np.concatenate([rng.permutation(example_count) for _ in range(EPOCHS)])
    _run_adamw(network, examples, mean.astype(np.float32), scale.astype(np.float32), case_indices)
    network[:FEATURE_COUNT] *= scale[:, None]
    network[BIAS_ROW] -= mean @ network[:FEATURE_COUNT]
    get_linear_weights(network)[:] *= scale
    return network


def fit_network(
    ranker: Ranker,
    cases: list[EvaluationCase],
    rng: np.random.Generator,
    thread_count: int,
    excluded_features: Sequence[str] = (),
) -> np.ndarray:
    """Return the network fitted to `cases`. A feature that is rare in them keeps its weight from `ranker`.

    A feature whose name or reason is in `excluded_features` gets weight 0, for ablation studies.
    """
    examples, priors = build_examples(ranker, cases, thread_count), copy_aligned(ranker.tables.network)
    if len(examples.candidate_counts) < BATCH_SIZE:
        return priors
    included_mask = np.array(
        [feature.name not in excluded_features and feature.reason not in excluded_features for feature in FEATURES]
    )
    order_counts = np.array(
        [len(np.unique(examples.order_indices[case_mask])) for case_mask in examples.feature_mask.T]
    )
    fitted_mask = included_mask & (order_counts >= MIN_FEATURE_ORDERS)
    get_linear_weights(priors)[~included_mask] = 0
    network = _train_network(priors, examples, fitted_mask, rng)

    # A small sample mostly reflects the noise of its own week, so shrink the weights towards the priors.
    fitted_share = 1 / (1 + (HALF_CONFIDENCE_ORDERS / len({case.order_index for case in cases})) ** 2)
    network[OUTPUT_ROW] *= fitted_share
    linear_weights, prior_weights = get_linear_weights(network), get_linear_weights(priors)
    linear_weights[:] = np.where(
        fitted_mask, fitted_share * linear_weights + (1 - fitted_share) * prior_weights, prior_weights
    )
    return network
