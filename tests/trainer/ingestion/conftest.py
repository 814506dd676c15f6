import pytest


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to a temporary file, and returns its path."""

    def write_content(content, name="export"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_content
