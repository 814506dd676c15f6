"""Quality of each model and loss on the public shops, and of skip-gram and CBOW against gensim on English text.

python -m benchmarks.models [shops] [text]
"""

import gzip
import re
from itertools import product
from pathlib import Path

import numpy as np
from gensim.models import KeyedVectors, Word2Vec
from gensim.test.utils import datapath

from benchmarks.harness import (
    CLI_EXECUTABLE,
    get_dataset_path,
    print_row,
    print_table_header,
    run_selected_parts,
    run_training,
    time_command,
)
from benchmarks.quality import compute_hit_rate
from item2vec.trainer.core.progress import Progress
from item2vec.trainer.core.settings import EvaluateSettings, ModelSettings
from item2vec.trainer.jobs.backtest import Backtest

DICTIONARY_PATH = "/usr/share/dictd/gcide.dict.dz"  # Debian's dict-gcide
GENSIM_DEFAULT_OPTIONS = "--dim 100 --negatives 5 --noise-exponent 0.75 --min-count 5 --epochs 5 --learning-rate 0.025"


def benchmark_shops(_: Path) -> None:
    shop_names = ("groceries", "online_retail", "belgian_retail")
    backtests = [Backtest.from_source(get_dataset_path(shop), EvaluateSettings(), Progress()) for shop in shop_names]
    print_table_header("HR@10 for a cart: ranker / vectors alone / seconds on vectors", "model", "loss", *shop_names)
    for model, loss in product(("skipgram", "cbow", "nnlm"), ("negative", "hierarchical", "softmax")):
        backtests[0].train(ModelSettings(model=model, loss=loss, epochs=1), Progress())  # compiles the kernels
        cells = []
        for backtest in backtests[: 2 if loss == "softmax" else 3]:  # a softmax over 16,000 items takes minutes
            version = backtest.train(ModelSettings(model=model, loss=loss), progress := Progress())
            seconds = sum(stage["seconds"] for name, stage in progress.stages.items() if "vectors" in name)
            hit_rates = (
                compute_hit_rate(backtest, "cart of up to 10", predictor)
                for predictor in (backtest.make_served_predictor(version), backtest.make_vector_predictor(version))
            )
            cells.append("{:.3f} / {:.3f} / {:.1f}".format(*hit_rates, seconds))
        print_row(model, loss, *cells)


def evaluate_word_vectors(vectors: KeyedVectors) -> tuple[float, float]:
    """Return the accuracy on word analogies, and the Spearman correlation on WordSim-353."""
    analogy_accuracy = vectors.evaluate_word_analogies(datapath("questions-words.txt"), restrict_vocab=20_000)[0]
    return analogy_accuracy, vectors.evaluate_word_pairs(datapath("wordsim353.tsv"))[1].statistic


def benchmark_text(directory: Path) -> None:
    text_path, store, export_path = directory / "text", directory / "store", directory / "export"
    entries = gzip.decompress(Path(DICTIONARY_PATH).read_bytes()).decode("latin-1").lower().split("\n\n")
    text_path.write_text("\n".join(" ".join(re.findall("[a-z]+", entry)) for entry in entries))
    print_table_header("English text, two seeds", "model", "trainer", "analogies", "WordSim-353")
    for model in ("skipgram", "cbow"):
        scores: dict[str, list[tuple[float, float]]] = {"gensim": [], "item2vec": [], "item2vec, centre vectors": []}
        for seed in (1, 2):
            gensim_model = Word2Vec(corpus_file=str(text_path), sg=int(model == "skipgram"), workers=2, seed=seed)
            scores["gensim"].append(evaluate_word_vectors(gensim_model.wv))
            train_options = "--format", "lines", "--vectors-only", "--model", model, "--seed", seed
            run_training(text_path, store, *train_options, *GENSIM_DEFAULT_OPTIONS.split())
            for name, vector_kind in (("item2vec", "similar"), ("item2vec, centre vectors", "centre")):
                export_options = "--format", "word2vec-binary", "--vectors", vector_kind
                time_command(CLI_EXECUTABLE, "export", export_path, "--store", store, *export_options)
                scores[name].append(evaluate_word_vectors(KeyedVectors.load_word2vec_format(export_path, binary=True)))
        for name, runs in scores.items():
            print_row(model, name, *(", ".join(f"{score:.3f}" for score in by_seed) for by_seed in np.transpose(runs)))


if __name__ == "__main__":
    run_selected_parts({"shops": benchmark_shops, "text": benchmark_text})
