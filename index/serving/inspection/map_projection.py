"""Project item vectors to two dimensions, for the console's map.

A random sample of landmark items gets a force-directed layout, as in UMAP (McInnes et al. 2018): each is attracted to
its nearest neighbours and repelled by negative samples. Every other item is placed at a weighted mean of its nearest
landmarks, its anchors. Points are represented as complex numbers.
"""

import faiss
import numpy as np

from item2vec.index.retrieval.similarity.model import SimilarityModel
from item2vec.index.store.contents import Version

MAP_POINTS_PART = "map_points"
MAX_POINTS, MAX_LANDMARKS = 150_000, 2000
NEIGHBOUR_COUNT, NEGATIVE_SAMPLE_COUNT, ITERATION_COUNT = 8, 16, 150
REPULSION_WEIGHT, REPULSION_EPSILON = 3, 0.05
ANCHOR_COUNT, ANCHOR_SOFTMAX_SCALE = 5, 8  # an anchor's weight is exp(scale * cosine)
MAX_ANCHOR_DISTANCE = 0.06  # from the nearest anchor, in map widths, so that no item lands between distant clusters
INITIAL_WIDTH, INITIAL_JITTER = 10.0, 0.01  # in units of the forces' range
ITEM_JITTER, FINAL_STEP_SIZE = 0.003, 0.02  # in map widths; as a fraction of the first step


def _find_nearest(vectors: np.ndarray, candidates: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the cosines and the indices of each vector's `k` nearest `candidates`."""
    cosines, indices = faiss.knn(vectors, candidates, min(k, len(candidates)), faiss.METRIC_INNER_PRODUCT)
    return cosines, indices


def _sample_noise(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.normal(size=count) + 1j * rng.normal(size=count)


def _scale_to_unit_square(points: np.ndarray) -> np.ndarray:
    width = max(np.ptp(points.real), np.ptp(points.imag)) or 1
    return np.asarray((points - complex(points.real.min(), points.imag.min())) / width)


def _project_with_pca(vectors: np.ndarray) -> np.ndarray:
    centred = vectors - vectors.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred).eigenvectors
    return np.asarray(centred @ (axes[:, -1] + 1j * axes[:, -2:][:, 0]))


def _compute_forces(points: np.ndarray, neighbours: np.ndarray, negative_samples: np.ndarray) -> np.ndarray:
    neighbour_offsets = points[neighbours] - points[:, None]
    attractions = neighbour_offsets / (1 + np.abs(neighbour_offsets) ** 2)
    forces = attractions.sum(axis=1)
    np.subtract.at(forces, neighbours.ravel(), attractions.ravel())
    sample_offsets = points[:, None] - points[negative_samples]
    squared_distances = np.abs(sample_offsets) ** 2
    repulsions = sample_offsets / ((REPULSION_EPSILON + squared_distances) * (1 + squared_distances))
    return np.asarray(forces + REPULSION_WEIGHT * repulsions.sum(axis=1)) / NEIGHBOUR_COUNT


def _project_landmarks(vectors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    count = len(vectors)
    # Each vector's nearest neighbour is itself, which exerts no force.
    _, neighbours = _find_nearest(vectors, vectors, NEIGHBOUR_COUNT + 1)
    points = (
        INITIAL_WIDTH * _scale_to_unit_square(_project_with_pca(vectors)) + INITIAL_JITTER * _sample_noise(count, rng)
    ).astype(np.complex64)
    for step_size in np.linspace(1, FINAL_STEP_SIZE, ITERATION_COUNT, dtype=np.float32):
        points += step_size * _compute_forces(
            points, neighbours, rng.integers(count, size=(count, NEGATIVE_SAMPLE_COUNT))
        )
    return _scale_to_unit_square(points)


def _project_vectors(vectors: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(0)
    landmark_rows = rng.choice(len(vectors), min(MAX_LANDMARKS, len(vectors)), replace=False)
    landmarks = _project_landmarks(vectors[landmark_rows], rng)
    cosines, anchor_indices = _find_nearest(vectors, vectors[landmark_rows], ANCHOR_COUNT)
    anchors = landmarks[anchor_indices]
    weights = np.exp(ANCHOR_SOFTMAX_SCALE * cosines) * (np.abs(anchors - anchors[:, :1]) < MAX_ANCHOR_DISTANCE)
    points = (weights * anchors).sum(axis=1) / weights.sum(axis=1) + ITEM_JITTER * _sample_noise(len(vectors), rng)
    points[landmark_rows] = landmarks
    return _scale_to_unit_square(points)


def compute_map_points(version: Version) -> np.ndarray:
    """Return float32 coordinates in [0, 1] for up to `MAX_POINTS` best sellers, with shape (items, 2).

    A single-buyer item gets NaN, because its position would reveal that buyer's basket.
    """
    similarity_model, count = SimilarityModel.from_version(version), min(len(version.parts.items), MAX_POINTS)
    points = np.full((count, 2), np.nan, np.float32)
    rows = np.flatnonzero(similarity_model.known_mask[:count])
    if len(rows):
        vectors = similarity_model.vectors[rows]
        projected = _project_vectors(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9))
        points[rows] = np.column_stack([projected.real, projected.imag])
    return points
