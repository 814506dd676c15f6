"""An inverted index of the latest sentences, for finding those that are most similar to a cart."""

import numpy as np

from item2vec.index.kernels.jit import kernel
from item2vec.index.ranking.signals.session_knn import MAX_SENTENCE_LENGTH
from item2vec.trainer.core.sentences import Sentences, build_inverted_index

MAX_INDEXED_EVENTS = 5_000_000
MAX_POSTINGS_PER_ITEM = 600  # each item keeps only its latest sentences


def select_latest(sentences: Sentences, event_count: int) -> Sentences:
    """Return the newest sentences that together have about `event_count` events."""
    first = int(np.searchsorted(sentences.offsets, len(sentences.items) - event_count))
    return sentences.slice_range(min(first, len(sentences)), len(sentences))


@kernel
def _deduplicate_items(
    items: np.ndarray, offsets: np.ndarray, item_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Reduce each sentence to its last `MAX_SENTENCE_LENGTH` distinct items, and drop those with a single item.

    Returns the new items (int32), their offsets (int64), and the original index of each remaining sentence (int64).
    """
    rows, new_offsets = np.empty(len(items), np.int32), np.zeros(len(offsets), np.int64)
    last_sentence, sentence_indices, sentence_count = (
        np.full(item_count, -1, np.int64),
        np.empty(len(offsets), np.int64),
        0,
    )
    for sentence in range(len(offsets) - 1):
        end = new_offsets[sentence_count]
        for position in range(offsets[sentence + 1] - 1, offsets[sentence] - 1, -1):
            if last_sentence[items[position]] != sentence and end - new_offsets[sentence_count] < MAX_SENTENCE_LENGTH:
                last_sentence[items[position]], rows[end] = sentence, items[position]
                end += 1
        if end - new_offsets[sentence_count] > 1:
            sentence_indices[sentence_count] = sentence
            sentence_count += 1
            new_offsets[sentence_count] = end
    return rows[: new_offsets[sentence_count]], new_offsets[: sentence_count + 1], sentence_indices[:sentence_count]


def index_sentences(sentences: Sentences, ages: np.ndarray) -> dict[str, np.ndarray]:
    """Build the tables of the signal `session_knn`."""
    rows, offsets, sentence_indices = _deduplicate_items(sentences.items, sentences.offsets, sentences.item_count)
    positions, starts = build_inverted_index(rows, offsets, sentences.item_count)
    counts = np.diff(starts)
    newest_mask = np.arange(len(positions)) >= np.repeat(starts[1:] - MAX_POSTINGS_PER_ITEM, counts)
    return {
        "sentence_rows": rows,
        "sentence_offsets": offsets,
        "sentence_ages": ages[sentence_indices],
        "postings": np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))[positions[newest_mask]],
        "posting_offsets": np.concatenate([[0], np.cumsum(np.minimum(counts, MAX_POSTINGS_PER_ITEM))]),
    }
