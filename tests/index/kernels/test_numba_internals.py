"""Numba's internals change between releases, so only `numba_compat` may use them."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
COMPAT_DIRECTORY = ROOT / "index" / "kernels" / "numba_compat"
SOURCE_DIRECTORIES = ("app", "benchmarks", "cli", "events", "index", "package_root", "trainer")
PUBLIC_NAMES = {"numba", "numba.__version__", "numba.njit", "numba.typeof"}


def find_internal_names(source):
    """Return the non-public names of Numba and llvmlite that `source` imports or accesses as attributes."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            names.add(f"{node.value.id}.{node.attr}")
    return {name for name in names - PUBLIC_NAMES if name.partition(".")[0] in ("numba", "llvmlite")}


def test_only_numba_compat_uses_the_internals_of_numba_and_llvmlite():
    paths = [path for directory in SOURCE_DIRECTORIES for path in (ROOT / directory).rglob("*.py")]
    names_by_path = {path: find_internal_names(path.read_text(encoding="utf-8")) for path in paths}
    assert {path.parent for path, names in names_by_path.items() if names} == {COMPAT_DIRECTORY}


@pytest.mark.parametrize(
    "source",
    ["import llvmlite", "import numba.core.types", "from numba import extending", "import numba\nnumba.core.cgutils"],
)
def test_each_way_of_using_an_internal_is_detected(source):
    assert find_internal_names(source)
