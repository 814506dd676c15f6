"""Write an export in the requested format."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from item2vec.index.core.errors import InputError
from item2vec.index.core.settings import format_option_name
from item2vec.index.export.neighbours import write_neighbours
from item2vec.index.export.settings import ExportSettings
from item2vec.index.export.vectors import write_vectors
from item2vec.index.serving.snapshot import Snapshot


def write_export(
    snapshot: Snapshot,
    output_path: Path,
    settings: ExportSettings,
    users: Sequence[str] | None = None,
    **parameters: Any,
) -> int:
    """Write `output_path`, and return the number of items or `users` in it.

    `parameters` are list options. Raise `InputError` if one is invalid, or if the path cannot be written.
    """
    if settings.format != "neighbours" and (users is not None or parameters):
        option = format_option_name(next(iter(parameters), "users"))
        raise InputError(f"{option} applies only to a table of lists. Add --format neighbours.")
    try:
        if settings.format == "neighbours":
            return write_neighbours(snapshot, output_path, settings, users, parameters)
        return write_vectors(snapshot.model, output_path, settings)
    except OSError as error:
        raise InputError(f"Cannot write {output_path}: {error.strerror or error}. Choose another path.") from None
