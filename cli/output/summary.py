"""Summarises a training report in sentences for a shop owner. The terminal and the HTML report both use it."""

import shlex
from typing import Any

MIN_TEST_CASES = 30  # a hit rate from fewer cases is too noisy to print
MAX_PRINTED_IDS = 12
MAX_FINAL_LOSS_RATIO = 0.99  # warn if the final loss exceeds this fraction of the untrained loss


def _join_truncated(names: list[str]) -> str:
    """Join the first `MAX_PRINTED_IDS` of `names`, and indicate if there are more."""
    return ", ".join(names[:MAX_PRINTED_IDS]) + (" and more" if len(names) > MAX_PRINTED_IDS else "")


def _describe_dropped_rows(count_by_reason: dict[str, int]) -> str:
    return "Rows left out: " + "; ".join(f"{count:,} {reason}" for reason, count in count_by_reason.items()) + "."


def describe_input(data: dict[str, Any]) -> list[str]:
    sentence_label = "visits" if data["order"] == "sequence" else "orders"
    if data["order"] == "set" and len(data["event_weights"]) > 1:
        sentence_label = "orders and visits"
    customers = f", {data['customers']:,} customers" if data["customers"] else ""
    lines = [f"Read {data['rows']:,} rows: {data['orders']:,} {sentence_label}, {data['items']:,} items{customers}."]
    if log_counts := data.get("event_log"):
        lines.append(
            f"The event log gave {log_counts['purchases']:,} purchases and {log_counts['browsing']:,} "
            f"views, clicks and carts; {log_counts['also_in_export']:,} more purchases were in the export already."
        )
    if data["columns"]:
        lines.append(f"Items are identified by the column {data['columns']['item']['column']}.")
    if data["columns"] and data["columns"].keys().isdisjoint(["session", "time"]):
        lines.append("There is no order id or time column, so each customer's purchases count as one order.")
    if data["dropped"]:
        lines.append(_describe_dropped_rows(data["dropped"]))
    if non_products := data["not_products"]:
        names = [item_id if title == item_id else f"{item_id} ({title})" for item_id, title in non_products.items()]
        lines.append(f"Not products: {_join_truncated(names)}. Use --include-item to keep one.")
    if data["event_weights"]:
        lines.append(
            "Event weights: " + ", ".join(f"{name} {weight:g}" for name, weight in data["event_weights"].items()) + "."
        )
    if rare_count := data["items"] - data.get("trained_items", data["items"]):
        lines.append(f"{rare_count:,} items occur fewer than --min-count times, and have no trained vector.")
    return lines


def _describe_sales_bands(bands: list[dict[str, Any]]) -> list[str]:
    lines = ["Hit rate for a query of one product, by that product's sales count:"] if bands else []
    for band in bands:
        line = f"  {band['times_sold']} times, {band['products']:,} products: "
        if band["cases"] >= MIN_TEST_CASES:
            hit_rate, baseline_rate = (band["hit_rate"][method]["value"] for method in ("item2vec", "best sellers"))
            lines.append(f"{line}{hit_rate:.1%}; best sellers {baseline_rate:.1%}")
        else:
            lines.append(f"{line}too few recent orders to measure")
    return lines


def describe_quality(report: dict[str, Any]) -> list[str]:
    quality, training, lines = report["quality"], report["training"], []
    if quality:
        hit_rate, baseline_rate = quality["hit_rate"]["value"], quality["best_sellers"]["value"]
        lines.append(
            "On recent orders that were excluded from training, the top 10 contained a held-out item "
            f"{hit_rate:.1%} of the time; best sellers did {baseline_rate:.1%}."
        )
        if quality["lead"]["value"] <= quality["lead"]["margin"]:
            lines.append("That is no better than best sellers, within the margin of error. More orders may help.")
        lines += _describe_sales_bands(quality.get("by_sales", []))
    elif report["ranker"]:
        lines.append("There are too few orders to fit or evaluate the ranker, so it uses fixed weights.")
    if training["loss"] and training["loss"][-1][1] > MAX_FINAL_LOSS_RATIO * training["untrained_loss"]:
        lines.append("The loss barely decreased, so the vectors are undertrained. Try more --epochs.")
    if column_weights := report.get("column_worths"):
        columns = sorted(column_weights, key=column_weights.get, reverse=True)
        lines.append(f"Similarity is based on sales and on these columns, highest weight first: {', '.join(columns)}.")
    if catalogue := report["catalogue"]:
        lines.append(describe_catalogue(catalogue))
    return lines


def describe_catalogue(catalogue: dict[str, Any]) -> str:
    text = "The catalogue has {products:,} products: {available:,} available, {unsold:,} not sold yet.".format(
        **catalogue
    )
    if unlisted_count := catalogue["sold_but_not_listed"]:
        text += f" {unlisted_count:,} sold items are not in it, and are not served."
    if dropped_rows := catalogue.get("left_out"):
        text += f" {_describe_dropped_rows(dropped_rows)}"
    if unknown_ids := catalogue.get("unknown"):
        text += f" Unknown ids: {_join_truncated(unknown_ids)}. A new product needs a title."
    return text


def describe_outcome(report: dict[str, Any]) -> str:
    store_option = "" if report["store"] == "item2vec-store" else f" --store {shlex.quote(report['store'])}"
    if report["status"] == "held":
        return f"Version {report['version']} is held. To make it live: item2vec release{store_option}"
    return f"Published version {report['version']}. Next: item2vec serve{store_option}"


def format_examples(report: dict[str, Any]) -> list[str]:
    return [f"{example['item']}  →  {', '.join(example['similar'])}" for example in report["examples"]]
