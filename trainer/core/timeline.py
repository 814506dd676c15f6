"""Hourly event counts of an export. The quality gate uses them to distinguish low activity from missing rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from item2vec.index.core.timeline import get_bulk_period

HOUR_SECONDS = 3600
BLOCK_ROWS = 2**20  # rows aggregated at a time


def _encode_runs(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run-length encode `times` as (values, lengths). The rows of an order share a time, so this shrinks the input."""
    starts = np.flatnonzero(np.diff(times, prepend=np.nan) != 0)
    return times[starts], np.diff(starts, append=len(times)).astype(np.float64)


@dataclass(frozen=True)
class Timeline:
    """`hourly_counts` has a row per hour with events, oldest first: (time of its first event, event count)."""

    hourly_counts: np.ndarray

    @classmethod
    def from_timestamps(cls, timestamps: np.ndarray | None, row_mask: np.ndarray) -> "Timeline":
        """Build the timeline of the rows in `row_mask`. It is empty if `timestamps` (Unix seconds) is None."""
        if timestamps is None:
            return cls(np.empty((0, 2)))
        blocks = (
            timestamps[start : start + BLOCK_ROWS][row_mask[start : start + BLOCK_ROWS]]
            for start in range(0, len(timestamps), BLOCK_ROWS)
        )
        return cls.merge([cls._aggregate_by_hour(*_encode_runs(times)) for times in blocks])

    @classmethod
    def merge(cls, parts: "list[Timeline]") -> "Timeline":
        times, counts = np.concatenate([part.hourly_counts for part in parts]).T
        return cls._aggregate_by_hour(times, counts)

    @classmethod
    def _aggregate_by_hour(cls, times: np.ndarray, counts: np.ndarray) -> "Timeline":
        by_hour = pd.DataFrame({"time": times, "count": counts}).groupby(np.floor(times / HOUR_SECONDS))
        return cls(np.column_stack([by_hour["time"].min(), by_hour["count"].sum()]))

    def __len__(self) -> int:
        return len(self.hourly_counts)

    @property
    def start(self) -> float:
        return float(self.hourly_counts[0, 0])

    @property
    def end(self) -> float:
        """The time of the first event in the last hour."""
        return float(self.hourly_counts[-1, 0])

    def compute_share_between(self, start: float, end: float) -> float:
        """Return the fraction of events in the hours whose first event is in [start, end]."""
        times, counts = self.hourly_counts.T
        return float(counts[(times >= start) & (times <= end)].sum() / counts.sum())

    def find_end_before_gap(self, gap_seconds: float) -> float:
        """Return the end of the last hour, ignoring outliers that follow a gap of more than `gap_seconds`."""
        times = self.hourly_counts[:, 0]
        precedes_gap = np.append(np.diff(times) > gap_seconds, True)
        return float(times[precedes_gap & (times >= get_bulk_period(self.hourly_counts)[1])][0] + HOUR_SECONDS)
