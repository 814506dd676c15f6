"""Storage of the change log. Like overrides.json, each compacted table has a backup copy."""

from contextlib import suppress

from item2vec.index.catalogue.changes.log import ChangeLog
from item2vec.index.core.errors import CorruptionError, StoreError
from item2vec.index.rules.overrides import CellChange, Overrides
from item2vec.index.store.backends.filesystem import FilesystemBackend
from item2vec.index.store.bundle import Bundle
from item2vec.index.store.contents import Catalogue
from item2vec.index.store.store import ARTIFACT_NAME_PATTERN, Store, generate_artifact_name

CHANGES_DIRECTORY, BACKUP_DIRECTORY = "changes", "changes.spare"
MAX_RECENT_CHANGES = 100  # in overrides.json; exceeding it compacts the log into a table
RETAINED_TABLE_COUNT = 4  # older tables to keep, for readers that are about to load one


class ChangeStore:
    def __init__(self, store: Store) -> None:
        self._store, self._backend = store, store.backend
        self._cached_log = ChangeLog(Overrides())

    def _load_bundle(self, directory: str, name: str) -> Bundle:
        key = f"{directory}/{name}"
        try:
            return Bundle.from_directory(
                self._backend.fetch_directory(key), copy=isinstance(self._backend, FilesystemBackend)
            )
        except CorruptionError:
            self._backend.discard_local_copy(key)
            raise self._store.documents.make_corruption_error(key, "missing or damaged") from None

    def get_log(self, overrides: Overrides) -> ChangeLog:
        """Return the log for `overrides`, cached by identity. Raises `CorruptionError` if its table is damaged."""
        log = self._cached_log
        if log.overrides is not overrides:
            bundle = log.compacted_bundle
            if overrides.settled != (bundle.name if bundle else None):
                bundle = self._load_bundle(CHANGES_DIRECTORY, overrides.settled) if overrides.settled else None
            log = self._cached_log = ChangeLog(overrides, bundle)
        return log

    def read_log(self) -> ChangeLog:
        return self.get_log(self._store.read_document(Overrides))

    def ensure_backup(self) -> None:
        """Write the backup copy of overrides.json, which older stores lack. Store errors are ignored."""
        with suppress(StoreError):
            self._store.documents.refresh_backup(Overrides)

    def _write_bundle(self, bundle: Bundle) -> str:
        bundle.name = generate_artifact_name()
        for directory in (CHANGES_DIRECTORY, BACKUP_DIRECTORY):
            self._backend.put_directory(f"{directory}/{bundle.name}", bundle.write_directory)
        return bundle.name

    def _compact_log(self, overrides: Overrides, new_changes: list[CellChange], catalogue: Catalogue | None) -> None:
        overrides.settled = self._write_bundle(
            self.get_log(overrides.model_copy()).compact_changes(new_changes, catalogue)
        )
        overrides.recent, overrides.availability = [], {}

    def append_changes(self, changes: list[CellChange], catalogue: Catalogue | None) -> None:
        """Append `changes` atomically. `catalogue` is the current catalogue."""
        new_table_name = None

        def append_or_compact(overrides: Overrides) -> None:
            nonlocal new_table_name
            if overrides.availability or len(overrides.recent) + len(changes) > MAX_RECENT_CHANGES:
                self._compact_log(overrides, changes, catalogue)
                new_table_name = overrides.settled
            else:
                overrides.recent = [*overrides.recent, *changes]

        self._store.edit_document(Overrides, append_or_compact)
        if new_table_name:
            with suppress(StoreError):  # the next compaction retries the pruning
                self._prune_tables(new_table_name)

    def purge_superseded_changes(self, catalogue: Catalogue | None) -> None:
        """Remove the changes that `catalogue` supersedes, so that dropping it does not reactivate them."""
        if (
            catalogue is None
            or catalogue.parts.superseded_change_ids is None
            or not len(catalogue.parts.superseded_change_ids)
        ):
            return

        def remove_superseded(overrides: Overrides) -> None:
            self._compact_log(overrides, [], catalogue)
            self._compact_log(overrides, [], catalogue)  # the first pass leaves the latest changes unmerged

        self._store.edit_document(Overrides, remove_superseded)

    def _prune_tables(self, latest_name: str) -> None:
        current_name = self._store.read_document(Overrides).settled
        for directory in (CHANGES_DIRECTORY, BACKUP_DIRECTORY):
            older_names = [
                name
                for name in self._backend.list_directories(directory)
                if ARTIFACT_NAME_PATTERN.fullmatch(name) and name < latest_name
            ]
            for name in older_names[:-RETAINED_TABLE_COUNT]:
                if name != current_name:
                    self._backend.remove_directory(f"{directory}/{name}")

    def repair_table(self) -> str | None:
        """Restore the table that overrides.json names from its backup copy, or unset it if both are damaged.

        Return a description of the repair, or None if none was needed.
        """
        name = self._store.read_document(Overrides).settled
        if name is None:
            return None
        with suppress(CorruptionError):
            self._load_bundle(CHANGES_DIRECTORY, name)
            return None
        try:
            backup = self._load_bundle(BACKUP_DIRECTORY, name)
            replacement = self._write_bundle(Bundle(backup.manifest, backup.parts))
            outcome = "was restored from its spare."
        except CorruptionError:
            replacement, outcome = None, "had no backup copy. Set the stock and attribute overrides again."

        def set_table_name(overrides: Overrides) -> None:
            if overrides.settled == name:
                overrides.settled = replacement

        self._store.edit_document(Overrides, set_table_name)
        return f"{CHANGES_DIRECTORY}/{name} {outcome}"
