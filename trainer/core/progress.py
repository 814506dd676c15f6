"""Progress reporting for long-running jobs."""

import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Progress:
    """Records each stage's duration and the peak memory at its end. Subclasses override the hooks to show progress."""

    def __init__(self) -> None:
        self.stages: dict[str, dict[str, float]] = {}

    @contextmanager
    def track_stage(self, name: str) -> Iterator[None]:
        """Record the enclosed block in `stages[name]`. The durations of a repeated stage are summed."""
        start = time.perf_counter()
        self.begin_stage(name)
        yield
        seconds = time.perf_counter() - start + self.stages.get(name, {}).get("seconds", 0)
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        self.stages[name] = {"seconds": round(seconds, 3), "peak_mb": round(peak_bytes / 1e6)}

    def begin_stage(self, name: str) -> None:
        """Handle the start of the stage `name`. Does nothing by default."""

    def advance(self, fraction: float, loss: float | None = None) -> None:
        """Handle a report that `fraction` (0 to 1) of the current stage is complete. Does nothing by default."""
