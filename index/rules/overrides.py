"""The overrides document: manual stock and attribute changes, and rules. It is independent of model versions."""

from pydantic import BaseModel, Field

from item2vec.index.rules.rule import Rule
from item2vec.index.store.documents import Document


class CellChange(BaseModel):
    """A change to one attribute of one item."""

    item_id: str
    name: str  # an attribute, or STOCK_FIELD or CREATION_FIELD of catalogue/changes/log.py
    value: str | None  # None clears an earlier change; an empty string is a blank cell
    is_number: bool = False
    stamp: int  # the unique change id


class LegacyAvailability(BaseModel):
    available: bool
    catalogue: str | None  # the id of the catalogue that was current; `true` expires when it is replaced


class Overrides(Document):
    FILE_NAME = "overrides.json"

    availability: dict[str, LegacyAvailability] = Field({})  # store format 1; the next change migrates it to the log
    settled: str | None = None  # the name of the compacted table of earlier changes
    recent: list[CellChange] = Field([])
    rules: list[Rule] = Field([])
