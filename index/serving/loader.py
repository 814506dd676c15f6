"""Load snapshots from a store. If a file is missing or corrupt, keep the last valid state and report an error."""

import math
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from item2vec.index.catalogue.attributes import get_attribute_names
from item2vec.index.catalogue.changes.log import ChangeLog
from item2vec.index.catalogue.changes.storage import ChangeStore
from item2vec.index.catalogue.conditions.rule_conditions import get_block_rule_attributes
from item2vec.index.catalogue.product_table import ProductTable
from item2vec.index.core.errors import CorruptionError, NotFoundError, StoreError
from item2vec.index.core.settings import VisibilitySettings
from item2vec.index.pipeline.model import ModelInputs, ServingModel, apply_change_log, build_model
from item2vec.index.rules.overrides import Overrides
from item2vec.index.serving.snapshot import Snapshot
from item2vec.index.store import erased_customers
from item2vec.index.store.backends.watcher import FileWatcher
from item2vec.index.store.contents import Catalogue, Version
from item2vec.index.store.customers import is_secret_valid
from item2vec.index.store.documents import DocumentT
from item2vec.index.store.state import StoreState
from item2vec.index.store.store import CURRENT_FILE, ArtifactT, Store, parse_version_name

MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 1, 30  # bounds of the exponential backoff after a failed load
DEFAULT_SNAPSHOT_KEY = None  # the key of the snapshot for requests that name no version


class _LoadFailure(NamedTuple):
    message: str
    backoff_seconds: float
    retry_time: float  # on the monotonic clock


class _LoadContext(NamedTuple):
    """What the models of one refresh have in common."""

    served_model: ServingModel | None  # None during the first load
    catalogue: Catalogue | None
    secret: bytes
    log: ChangeLog
    dropped_catalogue_name: str | None


