"""Title search: the CPU time to index a million synthetic titles, and to find a query's matches.

python -m benchmarks.search [PRODUCT_COUNT]
"""

import sys
import time
import timeit
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.harness import print_row, print_table_header, sample_zipf
from item2vec.index.catalogue.text.title_search import TitleSearch
from item2vec.index.serving.inspection.lookup import MAX_MATCHES

VOCABULARY_SIZE, WORDS_PER_TITLE = 50_000, 5


def main(product_count: int) -> None:
    rng = np.random.default_rng(0)
    words = [
        "".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), rng.integers(3, 10))) for _ in range(VOCABULARY_SIZE)
    ]
    word_columns = (
        pa.array(words).take(sample_zipf(rng, VOCABULARY_SIZE, product_count)) for _ in range(WORDS_PER_TITLE)
    )
    ids = pa.array(rng.permutation(product_count) + 1_000_000).cast(pa.string())
    products = pa.table({"item_id": ids, "title": pc.binary_join_element_wise(*word_columns, " ")})
    visible_mask = np.ones(product_count, np.bool_)
    TitleSearch(products[:1], None, True).find_rows("a", visible_mask, 1)  # compiles the kernels

    start = time.process_time()
    search = TitleSearch(products, None, True)
    print_table_header(
        f"{product_count:,} products, indexed in {time.process_time() - start:.2f} s of CPU",
        "query",
        "matches",
        "CPU ms",
    )
    queries = {
        "an id": ids[-1].as_py(),
        "a whole title": products["title"][-1].as_py(),
        "a common word": words[0],
        "a rare word": words[20_000],
        "two words, seldom together": f"{words[30]} {words[31]}",
        "no match": "cafetiere",
    }
    for name, text in queries.items():
        find_matches = partial(search.find_rows, text, visible_mask, MAX_MATCHES)
        print_row(
            name, len(find_matches()), 1000 * timeit.timeit(find_matches, number=20, timer=time.process_time) / 20
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
