"""Updates the active catalogue, either alone or as part of a training job."""

from typing import Any

import numpy as np
import pyarrow as pa

from item2vec.index.catalogue.changes.log import CREATION_FIELD, ChangeLog, filter_by_name
from item2vec.index.catalogue.changes.storage import ChangeStore
from item2vec.index.catalogue.stock.availability import get_flag_names
from item2vec.index.core.errors import ConflictError, CorruptionError, InputError
from item2vec.index.kernels.strings import combine_chunks
from item2vec.index.kernels.threads import count_usable_cores
from item2vec.index.store.contents import Catalogue, Version
from item2vec.index.store.store import Store
from item2vec.trainer.core.settings import CatalogSettings, TrainSettings
from item2vec.trainer.ingestion.catalogue import CatalogueFile
from item2vec.trainer.ingestion.catalogue.differences import CatalogueDiff
from item2vec.trainer.jobs.gates import catalogue_gate as gate
from item2vec.trainer.jobs.gates.price_gate import require_same_price_scale
from item2vec.trainer.jobs.similarity_update import link_catalogue

MAX_UPDATE_ATTEMPTS = 10  # an attempt fails if another process replaces the catalogue meanwhile


def _load_intact_catalogue(store: Store) -> Catalogue | None:
    """Load the latest intact catalogue, or return None if all are corrupt, so that a file can replace them."""
    try:
        return store.load_catalogue()
    except CorruptionError:
        return None


def _require_known_stock(store: Store, base: Catalogue | None, file: CatalogueFile, merge: bool = False) -> None:
    """Raise `CorruptionError` if the active catalogue is corrupt and `file` could restock its sold-out products.

    `base` is the catalogue that could be loaded instead. A complete `file` is safe if it has availability columns, or
    if the corrupt catalogue had nothing sold out.
    """
    catalogue_names = store.read_state().catalogues
    if not catalogue_names or _get_catalogue_name(base) == catalogue_names[-1]:
        return
    if not merge and (
        get_flag_names(file.apply_to(None).parts.entries) or _is_fully_available(store, catalogue_names[-1])
    ):
        return
    store.load_artifact(Catalogue, catalogue_names[-1], in_place=True)  # raises, with the cause and the remedy


def _is_fully_available(store: Store, name: str) -> bool:
    try:
        manifest = store.read_manifest(Catalogue, name)
    except CorruptionError:
        return False
    return bool(manifest["available"] == manifest["products"])


def _mark_superseded_changes(
    catalogue: Catalogue,
    file: CatalogueFile,
    replaced_catalogue: Catalogue | None,
    earlier_log: ChangeLog,
    log: ChangeLog,
) -> Catalogue:
    """Record the changes of `earlier_log` that `file` supersedes, and those that `replaced_catalogue` superseded."""
    change_ids = [
        log.find_superseded_ids(replaced_catalogue),
        earlier_log.find_change_ids(*file.list_entry_cells(catalogue)),
    ]
    if attributes := earlier_log.list_attributes():
        diff = CatalogueDiff(replaced_catalogue, catalogue, file.contents.rows)
        change_ids += [
            earlier_log.find_change_ids(diff.find_changed_ids(attribute), [attribute]) for attribute in attributes
        ]
    catalogue.parts.superseded_change_ids = np.unique(np.concatenate(change_ids))
    return catalogue


def _list_known_ids(catalogue: Catalogue, log: ChangeLog) -> pa.Array:
    """Return the ids of the catalogue's products and variants, and of the products that overrides created."""
    creations = filter_by_name(log.get_active_changes(catalogue), CREATION_FIELD)
    tables = (catalogue.parts.entries, catalogue.parts.products, creations)
    return pa.concat_arrays([combine_chunks(table["item_id"]) for table in tables])


class TrainingCatalogue:
    """The catalogue of a training job: the active one, `--catalog` applied to it, or none with `--drop-catalog`."""

    def __init__(self, settings: TrainSettings, store: Store) -> None:
        self._store, self._settings, self._force = store, settings, settings.force
        self.is_dropped = settings.drop_catalog and settings.catalog is None
        self._change_store = ChangeStore(store)
        self._earlier_log = None if settings.catalog is None else self._change_store.read_log()
        self._active_catalogue = self._load_base_catalogue()
        self._file = None if settings.catalog is None else CatalogueFile.from_settings(settings, self._active_catalogue)
        self.catalogue = self._apply_file(self._active_catalogue)

    def _apply_file(self, active_catalogue: Catalogue | None) -> Catalogue | None:
        if self._file is None or self._earlier_log is None:
            return active_catalogue
        catalogue = self._file.apply_to(active_catalogue)
        replaced_catalogue = _load_intact_catalogue(self._store) if self._settings.drop_catalog else active_catalogue
        return _mark_superseded_changes(
            catalogue, self._file, replaced_catalogue, self._earlier_log, self._change_store.read_log()
        )

    def _load_base_catalogue(self) -> Catalogue | None:
        if self._settings.drop_catalog:
            return None
        return self._store.load_catalogue() if self._settings.catalog is None else _load_intact_catalogue(self._store)

    @property
    def relinked_name(self) -> str | None:
        """The name of the stored catalogue if it is used unchanged, otherwise None."""
        return self._active_catalogue.name if self._active_catalogue and not self._file else None

    def read_change_log(self) -> ChangeLog | None:
        """Read the manual overrides, or return None if they are corrupt: services report that, and training goes on."""
        try:
            return self._change_store.read_log()
        except CorruptionError:
            return None

    def refresh(self) -> None:
        """Reload the active catalogue, in case it was replaced during training."""
        active_catalogue = self._load_base_catalogue()
        if _get_catalogue_name(active_catalogue) != _get_catalogue_name(self._active_catalogue):
            self._active_catalogue = active_catalogue
            self.catalogue = self._apply_file(active_catalogue)
        if self._settings.drop_catalog:
            self._change_store.purge_superseded_changes(_load_intact_catalogue(self._store))

    def validate(self, items: pa.Table, sales: np.ndarray) -> None:
        """Run the catalogue gates against the trained `items` and their `sales`.

        Raises `InputError` or `QualityError`.
        """
        if self.catalogue and not self._force:
            gate.require_matching_ids(self.catalogue, items, sales)
        if self.is_dropped and not self._force:
            gate.require_evaluable_rules(None, items, self._change_store.read_log())
        if self._file and not self._force and not self._settings.drop_catalog:
            _require_known_stock(self._store, self._active_catalogue, self._file)
        if self.catalogue and self._file:
            self._validate_new_catalogue(self.catalogue, self._file, items)

    def _validate_new_catalogue(self, catalogue: Catalogue, file: CatalogueFile, items: pa.Table) -> None:
        log = self._change_store.read_log()
        gate.require_evaluable_rules(catalogue, items, log)
        if self._force:
            return
        if live_version := self._store.load_served_version():
            active_catalogue = _load_intact_catalogue(self._store)
            gate.require_enough_available(catalogue, active_catalogue, live_version, log)
            require_same_price_scale(catalogue, active_catalogue, live_version, file.contents.rows)
        else:
            gate.require_any_available(catalogue)


