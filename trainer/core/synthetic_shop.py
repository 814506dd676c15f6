"""A synthetic shop for the demo: each order is mostly from one category, and each customer prefers one style."""

from itertools import product

import numpy as np
import pyarrow as pa

STYLES = ("Sage", "Navy", "Copper", "Ivory", "Charcoal", "Terracotta", "Mustard", "Blush")
BRANDS = ("Demo Basics", "Demo Studio", "Demo Heritage")
CATEGORIES = {
    "Tea": ("teapot", "teacup", "saucer", "tea caddy", "tea strainer", "milk jug"),
    "Coffee": ("espresso cup", "coffee grinder", "cafetière", "travel mug", "coffee scoop"),
    "Baking": ("mixing bowl", "cake tin", "whisk", "rolling pin", "apron", "oven glove"),
    "Dining": ("dinner plate", "side plate", "soup bowl", "napkin set", "table runner"),
    "Garden": ("plant pot", "watering can", "trowel", "seed tray", "garden gloves"),
    "Bathroom": ("bath towel", "hand towel", "soap dish", "bath mat", "toothbrush holder"),
    "Stationery": ("notebook", "fountain pen", "desk tidy", "weekly planner", "pencil case"),
    "Picnic": ("picnic blanket", "flask", "lunch box", "cool bag", "enamel cup"),
}
ORDER_COUNT, CUSTOMER_COUNT, UNSOLD_COUNT = 20_000, 3000, 8
TREND_LOG_BOOST = 4  # added to the log-popularity of one product range in the last week


def generate_synthetic_shop(seed: int = 0) -> tuple[pa.Table, pa.Table]:
    """Return a year of order lines, and a catalogue in which `UNSOLD_COUNT` products have no sales."""
    rng = np.random.default_rng(seed)
    product_types = [
        (category_index, type_name) for category_index, names in enumerate(CATEGORIES.values()) for type_name in names
    ]
    products = list(product(product_types, range(len(STYLES))))
    category, style = np.array([(category_index, style_index) for (category_index, _), style_index in products]).T
    prices = np.round(np.repeat(rng.uniform(4, 40, len(product_types)), len(STYLES)) + style) - 0.01
    catalogue = {
        "item_id": [str(1001 + index) for index in range(len(products))],
        "title": [f"{STYLES[style_index]} {type_name}" for (_, type_name), style_index in products],
        "category": np.array(list(CATEGORIES))[category],
        "brand": np.array(BRANDS)[style % len(BRANDS)],
        "price": prices.round(2),
        "cost": (prices * 0.45).round(2),
    }
    popularity = rng.lognormal(0, 0.6, len(products))
    popularity[rng.choice(np.arange(1, len(products)), UNSOLD_COUNT, replace=False)] = 1e-30

    customers = rng.integers(CUSTOMER_COUNT, size=ORDER_COUNT)
    order_categories = np.where(
        rng.random(ORDER_COUNT) < 0.5, customers // len(STYLES), rng.integers(1000, size=ORDER_COUNT)
    ) % len(CATEGORIES)
    logits = (
        np.log(popularity)
        + 4.5 * (category == order_categories[:, None])
        + 3 * (style == customers[:, None] % len(STYLES))
    )
    trending_mask = (category == list(CATEGORIES).index("Picnic")) & (style == STYLES.index("Mustard"))
    logits[-ORDER_COUNT // 52 :, trending_mask] += TREND_LOG_BOOST
    # The Gumbel top-k trick samples each order's products without replacement.
    sampled_products = np.argsort(-(logits + rng.gumbel(size=logits.shape)), axis=1)[:, :8]
    order, line = np.nonzero(np.arange(8) <= rng.poisson(2.5, ORDER_COUNT)[:, None])
    times = np.datetime64("now", "s") - np.linspace(365 * 86400, 0, ORDER_COUNT).astype("timedelta64[s]")
    orders = {
        "order_id": order + 1,
        "sku": sampled_products[order, line] + 1001,
        "customer_id": customers[order] + 1,
        "order_date": times[order],
    }
    return pa.table(orders), pa.table(catalogue)
