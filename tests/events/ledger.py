"""A random shop history, and a reference ledger of it that shares no code with the event log.

The generator knows who each event belongs to and which line each refund is for, so the ledger only subtracts and adds.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from tests.events.workers import DAY_SECONDS, PARENTS, get_past_time, make_event

PRODUCTS = ("x", "y", "mug")
PLACEMENTS = ("home", "cart", "search")
CUSTOMER_COUNT, GUEST_COUNT, ORDERS_PER_SHOPPER = 3, 2, 6
WINDOW_SECONDS, SKEW_SECONDS = 7 * DAY_SECONDS, 30


@dataclass
class Line:
    shopper: int
    order_id: str
    item: str
    time: float
    remaining_value: float | None  # None once it is wholly refunded


@dataclass
class Ledger:
    events: list = field(default_factory=list)  # a click's `list_id` is its placement
    lines: list = field(default_factory=list)
    clicks: list = field(default_factory=list)  # time, shopper, product, placement

    def get_net_lines(self):
        return [line for line in self.lines if line.remaining_value is not None]

    def find_placement(self, line):
        eligible = [
            (time, placement)
            for time, shopper, product, placement in self.clicks
            if (shopper, product) == (line.shopper, PARENTS.get(line.item, line.item))
            and line.time - WINDOW_SECONDS <= time <= line.time + SKEW_SECONDS
        ]
        return max(eligible)[1] if eligible else None

    def sum_credit(self, get_group):
        """Return the distinct orders and the revenue of the credited lines, by `get_group(line, placement)`."""
        orders, revenue = defaultdict(set), defaultdict(float)
        for line in self.get_net_lines():
            if placement := self.find_placement(line):
                orders[get_group(line, placement)].add(line.order_id)
                revenue[get_group(line, placement)] += line.remaining_value
        return {group: (len(orders[group]), revenue[group]) for group in orders}


def generate_ledger(rng):
    """Customers browse on a phone, on which they sign in only today, and buy on a laptop. Guests share one user_id."""
    ledger = Ledger()
    for shopper in range(CUSTOMER_COUNT + GUEST_COUNT):
        if shopper < CUSTOMER_COUNT:
            browser_ids = (f"phone{shopper}", None)
            buyer_ids = (rng.choice([None, f"laptop{shopper}"]), f"customer{shopper}")
            ledger.events.append(make_event("view", "x", f"phone{shopper}", f"customer{shopper}"))
        else:
            browser_ids = buyer_ids = (f"guest{shopper}", "0")
        for number in range(ORDERS_PER_SHOPPER):
            time = int(get_past_time(1 + 25 * rng.random())) + 0.5
            for product in rng.sample(PRODUCTS, rng.randint(1, 3)):
                add_clicks(ledger, rng, shopper, browser_ids, product, time)
                add_lines(ledger, rng, Line(shopper, f"{shopper}-{number}", product, time, None), buyer_ids)
    return ledger


def add_clicks(ledger, rng, shopper, ids, product, purchase_time):
    for offset in rng.sample([-8 * DAY_SECONDS, -6 * DAY_SECONDS, -100, 5, 100], rng.randint(0, 2)):
        time, placement = purchase_time + offset, rng.choice(PLACEMENTS)
        ledger.clicks.append((time, shopper, product, placement))
        ledger.events.append(
            make_event("click", product, *ids, time=time, list_id=placement, id=f"click {len(ledger.events)}")
        )


def add_lines(ledger, rng, template, ids):
    """Add a paid line of the product `template.item`, perhaps with a free or an identical one, and perhaps refunds."""
    item_ids = ["mug", *PARENTS] if template.item == "mug" else [template.item]
    item, values = rng.choice(item_ids), rng.choice([[12], [12], [12, 0], [0, 12], [12, 12]])
    has_ids = values == [12, 12] or rng.random() < 0.5
    for index, value in enumerate(values):
        line = Line(template.shopper, template.order_id, item, template.time, value)
        fields = {"order_id": line.order_id, "time": line.time, "value": value}
        fields["id"] = f"{line.order_id} {item} {index}" if has_ids else None
        ledger.lines.append(line)
        ledger.events.append(make_event("purchase", item, *ids, **fields))
        if index == values.index(12):
            add_refunds(ledger, rng, line, make_event("refund", rng.choice(item_ids), **fields), ids)


def add_refunds(ledger, rng, line, refund, ids):
    """`refund` has the purchase's `id`, if there is one."""
    amounts = rng.choice([[], [], [None], [12], [4], [4, 4], [4, 8]])
    for index, amount in enumerate(amounts):
        changes = {"value": amount, "time": line.time + 60 * (index + 1)}
        if index and refund["id"]:
            changes["id"] = refund["id"] + " second"
        if len(amounts) == 1:
            changes |= rng.choice([{}, {"time": None}, {"user_id": ids[1]}])
        ledger.events.append(refund | changes)
        line.remaining_value -= amount or line.remaining_value
    line.remaining_value = line.remaining_value or None
