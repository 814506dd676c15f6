"""CPU reservations for Ray workers."""

import math


def compute_cores_per_worker(node_cores: list[float], worker_count: int) -> float:
    """Return `num_cpus` for each worker. `node_cores` has the core count of every node that offers CPUs.

    A non-zero reservation keeps workers off nodes without CPUs. Each worker reserves half of its share, which leaves
    capacity to restart the workers of a failed node.
    """
    if not node_cores:
        return 1  # the autoscaler has not started any nodes yet
    half_share = min(node_cores) / math.ceil(worker_count / len(node_cores)) / 2
    return math.floor(half_share) if half_share > 1 else half_share  # Ray accepts fractions only below 1
