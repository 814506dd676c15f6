"""The design of an experiment: its arms, placements, metric and conversion window."""

import functools
import math
import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, StrictBool, create_model, model_validator

from item2vec.index.core.parameters import Id, Placement, RequestModel
from item2vec.index.pipeline.requests.kinds import ListRequest
from item2vec.index.pipeline.requests.options import ListOptions

MAX_ARMS, MAX_PLACEMENTS = 10, 100
DEFAULT_WINDOW_HOURS = 168.0
MAX_WINDOW_HOURS = 365 * 24


def _check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .:-]{0,63}", name):
        raise ValueError("expected up to 64 letters, digits, spaces or . : - _, beginning with a letter, a digit or _")
    return name


DesignName = Annotated[str, AfterValidator(_check_name)]


# An arm may override every list parameter except the shopper, the placement and the page.
_OVERRIDABLE_FIELDS: dict[str, Any] = {
    name: (field.annotation, field)
    for name, field in ListOptions.model_fields.items()
    if name not in ("user_id", "visitor_id", "placement", "offset")
}
_ADDITIVE_PARAMETERS = ("where", "same", "different", "exclude")
_OverridableParameters: Any = create_model("Tunable", __base__=RequestModel, **_OVERRIDABLE_FIELDS)


class Arm(_OverridableParameters):
    """An empty arm changes nothing. A list parameter overrides the request's; filters are added to the request's."""

    off: StrictBool = Field(False, description="Return an empty list; for /rank, the caller's order.")
    popular: StrictBool = Field(False, description="Return best sellers.")
    version: Id | None = Field(None, description="Serve lists from this model version.")
    share: float | None = Field(
        None, ge=1e-4, le=1e4, description="The arm's fraction of shoppers. Default: an equal part of the remainder."
    )

    @functools.cached_property
    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set if name in _OVERRIDABLE_FIELDS}

    def apply_to_request(self, request: ListRequest) -> ListRequest | None:
        """Return `request` with this arm's overrides, or None if the arm returns an empty list."""
        if not (self.parameters or self.off or self.popular):
            return request
        options, overrides = request.options, dict(self.parameters)
        if self.off:
            if not request.kind.has_parameter("keep_order"):
                return None
            # A search page without recommendations is not empty, but in its own order.
            unranked_options = options.model_copy(update={"keep_order": 1.0})
            return request._replace(options=unranked_options, keeps_caller_order=True)
        if self.popular:
            overrides["fill"] = True
        if not options.user_id:
            overrides.pop("purchased", None)
        for name in overrides.keys() & _ADDITIVE_PARAMETERS:
            overrides[name] = getattr(options, name) + overrides[name]
        if not overrides:
            return request
        return request._replace(options=options.model_copy(update=overrides), use_best_sellers=self.popular)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_fields(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and (unknown_names := fields.keys() - cls.model_fields.keys()):
            name = str(min(unknown_names, key=str))[:64]
            raise ValueError(f"an arm has no `{name}`. It takes off, popular, version, share and list parameters")
        return fields

    @model_validator(mode="after")
    def _validate_off_arm(self) -> Self:
        if self.off and self.model_fields_set - {"off", "share"}:
            raise ValueError("an arm that is `off` returns no list, so it accepts no other field than `share`")
        return self


class Design(RequestModel):
    name: DesignName = Field(description="A name that no earlier experiment has.")
    arms: dict[DesignName, Arm] = Field(min_length=2, max_length=MAX_ARMS, description="The arms to compare, by name.")
    placements: list[Placement] = Field([], max_length=MAX_PLACEMENTS, description="Run only in these placements.")
    metric: Literal["conversion", "revenue"] = Field("conversion", description="The metric that decides the winner.")
    window_hours: float = Field(
        DEFAULT_WINDOW_HOURS,
        gt=0,
        le=MAX_WINDOW_HOURS,
        strict=True,
        description="For how long after a visitor's first list their purchases count.",
    )

    @functools.cached_property
    def shares(self) -> dict[str, float]:
        """The fraction of shoppers by arm, summing to 1. If every arm has a `share`, they are treated as weights."""
        explicit_shares = [arm.share for arm in self.arms.values() if arm.share]
        default_share = (1 - sum(explicit_shares)) / max(len(self.arms) - len(explicit_shares), 1)
        weights = {name: arm.share or default_share for name, arm in self.arms.items()}
        total = math.fsum(weights.values())
        return {name: weight / total for name, weight in weights.items()}

    @model_validator(mode="after")
    def _validate_shares(self) -> Self:
        explicit_shares = [arm.share for arm in self.arms.values() if arm.share]
        if len(explicit_shares) < len(self.arms) and sum(explicit_shares) >= 1:
            raise ValueError("set `share` in every arm, or make the shares that are set sum to less than 1")
        return self

    @functools.cached_property
    def versions(self) -> set[str]:
        return {arm.version for arm in self.arms.values() if arm.version}

    def has_placement(self, placement: str) -> bool:
        return not self.placements or placement in self.placements

    def to_json(self) -> str:
        """Serialize `window_hours` and the fields that were set: an arm overrides only the parameters that it sets."""
        return self.model_copy(update={"window_hours": self.window_hours}).model_dump_json(exclude_unset=True)


class Experiment(NamedTuple):
    """A stored experiment. Times are in microseconds."""

    design: Design
    start_time: int
    stop_time: int | None
    window_hours: float | None  # None if it was stored before designs had a conversion window
    uncounted_lists: int = 0  # covered lists whose visitor could not be enrolled
