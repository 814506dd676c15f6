import numpy as np
import pytest
from scipy.special import log_softmax

from item2vec.index.kernels.bfloat16 import decode_bfloat16_array
from item2vec.index.ranking.features import FEATURE_COUNT
from item2vec.index.ranking.network import (
    BIAS_ROW,
    HIDDEN_UNITS,
    OUTPUT_ROW,
    build_prior_network,
    compute_logits,
    get_linear_weights,
)
from item2vec.index.ranking.signals.ease import QUANTIZATION_SCALE
from item2vec.index.ranking.signals.pairs import CONFIDENCE
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.ingestion.orders.reader import read_events
from item2vec.trainer.ranking import ease
from item2vec.trainer.ranking.fitting import accumulate_gradient
from item2vec.trainer.ranking.pairs import PairCounter
from tests.support.shops import make_clustered_orders


def test_network_scores_and_gradient_match_the_formula():
    rng = np.random.default_rng(0)
    network = rng.normal(0, 0.3, build_prior_network().shape).astype(np.float32)
    features = rng.normal(size=(FEATURE_COUNT, 32)).astype(np.float32)
    x, labels, gradient = features.T[:21], np.zeros(21, np.float32), np.zeros_like(network)
    labels[[0, 18]] = 0.25

    def compute_scores(weights):
        return (
            x @ get_linear_weights(weights)
            + np.maximum(x @ weights[:FEATURE_COUNT] + weights[BIAS_ROW], 0) @ weights[OUTPUT_ROW]
        )

    np.testing.assert_allclose(compute_logits(network, features)[:21], compute_scores(network), atol=1e-4)
    accumulate_gradient(network, features, labels, np.ones((HIDDEN_UNITS + 1, 32), np.float32), gradient)
    for index in np.ndindex(network.shape):
        perturbation = np.zeros(network.shape)
        perturbation[index] = 1e-6
        derivative = (
            labels
            @ (
                log_softmax(compute_scores(network - perturbation))
                - log_softmax(compute_scores(network + perturbation))
            )
            / 2e-6
        )
        assert gradient[index] == pytest.approx(derivative, abs=1e-4)


def to_dense_confidences(pairs, item_count):
    table = np.zeros((item_count, item_count))
    table[np.repeat(np.arange(item_count), np.diff(pairs.offsets)), pairs.rows] = decode_bfloat16_array(
        pairs.values[:, CONFIDENCE]
    )
    return table


def test_association_rules_and_ease_match_matrix_algebra():
    sentences = read_events(make_clustered_orders().sample(frac=0.7, random_state=0), InputSettings()).sentences
    x, ages = np.zeros((len(sentences), sentences.item_count)), np.zeros(len(sentences), np.float32)
    x[np.repeat(np.arange(len(sentences)), sentences.lengths), sentences.items] = 1
    rules = x.T @ (x / np.maximum(sentences.lengths - 1, 1)[:, None]) * (1 - np.eye(80))
    np.testing.assert_allclose(
        to_dense_confidences(PairCounter(sentences, ages, 2).count_top_pairs(), 80), rules, rtol=2**-7
    )

    inverse = np.linalg.inv(x.T @ (x / np.sqrt(sentences.lengths)[:, None]) + ease.L2_PENALTY * np.eye(80))
    weights = ease.fit_weights(ease.compute_gram_matrix(sentences, ages)) / QUANTIZATION_SCALE
    np.testing.assert_allclose(weights, np.eye(80) - inverse / inverse.diagonal(), atol=1e-3)
