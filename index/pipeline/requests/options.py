"""The options of a list request, shared by HTTP, batches, the command line and Python.

Each option is annotated with `FastPaths`, the only declaration of which optimized paths accept it. Pydantic ignores
that annotation, so it affects neither validation nor the OpenAPI schema.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from item2vec.index.core.parameters import (
    MAX_RESULTS,
    AttributeNames,
    CartIds,
    Conditions,
    Id,
    Ids,
    Placement,
    RequestModel,
    VisitorId,
    is_guest_id,
)

MAX_OFFSET, MAX_CANDIDATES = 500, 1000
FUSED_SOURCES = ("neighbours", "bought_together", "next_items", "candidates")  # the sources with a fused kernel


@dataclass(frozen=True)
class FastPaths:
    """The optimized paths that a request may take if it sets this option. The differential tests derive from these."""

    fused: tuple[str, ...] = ()  # the sources whose single-list kernel implements the option
    batched: bool = False  # whether the batch kernels implement it
    # Whether it is cheap enough for the event loop: with any value, only within the server's limits, or never.
    inline: Literal["always", "within_limits", "never"] = "never"


class ListOptions(RequestModel):
    """The options of every list. Each subclass adds the inputs of some list kinds."""

    k: Annotated[int, FastPaths(fused=FUSED_SOURCES, batched=True, inline="always")] = Field(
        10, ge=1, le=MAX_RESULTS, description="The number of items to return."
    )
    offset: Annotated[int, FastPaths(batched=True, inline="within_limits")] = Field(
        0, ge=0, le=MAX_OFFSET, description="The number of items to skip, for pagination."
    )
    exclude: Annotated[Ids, FastPaths(batched=True, inline="within_limits")] = Field(
        default_factory=list, description="The id of an item to exclude."
    )
    where: Annotated[Conditions, FastPaths(fused=FUSED_SOURCES, batched=True, inline="within_limits")] = Field(
        default_factory=list,
        description="A condition, such as price<=20. Of several `=` conditions on one attribute, any may match.",
    )
    same: Annotated[AttributeNames, FastPaths(inline="within_limits")] = Field(
        default_factory=list, description="An attribute whose value must equal that of a query item."
    )
    different: Annotated[AttributeNames, FastPaths(inline="within_limits")] = Field(
        default_factory=list, description="An attribute whose value must differ from that of every query item."
    )
    diversity: Annotated[float, FastPaths(inline="within_limits")] = Field(
        0, ge=0, le=1, description="0 ranks by score alone; 1 gives the most varied list."
    )
    fields: Annotated[AttributeNames, FastPaths(batched=True, inline="always")] = Field(
        default_factory=list, description="The attributes to return. Default: all public ones."
    )
    explain: Annotated[bool, FastPaths(fused=FUSED_SOURCES, inline="within_limits")] = Field(
        False, description="Add the main signal behind each entry, with its evidence."
    )
    fallback: Annotated[bool, FastPaths(fused=FUSED_SOURCES, batched=True, inline="always")] = Field(
        False, description="For an unknown item, return best sellers instead of an error."
    )
    fill: Annotated[bool, FastPaths(batched=True, inline="always")] = Field(
        True, description="Keep entries that are listed only as best sellers. Without them a list may be short."
    )
    repeats: Annotated[bool, FastPaths(inline="always")] = Field(
        False, description="Allow the query items themselves in the list."
    )
    user_id: Annotated[Id | None, FastPaths(fused=("next_items", "candidates"), inline="always")] = Field(
        None, description="The customer's id, as in the export. Requires the API key."
    )
    purchased: Annotated[
        Literal["exclude", "only"] | None, FastPaths(fused=("next_items",), batched=True, inline="always")
    ] = Field(None, description="Exclude the customer's purchases, or list only those, likeliest repurchase first.")
    visitor_id: Annotated[VisitorId | None, FastPaths(fused=FUSED_SOURCES, inline="always")] = Field(
        None, description="A random id that your page generated, the same as in its events."
    )
    placement: Annotated[Placement | None, FastPaths(fused=FUSED_SOURCES, inline="always")] = Field(
        None, description="Where the list is shown, for grouping the results. Default: the list's kind."
    )

    @field_validator("purchased")
    @classmethod
    def _require_user_id(cls, purchased: str | None, info: ValidationInfo) -> str | None:
        if purchased and not info.data.get("user_id"):
            raise ValueError("it needs a `user_id`, to say whose purchases")
        return purchased

    @classmethod
    def get_fast_paths(cls) -> dict[str, FastPaths]:
        """Return each option's declaration. An option without one is omitted, and takes no optimized path."""
        return {
            name: annotation
            for name, field in cls.model_fields.items()
            for annotation in field.metadata
            if isinstance(annotation, FastPaths)
        }

    @property
    def customer_id(self) -> str | None:
        """`user_id`, unless it is a placeholder for a guest."""
        return None if self.user_id is None or is_guest_id(self.user_id) else self.user_id

    @property
    def has_shopper(self) -> bool:
        return bool(self.visitor_id or self.customer_id)

    def get_query_ids(self) -> list[str]:
        """Return the ids of the items that the list is computed for."""
        return []


class ItemListOptions(ListOptions):
    item_id: Annotated[Id, FastPaths(fused=FUSED_SOURCES, inline="always")] = Field(
        description="The item that the list is for."
    )

    def get_query_ids(self) -> list[str]:
        return [self.item_id]


class Cart(ListOptions):
    items: Annotated[CartIds, FastPaths(fused=FUSED_SOURCES, inline="always")] = Field(
        default_factory=list, description="The items of the cart or visit, oldest first."
    )

    def get_query_ids(self) -> list[str]:
        return self.items


class Ranking(Cart):
    candidates: Annotated[Ids, FastPaths(fused=("candidates",), inline="always")] = Field(
        description="The items to rank, in your own order."
    )
    keep_order: Annotated[float, FastPaths(inline="always")] = Field(
        0, ge=0, le=1, description="The weight of your own order; 1 keeps it unchanged."
    )
    k: Annotated[int, FastPaths(fused=("candidates",), inline="always")] = Field(
        MAX_CANDIDATES, ge=1, le=MAX_CANDIDATES, description="The number of items to return."
    )
    repeats: Annotated[bool, FastPaths(inline="always")] = Field(
        True, description="Allow candidates that are in the cart."
    )
