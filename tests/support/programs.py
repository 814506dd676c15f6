"""External programs that some tests need. `make test` installs them where it can."""

import os
import shutil
from pathlib import Path

import pytest

TOOLS_DIRECTORY = (Path(__file__).parents[2] / ".tools/bin").resolve()


def require_program(name, tools_only=False):
    """Return the program's path, from .tools or else from PATH. Skip the calling test if it is not installed."""
    directories = [str(TOOLS_DIRECTORY)] if tools_only else [str(TOOLS_DIRECTORY), *os.get_exec_path()]
    path = shutil.which(name, path=os.pathsep.join(directories))
    if path is None:
        pytest.skip(f"needs the program {name}, which is not installed")
    return path
