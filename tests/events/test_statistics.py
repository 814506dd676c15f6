"""Error rates and power of the anytime-valid statistics, by simulation with an analysis every 100 or 200 visitors."""

import numpy as np
import pytest

from item2vec.events.experiments import statistics
from item2vec.events.experiments.statistics import SampleStatistics
from tests.events.simulation import find_first_winner, simulate_interim_samples

RUN_COUNT = 300


@pytest.mark.parametrize(
    ("rates", "shares", "sigma"),
    [
        ([0.04, 0.04], None, 0),
        ([0.5, 0.5], None, 0),
        ([0.1, 0.1, 0.1], None, 0),
        ([0.04, 0.04], [0.05, 0.95], 0),
        ([0.04, 0.04], None, 2),
        ([0.1, 0.1], [0.05, 0.95], 2),
    ],
)
def test_equal_arms_get_a_winner_in_at_most_5_percent_of_runs(rates, shares, sigma):
    rng = np.random.default_rng(0)
    runs = (simulate_interim_samples(rng, rates, 20_000, 200, shares, sigma) for _ in range(RUN_COUNT))
    assert np.mean([bool(find_first_winner(run)) for run in runs]) <= 0.05


def test_a_repeated_fixed_horizon_test_has_a_high_false_positive_rate():
    def is_ever_significant(run):
        pairs = (list(samples.values()) for samples in run)
        return any(
            (a.mean - b.mean) ** 2 > 3.84 * (a.variance / a.visitor_count + b.variance / b.visitor_count)
            for a, b in pairs
        )

    rng = np.random.default_rng(0)
    assert (
        np.mean([is_ever_significant(simulate_interim_samples(rng, [0.04, 0.04], 20_000, 200)) for _ in range(100)])
        > 0.2
    )


def test_four_against_ten_percent_is_detected_with_3000_visitors():
    rng = np.random.default_rng(0)
    runs = (simulate_interim_samples(rng, [0.04, 0.1], 3000, 3000) for _ in range(RUN_COUNT))
    assert np.mean([find_first_winner(run) == "1" for run in runs]) >= 0.99


@pytest.mark.parametrize(
    ("compute_interval", "sigma"),
    [(statistics.compute_proportion_interval, 0), (statistics.compute_mean_interval, 0.8)],
)
def test_an_interval_contains_the_true_value_at_every_analysis(compute_interval, sigma):
    def is_always_covered(run):
        return all(
            low <= 0.04 <= high for low, high in filter(None, (compute_interval(samples["0"]) for samples in run))
        )

    rng = np.random.default_rng(0)
    assert (
        np.mean(
            [is_always_covered(simulate_interim_samples(rng, [0.04], 5000, 100, sigma=sigma)) for _ in range(RUN_COUNT)]
        )
        >= 0.95
    )


def test_one_outlier_order_gives_no_winner():
    typical_values = [20.0] * 60
    with_outlier = SampleStatistics.from_values(300, [*typical_values[:6], 1e6])
    assert statistics.find_winner({"a": with_outlier, "b": SampleStatistics.from_values(3000, typical_values)}) is None


def test_empty_and_zero_variance_arms_raise_no_error():
    empty = SampleStatistics.from_values(0, [])
    no_buyers, all_buyers = SampleStatistics.from_values(50, []), SampleStatistics.from_values(50, [1] * 50)
    assert statistics.find_winner({"a": empty, "b": all_buyers}) is None
    assert statistics.find_winner({"a": all_buyers, "b": all_buyers}) is None
    assert statistics.find_winner({"a": no_buyers, "b": all_buyers}) == "b"
    assert statistics.compute_proportion_interval(empty) == (0, 1)


@pytest.mark.parametrize(("true_share", "expected_rate"), [(0.5, 0), (0.47, 1)])
def test_a_sample_ratio_mismatch_is_detected_without_false_positives(true_share, expected_rate):
    def has_any_mismatch(run):
        return any(
            statistics.has_sample_ratio_mismatch([sample.visitor_count for sample in samples.values()], [0.5, 0.5])
            for samples in run
        )

    rng, shares = np.random.default_rng(0), [true_share, 1 - true_share]
    runs = (simulate_interim_samples(rng, [0, 0], 20_000, 200, shares) for _ in range(100))
    assert np.mean([has_any_mismatch(run) for run in runs]) == pytest.approx(expected_rate, abs=0.01)
