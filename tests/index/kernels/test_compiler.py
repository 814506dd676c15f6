"""Kernels are compiled once and shared through the disk cache, and can read packed named tuples."""

import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from item2vec.index.kernels.jit import kernel
from item2vec.index.kernels.numba_compat.cache import IS_BITCODE_PORTABLE
from item2vec.index.kernels.numba_compat.packing import pack_struct

# `insert_eligible_pins` takes record arrays, whose symbol names in Numba depend on what the process compiled earlier.
# `run` prints the pinned row, 2, and the number of times that it compiled `get_first_row`.
CALLER_SOURCE = """
import numpy as np
from item2vec.index.kernels.entries import SOURCE_RANKER, make_entries
from item2vec.index.kernels.jit import kernel
from item2vec.index.pipeline.reranking import insert_eligible_pins
from item2vec.index.rules.pins import make_pins

@kernel
def get_first_row(entries, pins, eligible_mask, excluded_rows):
    return insert_eligible_pins(entries, pins, eligible_mask, excluded_rows, 1)[0]["row"]

def run():
    rows = np.arange(3, dtype=np.int32)
    print(get_first_row(make_entries(rows[:2], 1, SOURCE_RANKER), make_pins(rows[2:], 1), np.ones(3, bool), rows[:0]))
    print(len(get_first_row.stats.cache_misses))
"""


@pytest.fixture
def start_process(tmp_path):
    def start_process(setup_code="", cache_directory="cache", **variables):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / cache_directory), **variables}
        prefix = f"import sys, item2vec; sys.prefix = {str(tmp_path)!r}"
        command = [sys.executable, "-c", f"{prefix}\n{setup_code}\nimport caller; caller.run()"]
        return subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True)

    (tmp_path / "caller.py").write_text(CALLER_SOURCE)
    return start_process


def test_one_of_several_concurrent_processes_compiles_and_the_others_load_the_cache(start_process):
    processes = [start_process() for _ in range(3)]
    assert sorted(process.communicate()[0].split() for process in processes) == [["2", "0"], ["2", "0"], ["2", "1"]]


def test_threads_can_call_the_first_kernel_of_a_process_concurrently(start_process):
    concurrent_calls = (
        "import caller; from concurrent.futures import ThreadPoolExecutor; "
        "list(ThreadPoolExecutor(4).map(lambda _: caller.run(), range(4)))"
    )
    process = start_process(concurrent_calls)
    assert (process.communicate()[0].count("2"), process.returncode) == (5, 0)


def test_a_cached_kernel_links_to_a_recompiled_callee(start_process, tmp_path):
    assert start_process().communicate()[0].split() == ["2", "1"]
    (path,) = (tmp_path / "cache").rglob("insert_eligible_pins*.nbc")
    path.write_bytes(path.read_bytes()[:100])
    assert start_process("import numba; numba.njit(lambda pair: pair)((1, 2.0))").communicate()[0].split() == ["2", "0"]


@pytest.mark.parametrize("cpu_variables", [{}, {"NUMBA_CPU_NAME": "generic"}])
def test_installed_kernels_are_not_recompiled_on_this_cpu_or_a_generic_one(start_process, tmp_path, cpu_variables):
    assert start_process(cache_directory="share/item2vec").communicate()[0].split() == ["2", "1"]
    os.utime(tmp_path / "caller.py", (1e9, 1e9))  # container images do not preserve modification times
    expected_compilations = "0" if IS_BITCODE_PORTABLE or not cpu_variables else "1"
    assert start_process(**cpu_variables).communicate()[0].split() == ["2", expected_compilations]
    assert bool(list((tmp_path / "cache").rglob("*.nbc"))) == bool(cpu_variables)
    assert start_process(**cpu_variables).communicate()[0].split() == ["2", "0"]


def test_every_process_compiles_if_the_cache_is_not_writable(start_process):
    assert [start_process(cache_directory="caller.py/cache").communicate()[0].split() for _ in range(2)] == [
        ["2", "1"]
    ] * 2


class Inner(NamedTuple):
    flag: bool
    table: np.ndarray


class Outer(NamedTuple):
    flag: bool
    inner: Inner
    fraction: float
    pointer: Inner
    count: int


@kernel
def read_fields(outer):
    inner, pointer = outer.inner, outer.pointer
    return outer.flag, inner.flag, inner.table[1, 2], inner.table.shape, outer.fraction, pointer.table[-1], outer.count


def test_a_kernel_reads_every_type_of_packed_field():
    strided = np.arange(24, dtype=np.int16).reshape(4, 6)[::2, 1:]
    pointer = pack_struct(Inner(False, np.array([1.5, 2.5])))
    outer = Outer(False, Inner(True, strided), 0.25, pointer, -7)
    assert read_fields(pack_struct(outer)) == (False, True, 15, (2, 5), 0.25, 2.5, -7)
