"""Previously trained weights that initialize a refresh or a warm start."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from item2vec.index.kernels.strings import combine_chunks, find_indices
from item2vec.index.store.parts import VersionParts
from item2vec.trainer.core.settings import ModelSettings
from item2vec.trainer.embeddings.fitting import ModelWeights


@dataclass(frozen=True)
class WarmStart:
    """Initial weights. The "centre" and "context" matrices have a row for each of `item_ids`."""

    item_ids: pa.Array
    weights: ModelWeights

    @classmethod
    def from_final_weights(cls, parts: VersionParts) -> "WarmStart":
        return cls._from_matrices(
            parts.items, centre=parts.centre_vectors, context=parts.context_vectors, layer=parts.hidden_layer
        )

    @classmethod
    def from_early_weights(cls, parts: VersionParts) -> "WarmStart | None":
        """Load the weights saved before training on the held-out orders; None if the version held none out."""
        if parts.warm_start_items is None:
            return None
        return cls._from_matrices(
            parts.warm_start_items,
            centre=parts.warm_start_centre,
            context=parts.warm_start_context,
            layer=parts.warm_start_layer,
        )

    @classmethod
    def _from_matrices(cls, items: pa.Table, **matrices: np.ndarray | None) -> "WarmStart":
        return cls(
            combine_chunks(items["item_id"]), {name: matrix for name, matrix in matrices.items() if matrix is not None}
        )

    def to_float16(self) -> "WarmStart":
        """Convert the weights to float16, which is precise enough for initialization."""
        return WarmStart(self.item_ids, {name: matrix.astype(np.float16) for name, matrix in self.weights.items()})

    def store_as_early_weights(self, parts: VersionParts) -> None:
        parts.warm_start_items = pa.table({"item_id": self.item_ids})
        parts.warm_start_centre = self.weights["centre"]
        parts.warm_start_context = self.weights["context"]
        parts.warm_start_layer = self.weights.get("layer")

    def copy_into(self, weights: ModelWeights, item_ids: pa.Array, settings: ModelSettings) -> None:
        """Overwrite the rows of `weights`, which correspond to `item_ids`, for the items that have saved weights."""
        source_rows = find_indices(item_ids, self.item_ids)
        # The hierarchical softmax's context rows are nodes of a Huffman tree, which each training builds anew.
        for name in ("centre",) if settings.loss == "hierarchical" else ("centre", "context"):
            for rows in np.array_split(np.flatnonzero(source_rows >= 0), 16):  # in blocks, to limit peak memory
                weights[name][rows] = self.weights[name][source_rows[rows]]
        if "layer" in weights:
            weights["layer"][:] = self.weights["layer"]
