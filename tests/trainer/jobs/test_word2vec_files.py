"""Reading word2vec files written by gensim. An error must state its location and a remedy that works."""

import numpy as np
import pytest
from gensim.models import KeyedVectors

from item2vec.trainer.jobs.word2vec_import import read_word2vec

ITEM_IDS = ["green tea", "size 10", "22423", "Käse"]
VECTORS = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)


def save_with_gensim(path, item_ids, **options):
    model = KeyedVectors(8)
    model.add_vectors(item_ids, VECTORS)
    model.save_word2vec_format(str(path), **options)
    return path.read_bytes()


@pytest.mark.parametrize("header", [True, False])
def test_ids_with_spaces_round_trip_through_text(tmp_path, header):
    item_ids, vectors = read_word2vec(save_with_gensim(tmp_path / "vectors", ITEM_IDS, write_header=header))
    assert item_ids == ITEM_IDS
    np.testing.assert_array_equal(vectors, VECTORS)


def test_binary_file_with_spaces_in_ids_is_rejected_with_a_remedy(tmp_path):
    with pytest.raises(ValueError, match=r"vector \d .* binary=False"):
        read_word2vec(save_with_gensim(tmp_path / "vectors", ITEM_IDS, binary=True))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"3 2\na 1 2\nb 1\nc 1 2\n", "line 3 is not an id and 2 numbers"),
        (b"2 2\na 1 2\na 3 4\n", "line 3 has the duplicate id 'a'"),
        (b"2 2\na nan nan\nb 3 4\n", "line 2 has a number that is not finite"),
        (b"3 2\na 1 2\nb 3 4\n", "declares 3 vectors, but the file has 2"),
        (b"\x80\x04\x95 a pickled model", "not with save"),
    ],
)
def test_parse_error_reports_its_line(content, message):
    with pytest.raises(ValueError, match=message):
        read_word2vec(content)
