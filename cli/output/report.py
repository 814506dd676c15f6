"""Renders a training report as a self-contained HTML file."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from item2vec.cli.output import summary
from item2vec.index.core.errors import Item2VecError, QualityError


def _parse_timestamp(timestamp: str | float) -> datetime:
    """Parse an ISO 8601 string, or a Unix time in seconds."""
    return datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else datetime.fromtimestamp(timestamp, UTC)


def write_report(path: Path, report: dict[str, Any] | None = None, failure: dict[str, Any] | None = None) -> None:
    """Write the HTML for either a successful training's `report` or a `failure` to `path`."""
    environment = jinja2.Environment(autoescape=True)
    environment.filters["format_date"] = lambda timestamp: f"{_parse_timestamp(timestamp):%Y-%m-%d}"
    environment.filters["format_datetime"] = lambda timestamp: f"{_parse_timestamp(timestamp):%Y-%m-%d at %H:%M} UTC"
    template = environment.from_string(resources.files(__package__).joinpath("report.html").read_text("utf-8"))
    path.write_text(template.render(summary=summary, report=report, failure=failure), "utf-8")


def _sanitize_source_name(source: str) -> str:
    """Return the last path segment of `source`, without a database password or a URL's signed query string."""
    return source.partition("?")[0].rstrip("/").rpartition("/")[2].rpartition("@")[2]


@contextmanager
def report_on_failure(path: Path | None, sources: Sequence[str]) -> Iterator[None]:
    """Write a failure report to `path` if the block raises, so that the previous run's report does not remain."""
    try:
        yield
    except BaseException as error:
        failure = {
            "outcome": "was refused" if isinstance(error, QualityError) else "failed",
            "reason": str(error) if isinstance(error, Item2VecError) else "See the training job's log for the cause.",
            "inputs": [_sanitize_source_name(source) for source in sources],
            "time": time.time(),
        }
        if path:
            with suppress(OSError):  # do not mask the training error
                write_report(path, failure=failure)
        raise
