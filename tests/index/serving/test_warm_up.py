import subprocess
import sys

import psutil
import pytest

from item2vec import train
from item2vec.index.kernels.threads import count_usable_cores
from item2vec.index.serving.warm_up import compile_ranker_in_background
from tests.support.processes import wait_until

# Prints each kernel that is loaded after the warm-up. `add_overload` runs on a compilation and on a cache hit.
REQUEST_SCRIPT = """
import sys
from item2vec import Recommender
from item2vec.index.kernels.numba_compat.compiler import Kernel
from item2vec.index.serving.warm_up import warm_up_kernels

warm_up_kernels()
add_overload = Kernel.add_overload
Kernel.add_overload = lambda kernel, result: (print(kernel.__name__), add_overload(kernel, result))
recommender = Recommender(sys.argv[1])
recommender.add_rule("boost", where=["price>20"])
recommender.update_items([{"item_id": "new", "attributes": {"title": "Sage teapot"}}])
for options in ({}, {"explain": True}, {"explain": True, "offset": 1}, {"same": "category", "diversity": 0.5}):
    for item in ("1001", "new"):
        recommender.similar(item, **options)
        recommender.bought_together(item, **options)
        recommender.trending(**options)
        recommender.recommend([item], **options)
        recommender.recommend([], "7", purchased="only", **options)
        recommender.recommend([item], "7", **options)
        recommender.rank(["1002", "1003", "new"], [item], "7", **options)
"""


def list_compiler_processes():
    running_children = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in running_children if "item2vec.index.serving.warm_up" in child.cmdline()]


@pytest.mark.skipif(count_usable_cores() == 1, reason="with one core no subprocess is started")
def test_a_subprocess_fills_an_empty_cache_and_is_killed_when_the_block_exits(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    with compile_ranker_in_background():
        wait_until(lambda: list(tmp_path.rglob("rank_shortlist-*.nbc")), 300)
        assert list_compiler_processes()
    assert not list_compiler_processes()
    with compile_ranker_in_background():
        assert not list_compiler_processes()


@pytest.mark.parametrize("settings", [{}, {"vectors_only": True}, {"loss": "hierarchical", "sentences": "user"}])
def test_no_request_waits_for_a_kernel_after_the_warm_up(shop, tmp_path, settings):
    train(shop / "orders.csv", tmp_path / "store", catalog=shop / "catalog.csv", epochs=3, **settings)
    result = subprocess.run([sys.executable, "-c", REQUEST_SCRIPT, tmp_path / "store"], capture_output=True, text=True)
    assert (result.stdout, result.returncode) == ("", 0), result.stderr