class SnapshotLoader:
    """Holds a snapshot of the live version, and one of each version that is reserved in the store.

    With `needs_customers`, the first load prefers an earlier version to one that was trained with another user secret.
    """

    def __init__(self, settings: VisibilitySettings, needs_customers: bool = False) -> None:
        self.store = Store(settings.store)
        self.change_store = ChangeStore(self.store)
        self.errors: list[str] = []  # why the served state differs from the store's
        self._settings, self._needs_customers = settings, needs_customers
        self._watcher = FileWatcher(self.store.backend, [CURRENT_FILE, StoreState.FILE_NAME, Overrides.FILE_NAME])
        self._snapshots: dict[str | None, Snapshot] = {}
        self._valid_secrets: dict[str, bytes] = {}  # by the name of a loaded version
        self._failures: dict[str, _LoadFailure] = {}  # by artifact name
        self._secret_mismatch: tuple[str, bytes] | None = None  # a version's name, and a secret that is invalid for it
        self._pending_errors: list[str] = []  # of the refresh in progress
        self._retry_time = 0.0  # on the monotonic clock
        self._erased_keys: set[int] = set()  # shared with every model; keys are never removed
        self._load_lock, self._swap_lock = threading.RLock(), threading.Lock()
        self.refresh()

    def get_snapshot(self, version: str | None = DEFAULT_SNAPSHOT_KEY) -> Snapshot:
        """Return the current snapshot, or that of a reserved `version` with the same catalogue, stock and rules."""
        try:
            snapshot = self._snapshots[version]
        except KeyError:
            raise NotFoundError(f"The version {version} is not loaded. Reserve it first.", "version") from None
        if time.time() < snapshot.expires_at:
            return snapshot
        renewed = Snapshot(snapshot.model, snapshot.overrides, time.time())  # a rule has started or ended
        with self._swap_lock:
            self._snapshots = {key: renewed if other is snapshot else other for key, other in self._snapshots.items()}
        return renewed

    def has_version(self, version: str) -> bool:
        return version in self._snapshots

    def poll_store(self) -> None:
        """Refresh if a watched file has changed or a retry is due. An idle poll of a bucket is one conditional read."""
        with self._load_lock:
            if time.monotonic() >= self._retry_time or self._watcher.has_changed():
                self.refresh()

    def refresh(self) -> None:
        """Load any new version, catalogue, stock or rules. Raise `StoreError` if the store is unreachable."""
        with self._load_lock:
            self._pending_errors, self._retry_time = [], 0  # if the load raises, the next poll retries it
            self._load_snapshots(self._watcher.read_files())
            self.errors = self._pending_errors
            self._retry_time = time.monotonic() + MIN_RETRY_SECONDS if self.errors else math.inf

    def _load_snapshots(self, file_contents: dict[str, bytes | None]) -> None:
        live_name = parse_version_name(file_contents[CURRENT_FILE])
        if live_name is None and not self._snapshots:
            live_name = self.store.require_live_name()
        self._erased_keys.update(erased_customers.read_erased_keys(self.store))
        state = self._parse_document(StoreState, file_contents, must_exist=True)
        log = self._load_change_log(file_contents)
        # Apply stock and rules to the loaded models first, because loading a version can take seconds.
        self._swap_snapshots({key: snapshot.model for key, snapshot in self._snapshots.items()}, log)
        if live_name is None:
            self._pending_errors.append(str(self.store.documents.make_corruption_error(CURRENT_FILE)))
        elif state is not None:
            self._swap_snapshots(self._load_models(live_name, state, log), log)
        self._pending_errors += self._snapshots[DEFAULT_SNAPSHOT_KEY].rule_errors

    def _load_change_log(self, file_contents: dict[str, bytes | None]) -> ChangeLog:
        """Return the store's change log, or the served one if the store's is missing or corrupt."""
        try:
            if overrides := self._parse_document(Overrides, file_contents):
                return self.change_store.get_log(overrides)
        except CorruptionError as error:
            self._report_corruption(error)
        return self._snapshots[DEFAULT_SNAPSHOT_KEY].model.change_log

    def _parse_document(
        self, document_type: type[DocumentT], file_contents: dict[str, bytes | None], must_exist: bool = False
    ) -> DocumentT | None:
        """Return the document, or report the corruption and return None if its file is missing or invalid."""
        content = file_contents[document_type.FILE_NAME]
        try:
            return self.store.documents.parse_document(document_type, content, must_exist)
        except CorruptionError as error:
            self._report_corruption(error)
        if file_contents[CURRENT_FILE]:  # otherwise the write could recreate a deleted store
            with suppress(StoreError):
                self.store.documents.write_backup_from_cache(document_type)
        return None

    def _report_corruption(self, error: CorruptionError) -> None:
        """Record `error`, or raise it during the first load, when there is no valid state to fall back on."""
        if not self._snapshots:
            raise error
        self._pending_errors.append(str(error))

    def _swap_snapshots(self, models: dict[str | None, ServingModel], log: ChangeLog) -> None:
        """Start serving `models` with the changes of `log`, reusing each snapshot that is up to date."""
        snapshots = {snapshot.model: snapshot for snapshot in self._snapshots.values()}
        for model in set(models.values()):
            if model not in snapshots or model.change_log is not log:
                snapshots[model] = Snapshot(
                    apply_change_log(model, log), log.overrides, time.time(), snapshots.get(model)
                )
        with self._swap_lock:
            self._snapshots = {key: snapshots[model] for key, model in models.items()}
        version_names = {model.version.name for model in models.values()}
        self._valid_secrets = {name: secret for name, secret in self._valid_secrets.items() if name in version_names}

    def _load_models(self, live_name: str, state: StoreState, log: ChangeLog) -> dict[str | None, ServingModel]:
        """Return the default model and those of the reserved versions, by snapshot key."""
        served_model = self._snapshots[DEFAULT_SNAPSHOT_KEY].model if self._snapshots else None
        secret = self.store.get_user_secret(self._settings.user_secret)
        catalogue = self._select_catalogue(state, log, served_model.catalogue if served_model else None)
        context = _LoadContext(served_model, catalogue, secret, log, state.dropped_catalogue)
        default_model = self._select_model([live_name, *state.get_fallback_versions(live_name)], context)
        models = {DEFAULT_SNAPSHOT_KEY: default_model, default_model.version.name: default_model}
        for name in sorted(set(state.reserved.values()) - set(models)):
            if model := self._load_model(name, context):
                models[name] = model
        return models

    def _select_model(self, version_names: list[str], context: _LoadContext) -> ServingModel:
        """Return the model of the first intact version, unless switching to it would break customer lookups."""
        served_model = context.served_model
        is_serving_customers = served_model is not None and served_model.customers.has_valid_secret
        first_intact_model = None
        for name in version_names:
            if is_serving_customers and self._secret_mismatch == (name, context.secret):
                self._pending_errors.append(_format_secret_mismatch(name))
                break
            model = self._load_model(name, context)
            if model is None:
                continue
            if model.customers.has_valid_secret:
                return model
            if is_serving_customers:
                self._secret_mismatch = name, context.secret
                break
            if served_model or not self._needs_customers:
                return model
            first_intact_model = first_intact_model or model
        if served_model:
            return self._get_or_build_model(served_model.version, context)
        if first_intact_model:
            return first_intact_model
        raise StoreError(self._failures[version_names[0]].message)

    def _select_catalogue(
        self, state: StoreState, log: ChangeLog, served_catalogue: Catalogue | None
    ) -> Catalogue | None:
        """Return the active catalogue. If it is corrupt, fall back to `served_catalogue`, then to an earlier one."""
        if not state.catalogues:
            if served_catalogue is None or state.dropped_catalogue:
                return None
            self._pending_errors.append(
                "The store's catalogue is missing. Add it with `item2vec catalog FILE`, or restart to serve without it."
            )
            return served_catalogue
        *earlier_names, active_name = state.catalogues
        if catalogue := self._load_artifact(Catalogue, active_name) or served_catalogue:
            return catalogue
        for earlier_name in reversed(earlier_names):
            if (earlier := self._load_artifact(Catalogue, earlier_name)) and _has_block_rule_attributes(earlier, log):
                return earlier
        raise StoreError(self._failures[active_name].message)

    def _load_artifact(self, artifact_type: type[ArtifactT], name: str) -> ArtifactT | None:
        """Return the artifact, reusing a loaded one. If it is corrupt, record an error and return None."""
        for snapshot in self._snapshots.values():
            for artifact in (snapshot.model.version, snapshot.model.catalogue):
                if isinstance(artifact, artifact_type) and artifact.name == name:
                    return artifact
        failure = self._failures.get(name)
        if failure and time.monotonic() < failure.retry_time:
            self._pending_errors.append(failure.message)
            return None
        try:
            return self.store.load_artifact(artifact_type, name)
        except CorruptionError as error:
            self._record_failure(name, str(error))
            return None

    def _record_failure(self, artifact_name: str, message: str) -> None:
        previous = self._failures.get(artifact_name)
        backoff_seconds = min(2 * previous.backoff_seconds, MAX_RETRY_SECONDS) if previous else MIN_RETRY_SECONDS
        self._failures[artifact_name] = _LoadFailure(message, backoff_seconds, time.monotonic() + backoff_seconds)
        self._pending_errors.append(message)

    def _load_model(self, version_name: str, context: _LoadContext) -> ServingModel | None:
        """Return the version's model. If the version is corrupt, record an error and return None."""
        version = self._load_artifact(Version, version_name)
        if version is None:
            return None
        try:
            model = self._get_or_build_model(version, context)
        except CorruptionError as error:  # the version lacks a table that its ranker needs
            self._record_failure(version_name, str(Version.make_corruption_error(version_name, error)))
            return None
        if not model.customers.has_valid_secret:
            self._pending_errors.append(_format_secret_mismatch(version_name))
        return model

    def _get_or_build_model(self, version: Version, context: _LoadContext) -> ServingModel:
        """Return a loaded model if one matches. Otherwise build one, with the attribute indexes that are in use."""
        secret = self._valid_secrets.get(version.name, context.secret)
        has_valid_secret = is_secret_valid(version.parts, secret)
        if has_valid_secret:
            self._valid_secrets[version.name] = secret
        for snapshot in self._snapshots.values():
            model = snapshot.model
            if (
                model.version is version
                and model.catalogue is context.catalogue
                and model.customers.has_valid_secret == has_valid_secret
            ):
                return model
        model = build_model(
            ModelInputs(
                version=version,
                catalogue=context.catalogue,
                user_secret=secret,
                public_attributes=self._settings.public_attributes,
                erased_keys=self._erased_keys,
                dropped_attributes=self._load_dropped_attributes(version.parts.items, context),
            )
        )
        for name in context.served_model.filters.get_indexed_names() if context.served_model else ():
            if name in model.filters.attribute_names:
                model.filters.get_attribute_index(name)
        pa.default_memory_pool().release_unused()  # the joins allocate several times what the model retains
        return model

    def _load_dropped_attributes(self, items: pa.Table, context: _LoadContext) -> pa.Table | None:
        """Return, for `items`, the columns that block rules need and that only the dropped catalogue has."""
        if context.catalogue or not context.dropped_catalogue_name:
            return None
        block_attributes = get_block_rule_attributes(context.log.overrides.rules, time.time())
        dropped = self._load_artifact(Catalogue, context.dropped_catalogue_name) if block_attributes else None
        if dropped is None:
            return None
        products = ProductTable(items, dropped.parts).products[: len(items)]
        names = sorted(block_attributes.intersection(products.column_names).difference(get_attribute_names(items)))
        return products.select(names) if names else None


def _has_block_rule_attributes(catalogue: Catalogue, log: ChangeLog) -> bool:
    """Return whether every attribute that a block rule refers to is in `catalogue`, or was set manually."""
    manual_names = log.get_active_changes(catalogue)["name"].unique().to_pylist()
    known_names = {*catalogue.parts.products.column_names, *manual_names}
    return get_block_rule_attributes(log.overrides.rules, time.time()) <= known_names


def _format_secret_mismatch(version_name: str) -> str:
    return (
        f"The version {version_name} was trained with another ITEM2VEC_USER_SECRET, so its customers cannot be found. "
        "Set the same value for the trainer and the service."
    )
