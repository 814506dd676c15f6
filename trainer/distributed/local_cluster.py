"""The environment for a local Ray cluster that makes no external connections."""

import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from item2vec.index.kernels.numba_compat.cache import get_kernel_cache_directory


@contextmanager
def use_offline_environment() -> Iterator[None]:
    """Configure Ray for loopback only, without usage statistics or cloud detection. Import and start Ray inside it.

    Even with statistics disabled, Ray queries cloud metadata addresses unless it finds a cluster config file in the
    home directory. Its processes therefore get a temporary `HOME` that contains an empty one.
    """
    with tempfile.TemporaryDirectory(prefix="item2vec-ray-") as home:
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        overrides = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "NUMBA_CACHE_DIR": str(get_kernel_cache_directory()),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # otherwise Ray reports that reporting is disabled
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps Ray on loopback on Linux too
        }
        previous_values = {name: os.environ[name] for name in overrides if name in os.environ}
        os.environ.update(overrides)
        try:
            yield
        finally:
            for name in overrides:
                del os.environ[name]
            os.environ.update(previous_values)
