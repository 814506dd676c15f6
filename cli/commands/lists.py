"""Commands that request lists: one command for each list kind, and `batch`."""

import json
from typing import IO, Any

import click

from item2vec import events
from item2vec.cli.options import OrderedGroup, register_command
from item2vec.cli.output import tables
from item2vec.events.core.settings import LogSettings
from item2vec.index.core.errors import InputError
from item2vec.index.pipeline.requests.kinds import LIST_KINDS, ListKind

commands = OrderedGroup()

# The first of these parameters that a list kind accepts becomes its command's positional argument.
POSITIONAL_ARGUMENTS = {
    "item_id": click.argument("item_id", metavar="ITEM"),
    "candidates": click.argument("candidates", nargs=-1, required=True),
    "items": click.argument("items", nargs=-1),
}


def _register_list_command(kind: ListKind) -> None:
    def request_list(settings: LogSettings, **parameters: Any) -> Any:
        return events.EventLog.from_settings(settings).recommender().answer(kind.name, **parameters)

    request_list.__doc__ = kind.summary
    if argument_name := next(filter(kind.has_parameter, POSITIONAL_ARGUMENTS), None):
        POSITIONAL_ARGUMENTS[argument_name](request_list)
    register_command(commands, LogSettings, tables.print_list, kind.options_class, kind.name)(request_list)


for list_kind in LIST_KINDS.values():
    _register_list_command(list_kind)


@register_command(commands, LogSettings, tables.print_batch, name="batch")
@click.argument("file", type=click.File("rb"))
@click.option("--distinct", is_flag=True, help="Do not repeat a product across the lists.")
def run_batch(settings: LogSettings, file: IO[bytes], distinct: bool) -> Any:
    """Get several lists from one model version. FILE, or - for standard input, contains the body of `POST /batch`."""
    try:
        body = json.load(file)
    except (ValueError, RecursionError) as error:
        raise InputError(f'{file.name} is not JSON: {error}. Expected {{"requests": [...]}}.') from None
    if not isinstance(body, dict) or not isinstance(body.get("requests"), list):
        raise InputError(f'{file.name} has no list of requests. Expected {{"requests": [...]}}.')
    return (
        events.EventLog.from_settings(settings)
        .recommender()
        .batch(body["requests"], distinct or body.get("distinct") is True)
    )
