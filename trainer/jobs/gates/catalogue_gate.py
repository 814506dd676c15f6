"""Checks that a new catalogue matches the orders, keeps the rules evaluable and leaves enough products for sale."""

import time

import numpy as np
import pyarrow as pa

from item2vec.index.catalogue.changes.log import ChangeLog
from item2vec.index.catalogue.changes.patching import patch_product_table
from item2vec.index.catalogue.conditions.filters import AttributeFilters
from item2vec.index.catalogue.conditions.rule_conditions import find_condition_error
from item2vec.index.catalogue.conditions.rule_selector import RuleSelector
from item2vec.index.catalogue.product_table import ProductTable
from item2vec.index.core.errors import InputError, QualityError
from item2vec.index.store.contents import Catalogue, Version

# Of the sold items, or of their recent sales. A catalogue that lists less is for another shop, or uses other ids.
MIN_LISTED_SHARE = 0.3
MIN_AVAILABLE_RATIO = 0.6  # relative to the number of products for sale now
MIN_SALES_RATIO = 0.5  # relative to the recent sales of the products for sale now
MAX_IGNORED_STOCKOUTS = 3  # this many products may always sell out in one update


def _build_patched_table(items: pa.Table, catalogue: Catalogue | None, log: ChangeLog) -> ProductTable:
    """Build the product table with the overrides in `log` applied."""
    product_table = ProductTable.from_catalogue(items, catalogue)
    return patch_product_table(product_table, log.get_active_changes(catalogue), product_table).product_table


def require_matching_ids(catalogue: Catalogue, items: pa.Table, sales: np.ndarray | None) -> None:
    """Raise `InputError` if `catalogue` lists less than `MIN_LISTED_SHARE` of both the `items` and their `sales`."""
    listed_mask = ProductTable.from_catalogue(items, catalogue).listed_mask[: len(items)]
    if (share := max(listed_mask.mean(), np.average(listed_mask, weights=sales))) < MIN_LISTED_SHARE:
        sold_id, catalogue_id = items["item_id"][int(listed_mask.argmin())], catalogue.parts.entries["item_id"][0]
        raise InputError(
            f"The catalogue lists only {share:.0%} of what was sold: the orders have ids such as {str(sold_id)!r}, and "
            f"it has {str(catalogue_id)!r}. Use a catalogue with the orders' ids, --merge a file of changes, train "
            "with --drop-catalog, or --force."
        )


def require_evaluable_rules(catalogue: Catalogue | None, items: pa.Table, log: ChangeLog) -> None:
    """Raise `InputError` if an unexpired rule cannot be evaluated. Without a catalogue, only block rules count."""
    rules = [rule for rule in log.overrides.rules if catalogue or rule.action == "block"]
    unexpired_rules = [rule for rule in rules if rule.conditions and rule.get_active_period()[1] > time.time()]
    if not unexpired_rules:
        return
    filters = AttributeFilters(_build_patched_table(items, catalogue, log).products, [])
    for rule in unexpired_rules:
        if reason := find_condition_error(filters, rule.conditions):
            qualifier, remedy = ("with this", "Correct the catalogue") if catalogue else ("without the", "Keep it")
            raise InputError(
                f"The {rule.action} rule {rule.id} cannot be evaluated {qualifier} catalogue: {reason}. "
                f"{remedy}, or run `item2vec rules delete {rule.id}`."
            )


def _compute_for_sale_mask(items: pa.Table, catalogue: Catalogue | None, log: ChangeLog) -> np.ndarray:
    """Return a mask of the products that are in stock and not blocked globally. Its first rows are `items`."""
    product_table, now = _build_patched_table(items, catalogue, log), time.time()
    mask = product_table.compute_stock_mask()
    selector = RuleSelector(product_table, AttributeFilters(product_table.products, []), now)
    for rule in log.overrides.rules:
        start, end = rule.get_active_period()
        if rule.is_global_block and start <= now < end:
            mask[selector.select_targets(rule)] = False
    return mask


def _describe_availability_drop(
    mask_before: np.ndarray, mask_after: np.ndarray, sales: np.ndarray, is_first_catalogue: bool
) -> str | None:
    """Describe the drop between two for-sale masks, or return None if it is acceptable."""
    count, count_before = int(mask_after.sum()), int(mask_before.sum())
    if count_before and not count:
        return f"no product would be for sale, against {count_before:,} now."
    sold_before, sold_after = mask_before[: len(sales)], mask_after[: len(sales)]
    has_too_few = count < MIN_AVAILABLE_RATIO * count_before and count_before - count > MAX_IGNORED_STOCKOUTS
    sales_ratio = sales[sold_after].sum() / max(sales[sold_before].sum(), 1e-30)
    has_low_sales = (
        sales_ratio < MIN_SALES_RATIO and np.count_nonzero(sold_before & ~sold_after) > MAX_IGNORED_STOCKOUTS
    )
    # The orders include long-discontinued products, so a first catalogue is rejected only if it fails both tests.
    if is_first_catalogue and not (has_too_few and has_low_sales):
        return None
    if has_too_few:
        return f"{count:,} products would be for sale, against {count_before:,} now."
    if has_low_sales:
        return f"the products left for sale make {sales_ratio:.0%} of the recent sales of those for sale now."
    return None


def require_enough_available(
    catalogue: Catalogue, active_catalogue: Catalogue | None, live_version: Version, log: ChangeLog
) -> None:
    """Raise `QualityError` if `catalogue` would leave far fewer products, or far less of the sales, for sale."""
    items = live_version.parts.items
    mask_before, mask_after = (
        _compute_for_sale_mask(items, active_catalogue, log),
        _compute_for_sale_mask(items, catalogue, log),
    )
    if reason := _describe_availability_drop(
        mask_before, mask_after, live_version.parts.popularity, is_first_catalogue=active_catalogue is None
    ):
        raise QualityError(
            f"The catalogue was not accepted: {reason} Is the export complete, and its stock right? For a file of only "
            "the changed products, use `item2vec catalog --merge`; --force overrides."
        )


def require_any_available(catalogue: Catalogue) -> None:
    """Raise `QualityError` if no product is for sale. For a store without a live version to compare with."""
    if not np.asarray(catalogue.parts.entries["available"]).any():
        raise QualityError("The catalogue was not accepted: no product is for sale. Check its stock, or --force.")
