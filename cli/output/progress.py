"""Reports progress on standard error: as a bar in a terminal, and otherwise as plain lines."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, SpinnerColumn, TaskID, TextColumn
from rich.progress import Progress as ProgressBar

from item2vec.trainer.core.progress import Progress

PRINT_INTERVAL_SECONDS = 5


class _TerminalProgress(Progress):
    def __init__(self, bar: ProgressBar | None) -> None:
        super().__init__()
        self._bar = bar
        self._task = bar.add_task("", total=None, note="") if bar else TaskID(0)
        self._stage_name, self._stage_start_time = "", 0.0
        self._last_print_time = 0.0  # reset to 0 when a stage completes, so that 100% is printed only once

    def begin_stage(self, name: str) -> None:
        self._stage_name, self._stage_start_time, self._last_print_time = name, time.monotonic(), time.monotonic()
        if self._bar:
            self._bar.remove_task(self._task)
            self._task = self._bar.add_task(name, total=None, note="")
        else:
            print(name, file=sys.stderr, flush=True)

    def advance(self, fraction: float, loss: float | None = None) -> None:
        now = time.monotonic()
        time_left = f"{(now - self._stage_start_time) * (1 - fraction) / fraction:.0f} s left" if fraction else ""
        note = "  ".join(filter(None, [f"{fraction:.0%}", f"loss {loss:.3f}" if loss else "", time_left]))
        if self._bar:
            self._bar.update(self._task, total=1, completed=fraction, note=note)
        elif self._last_print_time and (now - self._last_print_time > PRINT_INTERVAL_SECONDS or fraction == 1):
            self._last_print_time = now if fraction < 1 else 0.0
            print(f"{self._stage_name}: {note}", file=sys.stderr, flush=True)


@contextmanager
def show_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _TerminalProgress(None)
        return
    columns = (SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[note]}"))
    with ProgressBar(*columns, console=Console(stderr=True), transient=True) as bar:
        yield _TerminalProgress(bar)
