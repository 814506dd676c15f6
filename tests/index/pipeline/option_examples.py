"""Example values for the differential tests, which are generated from each option's `FastPaths` declaration.

A declared option without an entry in `EXAMPLE_VALUES` fails those tests. All values refer to the synthetic shop.
"""

ITEM_IDS = [str(item) for item in range(1001, 1337)]
VISITOR_ID = "visitor-0123456789"
CARTS = [["1001"], ["1200", " 1050"], ["1100", "1002", "1100", "1300", "1020"]]

# Valid values. For each option, at least one must change the response of the lists that the option applies to.
EXAMPLE_VALUES = {
    "k": [1, 3, 30, 100],
    "offset": [2, 11],
    "exclude": [["1002", " 1003", "unknown"], ITEM_IDS[::3]],
    "where": [["price<25"], ["price>33"], ["category=Tea"]],
    "same": [["brand"]],
    "different": [["category"]],
    "diversity": [0.5],
    "fields": [["title"], ["title,price"]],
    "explain": [True],
    "fallback": [True],
    "fill": [False],
    "repeats": [True, False],
    "user_id": ["7", "120", "nobody"],
    "purchased": ["exclude", "only"],
    "visitor_id": [VISITOR_ID],
    "placement": ["home"],
    "item_id": ["1001", " 1200"],
    "item": CARTS,
    "items": CARTS,
    "candidates": [["1300", "1001", "1002", "1300"], ITEM_IDS[30:90]],
    "keep_order": [0.5],
}


def patch_products(recommender):
    """Make one product sold out, and change attributes that filters, rules, explanations and responses read."""
    recommender.update_items(
        [
            {"item_id": "1009", "available": False},
            {"item_id": "1002", "attributes": {"title": 'Patched "kettle"', "price": 34.5}},
            {"item_id": "1200", "attributes": {"category": "Tea", "price": 7}},
        ]
    )
