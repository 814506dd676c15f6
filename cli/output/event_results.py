"""Prints results, experiment reports and erasure confirmations."""

from typing import Any

from item2vec.cli.output.tables import print_lines, print_table

_METRIC_NAMES = ["lists", "clicks", "orders", "revenue"]


def _format_metrics(metrics: dict[str, Any]) -> list[str]:
    return [*(f"{metrics[name]:,}" for name in _METRIC_NAMES[:-1]), f"{metrics['revenue']:,.2f}"]


def print_results(results: dict[str, Any]) -> None:
    if not results["placements"]:
        print_lines(
            f"No list was served to a visitor or a customer in the last {results['days']} days. See docs/events.md."
        )
        return
    placement_rows = ([name, *_format_metrics(metrics)] for name, metrics in results["placements"].items())
    total_row = ["total", *_format_metrics(results["total"])]
    print_table(["placement", *_METRIC_NAMES], [*placement_rows, total_row], f"Days covered: {results['days']}")
    print_lines("")
    print_table(
        ["day (UTC)", *_METRIC_NAMES],
        ([day["day"], *_format_metrics(day)] for day in results["series"] if day["placements"]),
    )
    print_lines("", results["note"])


def _format_with_interval(value: float, interval: list[float] | None, format_spec: str) -> str:
    bounds = f"{interval[0]:{format_spec}} to {interval[1]:{format_spec}}" if interval else "too few buyers"
    return f"{value:{format_spec}} ({bounds})"


def _format_provisional_row(name: str, arm: dict[str, Any]) -> list[str]:
    return [
        name,
        f"{arm['share']:.0%}",
        f"{arm['visitors']:,}",
        f"{arm['conversion']:.1%}",
        f"{arm['revenue_per_visitor']:,.2f}",
    ]


def _format_closed_row(name: str, arm: dict[str, Any]) -> list[str]:
    closed_metrics = arm["closed"]
    return [
        name,
        f"{arm['share']:.0%}",
        f"{closed_metrics['visitors']:,}",
        _format_with_interval(closed_metrics["conversion"], arm["conversion_interval"], ".1%"),
        _format_with_interval(closed_metrics["revenue_per_visitor"], arm["revenue_per_visitor_interval"], ",.2f"),
    ]


def _describe_windows(report: dict[str, Any]) -> str:
    window_count = report["closed_windows"] + report["open_windows"]
    description = (
        f"Purchases count for {report['window_hours']:g} hours after a visitor's first list. "
        f"{report['closed_windows']:,} of {window_count:,} windows are closed, and only those decide the winner."
    )
    if report["stopped"] and report["open_windows"]:
        description += " The others were open at the stop, and never close."
    return description


def print_experiment(report: dict[str, Any]) -> None:
    header = ["arm", "share", "visitors", "conversion", "revenue per visitor"]
    arms = report["arms"].items()
    print_lines(f"{report['name']}: {report['status']}, started {report['started'][:10]}", "")
    if report["provisional"] or not report["closed_windows"]:
        print_table(header, (_format_provisional_row(name, arm) for name, arm in arms), "Provisional: all visitors")
        print_lines("")
    if report["closed_windows"]:
        title = "Closed windows" if report["window_hours"] else "All visitors"
        print_table(header, (_format_closed_row(name, arm) for name, arm in arms), title)
        print_lines("")
    if report["window_hours"]:
        print_lines(_describe_windows(report))
    conclusion = f"{report['winner']} wins" if report["winner"] else "No arm is known to be the best"
    print_lines(
        f"{conclusion} by {report['metric']}. The 95% intervals remain valid however often you check.",
        *report["warnings"],
    )


def print_experiments(result: dict[str, Any]) -> None:
    if not result["experiments"]:
        print_lines("There are no experiments. See `item2vec experiments start --help`.")
        return
    rows = (
        [
            experiment["name"],
            experiment["status"],
            experiment["started"][:10],
            experiment["metric"],
            ", ".join(experiment["placements"]) or "all",
        ]
        for experiment in result["experiments"]
    )
    print_table(["name", "status", "started", "metric", "placements"], rows)


def print_erasure(result: dict[str, Any]) -> None:
    print_lines(f"Erased {result['events']:,} events. {result['note']}")
