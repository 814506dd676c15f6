"""Imports word2vec files that were trained by other tools."""

import gzip
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from item2vec.index.core.errors import InputError, QualityError
from item2vec.index.kernels.simd import copy_aligned
from item2vec.index.kernels.threads import count_usable_cores
from item2vec.index.store.manifest import DataSummary, TrainingParameters
from item2vec.index.store.store import Store
from item2vec.trainer.core.settings import ImportSettings
from item2vec.trainer.ingestion.formats.sources import translate_read_errors
from item2vec.trainer.jobs.similarity_update import link_catalogue
from item2vec.trainer.jobs.versions import create_version, publish_version
from item2vec.trainer.knn.neighbours import normalize_rows

MAX_DIMENSIONS = 4096
MAX_LINE_BYTES = 2**17
_NUMBER_PATTERN = rb"[-+]?(?:[\d.]+(?:[eE][-+]?\d+)?|nan|inf)"


def _parse_text_entries(body: bytes, dim: int, first_line: int) -> Iterator[tuple[str, bytes, np.ndarray]]:
    """Yield (location, id, vector) for each line. An id may contain spaces, because gensim does not escape them."""
    for line_number, line in enumerate(body.rstrip().split(b"\n"), first_line):
        raw_id, *values = line.rstrip().rsplit(b" ", dim)
        try:
            vector = np.array(values, np.float32).reshape(dim)
        except ValueError:
            raise ValueError(
                f"line {line_number} is not an id and {dim} numbers, or is cut short. Correct it."
            ) from None
        yield f"line {line_number}", raw_id, vector


def _parse_binary_entries(body: bytes, dim: int) -> Iterator[tuple[str, bytes, np.ndarray]]:
    entry_pattern = re.compile(rb"\n?([^ \x00-\x1f]+) (.{%d})" % (4 * dim), re.DOTALL)
    offset, vector_number = 0, 1
    while body[offset : offset + 2] not in (b"", b"\n"):
        match = entry_pattern.match(body, offset)
        if not match or match[1].decode(errors="ignore").encode() != match[1]:
            raise ValueError(
                f"vector {vector_number} is cut short, or an earlier id contains a space. "
                "Save the file as text, with binary=False."
            )
        yield f"vector {vector_number}", match[1], np.frombuffer(match[2], "<f4")
        offset, vector_number = match.end(), vector_number + 1


def _infer_dimensions(data: bytes) -> int:
    """Count the numbers at the end of the first line, for a file without a header, such as GloVe's."""
    fields = data[:MAX_LINE_BYTES].partition(b"\n")[0].split()[1:]
    return len(list(takewhile(re.compile(_NUMBER_PATTERN).fullmatch, reversed(fields))))


def read_word2vec(data: bytes) -> tuple[list[str], np.ndarray]:
    """Parse a text or binary word2vec file into ids and a float32 (count, dimensions) array.

    The file has a header line `count dimensions`, which is optional for text, then each id, a space and its values.
    Raises `ValueError` with the location of the error and its remedy.
    """
    header = re.match(rb"(\d+) (\d+) *\r?\n", data)
    dim = int(header[2]) if header else _infer_dimensions(data)
    body = data[header.end() :] if header else data
    if not 0 < dim <= MAX_DIMENSIONS:
        raise ValueError(
            f"line 1 is not `count dimensions`, nor an id and up to {MAX_DIMENSIONS} numbers. "
            "From gensim, write the file with model.wv.save_word2vec_format, not with save."
        )
    is_text = not header or _infer_dimensions(body) >= min(dim, 2)
    vectors: dict[str, np.ndarray] = {}
    for location, raw_id, vector in (
        _parse_text_entries(body, dim, 2 if header else 1) if is_text else _parse_binary_entries(body, dim)
    ):
        try:
            item_id = raw_id.decode()
        except UnicodeError:
            raise ValueError(f"the id of {location} is not UTF-8. Save the file in that encoding.") from None
        if item_id in vectors:
            raise ValueError(f"{location} has the duplicate id {item_id[:40]!r}. Keep one vector for each id.")
        if not np.isfinite(vector).all():
            raise ValueError(f"{location} has a number that is not finite. Train again, with a lower learning rate.")
        vectors[item_id] = vector
    if header and len(vectors) != int(header[1]):
        raise ValueError(
            f"line 1 declares {int(header[1])} vectors, but the file has {len(vectors)}. Copy the file again."
        )
    if len(vectors) < 2:
        raise ValueError("it has fewer than two vectors. Train on more items.")
    return list(vectors), np.array(list(vectors.values()))


def import_vectors(path: Path, settings: ImportSettings) -> dict[str, Any]:
    """Publish the vectors in `path` unchanged, to be compared by plain cosine. File order is taken as popularity."""
    with translate_read_errors(str(path)):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    try:
        item_ids, vectors = read_word2vec(data)
    except ValueError as error:
        raise InputError(f"{path} cannot be read as word2vec vectors: {error}") from None
    store, thread_count = Store(settings.store), count_usable_cores()
    if not settings.force and (live_version := store.load_served_version()) and live_version.manifest.ranker:
        raise QualityError(
            f"Imported vectors have no ranker, and {live_version.name} has one. It stays live; --force overrides."
        )
    items = pa.table({"item_id": list(map(unquote, item_ids)) if settings.escape else item_ids})
    version = create_version(
        items,
        {"centre": vectors},
        normalize_rows(copy_aligned(vectors)),
        1 / np.arange(1, len(item_ids) + 1),
        TrainingParameters(model="imported", loss=None, dim=vectors.shape[1]),
        DataSummary(inputs=[path.name], items=len(item_ids), events=0, orders=0, newest_event=None),
        thread_count,
    )
    catalogue = store.load_catalogue()
    linked_catalogue = link_catalogue(catalogue, version, thread_count) if catalogue else None
    user_ids = pa.array([], pa.string())
    return publish_version(
        store,
        version,
        user_ids,
        settings,
        linked_catalogue,
        relinked_catalogue_name=catalogue.name if catalogue else None,
    )
