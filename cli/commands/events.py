"""Commands that use the event log: results, experiments, erasure and binding."""

import json
from typing import Any

import click

from item2vec import events
from item2vec.cli.options import OrderedGroup, register_command
from item2vec.cli.output import event_results
from item2vec.cli.output.tables import print_lines
from item2vec.events.analytics.results import ResultsPeriod
from item2vec.events.core.settings import LogSettings, LogVisibilitySettings
from item2vec.events.experiments.design import DEFAULT_WINDOW_HOURS
from item2vec.index.core.errors import InputError

commands = OrderedGroup()


def _open_log(settings: LogSettings) -> "events.EventLog":
    """Open the event log, and verify that the store is bound to it.

    If there is neither a log nor a published model, raise an error: a mistyped --store must not report zero results.
    """
    log = events.EventLog.from_settings(settings)
    log.verify_binding()
    if not log.exists():
        log.store.require_live_name()
    return log


@register_command(commands, LogSettings, event_results.print_results, ResultsPeriod, name="results")
def show_results(settings: LogSettings, **period: Any) -> Any:
    """Show the lists, clicks, orders and revenue of each placement."""
    return _open_log(settings).results(**period)


@commands.group(cls=OrderedGroup)
def experiments() -> None:
    """Run A/B tests that compare list configurations with each other, or with showing no list."""


@register_command(experiments, LogVisibilitySettings, event_results.print_experiment, name="start")
@click.argument("name")
@click.option(
    "--arms", metavar="JSON", required=True, help="""The arms by name, such as '{"a": {"off": true}, "b": {}}'."""
)
@click.option("--placement", "placements", multiple=True, help="Limit the experiment to this placement. Repeatable.")
@click.option(
    "--metric",
    type=click.Choice(["conversion", "revenue"]),
    default="conversion",
    help="The metric that decides the winner. Default: conversion.",
)
@click.option(
    "--window-hours",
    type=float,
    default=DEFAULT_WINDOW_HOURS,
    help=f"Count purchases for this many hours after a visitor's first list. Default: {DEFAULT_WINDOW_HOURS:g}.",
)
def start_experiment(
    settings: LogSettings, name: str, arms: str, placements: tuple[str, ...], **design_options: Any
) -> Any:
    """Start an experiment."""
    try:
        parsed_arms = json.loads(arms)
    except ValueError as error:
        raise InputError(f"""--arms: {error}. Pass JSON, such as '{{"a": {{"off": true}}, "b": {{}}}}'.""") from None
    return _open_log(settings).start_experiment(name, parsed_arms, placements=list(placements), **design_options)


@register_command(experiments, LogSettings, event_results.print_experiment, name="show")
@click.argument("name")
def show_experiment(settings: LogSettings, name: str) -> Any:
    """Show each arm's metrics, and the winner if there is one."""
    return _open_log(settings).experiment(name)


@register_command(experiments, LogSettings, event_results.print_experiment, name="stop")
@click.argument("name")
def stop_experiment(settings: LogSettings, name: str) -> Any:
    """Stop an experiment."""
    return _open_log(settings).stop_experiment(name)


@register_command(experiments, LogSettings, event_results.print_experiments, name="list")
def list_experiments(settings: LogSettings) -> Any:
    """List all experiments, newest first."""
    return {"experiments": _open_log(settings).experiments()}


@register_command(commands, LogSettings, event_results.print_erasure, name="forget")
@click.argument("user_id")
def erase_customer(settings: LogSettings, user_id: str) -> Any:
    """Erase a customer's events, and stop using their purchase history in any list."""
    return events.EventLog.from_settings(settings).forget(user_id)


@commands.group(cls=OrderedGroup)
def bind() -> None:
    """Change the secret or the event log that the store is bound to."""


def _print_note(result: dict[str, Any]) -> None:
    print_lines(result["note"])


@register_command(bind, LogSettings, _print_note, name="secret")
def bind_secret(settings: LogSettings) -> Any:
    """Bind the store to the current ITEM2VEC_USER_SECRET."""
    return events.EventLog.from_settings(settings).bind_secret()


@register_command(bind, LogSettings, _print_note, name="log")
def bind_log(settings: LogSettings) -> Any:
    """Bind the store to the log at --events-db, creating the log if it does not exist."""
    return events.EventLog.from_settings(settings).bind_log()
