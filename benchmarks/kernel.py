"""Training speed of `item2vec train --vectors-only` against gensim, with the same sentences and settings.

    python -m benchmarks.kernel [start_up] [learning] [speed] [scaling] [neighbours] [ITEMS,DIM,MODEL,LOSS...]

Without arguments, all parts run. A configuration such as 200000,128,skipgram,negative replaces the default ones
of `speed` and `scaling`; if no part is named with it, only `speed` runs.
"""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import faiss
import numpy as np
from gensim.models import Word2Vec

from benchmarks.harness import (
    CLI_EXECUTABLE,
    compute_geometric_mean,
    measure_min_seconds,
    print_row,
    print_table_header,
    run_training,
    sample_zipf,
    time_command,
    write_synthetic_orders,
)
from benchmarks.peaks import get_last_level_cache_bytes, measure_peak_bandwidth, measure_peak_fma_rate
from benchmarks.serving import run_item2vec
from item2vec import Recommender
from item2vec.index.kernels.numba_compat.cache import INSTALLED_CACHE_DIRECTORY
from item2vec.index.kernels.threads import count_usable_cores
from item2vec.trainer.embeddings.huffman import build_huffman_paths
from item2vec.trainer.jobs.pipeline import INITIAL_STAGES
from item2vec.trainer.knn.neighbours import NEIGHBOURS_PER_ITEM, find_neighbours, normalize_rows

TOKEN_COUNT = 2_000_000
THREAD_COUNT, WINDOW, NEGATIVES = 2, 5, 5
ITEM2VEC_OPTIONS = (
    f"--format lines --vectors-only --window {WINDOW} --negatives {NEGATIVES} --subsample 0 --noise-exponent 0.75"
)
GENSIM_OPTIONS = {"workers": THREAD_COUNT, "window": WINDOW, "sample": 0, "min_count": 1}


class KernelConfig(NamedTuple):
    item_count: int
    dim: int
    model: str
    loss: str

    @classmethod
    def from_text(cls, text: str) -> "KernelConfig":
        item_count, dim, model, loss = text.split(",")
        return cls(int(item_count), int(dim), model, loss)

    def train(self, path: Path, epochs: int, thread_count: int = THREAD_COUNT) -> tuple[float, dict[str, Any]]:
        """Run `item2vec train` on the sentences in `path`. Return its duration in seconds and its report."""
        model_options = "--dim", self.dim, "--model", self.model, "--loss", self.loss
        run_options = "--learning-rate", 0.025, "--epochs", epochs, "--threads", thread_count
        return run_training(path, path.with_name("store"), *ITEM2VEC_OPTIONS.split(), *model_options, *run_options)


MAIN_CONFIGS = [
    KernelConfig(item_count, dim, "skipgram", "negative") for item_count in (5000, 200_000) for dim in (64, 100, 128)
]
OTHER_CONFIGS = [
    KernelConfig(50_000, 100, model, loss)
    for model, loss in (("cbow", "negative"), ("cbow", "hierarchical"), ("skipgram", "hierarchical"))
]


def write_sentences(path: Path, sentences: list[np.ndarray]) -> list[list[str]]:
    """Write one sentence per line, and return the sentences with their tokens as strings."""
    token_lists = [list(map(str, sentence.tolist())) for sentence in sentences]
    path.write_text("".join(" ".join(tokens) + "\n" for tokens in token_lists))
    return token_lists


class TextCorpus(NamedTuple):
    path: Path
    warm_up_path: Path  # the first sentences only, for a run that compiles the kernels
    sentences: list[list[str]]
    counts: np.ndarray  # the frequency of each item that occurs, in descending order


