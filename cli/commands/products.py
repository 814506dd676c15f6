"""Commands for products: search, catalogue updates, and manual overrides of stock and attributes."""

from typing import Any

import click

from item2vec import index, trainer
from item2vec.cli.options import OrderedGroup, register_command, to_kwargs
from item2vec.cli.output import summary, tables
from item2vec.index.core.errors import InputError
from item2vec.index.core.settings import StoreSettings
from item2vec.trainer.core.settings import CatalogSettings

MAX_SEARCH_RESULTS = 20

commands = OrderedGroup()


@register_command(commands, StoreSettings, tables.print_list, name="items")
@click.argument("words", nargs=-1)
def search_items(settings: StoreSettings, words: tuple[str, ...]) -> Any:
    """Search items by id or title."""
    return {"items": index.Recommender(**to_kwargs(settings)).search(" ".join(words), MAX_SEARCH_RESULTS)}


@register_command(
    commands, CatalogSettings, lambda counts: tables.print_lines(summary.describe_catalogue(counts)), name="catalog"
)
@click.argument("file", required=False)
def update_catalogue(settings: CatalogSettings, file: str | None) -> Any:
    """Update prices, stock and new products from FILE, without retraining.

    Columns that are missing from FILE keep their values. Products that are missing from FILE are no longer served,
    unless --merge is set.
    """
    return trainer.update_catalog(file, **to_kwargs(settings))


@commands.group(cls=OrderedGroup)
def overrides() -> None:
    """Override a product's stock or attributes with immediate effect, or add a product."""


def _print_overrides(result: dict[str, Any]) -> None:
    rows = [
        (item["item_id"], item.get("available"), ", ".join(f"{name}={value}" for name, value in attributes.items()))
        for item in result["items"]
        for attributes in [item.get("attributes") or {}]
    ]
    if rows:
        tables.print_table(["item_id", "available", "attributes"], rows)
    else:
        tables.print_lines("There are no overrides.")
    if unknown_ids := result.get("unknown"):
        tables.print_lines(
            f"Unknown or not listed, so not served: {', '.join(unknown_ids)}. A new product needs a title."
        )


@register_command(overrides, StoreSettings, _print_overrides, name="list")
def list_overrides(settings: StoreSettings) -> Any:
    """List the active overrides."""
    return index.Recommender(**to_kwargs(settings)).item_overrides()


@register_command(overrides, StoreSettings, _print_overrides, name="set")
@click.argument("item")
@click.argument("values", nargs=-1)
@click.option("--available/--sold-out", default=None, help="Mark ITEM as available or as sold out.")
def set_overrides(settings: StoreSettings, item: str, values: tuple[str, ...], available: bool | None) -> Any:
    """Set attributes of ITEM to VALUES, such as price=4.50. A new ITEM requires a title."""
    change: dict[str, Any] = {"item_id": item}
    if not all("=" in value for value in values):
        raise InputError("Write each value as NAME=VALUE, such as price=4.50.")
    if values:
        change["attributes"] = dict(value.split("=", 1) for value in values)
    if available is not None:
        change["available"] = available
    return index.Recommender(**to_kwargs(settings)).update_items([change])


@register_command(
    overrides,
    StoreSettings,
    lambda result: tables.print_lines(f"Deleted the overrides of {result['deleted']}."),
    name="delete",
)
@click.argument("item")
def delete_overrides(settings: StoreSettings, item: str) -> Any:
    """Delete the overrides of ITEM. A product that was created by an override is removed."""
    index.Recommender(**to_kwargs(settings)).delete_item(item)
    return {"deleted": item}
