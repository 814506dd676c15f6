"""Simulated experiments with known conversion rates, analysed repeatedly as visitors arrive."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from item2vec.events.core.rows import DAY
from item2vec.events.experiments import report, statistics
from item2vec.events.experiments.design import Design, Experiment
from item2vec.events.experiments.statistics import SampleStatistics
from item2vec.events.experiments.windows import ConversionWindows, Purchase

DESIGN = Design(name="simulation", arms={"a": {}, "b": {}})
DURATION_DAYS = 28
MAX_DELAY_DAYS = 7


def simulate_interim_samples(
    rng: np.random.Generator,
    rates: Sequence[float],
    visitor_count: int,
    step: int,
    shares: Sequence[float] | None = None,
    sigma: float = 0,
) -> Iterator[dict[str, SampleStatistics]]:
    """Yield the arms' statistics after every `step` visitors. Order values are log-normal with mean 1 and `sigma`."""
    arms = rng.choice(len(rates), visitor_count, p=shares)
    values = (rng.random(visitor_count) < np.array(rates)[arms]) * rng.lognormal(-(sigma**2) / 2, sigma, visitor_count)
    cumulative_sums = {}
    for arm in range(len(rates)):
        arm_values = values * (arms == arm)
        cumulative_sums[str(arm)] = np.cumsum([arms == arm, arm_values > 0, arm_values, arm_values**2], axis=1)[
            :, step - 1 :: step
        ].T.tolist()
    for interim_sums in zip(*cumulative_sums.values(), strict=True):
        yield {
            arm: SampleStatistics(int(size), int(buyer_count), *value_sums)
            for arm, (size, buyer_count, *value_sums) in zip(cumulative_sums, interim_sums, strict=True)
        }


def find_first_winner(interim_samples: Iterator[dict[str, SampleStatistics]]) -> str | None:
    return next(filter(None, map(statistics.find_winner, interim_samples)), None)


class SimulatedArm(NamedTuple):
    enrolment_times: np.ndarray  # ascending
    purchases: list[Purchase]  # by ascending time
    purchase_times: np.ndarray


def simulate_arm(rng, visitor_count, conversion, mean_delay_days):
    """Enrol visitors uniformly over `DURATION_DAYS`. Delays follow a beta distribution on [0, `MAX_DELAY_DAYS`]."""
    enrolment_times = np.sort(rng.integers(1, DURATION_DAYS * DAY, visitor_count))
    buyers = np.flatnonzero(rng.random(visitor_count) < conversion)
    delays = rng.beta(mean_delay_days, MAX_DELAY_DAYS - mean_delay_days, len(buyers)) * MAX_DELAY_DAYS * DAY
    purchase_times = enrolment_times[buyers] + delays.astype(int)
    rows = zip(buyers.tolist(), enrolment_times[buyers].tolist(), purchase_times.tolist(), strict=True)
    purchases = sorted((Purchase(*row, value=1.0) for row in rows), key=lambda purchase: purchase.time)
    return SimulatedArm(enrolment_times, purchases, np.sort(purchase_times))


def simulate_arms(rng, visitor_count, conversions, mean_delays_days):
    first_count = rng.binomial(visitor_count, 0.5)
    parameters = zip((first_count, visitor_count - first_count), conversions, mean_delays_days, strict=True)
    return {
        name: simulate_arm(rng, *arm_parameters) for name, arm_parameters in zip(DESIGN.arms, parameters, strict=True)
    }


def build_report(arms, window_hours, current_time):
    """Pass the events up to `current_time` through the product's windows and report. No database is involved."""
    experiment = Experiment(DESIGN, start_time=0, stop_time=None, window_hours=window_hours)
    windows = ConversionWindows.from_experiment(experiment, current_time)
    observations = {}
    for name, arm in arms.items():
        visitor_count = int(arm.enrolment_times.searchsorted(current_time, "right"))
        closed_count = int(np.count_nonzero(windows.is_closed(arm.enrolment_times[:visitor_count])))
        purchase_count = arm.purchase_times.searchsorted(current_time, "right")
        observations[name] = windows.aggregate_arm(visitor_count, closed_count, arm.purchases[:purchase_count])
    return report.build_report(experiment, observations)


def has_winner_on_any_day(arms, window_hours):
    """`window_hours=None` compares all purchases so far, as releases without windows did."""
    return any(build_report(arms, window_hours, day * DAY).winner for day in range(1, DURATION_DAYS + 1))
