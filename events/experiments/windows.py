"""Conversion windows: each visitor's purchases count for the same duration after their enrolment.

An arm that only brings purchases forward leads for as long as windows are open, so arms are compared on closed
windows only.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple, Self

from item2vec.events.core.rows import HOUR, MAX_TIMESTAMP
from item2vec.events.experiments.design import Experiment


class Purchase(NamedTuple):
    """A purchased line of an enrolled visitor, net of refunds."""

    buyer: Hashable
    enrolled_at: int
    time: int
    value: float


class Cohort(NamedTuple):
    visitor_count: int
    buyer_totals: list[float]  # what each buyer spent inside their window


class ArmObservation(NamedTuple):
    current: Cohort  # every visitor
    closed: Cohort  # the visitors whose window is closed


class ConversionWindows(NamedTuple):
    """An experiment's windows at one moment. Times are in microseconds."""

    duration: int
    enrolment_cutoff: int  # a window is closed if its visitor was enrolled at or before this time

    @classmethod
    def from_experiment(cls, experiment: Experiment, current_time: int) -> Self:
        """Compute the windows at `current_time`.

        A window that is open at the stop never closes, because its visitor is no longer served by their arm.
        """
        if experiment.window_hours is None:
            return cls(duration=MAX_TIMESTAMP, enrolment_cutoff=MAX_TIMESTAMP)
        duration = round(experiment.window_hours * HOUR)
        return cls(duration, enrolment_cutoff=(experiment.stop_time or current_time) - duration)

    def is_closed(self, enrolled_at: int) -> bool:
        return enrolled_at <= self.enrolment_cutoff

    def aggregate_arm(self, visitor_count: int, closed_count: int, purchases: Iterable[Purchase]) -> ArmObservation:
        """Sum one arm's `purchases` by buyer, leaving out those after the buyer's window."""
        current_totals: defaultdict[Hashable, float] = defaultdict(float)
        closed_totals: defaultdict[Hashable, float] = defaultdict(float)
        for buyer, enrolled_at, time, value in purchases:
            if time - enrolled_at > self.duration:
                continue
            current_totals[buyer] += value
            if self.is_closed(enrolled_at):
                closed_totals[buyer] += value
        return ArmObservation(
            current=_build_cohort(visitor_count, list(current_totals.values())),
            closed=_build_cohort(closed_count, list(closed_totals.values())),
        )


def _build_cohort(visitor_count: int, buyer_totals: list[float]) -> Cohort:
    """Build a cohort with at least one visitor per buyer: a buyer may have enrolled after the count was read."""
    return Cohort(max(visitor_count, len(buyer_totals)), buyer_totals)
