"""The baseline for the time of `item2vec train`: pandas, gensim and FAISS, with the same settings.

python -m benchmarks.gensim_script EVENTS_CSV OUTPUT_DIRECTORY
"""

import sys
from pathlib import Path

import faiss
import pandas as pd
from gensim.models import Word2Vec

if __name__ == "__main__":
    events, output_directory = pd.read_csv(sys.argv[1], dtype=str), Path(sys.argv[2])
    sentences = events.groupby("session_id", sort=False).item_id.agg(" ".join)
    (output_directory / "sentences.txt").write_text("\n".join(sentences))
    settings = {"vector_size": 64, "window": 5, "negative": 7, "ns_exponent": 0.5, "sample": 1e-3, "alpha": 0.05}
    model = Word2Vec(
        corpus_file=str(output_directory / "sentences.txt"), sg=1, min_count=1, epochs=30, workers=2, **settings
    )
    index = faiss.IndexFlatIP(64)
    index.add(model.wv.get_normed_vectors())
    faiss.write_index(index, str(output_directory / "index.faiss"))
