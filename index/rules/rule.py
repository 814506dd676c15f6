"""The model of a merchandising rule, which pins, blocks, boosts or buries products for given queries and times."""

import math
import re
import secrets
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from item2vec.index.core.parameters import MAX_RESULTS, Conditions, Ids, RequestModel

MAX_RULES = 1000
AwareTimestamp = Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))]
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def _expand_end_date(end: Any) -> Any:
    """Map a date with no time to the following midnight, so that the rule includes that day."""
    if isinstance(end, str) and _ISO_DATE.fullmatch(end):
        end = date.fromisoformat(end)
    if isinstance(end, datetime) or not isinstance(end, date):
        return end
    if end == date.max:
        return datetime.max
    return datetime(end.year, end.month, end.day) + timedelta(days=1)


class RuleDefinition(RequestModel):
    action: Literal["pin", "block", "boost", "bury"] = Field(description="The action to apply to the items.")
    items: Ids = Field([], description="An item that the rule applies to.")
    where: Conditions = Field([], description="A condition that selects the items that the rule applies to.")
    for_items: Ids = Field([], description="Apply the rule only to queries that contain this item.")
    for_where: Conditions = Field(
        [], description="Apply the rule only to queries with an item that meets this condition."
    )
    lists: list[str] = Field([], description="Apply the rule only to this kind of list.")
    position: int = Field(1, ge=1, le=MAX_RESULTS, description="The position of the first pinned item, from 1.")
    limit: int | None = Field(
        None,
        ge=1,
        le=MAX_RESULTS,
        description="The maximum number of pinned items. The best ones are selected for each query.",
    )
    factor: float = Field(2, gt=0, le=1000, description="The factor by which a boost multiplies scores.")
    start: AwareTimestamp | None = Field(None, description="The start time, in UTC unless it has an offset.")
    end: Annotated[AwareTimestamp | None, BeforeValidator(_expand_end_date)] = Field(
        None, description="The end time. A date with no time includes that day."
    )

    @model_validator(mode="after")
    def _validate_definition(self) -> Self:
        if not self.items and not self.where:
            raise ValueError("`items` or `where` is required")
        if self.start and self.end and self.end <= self.start:
            raise ValueError("`end` must be after `start`")
        if self.limit and self.action != "pin":
            raise ValueError(f"`limit` is valid only for a pin, but `action` is {self.action!r}")
        return self


class Rule(RuleDefinition):
    id: str = Field(default_factory=lambda: secrets.token_hex(4))
    by_member: bool = Field(
        False, description="Whether `!=` compares the members of lists and paths. It is false for older rules."
    )

    @property
    def conditions(self) -> list[str]:
        return [*self.where, *self.for_where]

    @property
    def is_unconditional(self) -> bool:
        return not self.for_items and not self.for_where

    @property
    def is_global_block(self) -> bool:
        return self.action == "block" and self.is_unconditional and not self.lists

    @property
    def is_dynamic_pin(self) -> bool:
        """Whether the pin selects its items for each query. Otherwise it shows `items` in their given order."""
        return self.limit is not None or not self.items

    def is_for_kind(self, kind: str) -> bool:
        """Return whether the rule applies to lists of this `kind`."""
        return not self.lists or kind in self.lists

    def get_active_period(self) -> tuple[float, float]:
        """Return the start and end in Unix seconds. An unset bound is infinite."""
        return self.start.timestamp() if self.start else -math.inf, self.end.timestamp() if self.end else math.inf


class CountedRule(Rule):
    matches: int = Field(description="The number of catalogue products that the rule applies to, in stock or not.")
