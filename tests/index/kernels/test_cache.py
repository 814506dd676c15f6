"""Damaged files in the kernel cache are recompiled."""

import subprocess
import sys
from os import environ

import pytest

BLOCK_BYTES = 1024  # small enough to fit inside the machine code of a tiny kernel, where pickle notices nothing
# Each `kernel(add_one)` is a new dispatcher, which reads the cache as a new process would.
SCRIPT = """
import sys
from pathlib import Path

sys.prefix = str(Path.cwd())
from item2vec.index.kernels.jit import kernel
from item2vec.index.kernels.numba_compat import cache

def add_one(value):
    return value + 1

def count_compilations():
    dispatcher = kernel(add_one)
    assert dispatcher(1) == 2
    return len(dispatcher.stats.cache_misses)

assert count_compilations() == 1
(file,) = cache.get_kernel_cache_directory().rglob("*.nbc")
content = file.read_bytes()
user_file = file
if sys.argv[1] == "installed":
    file = cache.INSTALLED_CACHE_DIRECTORY / user_file.relative_to(cache.get_kernel_cache_directory())
    file.parent.mkdir(parents=True)
    user_file.rename(file)
    assert count_compilations() == 0

block_bytes = int(sys.argv[2])
damaged_contents = [b"", content[:4], content[: len(content) // 2], content[:-1]]
for start in range(0, len(content), block_bytes):
    end = min(start + block_bytes, len(content))
    damaged_contents.append(content[:start] + bytes(end - start) + content[end:])
for damaged_content in damaged_contents:
    user_file.unlink(missing_ok=True)
    file.write_bytes(damaged_content)
    assert (count_compilations(), count_compilations()) == (1, 0)
"""


@pytest.mark.parametrize("location", ["user", "installed"])
def test_a_truncated_or_partly_zeroed_kernel_is_recompiled_once(tmp_path, location):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "script.py", location, str(BLOCK_BYTES)], cwd=tmp_path, env=environment, check=True)