def _get_catalogue_name(catalogue: Catalogue | None) -> str | None:
    return catalogue.name if catalogue else None


def _replace_catalogue(
    source: Any, settings: CatalogSettings, store: Store, version: Version
) -> tuple[Catalogue, list[str]]:
    """Store the catalogue in `source`. Return it, and the unknown ids that a merge skipped."""
    items, whole_file, change_store = version.parts.items, None, ChangeStore(store)
    earlier_log = change_store.read_log()
    for _ in range(MAX_UPDATE_ATTEMPTS):
        catalogue_names = store.read_state().catalogues
        active_catalogue = store.load_catalogue() if settings.merge else _load_intact_catalogue(store)
        if settings.merge and active_catalogue is None:
            raise InputError("--merge needs an existing catalogue. Load the complete one first, without --merge.")
        whole_file = whole_file or CatalogueFile(source, settings, active_catalogue)
        log = change_store.read_log()
        file, unknown_ids = whole_file, list[str]()
        if settings.merge and active_catalogue:
            file, unknown_ids = whole_file.drop_unknown_ids(_list_known_ids(active_catalogue, log))
        catalogue = _mark_superseded_changes(
            file.apply_to(active_catalogue, settings.merge), file, active_catalogue, earlier_log, log
        )
        if not settings.force and not settings.merge:
            gate.require_matching_ids(catalogue, items, version.parts.popularity)
        gate.require_evaluable_rules(catalogue, items, log)
        if not settings.force:
            _require_known_stock(store, active_catalogue, file, settings.merge)
            gate.require_enough_available(catalogue, active_catalogue, version, log)
            require_same_price_scale(catalogue, active_catalogue, version, file.contents.rows)
        linked_catalogue = link_catalogue(catalogue, version, count_usable_cores(), log)
        if store.replace_catalogue(linked_catalogue, catalogue_names):
            return linked_catalogue, unknown_ids
    raise ConflictError(
        f"The catalogue update failed after {MAX_UPDATE_ATTEMPTS} attempts because of concurrent writes. Try again."
    )


def _undo_catalogue_update(store: Store, version: Version) -> Catalogue:
    previous, log = store.load_previous_catalogue(), ChangeStore(store).read_log()
    gate.require_evaluable_rules(previous, version.parts.items, log)
    linked_catalogue = link_catalogue(previous, version, count_usable_cores(), log)
    store.undo_catalogue(previous, linked_catalogue)
    return linked_catalogue


def update_catalog(catalog: Any = None, store: Any = None, **settings: Any) -> dict[str, Any]:
    """Replace the active catalogue without training, and return its counts.

    Columns that `catalog` lacks keep their values. With `merge=True`, so do the products that it lacks; rows with a new
    id and no title are skipped, and their ids are returned as `unknown`. `undo=True`, without `catalog`, restores the
    previous catalogue.

    Raises `InputError`, or `QualityError` if far fewer products would be for sale or the prices change scale.
    """
    catalog_settings = CatalogSettings.load(store=store, **settings)
    if catalog_settings.undo != (catalog is None) or (catalog_settings.undo and catalog_settings.merge):
        raise InputError("Pass either a catalogue file or --undo. --undo cannot be combined with a file or --merge.")
    model_store = Store(catalog_settings.store)
    version = model_store.load_served_version() or model_store.load_version(model_store.require_live_name())
    if catalog_settings.undo:
        linked_catalogue, unknown_ids = _undo_catalogue_update(model_store, version), list[str]()
    else:
        linked_catalogue, unknown_ids = _replace_catalogue(catalog, catalog_settings, model_store, version)
    ChangeStore(model_store).ensure_backup()
    report = {"model_version": version.name, **linked_catalogue.manifest.to_json()}
    if unknown_ids:
        report["unknown"] = unknown_ids
    return report
