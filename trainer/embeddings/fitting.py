"""Multi-threaded training: weight initialization, the learning-rate schedule and the worker threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from item2vec.index.core.errors import InputError
from item2vec.index.kernels.simd import allocate_aligned
from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.core.settings import ModelSettings
from item2vec.trainer.embeddings.huffman import build_huffman_paths
from item2vec.trainer.embeddings.logistic import LogisticLoss
from item2vec.trainer.embeddings.loss_curve import LossTracker
from item2vec.trainer.embeddings.matrix import ThreadLocalMatrix, allocate_thread_local
from item2vec.trainer.embeddings.models import Cbow, HiddenVectors, Nnlm, SkipGram, TransposedSkipGram
from item2vec.trainer.embeddings.sgd import ThreadState, merge_local_rows, train_chunk
from item2vec.trainer.embeddings.softmax import MAX_SOFTMAX_ITEMS, SoftmaxLoss
from item2vec.trainer.embeddings.targets import (
    HuffmanPaths,
    NegativeSampling,
    Sampler,
    WindowSampling,
    build_noise_table,
    compute_noise_weights,
)
from item2vec.trainer.embeddings.windows import CorpusArrays, ExampleQueue, compute_keep_probabilities

MAX_WINDOW = 1000  # the window size that `--window 0` (the whole sentence) is capped at
NNLM_FULL_WINDOW = 10  # the same cap for the NNLM
NNLM_LAYER_RATE_RATIO = 0.02  # the hidden layer's learning rate, relative to that of the item vectors
# Shared negatives make the centre vectors' gradient noisier, so they would outgrow the context vectors. This
# `TargetBatch.rate_ratio` keeps the two in the proportion that separate negatives give.
WINDOW_RATE_RATIO = 1.75
CHUNK_EVENTS = 100_000  # events in a chunk, a thread's unit of work
MIN_EVENTS_PER_THREAD = 20_000  # splitting a small corpus between more threads lowers the model's quality
MIN_LEARNING_RATE_RATIO = 0.002  # relative to the initial learning rate
MAX_EVENT_WEIGHT = 3.0  # relative to the mean weight; a larger step would be unstable

ModelWeights = dict[str, np.ndarray]  # aligned float32 matrices: "centre", "context" and, for the NNLM, "layer"


@dataclass(frozen=True)
class TrainingSchedule:
    epochs: int
    learning_rate: float

    @classmethod
    def from_settings(cls, settings: ModelSettings, event_count: int) -> "TrainingSchedule":
        """Fill in what `settings` leave unset. The default is 30 epochs: fewer above 3 million events, more below
        10,000.
        """
        epochs = (
            np.clip(30 * (3e6 / event_count) ** 0.4, 5, 30) if event_count > 10_000 else min(300_000 / event_count, 500)
        )
        if settings.loss == "softmax":
            epochs /= 3
        rate = 0.05 if settings.loss == "negative" and settings.model != "nnlm" else 0.025
        return cls(settings.epochs or round(epochs), settings.learning_rate or rate)

    def get_learning_rate(self, epoch: float) -> float:
        """Return the linearly decayed learning rate at `epoch`, which may be fractional."""
        return self.learning_rate * max(1 - epoch / self.epochs, MIN_LEARNING_RATE_RATIO)


def _get_window_size(settings: ModelSettings) -> int:
    return settings.window or (NNLM_FULL_WINDOW if settings.model == "nnlm" else MAX_WINDOW)


def initialize_weights(item_count: int, settings: ModelSettings) -> ModelWeights:
    """Create small random centre vectors and zero context vectors, as word2vec does.

    Raises `InputError` if `item_count` is too large for the full softmax.
    """
    if settings.loss == "softmax" and item_count > MAX_SOFTMAX_ITEMS:
        raise InputError(
            f"--loss softmax scores every item at every step, and takes at most {MAX_SOFTMAX_ITEMS:,} items; there are "
            f"{item_count:,}. Use --loss negative or --loss hierarchical."
        )
    rng, dim = np.random.default_rng(settings.seed), settings.dim

    def sample_uniform(row_count: int, bound: float) -> np.ndarray:
        matrix = allocate_aligned(row_count, dim)
        rng.random(dtype=np.float32, out=matrix)
        matrix -= 0.5
        matrix *= 2 * bound
        matrix[:, dim:] = 0
        return matrix

    weights = {"centre": sample_uniform(item_count, 1 / dim), "context": allocate_aligned(item_count, dim)}
    if settings.model == "nnlm":
        weights["layer"] = sample_uniform(1 + _get_window_size(settings) * dim, np.sqrt(3 / dim))
    return weights


class SgdTrainer:
    """Trains `weights` in place on `sentences`, with up to `threads` threads.

    `item_counts` covers the whole corpus, of which `sentences` may be one shard.
    """

    def __init__(
        self,
        weights: ModelWeights,
        sentences: Sentences,
        item_counts: np.ndarray,
        settings: ModelSettings,
        threads: int,
    ) -> None:
        self.weights, self.settings = weights, settings
        self.rng = np.random.default_rng([settings.seed, len(sentences.items)])
        max_sentence_length = int(sentences.lengths.max(initial=1))
        self.corpus = CorpusArrays(
            sentences.items,
            sentences.offsets,
            np.minimum(sentences.weights / sentences.weights.mean(), MAX_EVENT_WEIGHT)
            if len(sentences.weights)
            else sentences.weights,
            compute_keep_probabilities(item_counts, settings.subsample),
            sentences.is_ordered,
            window=min(_get_window_size(settings), max_sentence_length),
            has_dynamic_window=settings.window > 0 and settings.model != "nnlm",
        )
        threads = max(1, min(threads, len(sentences.items) // MIN_EVENTS_PER_THREAD))
        self.stop_flag = allocate_thread_local(1, np.uint8)
        self.loss_history: list[np.ndarray] = []  # `get_loss_totals()` after each chunk
        self._create_view = partial(
            ThreadLocalMatrix.from_shared,
            # Softmax steps are too slow to contend for cache lines, so they need no thread-local rows.
            thread_count=1 if settings.loss == "softmax" else threads,
            event_count=len(sentences.items),
        )
        create_loss = self._make_loss_factory(item_counts)
        self.thread_states = [self._create_thread_state(create_loss(), max_sentence_length) for _ in range(threads)]

    def _make_loss_factory(self, item_counts: np.ndarray) -> Callable[[], LogisticLoss | SoftmaxLoss]:
        """Return a function that allocates one thread's loss. All threads share the target sampler."""
        settings, context = self.settings, self.weights["context"]
        if settings.loss == "softmax":
            return lambda: SoftmaxLoss.allocate(context, self.corpus.window)
        sampler: Sampler
        max_window_size = 2 * self.corpus.window
        if settings.loss == "hierarchical":
            sampler = HuffmanPaths(*build_huffman_paths(np.maximum(item_counts, 1)))
            max_targets, max_vectors = int(np.diff(sampler.offsets).max()), max_window_size
        else:
            noise_table = build_noise_table(compute_noise_weights(item_counts, settings.noise_exponent), self.rng)
            sampler_class = WindowSampling if settings.model == "skipgram" else NegativeSampling
            sampler = sampler_class(noise_table, settings.negatives)
            max_targets, max_vectors = sampler.count_max_targets(max_window_size), 1
        rate_ratio = WINDOW_RATE_RATIO if isinstance(sampler, WindowSampling) else 1.0
        return lambda: LogisticLoss.allocate(sampler, self._create_view(context), max_targets, max_vectors, rate_ratio)

    def _create_thread_state(self, loss: LogisticLoss | SoftmaxLoss, max_sentence_length: int) -> ThreadState:
        centre = self._create_view(self.weights["centre"])
        model: SkipGram | TransposedSkipGram | Cbow | Nnlm
        if self.settings.model == "nnlm":
            model = Nnlm(centre, self._create_view(self.weights["layer"]), self.settings.dim, NNLM_LAYER_RATE_RATIO)
        elif self.settings.model == "cbow":
            model = Cbow(centre)
        else:
            model = TransposedSkipGram(centre) if self.settings.loss == "negative" else SkipGram(centre)
        return ThreadState(
            model=model,
            loss=loss,
            queue=ExampleQueue.allocate(max_sentence_length),
            hidden=HiddenVectors.allocate(
                2 * self.corpus.window,
                self.settings.dim,
                has_single_vector=isinstance(model, Cbow | TransposedSkipGram),
            ),
            rng_state=self.rng.integers(2**63, size=32, dtype=np.uint64)[16:17],  # padded against false sharing
            batch_count=allocate_thread_local(1, np.int64),
            stop_flag=self.stop_flag,
        )

    def shuffle_chunks(self, multiple: int = 1) -> np.ndarray:
        """Split an epoch into chunks of equal size, whose count is a multiple of `multiple`, and shuffle them.

        Returns a (chunks, 2) array: each chunk's start and end sentence.
        """
        offsets = self.corpus.offsets
        # A small corpus gets up to 8 chunks per thread, of at least 5,000 events each, to balance the load.
        chunk_count = max(1, offsets[-1] // CHUNK_EVENTS, min(offsets[-1] // 5000, 8 * len(self.thread_states)))
        chunk_count = -(-chunk_count // multiple) * multiple
        bounds = np.searchsorted(offsets, np.linspace(0, offsets[-1], chunk_count + 1))
        return self.rng.permutation(np.column_stack([bounds[:-1], bounds[1:]]))

    def run(
        self, chunks: Iterator[tuple[int, int, float, float]], on_progress: Callable[[], None] = lambda: None
    ) -> None:
        """Train on each (start sentence, end sentence, initial rate, final rate), calling `on_progress` every 0.1 s.

        `chunks` must be thread-safe, as a list iterator is.
        """

        def run_worker(state: ThreadState) -> None:
            for chunk in chunks:
                if self.stop_flag[0]:
                    return
                train = state.loss.train_chunk if isinstance(state.loss, SoftmaxLoss) else train_chunk
                train(state, self.corpus, *chunk)
                self.loss_history.append(self.get_loss_totals())

        self._merge_threads()  # compiles the kernels on the calling thread, which receives Ctrl-C
        blas_limit = threadpool_limits(1) if self.settings.loss == "softmax" else nullcontext()
        with blas_limit, ThreadPoolExecutor(len(self.thread_states)) as pool:
            try:
                pending = {pool.submit(run_worker, state) for state in self.thread_states}
                while pending:
                    finished, pending = wait(pending, timeout=0.1, return_when=FIRST_EXCEPTION)
                    for future in finished:
                        future.result()
                    on_progress()
            except BaseException:
                self.stop_flag[0] = 1
                raise
        self._merge_threads()

    def _merge_threads(self) -> None:
        for state in self.thread_states:
            if isinstance(state.loss, LogisticLoss):
                train_chunk(state, self.corpus, 0, 0, 0.0, 0.0)  # an empty chunk, which only triggers compilation
                merge_local_rows(state)

    def get_loss_totals(self) -> np.ndarray:
        """Sum over the threads: the measured loss, an untrained model's loss, and the number of predictions."""
        return np.sum([state.loss.loss_totals for state in self.thread_states], axis=0)


def fit_embeddings(
    trainer: SgdTrainer, schedule: TrainingSchedule, report_progress: Callable[[float, float | None], None]
) -> LossTracker:
    """Run all of `schedule` on this machine, calling `report_progress(fraction_completed, latest_loss)`.

    Raises `InputError` if training diverges or leaves the weights unchanged.
    """
    chunks = []
    for epoch in range(schedule.epochs):
        bounds = trainer.shuffle_chunks()
        rates = [schedule.get_learning_rate(epoch + n / len(bounds)) for n in range(len(bounds) + 1)]
        chunks += [(int(start), int(end), rates[n], rates[n + 1]) for n, (start, end) in enumerate(bounds)]
    tracker, recorded_count = LossTracker(), 0

    def record_progress() -> None:
        nonlocal recorded_count
        for totals in trainer.loss_history[recorded_count:]:
            recorded_count += 1
            tracker.record(recorded_count / len(chunks), totals)
        report_progress(recorded_count / len(chunks), tracker.latest_loss)

    trainer.run(iter(chunks), record_progress)
    tracker.check_convergence(trainer.weights)
    return tracker
