"""Publish, load, roll back and prune versions and catalogues. docs/store.md describes the layout."""

import os
import re
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from pydantic import SecretStr, ValidationError

from item2vec.index.core.errors import ConflictError, CorruptionError, NoModelError, NotFoundError, StoreError
from item2vec.index.core.settings import StoreSettings
from item2vec.index.store.backends.bucket import BucketBackend
from item2vec.index.store.backends.filesystem import FilesystemBackend
from item2vec.index.store.bundle import MANIFEST_FILE, Bundle, parse_manifest
from item2vec.index.store.contents import Catalogue, Version
from item2vec.index.store.documents import DocumentStore, DocumentT
from item2vec.index.store.state import StoreState, Training, TrainingOutcome

ArtifactT = TypeVar("ArtifactT", Version, Catalogue)
# Takes the live version's name and the state, which it may modify. Returns the version to make live, or None.
VersionChooser = Callable[[str | None, StoreState], str | None]
CURRENT_FILE, TRAINING_FILE, USER_SECRET_FILE = "current", "training.json", "user-secret"
ARTIFACT_NAME_PATTERN = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{4}")
ORPHAN_TIMEOUT_SECONDS = 86_400  # an unreferenced artifact of this age is assumed to be left by a killed trainer


def _format_artifact_name(timestamp: float) -> str:
    """Format `timestamp` in UTC, ending in 65,536ths of a second, so that names sort chronologically."""
    return f"{datetime.fromtimestamp(int(timestamp), UTC):%Y%m%dT%H%M%SZ}-{int(timestamp % 1 * 2**16):04x}"


def generate_artifact_name() -> str:
    return _format_artifact_name(time.time())


def parse_version_name(current_content: bytes | None) -> str | None:
    """Return the version name in the content of `CURRENT_FILE`, or None if that is missing or blank."""
    return (current_content or b"").decode(errors="replace").strip() or None