@cache
def make_zipf_corpus(directory: Path, item_count: int) -> TextCorpus:
    """Write `TOKEN_COUNT` Zipf-distributed tokens, in sentences of 2 to 18."""
    rng = np.random.default_rng(0)
    path, warm_up_path = directory / f"{item_count}.txt", directory / f"warm-up-{item_count}.txt"
    sentence_ends = np.cumsum(rng.integers(2, 19, TOKEN_COUNT // 5))
    tokens = sample_zipf(rng, item_count, TOKEN_COUNT)
    sentences = np.split(tokens, sentence_ends[sentence_ends < TOKEN_COUNT])
    write_sentences(warm_up_path, sentences[:5000])
    counts = np.sort(np.unique_counts(tokens).counts)[::-1].astype(float)
    return TextCorpus(path, warm_up_path, write_sentences(path, sentences), counts)


def create_gensim_model(config: KernelConfig, **options: Any) -> Word2Vec:
    is_hierarchical = config.loss == "hierarchical"
    return Word2Vec(
        vector_size=config.dim,
        sg=int(config.model == "skipgram"),
        hs=int(is_hierarchical),
        negative=0 if is_hierarchical else NEGATIVES,
        **GENSIM_OPTIONS,
        **options,
    )


def time_gensim_epoch(corpus: TextCorpus, model: Word2Vec) -> float:
    """Return the seconds for one epoch, in the faster of gensim's two input modes."""
    model.build_vocab(corpus.sentences)
    return min(
        measure_min_seconds(partial(model.train, **input_option, total_words=TOKEN_COUNT, epochs=1), repeat_count=1)
        for input_option in ({"corpus_file": str(corpus.path)}, {"corpus_iterable": corpus.sentences})
    )


def compute_mean_window(corpus: TextCorpus) -> float:
    """Return the mean number of context items per token. Distance d has probability (WINDOW + 1 - d) / WINDOW."""
    lengths = np.array([len(sentence) for sentence in corpus.sentences])
    pair_count = sum(2 * np.maximum(lengths - d, 0).sum() * (WINDOW + 1 - d) / WINDOW for d in range(1, WINDOW + 1))
    return pair_count / TOKEN_COUNT


def estimate_roofline_seconds(config: KernelConfig, corpus: TextCorpus) -> dict[str, float]:
    """Return the seconds for one epoch at the peak multiply-add rate, and at the peak memory bandwidth.

    A binary decision (a target, a negative or a Huffman node) takes three multiply-adds per dimension: one to score and
    two to update. Each access to a float32 row reads it from memory and writes it back, except for the most frequent
    rows that fit in the last-level cache.
    """
    counts, mean_window = corpus.counts, compute_mean_window(corpus)
    if config.loss == "negative":
        noise_counts = counts**0.75 * (TOKEN_COUNT / np.sum(counts**0.75))
        decision_count, output_accesses = 1 + NEGATIVES, counts + noise_counts * NEGATIVES
    else:
        path_codes, offsets = build_huffman_paths(counts)
        output_accesses = np.bincount(path_codes >> 1, np.repeat(counts, np.diff(offsets)))
        decision_count = output_accesses.sum() / TOKEN_COUNT
    if config.model != "skipgram":
        fma_count = 3 * decision_count + 2 * mean_window  # per token and dimension
    elif config.loss == "negative":  # the window shares its negatives; the few that fill a tile are not counted
        fma_count = 3 * (mean_window + NEGATIVES)
    else:
        fma_count = 3 * decision_count * mean_window
    row_accesses = np.sort(np.concatenate([counts, output_accesses]))[::-1]
    cache_misses = row_accesses[get_last_level_cache_bytes() // (4 * config.dim) :].sum()
    return {
        "multiply-adds": TOKEN_COUNT * fma_count * config.dim / measure_peak_fma_rate(THREAD_COUNT),
        "memory": cache_misses * 4 * config.dim / measure_peak_bandwidth(THREAD_COUNT),
    }


def get_stage_seconds(report: dict[str, Any], stage: str) -> float:
    return report["stages"][stage]["seconds"]


def benchmark_speed(directory: Path, configs: list[KernelConfig]) -> None:
    """Measure the seconds per epoch as the difference between runs of 42 and 2 epochs, so that fixed costs cancel."""
    print(
        f"\nPeaks of {THREAD_COUNT} threads, a second: "
        f"{measure_peak_fma_rate(THREAD_COUNT) / 1e9:.0f} billion multiply-adds; "
        f"{measure_peak_bandwidth(THREAD_COUNT) / 1e9:.0f} GB of memory read and written back"
    )
    columns = "gensim", "item2vec", "ratio", "share of peak", "training alone", "indexing after 2 / 42 epochs"
    print_table_header("Seconds an epoch", "items", "dimensions", "model", "loss", *columns)
    speedups = {}
    for config in configs or MAIN_CONFIGS + OTHER_CONFIGS:
        corpus = make_zipf_corpus(directory, config.item_count)
        config.train(corpus.warm_up_path, 1)  # compiles the kernels
        short_seconds, short_report = config.train(corpus.path, 2)
        long_seconds, long_report = config.train(corpus.path, 42)
        epoch_seconds = (long_seconds - short_seconds) / 40
        gensim_seconds = time_gensim_epoch(corpus, create_gensim_model(config))
        speedups[config] = gensim_seconds / epoch_seconds
        bottleneck, roofline_seconds = max(estimate_roofline_seconds(config, corpus).items(), key=lambda pair: pair[1])
        print_row(
            *config,
            f"{gensim_seconds:.2f}",
            epoch_seconds,
            f"{speedups[config]:.1f}x",
            f"{roofline_seconds / epoch_seconds:.0%} of {bottleneck}",
            (
                get_stage_seconds(long_report, INITIAL_STAGES.vectors)
                - get_stage_seconds(short_report, INITIAL_STAGES.vectors)
            )
            / 40,
            " / ".join(
                f"{get_stage_seconds(report, INITIAL_STAGES.indexing):.1f}" for report in (short_report, long_report)
            ),
        )
    if speedups.keys() >= set(MAIN_CONFIGS):
        print(
            f"\nGeometric mean, skip-gram with negatives: "
            f"{compute_geometric_mean(speedups[config] for config in MAIN_CONFIGS):.1f}x"
        )


def benchmark_scaling(directory: Path, configs: list[KernelConfig]) -> None:
    """Measure the speed-up as the thread count doubles from 1 to the number of usable cores."""
    core_count, columns = count_usable_cores(), ("training", "indexing", "whole command")
    print_table_header("Seconds for 42 epochs (speed-up)", "items", "dimensions", "model", "loss", "threads", *columns)
    for config in configs or [MAIN_CONFIGS[0], MAIN_CONFIGS[3]]:
        corpus, timings = make_zipf_corpus(directory, config.item_count), []
        config.train(corpus.warm_up_path, 1)  # compiles the kernels
        for thread_count in sorted({min(2**power, core_count) for power in range(core_count.bit_length() + 1)}):
            total_seconds, report = config.train(corpus.path, 42, thread_count)
            timings.append(
                [
                    get_stage_seconds(report, INITIAL_STAGES.vectors),
                    get_stage_seconds(report, INITIAL_STAGES.indexing),
                    total_seconds,
                ]
            )
            cells = (
                f"{seconds:.1f} ({serial_seconds / seconds:.1f}x)"
                for serial_seconds, seconds in zip(timings[0], timings[-1], strict=True)
            )
            print_row(*config, thread_count, *cells)


def benchmark_neighbours(_: Path, configs: list[KernelConfig]) -> None:
    """Time the indexing stage against an exact FAISS search. Random vectors have no clusters, so nothing is pruned."""
    print_table_header("Seconds for every item's neighbours", "items", "dimensions", "IndexFlatIP", "item2vec", "ratio")
    for item_count, dim in [config[:2] for config in configs] or [(20_000, 64), (60_000, 64), (60_000, 128)]:
        vectors = normalize_rows(np.random.default_rng(0).standard_normal((item_count, dim), np.float32))
        seconds = measure_min_seconds(partial(find_neighbours, vectors, 0, THREAD_COUNT), repeat_count=2)
        index = faiss.IndexFlatIP(dim)  # `find_neighbours` has set FAISS's thread count
        index.add(vectors)
        faiss_seconds = measure_min_seconds(partial(index.search, vectors, NEIGHBOURS_PER_ITEM + 1), repeat_count=2)
        print_row(item_count, dim, f"{faiss_seconds:.1f}", f"{seconds:.1f}", f"{faiss_seconds / seconds:.1f}x")


def benchmark_learning(directory: Path, _: list[KernelConfig]) -> None:
    """Measure how many epochs it takes to recover 250 planted groups of 20 items.

    Each of a sentence's ten items comes from the sentence's group with probability 0.5, and otherwise from any group.
    """
    rng = np.random.default_rng(0)
    groups = np.where(
        rng.random((30_000, 10)) < 0.5, rng.integers(250, size=(30_000, 1)), rng.integers(250, size=(30_000, 10))
    )
    sentences = write_sentences(directory / "planted.txt", list(20 * groups + rng.integers(20, size=groups.shape)))
    print_table_header("Share of ten neighbours in the item's planted group", "epochs", "gensim", "item2vec")
    for epochs in (3, 5, 10, 20):
        MAIN_CONFIGS[0].train(directory / "planted.txt", epochs)
        recommender = Recommender(directory / "store")
        gensim_vectors = create_gensim_model(MAIN_CONFIGS[0], sentences=sentences, epochs=epochs).wv
        query_items = np.arange(0, 5000, 7)
        neighbours = [  # (queries, 2 trainers, 10)
            [
                [int(word) for word, _ in gensim_vectors.most_similar(str(item))],
                [int(entry["item_id"]) for entry in recommender.similar(str(item))["items"]],
            ]
            for item in query_items
        ]
        print_row(epochs, *(np.array(neighbours) // 20 == query_items[:, None, None] // 20).mean(axis=(0, 2)))


def benchmark_start_up(directory: Path, _: list[KernelConfig]) -> None:
    """Compare a small training run, with cached kernels, to importing the dependencies. Then measure cold starts."""
    (directory / "small.csv").write_text("order,sku\n" + "".join(f"{i // 4},{i * 7 % 97}\n" for i in range(4000)))
    import_seconds = min(
        time_command(sys.executable, "-c", "import fastapi, uvicorn, numpy, numba, faiss, pydantic, pandas")[0]
        for _ in range(3)
    )
    train_seconds = min(run_training(directory / "small.csv", directory / "small")[0] for _ in range(4))
    print(
        f"\nA second train on 4,000 rows: {train_seconds:.2f} s; the imports alone: {import_seconds:.2f} s; "
        f"{train_seconds / import_seconds:.1f}x"
    )
    measure_cold_starts(directory)


def measure_cold_starts(directory: Path) -> None:
    """Time `train` and `serve` with an empty kernel cache, then with the filled one. Print medians of three runs."""
    orders_path = write_synthetic_orders(directory / "shop.csv", 50_000, 1000)

    def time_server_start() -> float:
        start = time.perf_counter()
        with run_item2vec(directory):
            return time.perf_counter() - start

    def time_cold_and_warm(measure_seconds: Callable[[], float]) -> tuple[float, float]:
        with patch.dict(os.environ, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=directory)):
            return measure_seconds(), measure_seconds()

    def print_timings(label: str, measure_seconds: Callable[[], float]) -> None:
        cold_seconds, warm_seconds = np.median([time_cold_and_warm(measure_seconds) for _ in range(3)], axis=0)
        print_row(label, f"{cold_seconds:.1f}", f"{warm_seconds:.1f}", f"{cold_seconds - warm_seconds:.1f}")

    assert not INSTALLED_CACHE_DIRECTORY.exists(), (
        f"A cold start cannot be measured with precompiled kernels installed. Remove {INSTALLED_CACHE_DIRECTORY}."
    )
    print_table_header(
        "Seconds to publish 50,000 rows, and until the service is ready", "command", "first", "second", "compiling"
    )
    print_timings("train", lambda: run_training(orders_path, directory / "store")[0])
    print_timings("serve", time_server_start)
    for processor, environment in (("this", {}), ("another", {"NUMBA_CPU_NAME": "generic"})):
        with patch.dict(os.environ, environment):
            time_command(CLI_EXECUTABLE, "compile")
        print_timings(f"serve, after `item2vec compile` on {processor} processor", time_server_start)
        shutil.rmtree(INSTALLED_CACHE_DIRECTORY)


PARTS = {
    "start_up": benchmark_start_up,
    "learning": benchmark_learning,
    "speed": benchmark_speed,
    "scaling": benchmark_scaling,
    "neighbours": benchmark_neighbours,
}

if __name__ == "__main__":
    selected_configs = [KernelConfig.from_text(argument) for argument in sys.argv[1:] if argument not in PARTS]
    selected_parts = [argument for argument in sys.argv[1:] if argument in PARTS]
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in selected_parts or (["speed"] if selected_configs else PARTS):
            PARTS[name](Path(temporary_directory), selected_configs)
