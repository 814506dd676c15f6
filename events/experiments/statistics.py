"""Anytime-valid confidence intervals and tests: they remain valid under continuous monitoring.

Each is based on a mixture of likelihood ratios. That is a martingale, so by Ville's inequality the probability that it
ever exceeds 1 / alpha is at most alpha (Robbins 1970; Howard, Ramdas, McAuliffe and Sekhon 2021).
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

ALPHA = 0.05
MISMATCH_ALPHA = 0.001
MIN_BUYERS = 5  # expected per arm; with fewer, the normal approximation of a mean is poor
TARGET_BUYER_COUNT = 300  # the intervals are valid at every sample size, and tuned to be narrowest near this one
_BISECTION_STEPS = 30
_DIRICHLET_CONCENTRATION = 100

ConfidenceInterval = tuple[float, float]


class SampleStatistics(NamedTuple):
    """Sufficient statistics of one value per visitor. The value is 0 for a visitor who did not buy."""

    visitor_count: int
    buyer_count: int
    total: float
    sum_of_squares: float

    @classmethod
    def from_values(cls, visitor_count: int, values: Sequence[float]) -> "SampleStatistics":
        values = [value for value in values if value]
        return cls(visitor_count, len(values), math.fsum(values), math.fsum(value**2 for value in values))

    @property
    def mean(self) -> float:
        return self.total / self.visitor_count if self.visitor_count else 0.0

    @property
    def variance(self) -> float:
        return max(self.sum_of_squares - self.total * self.mean, 0) / max(self.visitor_count - 1, 1)


def _compute_critical_value(buyer_count: int, alpha: float) -> float:
    """Return an interval's radius in standard errors: the two-sided normal mixture boundary."""
    information_ratio = buyer_count / TARGET_BUYER_COUNT * (-2 * math.log(ALPHA) + math.log(1 - 2 * math.log(ALPHA)))
    return math.sqrt((1 + 1 / information_ratio) * (math.log1p(information_ratio) - 2 * math.log(alpha)))


def compute_proportion_interval(sample: SampleStatistics) -> ConfidenceInterval:
    """Return the interval of the conversion rate, exact at any size. The mixture is Jeffreys's Beta(1/2, 1/2)."""
    buyer_count, non_buyer_count = sample.buyer_count, sample.visitor_count - sample.buyer_count
    log_mixture = (
        math.lgamma(buyer_count + 0.5)
        + math.lgamma(non_buyer_count + 0.5)
        - math.lgamma(sample.visitor_count + 1)
        - math.log(math.pi)
    )

    def is_rejected(rate: float) -> bool:
        return log_mixture - buyer_count * math.log(rate) - non_buyer_count * math.log1p(-rate) > -math.log(ALPHA)

    low = _find_interval_bound(sample.mean, 0, is_rejected) if buyer_count else 0.0
    high = _find_interval_bound(sample.mean, 1, is_rejected) if non_buyer_count else 1.0
    return low, high


def _find_interval_bound(inside: float, outside: float, is_rejected: Callable[[float], bool]) -> float:
    """Bisect between an accepted value `inside` and a rejected value `outside`, and return the rejected side."""
    for _ in range(_BISECTION_STEPS):
        middle = (inside + outside) / 2
        if middle in (0, 1):
            break
        if is_rejected(middle):
            outside = middle
        else:
            inside = middle
    return outside


def compute_mean_interval(sample: SampleStatistics) -> ConfidenceInterval | None:
    """Return the interval of the mean, or None if there are too few buyers to estimate the variance."""
    if sample.buyer_count < MIN_BUYERS:
        return None
    radius = _compute_critical_value(sample.buyer_count, ALPHA) * math.sqrt(sample.variance / sample.visitor_count)
    return max(sample.mean - radius, 0), sample.mean + radius


def compute_difference_interval(
    first: SampleStatistics, second: SampleStatistics, alpha: float
) -> ConfidenceInterval | None:
    """Return the interval of `first.mean - second.mean`, or None if the smaller arm expects under `MIN_BUYERS`."""
    combined = SampleStatistics(*(a + b for a, b in zip(first, second, strict=True)))  # type: ignore[arg-type]
    if (
        not combined.buyer_count
        or combined.buyer_count * min(first.visitor_count, second.visitor_count) < MIN_BUYERS * combined.visitor_count
    ):
        return None
    # With heavy tails either estimate can be too low: the unpooled one when an arm has had no large order yet, and the
    # pooled one when a small arm has just had one.
    pooled_variance = combined.variance * (1 / first.visitor_count + 1 / second.visitor_count)
    unpooled_variance = first.variance / first.visitor_count + second.variance / second.visitor_count
    radius = _compute_critical_value(combined.buyer_count, alpha) * math.sqrt(max(pooled_variance, unpooled_variance))
    difference = first.mean - second.mean
    return difference - radius, difference + radius


def find_winner(samples: dict[str, SampleStatistics]) -> str | None:
    """Return the arm whose mean is significantly higher than every other's (Bonferroni-corrected), or None."""
    best_arm = max(samples, key=lambda arm: samples[arm].mean)
    for arm, sample in samples.items():
        if arm != best_arm:
            interval = compute_difference_interval(samples[best_arm], sample, ALPHA / (len(samples) - 1))
            if interval is None or interval[0] <= 0:
                return None
    return best_arm


def has_sample_ratio_mismatch(sizes: Sequence[int], shares: Sequence[float]) -> bool:
    """Return whether the arms' `sizes` differ significantly from `shares`. The mixture is a Dirichlet around them."""
    prior = [_DIRICHLET_CONCENTRATION * share for share in shares]
    log_ratio = math.lgamma(sum(prior)) - math.lgamma(sum(prior) + sum(sizes))
    for size, weight, share in zip(sizes, prior, shares, strict=True):
        log_ratio += math.lgamma(weight + size) - math.lgamma(weight) - size * math.log(share)
    return log_ratio > -math.log(MISMATCH_ALPHA)
