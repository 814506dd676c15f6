"""Prints results as text and tables. Input data is never interpreted as markup or emitted as control characters."""

import re
from collections.abc import Iterable
from typing import Any

import click

from item2vec.cli.output import summary

PIPED_OUTPUT_WIDTH = 400  # in characters; wide enough that rows do not wrap


def sanitize_text(value: Any) -> str:
    """Convert `value` to a string, with control characters replaced by spaces. None becomes an empty string."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", "" if value is None else str(value))


def print_lines(*lines: str) -> None:
    for line in lines:
        click.echo(sanitize_text(line))


def print_table(header: list[str], rows: Iterable[Iterable[Any]], title: str | None = None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(sanitize_text(name), overflow="fold") for name in header)
    table = Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(sanitize_text, row))
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else PIPED_OUTPUT_WIDTH
    console.print(table)


def print_inspection(data: dict[str, Any]) -> None:
    if data["system"]:
        print_lines(f"This looks like an export of {data['system']}.")
    print_table(
        ["role", "column", "reason"],
        ([role, assignment["column"], assignment["why"]] for role, assignment in data["columns"].items()),
    )
    if unused_columns := data.get("unused_columns"):
        print_lines("", f"Columns without a role: {', '.join(unused_columns)}.")
    sentence_type = (
        "sequences: order and repeats are kept"
        if data["order"] == "sequence"
        else "sets: an item counts once, in any order"
    )
    print_lines("", *summary.describe_input(data), f"Sentences are {sentence_type}.")


def print_training(report: dict[str, Any]) -> None:
    print_lines(
        *summary.describe_input(report["data"]),
        "",
        *summary.describe_quality(report),
        "",
        "Similar items for some best sellers:",
    )
    print_lines(*(f"  {line}" for line in summary.format_examples(report)), "", summary.describe_outcome(report))


def _format_reason(reason: dict[str, Any]) -> str:
    evidence = [f"{name} {value}" for name, value in reason.items() if name not in ("signal", "item_id") and value]
    return ": ".join(filter(None, [reason["signal"], reason["item_id"], ", ".join(evidence)]))


def _format_entry_cell(item: dict[str, Any], name: str) -> Any:
    if name == "score":
        return f"{item[name]:.3f}"
    return _format_reason(item[name]) if name == "explain" and name in item else item.get(name)


def print_list(response: dict[str, Any]) -> None:
    items = response["items"]
    column_names = list(dict.fromkeys(name for item in items for name in item if name not in ("url", "image")))
    column_names.sort(key=lambda name: name == "explain")  # move the widest column to the end
    if items:
        header = ["why" if name == "explain" else name for name in column_names]
        print_table(header, ([_format_entry_cell(item, name) for name in column_names] for item in items))
    else:
        print_lines("No item is eligible.")
    if unknown_ids := response.get("unknown"):
        print_lines(f"Unknown: {', '.join(unknown_ids)}")
    if response.get("unknown_user"):
        print_lines("The customer is unknown.")
    if note := response.get("note"):
        print_lines(note)


def print_batch(response: dict[str, Any]) -> None:
    for list_number, result in enumerate(response["results"], 1):
        print_lines(f"List {list_number}")
        if "items" in result:
            print_list(result)
        else:
            print_lines(f"Error: {result['detail']}")
        print_lines("")


def _format_estimate(estimate: dict[str, float] | None) -> str | None:
    return f"{estimate['value']:.3f} ± {estimate['margin']:.3f}" if estimate else None


def print_evaluation(result: dict[str, Any]) -> None:
    print_lines(
        f"Trained on {result['trained_orders']:,} orders, and tested on the next {result['held_out_orders']:,}.",
        "± is a 95% margin of error.",
    )
    for task, task_result in result["tasks"].items():
        rows = [
            [
                method,
                *(_format_estimate(metrics[name]) for name in ("hit_rate", "mrr", "ndcg")),
                f"{metrics['coverage']:.1%}",
                result["seconds"].get(method),
            ]
            for method, metrics in task_result["methods"].items()
        ]
        print_lines("")
        print_table(
            ["method", *(f"{name}@{result['k']}" for name in ("HR", "MRR", "NDCG")), "coverage", "seconds"],
            rows,
            f"Given: {task} ({task_result['cases']:,} cases)",
        )
    _print_sales_bands(result["by_sales"], result["k"])


def _print_sales_bands(bands: list[dict[str, Any]], k: int) -> None:
    methods = list(dict.fromkeys(method for band in bands for method in band["hit_rate"]))
    rows = [
        [
            band["times_sold"],
            f"{band['products']:,}",
            f"{band['cases']:,}",
            *(_format_estimate(band["hit_rate"].get(method)) for method in methods),
        ]
        for band in bands
    ]
    print_lines("")
    print_table(["times sold", "products", "cases", *methods], rows, f"HR@{k} for one query item, by its sales count")


def print_tuning(result: dict[str, Any]) -> None:
    print_lines(
        f"{result['tries']} trials. Hit rate: {result['hit_rate_before']:.3f} before, {result['hit_rate']:.3f} now."
    )
    print_table(["setting", "value"], result["settings"].items())
    print_lines(f"Wrote {result['output']}. Train with --config {result['output']}.")


def print_versions(result: dict[str, Any]) -> None:
    def format_row(version: dict[str, Any]) -> list[Any]:
        data, quality = version.get("data", {}), version.get("quality")
        counts = (f"{data[name]:,}" if name in data else None for name in ("orders", "items"))
        return [version["version"], version["status"], *counts, quality and f"{quality['hit_rate']['value']:.1%}"]

    print_table(["version", "status", "orders", "items", "hit rate"], map(format_row, result["versions"]))


def _format_rule_row(rule: dict[str, Any]) -> list[Any]:
    action = rule["action"]
    if action == "pin":
        action = f"pin {rule['limit']} at {rule['position']}" if rule["limit"] else f"pin at {rule['position']}"
    elif action == "boost":
        action = f"boost x{rule['factor']:g}"
    items = ", ".join(rule["items"] + rule["where"])
    queries = ", ".join(rule["for_items"] + rule["for_where"] + rule["lists"]) or "all"
    return [rule["id"], action, items, f"{rule['matches']:,}", queries, rule["start"], rule["end"]]


def print_rules(result: dict[str, Any]) -> None:
    if result["rules"]:
        print_table(["id", "action", "items", "matches", "for", "start", "end"], map(_format_rule_row, result["rules"]))
    else:
        print_lines("There are no rules.")


def print_export(result: dict[str, Any]) -> None:
    description = f"lists for {result['users']:,} customers" if "users" in result else f"{result['items']:,} items"
    print_lines(f"Wrote {description} to {result['out']}.")


def print_live_version(result: dict[str, Any]) -> None:
    hold_notice = " New versions are held until `item2vec release`." if result["held"] else ""
    print_lines(f"Version {result['model_version']} is live.{hold_notice}")
