"""Settings of the event log and of event ingestion."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from item2vec.index.core.settings import StoreSettings, VisibilitySettings

DEFAULT_RETENTION_DAYS = 400
MAX_RETENTION_DAYS = 36_500


def _check_database_url(url: str) -> str:
    if not re.match(r"postgres(ql)?(\+psycopg)?://|sqlite:///(?!:memory:).", url):
        raise ValueError("expected postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE")
    return url


class LogSettings(StoreSettings):
    events_db: Annotated[str, AfterValidator(_check_database_url)] | None = Field(
        None,
        repr=False,
        description="The event log: postgresql://... or sqlite:///FILE. Default: SQLite beside a local store.",
    )


class LogVisibilitySettings(LogSettings, VisibilitySettings):
    pass


class IntakeSettings(LogSettings):
    keep_events: float | None = Field(
        None,
        gt=0,
        le=MAX_RETENTION_DAYS,
        description=f"Days until an event expires. The log keeps this value; a new log has {DEFAULT_RETENTION_DAYS}.",
    )
    track: bool = Field(False, description="Accept views, clicks and carts, and count lists, without an API key.")
    track_limit: int = Field(100_000, ge=1, description="The maximum number of events per hour without an API key.")
