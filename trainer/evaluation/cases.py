"""Test cases from held-out orders: an input (a cart or a customer) and the target items that follow it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from item2vec.index.ranking.query import MAX_PREFIX_LENGTH
from item2vec.trainer.evaluation.splits import HeldOutSet


class EvaluationCase(NamedTuple):
    cart: np.ndarray
    user: int  # customer index, or -1 if anonymous
    targets: np.ndarray
    order_index: int  # index of the held-out sentence that the case comes from
    candidate_mask: np.ndarray | None = None  # if set, only these items are eligible
    excluded_items: np.ndarray | None = None  # items to exclude in addition to the cart


def _sample_sentences(held_out: HeldOutSet, max_cases: int, max_repeats: int, rng: np.random.Generator) -> np.ndarray:
    """Sample up to `max_cases` sentence indices: a set up to `max_repeats` times, a sequence once per unseen step."""
    indices = np.flatnonzero(held_out.evaluable_mask)
    unseen_counts = held_out.sentences.lengths[indices] - np.maximum(held_out.seen_lengths[indices], 1)
    repeats = np.minimum(unseen_counts, MAX_PREFIX_LENGTH) if held_out.sentences.is_ordered else max_repeats
    return rng.permutation(np.repeat(indices, repeats))[:max_cases]


def generate_cart_cases(
    held_out: HeldOutSet, cart_sizes: tuple[int, ...], max_cases: int, max_repeats: int, rng: np.random.Generator
) -> Iterator[EvaluationCase]:
    """Yield up to `max_cases` cases, cycling through `cart_sizes` for the maximum length of the cart.

    For a set, the cart is a random subset and the targets are the other items. For a sequence, the cart is a prefix and
    the target is the next item. Targets never include events seen in training.
    """
    sentences = held_out.sentences
    for case_index, sentence in enumerate(_sample_sentences(held_out, max_cases, max_repeats, rng)):
        items, seen_length, cart_size = (
            sentences[sentence],
            held_out.seen_lengths[sentence],
            cart_sizes[case_index % len(cart_sizes)],
        )
        # The history of a partly seen customer already contains the cart, so the case is anonymous.
        user = -1 if seen_length else int(sentences.users[sentence])
        if sentences.is_ordered:
            first = max(seen_length, 1)
            split_index = first + int(rng.random() * (len(items) - first))
            yield EvaluationCase(
                items[max(0, split_index - cart_size) : split_index],
                user,
                items[split_index : split_index + 1],
                sentence,
            )
        elif seen_length:
            yield EvaluationCase(rng.permutation(items[:seen_length])[:cart_size], user, items[seen_length:], sentence)
        else:
            items, split_index = rng.permutation(items), min(cart_size, len(items) - 1)
            yield EvaluationCase(items[:split_index], user, items[split_index:], sentence)


def generate_customer_cases(
    held_out: HeldOutSet, known_user_mask: np.ndarray, max_cases: int, rng: np.random.Generator
) -> Iterator[EvaluationCase]:
    """Yield cases with an empty cart, whose targets are the next purchases of a customer in `known_user_mask`."""
    sentences = held_out.sentences
    users, first_sentences = np.unique(sentences.users, return_index=True)
    usable_mask = np.isin(users, np.flatnonzero(known_user_mask)) & (
        sentences.lengths[first_sentences] > held_out.seen_lengths[first_sentences]
    )
    for sentence in rng.permutation(first_sentences[usable_mask])[:max_cases]:
        unseen = sentences[sentence][held_out.seen_lengths[sentence] :]
        yield EvaluationCase(sentences.items[:0], int(sentences.users[sentence]), np.unique(unseen), sentence)


def generate_single_item_cases(
    held_out: HeldOutSet, item_mask: np.ndarray, max_cases: int, rng: np.random.Generator
) -> list[EvaluationCase]:
    """Return up to `max_cases` cases whose cart is one purchase of an item in `item_mask`.

    The targets are the rest of the basket, or the next item of a sequence. Purchases are sampled uniformly, so the
    cases measure the list on that item's product page.
    """
    sentences = held_out.sentences
    sentence_indices = np.repeat(np.arange(len(sentences)), sentences.lengths)
    positions, seen_lengths, lengths = (
        np.arange(len(sentence_indices)) - sentences.offsets[sentence_indices],
        held_out.seen_lengths[sentence_indices],
        sentences.lengths[sentence_indices],
    )
    if sentences.is_ordered:
        usable_mask = (positions + 1 >= seen_lengths) & (positions + 1 < lengths)
    else:
        usable_mask = held_out.evaluable_mask[sentence_indices] & ((seen_lengths == 0) | (positions < seen_lengths))
    cases = []
    for event in rng.permutation(np.flatnonzero(usable_mask & item_mask[sentences.items]))[:max_cases].tolist():
        items, position = sentences[sentence_indices[event]], positions[event]
        if sentences.is_ordered:
            targets = items[position + 1 : position + 2]
        else:
            targets = items[seen_lengths[event] :] if seen_lengths[event] else np.delete(items, position)
        cases.append(EvaluationCase(items[position : position + 1], -1, targets, sentence_indices[event]))
    return cases
