"""Export a version's trained vectors in word2vec, Parquet or TensorBoard projector format."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from item2vec.index.core.errors import InputError
from item2vec.index.export.escaping import FORMULA_PATTERN, escape_ids, escape_label
from item2vec.index.export.settings import ExportSettings
from item2vec.index.pipeline.model import ServingModel

_WHITESPACE_PATTERN = r"\s"
_TSV_DELIMITER_PATTERN = r"[\t\r\n]"


def _format_lines(labels: list[str], vectors: np.ndarray, separator: str) -> Iterator[str]:
    line_format = "%s" + separator.join(["%.9g"] * vectors.shape[1]) + "\n"
    return (line_format % (label, *vector.tolist()) for label, vector in zip(labels, vectors, strict=True))


def _write_word2vec(output_path: Path, ids: list[str], vectors: np.ndarray, settings: ExportSettings) -> None:
    labels = [f"{item_id} " for item_id in escape_ids(ids, _WHITESPACE_PATTERN, settings)]
    with output_path.open("wb") as file:
        file.write(b"%d %d\n" % vectors.shape)
        if settings.format == "word2vec":
            file.writelines(line.encode() for line in _format_lines(labels, vectors, " "))
        else:
            file.writelines(
                label.encode() + row.astype("<f4").tobytes() + b"\n" for label, row in zip(labels, vectors, strict=True)
            )


def _write_projector(output_path: Path, items: pa.Table, vectors: np.ndarray, settings: ExportSettings) -> None:
    columns = [escape_ids(items["item_id"].to_pylist(), f"{_TSV_DELIMITER_PATTERN}|{FORMULA_PATTERN}", settings)]
    for column in items.columns[1:]:
        labels = (
            re.sub(_TSV_DELIMITER_PATTERN, " ", "" if value is None else str(value)) for value in column.to_pylist()
        )
        columns.append(list(map(escape_label, labels)))
    header = [items.column_names] if items.num_columns > 1 else []  # the projector allows no header for one column
    output_path.mkdir(parents=True, exist_ok=True)
    (output_path / "metadata.tsv").write_text(
        "".join("\t".join(row) + "\n" for row in (*header, *zip(*columns, strict=True))), "utf-8"
    )
    with (output_path / "vectors.tsv").open("w") as file:
        file.writelines(_format_lines([""] * len(vectors), vectors, "\t"))
    (output_path / "projector_config.pbtxt").write_text(
        'embeddings {\n  tensor_path: "vectors.tsv"\n  metadata_path: "metadata.tsv"\n}\n'
    )


def _select_vectors(model: ServingModel, settings: ExportSettings) -> np.ndarray:
    parts, training_parameters = model.version.parts, model.version.manifest.settings
    # With hierarchical softmax, the context matrix has a row for each tree node, not for each item.
    context = None if training_parameters.loss == "hierarchical" else parts.context_vectors
    vectors = {"similar": parts.unit_vectors, "centre": parts.centre_vectors, "context": context}[settings.vectors]
    if vectors is None:
        raise InputError(f"This version has no {settings.vectors} vectors for its items. Use --vectors similar.")
    return vectors[:, : training_parameters.dim]


def write_vectors(model: ServingModel, output_path: Path, settings: ExportSettings) -> int:
    """Write the vectors in `settings.format`, and return the number of items."""
    vectors, ids = _select_vectors(model, settings), model.version.parts.items["item_id"]
    attributes = model.product_table.products.select(model.filters.public_names)[: len(ids)]
    items = pa.table([ids, *attributes.columns], ["item_id", *attributes.column_names])
    if settings.format == "projector":
        _write_projector(output_path, items, vectors, settings)
    elif settings.format == "parquet":
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        pyarrow.parquet.write_table(items.append_column("vector", column), output_path)
    else:
        _write_word2vec(output_path, ids.to_pylist(), vectors, settings)
    return len(ids)
