"""Prevents the serving process from importing pandas, which costs each worker 40 MB and 0.3 seconds."""

import sys

import pyarrow as pa


class _PandasImportBlocker:
    """An import hook that hides pandas. None in `sys.modules` does not work: C extensions take it for the module."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def block_pandas_import() -> None:
    """Trigger PyArrow's only attempt to import pandas, at its first conversion, while the import is blocked."""
    if "pandas" in sys.modules:
        return
    sys.meta_path.insert(0, _PandasImportBlocker)
    try:
        pa.array([""])
    finally:
        sys.meta_path.remove(_PandasImportBlocker)
