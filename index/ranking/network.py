"""The scoring network: a linear term plus one hidden layer, which models interactions between features.

logit = linear . x + outputs . relu(bias + x . inputs). The weights are the rows of one float32 matrix with HIDDEN_UNITS
columns: each feature's input weights, the bias, the output weights, and then the linear weights, padded with zeros.
Each SIMD lane holds one candidate.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from item2vec.index.kernels.jit import inline, kernel
from item2vec.index.kernels.simd import (
    LANES,
    LINE_BYTES,
    REGISTER_COUNT,
    allocate_aligned,
    fma,
    get_address,
    load_broadcast,
    load_lanes,
    make_strided_tile,
    make_zeros,
    select_positive,
    store_lanes,
    sum_weighted,
)
from item2vec.index.ranking.features import FEATURE_COUNT, FEATURE_NAMES, FEATURES

HIDDEN_UNITS = LANES
BIAS_ROW, OUTPUT_ROW, LINEAR_ROW = FEATURE_COUNT, FEATURE_COUNT + 1, FEATURE_COUNT + 2
UNIT_TILE = (0,) * (REGISTER_COUNT // 2)  # its length is the number of units that are computed together
MIN_RELATIVE_LOGIT = -60  # relative to the highest; it keeps every probability above zero


def get_linear_weights(network: np.ndarray, feature_count: int = FEATURE_COUNT) -> np.ndarray:
    """Return a view of the linear weights, of shape (feature_count,)."""
    return network[feature_count + 2 :].reshape(-1)[:feature_count]


def build_prior_network(overrides: Mapping[str, float] | None = None) -> np.ndarray:
    """Build a linear network for a shop with too few orders to fit one. `overrides` replaces priors by name."""
    network = allocate_aligned(LINEAR_ROW + -(-FEATURE_COUNT // HIDDEN_UNITS), HIDDEN_UNITS)
    get_linear_weights(network)[:] = [(overrides or {}).get(feature.name, feature.prior_weight) for feature in FEATURES]
    return network


def serialize_network(network: np.ndarray) -> dict[str, Any]:
    """Return the parts that store `network`: its weights and its features' names."""
    return {"network": network, "features": pa.table({"name": FEATURE_NAMES})}


def align_stored_weights(stored: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Reorder `stored` weights, for the features `names`, to FEATURE_NAMES. Missing features get zero weights."""
    network = build_prior_network(dict.fromkeys(FEATURE_NAMES, 0.0))
    stored_indices = [index for index, name in enumerate(names) if name in FEATURE_NAMES]
    current_indices = [FEATURE_NAMES.index(names[index]) for index in stored_indices]
    network[current_indices] = stored[stored_indices]
    network[BIAS_ROW], network[OUTPUT_ROW] = stored[len(names)], stored[len(names) + 1]
    get_linear_weights(network)[current_indices] = get_linear_weights(stored, len(names))[stored_indices]
    return network


@inline
def _load_unit_weights(network: np.ndarray, row: int, first_unit: int) -> Any:
    """Load the weights in `row` of the tile of units at `first_unit`, each broadcast to all lanes."""
    return load_broadcast(make_strided_tile(UNIT_TILE, get_address(network) + row * LINE_BYTES, 4), 4 * first_unit)


@inline
def _activate_units(
    network: np.ndarray, features: np.ndarray, offset: int, first_unit: int, activations: np.ndarray
) -> tuple[Any, Any]:
    """Compute the tile of units at `first_unit` for the LANES candidates at byte `offset`, and store it.

    Returns the activations and the linear term, which the compiler omits where it is unused.
    """
    hidden, linear, stride = _load_unit_weights(network, BIAS_ROW, first_unit), make_zeros(0), features.strides[0]
    for feature in range(FEATURE_COUNT):
        values = load_lanes(get_address(features) + feature * stride, offset)
        hidden = fma(_load_unit_weights(network, feature, first_unit), values, hidden)
        linear = fma(load_broadcast(get_address(network), LINEAR_ROW * LINE_BYTES + 4 * feature), values, linear)
    hidden = select_positive(hidden, hidden)
    store_lanes(make_strided_tile(UNIT_TILE, get_address(activations) + first_unit * stride, stride), offset, hidden)
    return hidden, linear


@kernel
def run_forward_pass(network: np.ndarray, features: np.ndarray, activations: np.ndarray) -> np.ndarray:
    """Return a logit for each column of `features`, and fill the first HIDDEN_UNITS rows of `activations`.

    All arrays are float32. `features` is (FEATURE_COUNT, a multiple of LANES), and `activations` has the same width.
    """
    logits = np.empty(features.shape[1], np.float32)
    for offset in range(0, 4 * len(logits), LINE_BYTES):
        hidden, sums = _activate_units(network, features, offset, 0, activations)
        sums = sum_weighted(_load_unit_weights(network, OUTPUT_ROW, 0), hidden, sums)
        for first_unit in range(len(UNIT_TILE), HIDDEN_UNITS, len(UNIT_TILE)):
            hidden = _activate_units(network, features, offset, first_unit, activations)[0]
            sums = sum_weighted(_load_unit_weights(network, OUTPUT_ROW, first_unit), hidden, sums)
        store_lanes(get_address(logits), offset, sums)
    return logits


@kernel
def compute_logits(network: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return a float32 logit for each column of `features`, which is float32 (FEATURE_COUNT, a multiple of LANES)."""
    return run_forward_pass(network, features, np.empty((HIDDEN_UNITS, features.shape[1]), np.float32))


@kernel
def apply_softmax(logits: np.ndarray) -> np.ndarray:
    """Replace the float32 `logits` with their softmax, and return them."""
    max_logit = np.float32(-np.inf)
    for n in range(len(logits)):
        max_logit = max(max_logit, logits[n])
    for n in range(len(logits)):
        logits[n] = np.exp(max(logits[n] - max_logit, np.float32(MIN_RELATIVE_LOGIT)))
    normalize_sum(logits)
    return logits


@kernel
def compute_probabilities(network: np.ndarray, features: np.ndarray, count: int) -> np.ndarray:
    """Return the softmax of the first `count` logits, as float32 (count,)."""
    return apply_softmax(compute_logits(network, features)[:count])


@inline
def normalize_sum(scores: np.ndarray) -> None:
    """Scale float32 `scores` in place so that they sum to 1."""
    total = np.float32(0)
    for n in range(len(scores)):
        total += scores[n]
    for n in range(len(scores)):
        scores[n] /= total
