"""The ranker's training cases, which cover every kind of request that it serves."""

import numpy as np

from item2vec.index.catalogue.eligibility import create_mask
from item2vec.index.ranking.query import MAX_PREFIX_LENGTH
from item2vec.index.ranking.ranker import Ranker
from item2vec.trainer.evaluation.cases import EvaluationCase, generate_cart_cases, generate_customer_cases
from item2vec.trainer.evaluation.splits import HeldOutSet

MIN_CASES, MAX_CASES = 12_000, 24_000
EVENTS_PER_CASE = 35  # sets the case count within those bounds, so that fitting stays a small part of the job
BASKET_SIZES = (1, 10, 1, 2, 10, 4, 30)
PREFIX_SIZES = (MAX_PREFIX_LENGTH,) * 7 + (1,)
FILTER_COUNT = 16


def _apply_random_filters(
    cases: list[EvaluationCase], item_count: int, rng: np.random.Generator
) -> list[EvaluationCase]:
    """Restrict each case to an arbitrary 1 / `FILTER_COUNT` of the items that includes one of its targets.

    This simulates a category page or a narrow `where`, whose candidates would never reach an unfiltered shortlist.
    """
    masks = [create_mask(item_count, False) for _ in range(FILTER_COUNT)]
    for remainder, mask in enumerate(masks):
        mask[remainder:item_count:FILTER_COUNT] = True
    case_masks = (masks[rng.choice(case.targets) % FILTER_COUNT] for case in cases)
    return [
        case._replace(targets=case.targets[mask[case.targets]], candidate_mask=mask)
        for case, mask in zip(cases, case_masks, strict=True)
    ]


def _exclude_purchased(cases: list[EvaluationCase], ranker: Ranker) -> list[EvaluationCase]:
    """Exclude the customer's earlier purchases from each case, and drop the cases that are left without targets."""
    filtered_cases = []
    for case in cases:
        purchased_rows = ranker.get_history(case.user).rows
        if len(targets := np.setdiff1d(case.targets, purchased_rows)):
            filtered_cases.append(case._replace(targets=targets, excluded_items=purchased_rows))
    return filtered_cases


def generate_training_cases(
    held_out: HeldOutSet, ranker: Ranker, event_count: int, rng: np.random.Generator
) -> list[EvaluationCase]:
    """Generate cases with short and long carts, with and without the customer, and with only the customer."""
    known_user_mask = ranker.tables.history_orders > 0
    case_count = int(np.clip(event_count // EVENTS_PER_CASE, MIN_CASES, MAX_CASES))
    cart_sizes = PREFIX_SIZES if held_out.sentences.is_ordered else BASKET_SIZES
    if held_out.seen_lengths.any():  # each sentence is a customer, so most requests are by customer
        return [
            *generate_cart_cases(held_out, cart_sizes, case_count // 2, 8, rng),
            *generate_customer_cases(held_out, known_user_mask, case_count, rng),
        ]
    cart_cases = [
        case if case_index % 3 == 0 and case.user >= 0 and known_user_mask[case.user] else case._replace(user=-1)
        for case_index, case in enumerate(generate_cart_cases(held_out, cart_sizes, case_count, 8, rng))
    ]
    customer_cases = list(generate_customer_cases(held_out, known_user_mask, case_count // 8, rng))
    repeat_count = 2 if 10 * len(customer_cases) > len(cart_cases) else 3
    return (
        cart_cases
        + repeat_count * customer_cases
        + _apply_random_filters(customer_cases, held_out.sentences.item_count, rng)
        + _exclude_purchased(customer_cases, ranker)
    )
