"""The baseline for `POST /events`: a plain route that commits each request to SQLite, with the same durability."""

import os
import sqlite3
import time

from fastapi import FastAPI
from pydantic import BaseModel


class BaselineEvent(BaseModel):
    type: str
    item_id: str
    visitor_id: str | None = None
    user_id: str | None = None
    id: str | None = None
    order_id: str | None = None
    value: float | None = None
    list_id: str | None = None


class BaselineEventBatch(BaseModel):
    events: list[BaselineEvent]


def create_plain_app() -> FastAPI:
    """Create an app that writes to the database at $PEER_DATABASE. The route is async, which is faster here."""
    app, database = FastAPI(), sqlite3.connect(os.environ["PEER_DATABASE"], check_same_thread=False)
    database.executescript(
        f"""
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = FULL;
        CREATE TABLE events ({", ".join(BaselineEvent.model_fields)}, time);
        CREATE UNIQUE INDEX ids ON events (id) WHERE id IS NOT NULL;
        """
    )
    insert_statement = f"INSERT OR IGNORE INTO events VALUES ({'?, ' * len(BaselineEvent.model_fields)}?)"

    @app.post("/events")
    async def add_events(body: BaselineEventBatch) -> dict[str, int]:
        with database:
            database.executemany(insert_statement, [(*vars(event).values(), time.time()) for event in body.events])
        return {"accepted": len(body.events)}

    return app
