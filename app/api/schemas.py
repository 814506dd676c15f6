"""The request and response models that are specific to HTTP. Their class names appear in the OpenAPI schema."""

from typing import Annotated, Any

from fastapi import Path
from pydantic import BaseModel, ConfigDict, Field, SkipValidation, StrictBool

from item2vec.app.core.problems import Problem
from item2vec.index.catalogue.changes.request import ItemChange
from item2vec.index.core.parameters import MAX_ID_LENGTH, MAX_RESULTS, CartIds, Id, Ids, RequestModel
from item2vec.index.kernels.entries import SOURCE_NAMES
from item2vec.index.pipeline.requests.batch import MAX_BATCH_SIZE
from item2vec.index.pipeline.requests.kinds import KindName
from item2vec.index.pipeline.requests.options import FUSED_SOURCES, Cart, FastPaths, ListOptions
from item2vec.index.serving.inspection.lookup import MAX_MATCHES

MAX_ITEM_CHANGES, MAX_BODY_BYTES = 10_000, 2**20

ItemId = Annotated[
    str, Path(min_length=1, max_length=MAX_ID_LENGTH, description="As in the export; may contain slashes.")
]


class ListQuery(ListOptions):
    model_config = ConfigDict(extra="ignore")  # `app/api/parameters.py` rejects unknown names


class CartQuery(ListQuery):
    item: Annotated[CartIds, FastPaths(fused=FUSED_SOURCES, inline="always")] = Field(
        default_factory=list, description="An item of the cart or visit, oldest first."
    )

    def get_query_ids(self) -> list[str]:
        return self.item


class SearchQuery(BaseModel):
    q: str = Field("", max_length=MAX_ID_LENGTH, description="Substrings of an item's or a variant's id or title.")
    k: int = Field(20, ge=1, le=MAX_RESULTS, description="The number of items to return.")
    offset: int = Field(0, ge=0, le=MAX_MATCHES, description="The number of items to skip, for pagination.")


class BatchEntry(Cart):
    """One list request, with the parameters of its `kind`."""

    kind: KindName
    item_id: Id | None = Field(None, description="The query item, for the kinds that take one.")
    candidates: Ids = Field([], description="For `rank`.")
    keep_order: float = Field(0, ge=0, le=1, description="For `rank`.")


class Batch(RequestModel):
    requests: list[SkipValidation[BatchEntry]] = Field(  # validated later, so that each entry fails separately
        max_length=MAX_BATCH_SIZE,
        description="Each has a `kind`, its `item_id`, `items` or `candidates`, and list parameters.",
    )
    distinct: StrictBool = Field(False, description="Exclude the products of earlier lists from later ones.")


class Reason(BaseModel, extra="allow"):
    """The explanation of an entry. Additional members hold the evidence."""

    signal: str = Field(description="The signal that contributed most to the entry.")
    item_id: str | None = Field(description="The query item that led to the entry, if any.")


class Entry(BaseModel, extra="allow"):
    """Additional members hold the item's attributes."""

    item_id: str
    score: float
    source: str = Field(json_schema_extra={"enum": list(SOURCE_NAMES)})
    explain: Reason | None = None


class Listing(BaseModel):
    items: list[Entry]
    model_version: str
    unknown: list[str] = Field([], description="Query ids that were skipped; absent if there were none.")
    unknown_user: bool = Field(False, description="The model does not know the `user_id`; absent otherwise.")
    list_id: str | None = Field(None, description="For `click` events; only with a `visitor_id` or a `user_id`.")
    arm: str | None = Field(None, description="The shopper's arm, while an experiment covers the placement.")
    note: str | None = Field(None, description="Why best sellers replace the trend; absent otherwise.")


class BatchAnswer(BaseModel):
    results: list[Listing | Problem]


class Item(BaseModel, extra="allow"):
    """Additional members hold the item's attributes."""

    item_id: str
    available: bool


class Items(BaseModel):
    items: list[Item]
    total: int = Field(description=f"The number of matches, counted up to {MAX_MATCHES:,}.")


class ItemChanges(RequestModel):
    items: list[ItemChange] = Field(max_length=MAX_ITEM_CHANGES)


class ItemOverride(BaseModel):
    item_id: str
    available: bool | None = None
    attributes: dict[str, Any] | None = None


class ItemOverrides(BaseModel):
    items: list[ItemOverride]
    unknown: list[str] = Field([], description="Unlisted ids, whose changes are stored for later; absent if none.")


class Rollback(RequestModel):
    version: Id | None = Field(None, description="Default: the last intact version that was live before.")
    hold: bool = Field(False, description="Keep later versions from going live until the hold is released.")


class Live(BaseModel):
    status: str
    model_version: str | None = None
