"""A kernel's fingerprint changes with the modules that it imports, and with nothing else."""

import importlib
import shutil
import sys

import pytest

from item2vec.index.kernels import fingerprint

PACKAGE = "sample_package"
SOURCES = {
    "__init__.py": "",
    "scoring/__init__.py": "",
    "scoring/kernel.py": "import numba\nfrom sample_package.scoring.steps import step\n",
    "scoring/steps.py": "from sample_package.signals import (\n    sales,\n)\n",
    "signals/__init__.py": "from sample_package.signals import sales\n",
    "signals/sales.py": "from sample_package.scoring import steps\nraise AssertionError('must not be executed')\n",
    "signals/unrelated.py": "NAME = 1\n",
}
UNIMPORTED_FILES = {"__init__.py", "signals/unrelated.py"}


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    directory = tmp_path / "site" / PACKAGE
    for name, source in SOURCES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(source)
    monkeypatch.syspath_prepend(directory.parent)
    return directory


def compute_kernel_fingerprint(package_directory):
    """Compute the fingerprint of `scoring/kernel.py` as a new process would."""
    importlib.invalidate_caches()
    for function in (fingerprint._find_spec, fingerprint._read_module, fingerprint.compute_fingerprint):
        function.cache_clear()
    path = str(package_directory / "scoring" / "kernel.py")
    return fingerprint.compute_fingerprint(f"{PACKAGE}.scoring.kernel", path, f"{PACKAGE}.scoring", PACKAGE)


def is_fingerprint_changed_by_edit(package_directory, name):
    original = compute_kernel_fingerprint(package_directory)
    path = package_directory / name
    path.write_text(path.read_text() + "ADDED = 2\n")
    return compute_kernel_fingerprint(package_directory) != original


@pytest.mark.parametrize("name", SOURCES)
def test_an_edit_changes_the_fingerprint_only_if_the_module_is_imported(package_directory, name):
    assert is_fingerprint_changed_by_edit(package_directory, name) == (name not in UNIMPORTED_FILES)
    assert PACKAGE not in sys.modules


@pytest.mark.parametrize(
    "statement",
    [
        "import sample_package.signals.sales",
        "import os, sample_package.signals.sales as alias",
        "import sample_package.signals.unrelated",  # `signals.sales` is then an attribute too
        "from sample_package.signals import sales as alias",
        "from sample_package.signals.sales import *",
        "from ..signals.sales import FLOOR",
        "from . import steps",
        "try:\n    from sample_package . signals \\\n        import sales\nexcept ImportError:\n    pass",
        "def get_floor():\n    from sample_package.signals.sales import FLOOR",
        "".join(f"NAME_{n} = {n}\n" for n in range(300)) + "from .steps import step",  # needs extended opcodes
    ],
    ids=lambda statement: statement[-40:],
)
def test_every_form_of_import_statement_is_followed(package_directory, statement):
    (package_directory / "scoring" / "kernel.py").write_text(statement + "\n")
    assert is_fingerprint_changed_by_edit(package_directory, "signals/sales.py")


def test_moving_a_dependency_changes_the_fingerprint_and_its_new_file_is_tracked(package_directory):
    original = compute_kernel_fingerprint(package_directory)
    (package_directory / "signals" / "sales.py").rename(package_directory / "sales.py")
    assert compute_kernel_fingerprint(package_directory) != original

    (package_directory / "scoring" / "steps.py").write_text("from sample_package import sales\n")
    assert is_fingerprint_changed_by_edit(package_directory, "sales.py")


def test_the_fingerprint_is_independent_of_the_installation_directory(package_directory, tmp_path, monkeypatch):
    original = compute_kernel_fingerprint(package_directory)
    moved_directory = shutil.move(package_directory.parent, tmp_path / "other_site")
    monkeypatch.syspath_prepend(moved_directory)
    assert compute_kernel_fingerprint(moved_directory / PACKAGE) == original