class Store:
    """A directory, or a URL such as `s3://bucket/path`. Any number of processes may read and write concurrently."""

    def __init__(self, location: str | os.PathLike[str] | None = None) -> None:
        self.location = StoreSettings.load(store=location).store
        self.backend = (
            BucketBackend(self.location)
            if "://" in self.location
            else FilesystemBackend(Path(self.location).expanduser())
        )
        self.documents = DocumentStore(self.backend, self.location)

    # Reading

    def get_live_name(self) -> str | None:
        """Return the live version's name, or None if there is none."""
        return parse_version_name(self.backend.read_file(CURRENT_FILE))

    def require_live_name(self) -> str:
        """Return the live version's name. Raise `NoModelError` for a new store, `CorruptionError` if it was lost."""
        if name := self.get_live_name():
            return name
        if self.documents.read_document(StoreState).history:
            raise self.documents.make_corruption_error(CURRENT_FILE)
        raise NoModelError(f"No model is published in {self.location}. Run `item2vec train`, or give another --store.")

    def read_state(self) -> StoreState:
        return self.documents.read_document(StoreState, must_exist=self.get_live_name() is not None)

    def read_document(self, document_type: type[DocumentT]) -> DocumentT:
        """Return a cached document, which must not be modified. Raise `CorruptionError` if it has been lost."""
        return self.documents.read_document(document_type)

    def list_names(self, artifact_type: type[Version | Catalogue] = Version) -> list[str]:
        """Return the artifact names, oldest first. Directories with other names are never listed or pruned."""
        return sorted(
            name
            for name in self.backend.list_directories(artifact_type.DIRECTORY)
            if ARTIFACT_NAME_PATTERN.fullmatch(name)
        )

    def require_version(self, version: str) -> str:
        if version not in self.list_names():
            raise NotFoundError(f"There is no version {version!r}. `item2vec versions` lists them.", "version")
        return version

    def load_artifact(self, artifact_type: type[ArtifactT], name: str, *, in_place: bool = False) -> ArtifactT:
        """Load and verify an artifact. Raise `CorruptionError` if it is corrupt.

        `in_place` maps the store's own files instead of a copy. That suits a job that can be rerun after a crash.
        """
        key = f"{artifact_type.DIRECTORY}/{name}"
        directory = self.backend.fetch_directory(key)
        try:
            return artifact_type.from_bundle(
                Bundle.from_directory(directory, copy=isinstance(self.backend, FilesystemBackend) and not in_place)
            )
        except CorruptionError as error:
            reason = str(error)  # an exception in a local would form a cycle that keeps the caller's model in memory
        self.backend.discard_local_copy(key)  # outside `except`, where the traceback still holds the directory lock
        raise artifact_type.make_corruption_error(name, reason)

    def load_version(self, name: str) -> Version:
        return self.load_artifact(Version, name)

    def read_manifest(self, artifact_type: type[Version | Catalogue], name: str) -> dict[str, Any]:
        """Return the stored manifest without loading the parts. Raise `CorruptionError` if it is invalid."""
        return parse_manifest(self.backend.read_file(f"{artifact_type.DIRECTORY}/{name}/{MANIFEST_FILE}") or b"")

    def _load_first_intact(
        self, artifact_type: type[ArtifactT], names: Iterable[str], in_place: bool
    ) -> ArtifactT | None:
        for name in names:
            with suppress(CorruptionError):
                return self.load_artifact(artifact_type, name, in_place=in_place)
        return None

    def load_served_version(self) -> Version | None:
        """Load the live version, or the last intact one if that is corrupt."""
        live_name = self.get_live_name()
        names = [live_name, *self.read_state().get_fallback_versions(live_name)] if live_name else []
        return self._load_first_intact(Version, names, in_place=True)

    def load_catalogue(self) -> Catalogue | None:
        """Load the active catalogue, or the previous one if that is corrupt. Raise `CorruptionError` if both are."""
        names = self.read_state().catalogues
        if not names:
            return None
        intact = self._load_first_intact(Catalogue, reversed(names), in_place=True)
        return intact or self.load_artifact(Catalogue, names[-1])

    def load_previous_catalogue(self) -> Catalogue:
        """Load the catalogue that `undo_catalogue` would restore. Raise `ConflictError` if there is none."""
        name = self.read_state().get_previous_catalogue()
        if name is None:
            raise ConflictError("There is no earlier catalogue to restore. Add one with `item2vec catalog FILE`.")
        return self.load_artifact(Catalogue, name)

    def versions(self) -> list[dict[str, Any]]:
        """Return each version's name, its status, and its manifest unless that is corrupt, newest first."""
        live_name, state, summaries = self.get_live_name(), self.read_state(), []
        for name in reversed(self.list_names()):
            try:
                summaries.append(
                    {**self.read_manifest(Version, name), "status": state.get_version_status(name, live_name)}
                )
            except CorruptionError:
                summaries.append({"version": name, "status": "damaged"})
        return summaries

    def read_last_training(self) -> Training:
        content = self.backend.read_file(TRAINING_FILE)
        try:
            return Training() if content is None else Training.model_validate_json(content)
        except ValidationError:  # `record_training_outcome` truncated the file on a full disk
            return Training(outcome="failed")

    def get_user_secret(self, configured_secret: SecretStr | None = None, create: bool = False) -> bytes:
        """Return the key for hashing customer ids: `configured_secret`, or else the store's, which `create` creates."""
        if configured_secret:
            return configured_secret.get_secret_value().encode()
        if create:
            self.backend.update_file(
                USER_SECRET_FILE, lambda secret: None if secret else secrets.token_hex(32).encode()
            )
        return self.backend.read_file(USER_SECRET_FILE) or b""

    # Writing

    def edit_document(self, document_type: type[DocumentT], mutate: Callable[[DocumentT], object]) -> None:
        """Atomically modify a document with `mutate`. After a concurrent write, `mutate` runs again on its result."""
        self.require_live_name()  # otherwise this edit would recreate a deleted store
        self.documents.edit_document(document_type, mutate, must_exist=document_type is StoreState)

    def _switch_live_version(self, choose: VersionChooser) -> str | None:
        """Make live and return the version that `choose` returns, if any. `CURRENT_FILE` is written last.

        After a concurrent write, `choose` runs again on a state that it has already modified, so it must be idempotent.
        """
        chosen_name = None

        def update_current_file(current_content: bytes | None) -> bytes | None:
            live_name = parse_version_name(current_content)

            def update_state(state: StoreState) -> None:
                nonlocal chosen_name
                retained_before = state.get_retained_names()
                if live_name and live_name not in state.history:
                    state.history.append(live_name)
                chosen_name = choose(live_name, state)
                if chosen_name not in (None, live_name):
                    state.was_live = live_name
                state.mark_expired(retained_before)

            self.documents.edit_document(StoreState, update_state, must_exist=live_name is not None)
            return f"{chosen_name}\n".encode() if chosen_name else None

        self.backend.update_file(CURRENT_FILE, update_current_file)
        return chosen_name

    def publish_version(
        self,
        version: Version,
        catalogue: Catalogue | None = None,
        keep_versions: int = 0,
        *,
        relinked_catalogue_name: str | None = None,
        drop_catalogue: bool = False,
    ) -> bool:
        """Add `version` and an optional `catalogue`, and prune to `keep_versions`. Return False if a hold defers it.

        `relinked_catalogue_name` is the stored catalogue of which `catalogue` is a copy, linked to `version`. The copy
        replaces only that entry of the state, so the undo target and any newer catalogue are preserved.
        """

        def choose(live_name: str | None, state: StoreState) -> str | None:
            if drop_catalogue:
                state.drop_catalogue()
            elif catalogue and relinked_catalogue_name:
                state.relink_catalogue(relinked_catalogue_name, catalogue.name)
            elif catalogue:
                state.add_catalogue(catalogue.name)
            if keep_versions:
                state.trim_history(live_name, keep_versions - 1)
            state.waiting = version.name if state.held else None
            return None if state.held else version.name

        return self._add_artifacts(version, catalogue, choose) is not None

    def _add_artifacts(
        self, version: Version | None, catalogue: Catalogue | None, choose: VersionChooser
    ) -> str | None:
        """Write the artifacts, switch the live version, and prune. Return the version that went live, if any.

        If `choose` does not add `catalogue` to the state, the catalogue is deleted again.
        """
        self.read_state()  # if the state is lost, fail before anything is written
        stored_names = {*self.list_names(Version), *self.list_names(Catalogue)}
        self._write_artifacts([artifact for artifact in (version, catalogue) if artifact])

        def choose_and_expire(live_name: str | None, state: StoreState) -> str | None:
            state.expired = [name for name in state.expired if name in stored_names]
            chosen_name = choose(live_name, state)
            state.mark_expired({catalogue.name} if catalogue else set())
            return chosen_name

        new_live_name = self._switch_live_version(choose_and_expire)
        with suppress(StoreError):  # the next publication retries the pruning
            self._prune_artifacts()
        return new_live_name

    def _write_artifacts(self, artifacts: list[Version | Catalogue]) -> None:
        """Name and write `artifacts`. If one fails, delete those that were written."""
        written_keys = []
        try:
            for artifact in artifacts:
                artifact.name = generate_artifact_name()
                written_keys.append(f"{artifact.DIRECTORY}/{artifact.name}")
                self.backend.put_directory(written_keys[-1], artifact.to_bundle().write_directory)
        except BaseException:
            for key in written_keys:
                with suppress(StoreError):
                    self.backend.remove_directory(key)
            raise

    def _prune_artifacts(self) -> None:
        """Delete expired artifacts and old orphans. A recent orphan may belong to a running trainer."""
        state, orphan_cutoff_name = self.read_state(), _format_artifact_name(time.time() - ORPHAN_TIMEOUT_SECONDS)
        retained_names = {*state.get_retained_names(), self.get_live_name()}
        for artifact_type in (Version, Catalogue):
            for name in self.list_names(artifact_type):
                if name not in retained_names and (name in state.expired or name < orphan_cutoff_name):
                    self.backend.remove_directory(f"{artifact_type.DIRECTORY}/{name}")

    def rollback(self, version: str | None = None, hold: bool = False) -> str:
        """Make `version` live, or else the last intact one. With `hold`, later versions wait for `release`."""
        target = self._load_rollback_target(version)  # its directory lock prevents pruning during the switch

        def choose(live_name: str | None, state: StoreState) -> str:
            state.roll_back(target.name, hold)
            return target.name

        self._switch_live_version(choose)
        return target.name

    def _load_rollback_target(self, version: str | None) -> Version:
        live_name = self.require_live_name()
        if version:
            return self._load_named_version(version)
        if earlier := self._load_first_intact(
            Version, self.read_state().get_fallback_versions(live_name), in_place=False
        ):
            return earlier
        raise ConflictError("There is no earlier intact version to roll back to. Train a new one.")

    def _load_named_version(self, version: str) -> Version:
        try:
            return self.load_version(self.require_version(version))
        except CorruptionError as error:
            raise ConflictError(str(error), "version") from None

    def release(self) -> str:
        """End a hold. The newest waiting version goes live. Return the live version's name."""
        self.require_live_name()
        self._switch_live_version(lambda _, state: state.release_hold())
        return self.require_live_name()

    def reserve_version(self, holder: str, version: str) -> None:
        """Make every recommender load `version` too, and retain it until `release_reservation(holder)`."""
        loaded_version = self._load_named_version(version)
        self.edit_document(StoreState, lambda state: state.reserved.update({holder: loaded_version.name}))

    def release_reservation(self, holder: str) -> None:
        def remove_reservation(state: StoreState) -> None:
            retained_before = state.get_retained_names()
            state.reserved.pop(holder, None)
            state.mark_expired(retained_before)

        self.edit_document(StoreState, remove_reservation)

    def _commit_catalogue(self, catalogue: Catalogue, mutate: Callable[[StoreState], None]) -> bool:
        """Write `catalogue`. If `mutate` does not add it to the state, delete it again and return False."""
        is_active = False

        def choose(live_name: str | None, state: StoreState) -> None:
            nonlocal is_active
            mutate(state)
            is_active = catalogue.name in state.catalogues

        self._add_artifacts(None, catalogue, choose)
        return is_active

    def replace_catalogue(self, catalogue: Catalogue, expected_names: list[str]) -> bool:
        """Activate `catalogue` if the state's `catalogues` still equal `expected_names`. Return whether they did."""

        def replace(state: StoreState) -> None:
            if state.catalogues == expected_names:
                state.add_catalogue(catalogue.name)

        return self._commit_catalogue(catalogue, replace)

    def undo_catalogue(self, previous: Catalogue, relinked: Catalogue) -> None:
        """Activate `relinked`, a copy of the `previous` catalogue, and discard the catalogue that had replaced it."""

        def undo(state: StoreState) -> None:
            if state.get_previous_catalogue() == previous.name:
                state.set_catalogues([relinked.name])

        if not self._commit_catalogue(relinked, undo):
            raise ConflictError("The undo failed because the catalogue was changed concurrently. Check it, then retry.")

    def record_training_outcome(self, outcome: TrainingOutcome, reason: str | None = None) -> None:
        """Record how a training run ended, for monitoring. Write nothing to a store that has no live version."""
        content = Training(outcome=outcome, finished=time.time(), reason=reason).model_dump_json().encode()
        with suppress(StoreError):
            if self.get_live_name():
                self.backend.overwrite_file(TRAINING_FILE, content)
