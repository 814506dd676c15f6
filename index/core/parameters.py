"""Validated types for request parameters (ids, attribute names and conditions), with their size limits."""

import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, ValidationError

from item2vec.index.core.errors import InputError

MAX_RESULTS, MAX_FILTERS, MAX_CART_IDS, MAX_IDS = 100, 50, 500, 1000
MAX_ID_LENGTH, MIN_VISITOR_ID_LENGTH, MAX_PLACEMENT_LENGTH = 512, 16, 64  # in characters
_CONDITION_PATTERN = r"^([^=!<>]+)(=|!=|<=|>=|<|>)([\s\S]*)$"
# The placeholders that shop systems write as the customer id of a guest order, in lower case.
GUEST_IDS = frozenset(
    ("guest", "anonymous", "unknown", "none", "null", "nan", "na", "n/a", "\\n", "-", "0", "0.0", "-1")
)


def is_guest_id(user_id: str) -> bool:
    """Return whether `user_id` is blank or a placeholder for a guest, and so identifies no customer."""
    normalized_id = user_id.strip().lower()
    return not normalized_id or normalized_id in GUEST_IDS


def coerce_id(value: Any) -> Any:
    """Convert a Python or NumPy integer to a string id. Return any other value unchanged."""
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return str(value) if is_integer else value


def _coerce_ids(values: Any) -> Any:
    """Apply `coerce_id` to each element of a list."""
    if not isinstance(values, list):
        return values
    try:
        "".join(values)  # a fast check for the usual case, in which all are strings already
    except TypeError:
        return list(map(coerce_id, values))
    return values


def coerce_to_list(values: Any) -> Any:
    """Convert a single id, an array, a series or another iterable to a list. Return any other value unchanged."""
    if isinstance(values, str | numbers.Integral):
        return [values]
    return list(values) if isinstance(values, Iterable) and not isinstance(values, Mapping) else values


_IdText = Annotated[str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH)]


def _validate_printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it must not contain a line break or another control character")
    return text


Id = Annotated[_IdText, BeforeValidator(coerce_id)]
VisitorId = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=MIN_VISITOR_ID_LENGTH, max_length=MAX_ID_LENGTH)
]
Placement = Annotated[
    str, StringConstraints(min_length=1, max_length=MAX_PLACEMENT_LENGTH), AfterValidator(_validate_printable)
]
AttributeNames = Annotated[
    list[Annotated[str, StringConstraints(max_length=MAX_ID_LENGTH)]], Field(max_length=MAX_FILTERS)
]
Conditions = Annotated[
    list[Annotated[str, StringConstraints(pattern=_CONDITION_PATTERN, max_length=2 * MAX_ID_LENGTH)]],
    Field(max_length=MAX_FILTERS),
]
CartIds = Annotated[list[_IdText], Field(max_length=MAX_CART_IDS), BeforeValidator(_coerce_ids)]
Ids = Annotated[list[_IdText], Field(max_length=MAX_IDS), BeforeValidator(_coerce_ids)]


class Condition(NamedTuple):
    attribute: str
    operator: str
    value: str

    @classmethod
    def parse(cls, text: str) -> "Condition":
        return cls(*(token.strip() for token in re.split(_CONDITION_PATTERN, text)[1:4]))


def format_validation_error(details: Any) -> str:
    """Return the message of one pydantic error, with an example instead of the regex for an invalid condition."""
    if details["type"] == "string_pattern_mismatch":
        return "write a condition such as category=Mugs, price<=20 or brand!=Acme"
    return str(details["msg"]).removeprefix("Value error, ")


class RequestModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @classmethod
    def from_arguments(cls, /, **values: Any) -> Self:
        """Validate `values`. Raise `InputError` for the first invalid one."""
        try:
            return cls(**values)
        except ValidationError as error:
            details = error.errors()[0]
            name = str(next(iter(details["loc"]), cls.__name__.lower()))
            raise InputError(f"{name}: {format_validation_error(details)}.", name) from None
