"""Commands that manage merchandising rules: pins, blocks and boosts."""

from typing import Any

import click

from item2vec import index
from item2vec.cli.options import OrderedGroup, register_command, to_kwargs
from item2vec.cli.output import tables
from item2vec.index.core.settings import StoreSettings
from item2vec.index.pipeline.requests.kinds import NewRule

commands = OrderedGroup()


@commands.group(cls=OrderedGroup)
def rules() -> None:
    """Pin, block, boost or bury items."""


@register_command(rules, StoreSettings, tables.print_rules, name="list")
def list_rules(settings: StoreSettings) -> Any:
    """List all rules."""
    return {"rules": [rule.model_dump(mode="json") for rule in index.Recommender(**to_kwargs(settings)).rules()]}


@register_command(rules, StoreSettings, lambda rule: tables.print_rules({"rules": [rule]}), NewRule, name="add")
@click.argument("action", type=click.Choice(["pin", "block", "boost", "bury"]))
def add_rule(settings: StoreSettings, action: str, **rule_fields: Any) -> Any:
    """Add a rule."""
    return index.Recommender(**to_kwargs(settings)).add_rule(action, **rule_fields).model_dump(mode="json")


@register_command(
    rules, StoreSettings, lambda result: tables.print_lines(f"Deleted rule {result['deleted']}."), name="delete"
)
@click.argument("rule_id")
def delete_rule(settings: StoreSettings, rule_id: str) -> Any:
    """Delete a rule."""
    index.Recommender(**to_kwargs(settings)).delete_rule(rule_id)
    return {"deleted": rule_id}
