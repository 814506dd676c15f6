"""False-positive rate and power of the experiment report, by simulation with known conversion rates.

python -m benchmarks.experiments [RUN_COUNT]
"""

import sys

import numpy as np

from benchmarks.harness import print_row, print_table_header
from item2vec.events.experiments.design import DEFAULT_WINDOW_HOURS
from tests.events.simulation import (
    DURATION_DAYS,
    find_first_winner,
    has_winner_on_any_day,
    simulate_arms,
    simulate_interim_samples,
)

VISITORS_PER_ANALYSIS = 100
# Each arm's conversion rate, the visitor count, the traffic shares, and the sigma of the log-normal order value.
SCENARIOS = {
    "4% and 4%": ([0.04, 0.04], 30_000, None, 0),
    "4%, 4% and 4%": ([0.04, 0.04, 0.04], 30_000, None, 0),
    "4% and 4%, shares 1 to 9": ([0.04, 0.04], 30_000, [0.1, 0.9], 0),
    "equal revenue, log-normal with sigma 2": ([0.04, 0.04], 30_000, None, 2),
    "4% and 10%": ([0.04, 0.1], 3000, None, 0),
    "4% and 5%": ([0.04, 0.05], 30_000, None, 0),
}
DELAYED_VISITOR_COUNT = 30_000
# Each arm's final conversion rate, and its mean delay in days from the first list to the purchase.
DELAYED_SCENARIOS = [
    ((0.04, 0.04), (4, 3)),
    ((0.04, 0.04), (4, 1)),
    ((0.04, 0.05), (4, 4)),
]


def measure_immediate_purchases(run_count: int) -> None:
    rng = np.random.default_rng(0)
    title = f"{run_count:,} runs, with a look after every {VISITORS_PER_ANALYSIS} visitors"
    print_table_header(title, "arms", "visitors", "runs that ever had a winner")
    for name, (rates, visitor_count, shares, sigma) in SCENARIOS.items():
        winners = [
            find_first_winner(simulate_interim_samples(rng, rates, visitor_count, VISITORS_PER_ANALYSIS, shares, sigma))
            for _ in range(run_count)
        ]
        print_row(name, f"{visitor_count:,}", f"{np.mean([winner is not None for winner in winners]):.1%}")


def measure_delayed_purchases(run_count: int) -> None:
    rng = np.random.default_rng(0)
    title = f"{run_count:,} runs of {DELAYED_VISITOR_COUNT:,} visitors, with a daily look for {DURATION_DAYS} days"
    print_table_header(title, "arms", "mean delay, days", "a winner, from closed windows", "a winner, with no window")
    for conversions, delays in DELAYED_SCENARIOS:
        with_window, without_window = [], []
        for _ in range(run_count):
            arms = simulate_arms(rng, DELAYED_VISITOR_COUNT, conversions, delays)
            with_window.append(has_winner_on_any_day(arms, DEFAULT_WINDOW_HOURS))
            without_window.append(has_winner_on_any_day(arms, None))
        print_row(
            " and ".join(f"{conversion:.0%}" for conversion in conversions),
            " and ".join(map(str, delays)),
            f"{np.mean(with_window):.1%}",
            f"{np.mean(without_window):.1%}",
        )


if __name__ == "__main__":
    run_count = int(sys.argv[1]) if sys.argv[1:] else 2000
    measure_immediate_purchases(run_count)
    measure_delayed_purchases(run_count // 2)
