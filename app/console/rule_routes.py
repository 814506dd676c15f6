"""Routes for the console's rule editor: attribute autocompletion, rule preview, and undoing a deletion."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from pydantic import BaseModel, Field

from item2vec.app.api.admin import get_recommender
from item2vec.app.core.auth import make_role_dependency
from item2vec.index.catalogue.conditions.attribute_values import AttributeType, AttributeValues, infer_attribute_type
from item2vec.index.core.parameters import MAX_ID_LENGTH, MAX_RESULTS, RequestModel
from item2vec.index.pipeline.requests.kinds import LIST_KINDS
from item2vec.index.rules.rule import MAX_RULES, CountedRule, Rule
from item2vec.index.serving.inspection import rule_preview

router = APIRouter(prefix="/admin", tags=["admin"], dependencies=[make_role_dependency("admin")])


class Terms(BaseModel):
    attributes: list[str]
    lists: list[str] = Field(description="The names of the list kinds.")


class ValueQuery(BaseModel):
    q: str = Field("", max_length=MAX_ID_LENGTH, description="A substring to search for in the values.")
    k: int = Field(20, ge=1, le=MAX_RESULTS, description="The maximum number of values to return.")


class Value(BaseModel):
    value: str
    products: int


class Values(BaseModel):
    kind: AttributeType
    values: list[Value] = Field(
        description="The most frequent values that contain `q`, or else those with a similar spelling."
    )


class DeletedRule(RequestModel):
    rule: Rule = Field(description="The rule as `GET /admin/rules` returned it, without `matches`.")
    place: int = Field(MAX_RULES, ge=0, le=MAX_RULES, description="The rule's zero-based index before it was deleted.")


@router.get("/attributes", name="attributes")
def list_attributes(request: Request) -> Terms:
    """List the attributes and list kinds that a rule can refer to."""
    return Terms(attributes=get_recommender(request).snapshot.model.filters.attribute_names, lists=list(LIST_KINDS))


@router.get("/attributes/{attribute}", name="attribute_values")
def list_attribute_values(
    request: Request, attribute: Annotated[str, Path(max_length=MAX_ID_LENGTH)], query: Annotated[ValueQuery, Query()]
) -> Values:
    """List an attribute's values, with the number of products that have each."""
    model = get_recommender(request).snapshot.model
    name = model.filters.resolve_attribute(attribute, True, "attribute")
    value_counts = AttributeValues(model.filters, name, model.product_table.listed_mask).search_values(query.q, query.k)
    return Values(
        kind=infer_attribute_type(model.filters.get_attribute_index(name)),
        values=[Value(**value_count._asdict()) for value_count in value_counts],
    )


@router.post("/rules/preview")
def preview_rule(request: Request, draft: rule_preview.Draft) -> rule_preview.Preview:
    """Get the number of products that a rule matches, and a list before and after applying it. Nothing is saved."""
    return rule_preview.build_preview(get_recommender(request).snapshot, draft)


@router.post("/rules/restore")
def restore_rule(request: Request, deleted: DeletedRule) -> CountedRule:
    """Restore a deleted rule with its original id and precedence. Nothing changes if the rule exists."""
    return get_recommender(request).restore_rule(deleted.rule, deleted.place)
