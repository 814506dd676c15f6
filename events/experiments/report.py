"""Builds an experiment's report: metrics and intervals by arm, the winner, and warnings."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from item2vec.events.core.rows import SECOND
from item2vec.events.experiments import statistics
from item2vec.events.experiments.design import Experiment
from item2vec.events.experiments.windows import ArmObservation, Cohort


class Figures(BaseModel):
    visitors: int = Field(description="Shoppers who requested a list; one who signs in counts once.")
    buyers: int
    revenue: float
    conversion: float = Field(description="Buyers per visitor.")
    revenue_per_visitor: float


class ArmReport(Figures):
    """The figures are for all visitors so far. The intervals are for `closed`."""

    design: dict[str, Any] = Field(description="The arm's fields, as submitted.")
    share: float
    closed: Figures = Field(description="For the visitors whose conversion window is closed.")
    conversion_interval: statistics.ConfidenceInterval
    revenue_per_visitor_interval: statistics.ConfidenceInterval | None = Field(
        description="Null until there are a few buyers."
    )
    difference_interval: statistics.ConfidenceInterval | None = Field(
        description="For this arm's metric minus the first arm's."
    )


class Summary(BaseModel):
    name: str
    status: Literal["running", "stopped"]
    started: datetime
    stopped: datetime | None
    metric: Literal["conversion", "revenue"]
    placements: list[str] = Field(description="Empty for all placements.")
    window_hours: float | None = Field(description="Null for an experiment started by a release without windows.")


class Report(Summary):
    arms: dict[str, ArmReport]
    closed_windows: int = Field(description="Visitors on whom the intervals and the winner are based.")
    open_windows: int = Field(description="The other visitors. A window that is open at the stop never closes.")
    provisional: bool = Field(description="Whether the arms' figures, apart from `closed`, include open windows.")
    winner: str | None = Field(description="Null until one arm is significantly better than all others.")
    warnings: list[str]


def build_summary(experiment: Experiment) -> Summary:
    design, start_time, stop_time = experiment.design, experiment.start_time, experiment.stop_time
    return Summary(
        name=design.name,
        status="stopped" if stop_time else "running",
        started=datetime.fromtimestamp(start_time / SECOND, UTC),
        stopped=datetime.fromtimestamp(stop_time / SECOND, UTC) if stop_time else None,
        metric=design.metric,
        placements=design.placements,
        window_hours=experiment.window_hours,
    )


def build_report(experiment: Experiment, observations: dict[str, ArmObservation]) -> Report:
    design = experiment.design
    conversion = {arm: _build_conversion_sample(observation.closed) for arm, observation in observations.items()}
    revenue = {arm: _build_revenue_sample(observation.closed) for arm, observation in observations.items()}
    metric_samples = revenue if design.metric == "revenue" else conversion
    baseline_arm, alpha = next(iter(design.arms)), statistics.ALPHA / (len(design.arms) - 1)
    arms = {
        name: ArmReport(
            **dict(_compute_figures(observations[name].current)),
            design=arm.model_dump(mode="json", exclude_unset=True),
            share=design.shares[name],
            closed=_compute_figures(observations[name].closed),
            conversion_interval=statistics.compute_proportion_interval(conversion[name]),
            revenue_per_visitor_interval=statistics.compute_mean_interval(revenue[name]),
            difference_interval=(
                None
                if name == baseline_arm
                else statistics.compute_difference_interval(metric_samples[name], metric_samples[baseline_arm], alpha)
            ),
        )
        for name, arm in design.arms.items()
    }
    closed_windows = sum(arm.closed.visitors for arm in arms.values())
    open_windows = sum(arm.visitors for arm in arms.values()) - closed_windows
    return Report(
        **dict(build_summary(experiment)),
        arms=arms,
        closed_windows=closed_windows,
        open_windows=open_windows,
        provisional=open_windows > 0,
        winner=statistics.find_winner(metric_samples),
        warnings=list(_iter_warnings(experiment, arms)),
    )


def _build_conversion_sample(cohort: Cohort) -> statistics.SampleStatistics:
    return statistics.SampleStatistics.from_values(cohort.visitor_count, [1] * len(cohort.buyer_totals))


def _build_revenue_sample(cohort: Cohort) -> statistics.SampleStatistics:
    return statistics.SampleStatistics.from_values(cohort.visitor_count, cohort.buyer_totals)


def _compute_figures(cohort: Cohort) -> Figures:
    conversion, revenue = _build_conversion_sample(cohort), _build_revenue_sample(cohort)
    return Figures(
        visitors=cohort.visitor_count,
        buyers=conversion.buyer_count,
        revenue=round(revenue.total, 4),
        conversion=conversion.mean,
        revenue_per_visitor=revenue.mean,
    )


def _iter_warnings(experiment: Experiment, arms: dict[str, ArmReport]) -> Iterator[str]:
    sizes = [arm.visitors for arm in arms.values()]
    if statistics.has_sample_ratio_mismatch(sizes, [arm.share for arm in arms.values()]):
        details = "; ".join(
            f"{name} has {arm.visitors / sum(sizes):.1%}, not {arm.share:.1%}" for name, arm in arms.items()
        )
        yield (
            f"Sample ratio mismatch: the arms' sizes do not match their shares ({details}). Do not trust the result. "
            "Look for a page that changes the visitor's id, or a cache in front of the service."
        )
    if experiment.uncounted_lists:
        yield (
            f"Lists whose visitor could not be enrolled: {experiment.uncounted_lists:,}. Those visitors got the usual "
            "list and are not in the figures. Their requests had no key, and either the service has no --track or its "
            "--track-limit was reached. Start the service with --track, or raise --track-limit."
        )
    if experiment.window_hours is None:
        yield (
            "This experiment was started by a release without conversion windows, so all purchases until its stop "
            "count, and an arm that only brings purchases forward can win. Confirm a winner with a new experiment."
        )
