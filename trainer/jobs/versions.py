"""Creates a version from trained or imported vectors, and publishes it."""

from typing import Any

import numpy as np
import pyarrow as pa

from item2vec.index.catalogue.changes.storage import ChangeStore
from item2vec.index.serving.inspection import map_projection
from item2vec.index.store.contents import Catalogue, Version
from item2vec.index.store.customers import add_customer_parts
from item2vec.index.store.manifest import DataSummary, TrainingParameters, VersionManifest
from item2vec.index.store.parts import VersionParts
from item2vec.index.store.store import Store
from item2vec.trainer.core.settings import ImportSettings, TrainSettings
from item2vec.trainer.embeddings.fitting import ModelWeights
from item2vec.trainer.knn.neighbours import ALL_NEIGHBOURS, NeighbourScope, find_neighbours


def create_version(
    items: pa.Table,
    weights: ModelWeights,
    unit_vectors: np.ndarray,
    popularity: np.ndarray,
    settings: TrainingParameters,
    data_summary: DataSummary,
    thread_count: int,
    neighbour_scope: NeighbourScope = ALL_NEIGHBOURS,
) -> Version:
    """Create a servable version with its neighbour index, but without a ranker or customers."""
    neighbours = find_neighbours(unit_vectors, settings.seed or 0, thread_count, neighbour_scope)
    parts = VersionParts(
        items=items,
        popularity=(popularity / popularity[0]).astype(np.float32),
        single_buyer_mask=np.zeros(len(items), np.bool_),
        centre_vectors=weights["centre"],
        context_vectors=weights.get("context"),
        hidden_layer=weights.get("layer"),
        unit_vectors=unit_vectors,
        faiss_index=neighbours.index,
        neighbour_rows=neighbours.rows,
        neighbour_scores=neighbours.scores,
    )
    return Version(VersionManifest.from_settings(settings, data_summary, neighbours.statistics), parts)


def publish_version(
    store: Store,
    version: Version,
    user_ids: pa.Array,
    settings: TrainSettings | ImportSettings,
    catalogue: Catalogue | None,
    *,
    relinked_catalogue_name: str | None = None,
    drop_catalogue: bool = False,
) -> dict[str, Any]:
    """Add the customers' hashed ids to `version`, publish it and return its report.

    The keyword arguments are passed to `Store.publish_version`.
    """
    if version.manifest.ranker:  # vectors-only jobs skip the console's map to save time
        version.parts.tables[map_projection.MAP_POINTS_PART] = map_projection.compute_map_points(version)
    add_customer_parts(version.parts, user_ids, store.get_user_secret(settings.user_secret, create=True))
    is_live = store.publish_version(
        version,
        catalogue,
        settings.keep_versions,
        relinked_catalogue_name=relinked_catalogue_name,
        drop_catalogue=drop_catalogue,
    )
    ChangeStore(store).ensure_backup()
    status = "published" if is_live else "held"
    hourly_counts = version.parts.timeline
    oldest_event = float(hourly_counts[0, 0]) if hourly_counts is not None and len(hourly_counts) else None
    report = {"version": version.name, "status": status, "store": settings.store, "oldest_event": oldest_event}
    return report | version.manifest.to_json()
