"""The store's small mutable JSON files. Training cannot recreate them, so each has a backup copy, `NAME.spare`."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar, TypeVar, cast

from pydantic import BaseModel, ValidationError

from item2vec.index.core.errors import CorruptionError, StoreError
from item2vec.index.store.backends.bucket import BucketBackend
from item2vec.index.store.backends.filesystem import FilesystemBackend

MAX_EDIT_IDS = 64


class Document(BaseModel):
    """A subclass sets `FILE_NAME`, and defaults every field to its value in a new store."""

    FILE_NAME: ClassVar[str]

    edits: list[str] = []  # ids of the latest edits, which make a retry after a lost response idempotent


DocumentT = TypeVar("DocumentT", bound=Document)


def _get_backup_name(document_type: type[Document]) -> str:
    return f"{document_type.FILE_NAME}.spare"


def _try_parse(document_type: type[DocumentT], content: bytes | None) -> DocumentT | None:
    try:
        document = document_type.model_validate_json(content or b"")
    except ValidationError:
        return None
    return document if document.model_fields_set else None  # `{}` means that the content was lost


class DocumentStore:
    """A missing file reads as the default document only if it never existed. Otherwise `CorruptionError` is raised."""

    def __init__(self, backend: FilesystemBackend | BucketBackend, location: str) -> None:
        self._backend, self._location = backend, location
        self._parse_cache: dict[type[Document], tuple[bytes | None, Document]] = {}

    def make_corruption_error(self, file_name: str, condition: str = "missing") -> CorruptionError:
        remedy = "Restore it from a backup, or run `item2vec repair`."
        return CorruptionError(f"{file_name} in {self._location} is {condition}. {remedy}")

    def _has_existed(self, document_type: type[Document]) -> bool:
        was_read = document_type in self._parse_cache and self._parse_cache[document_type][0] is not None
        return was_read or self._backend.read_file(_get_backup_name(document_type)) is not None

    def _parse_uncached(self, document_type: type[DocumentT], content: bytes | None, must_exist: bool) -> DocumentT:
        if content is None:
            if not must_exist and not self._has_existed(document_type):
                return document_type()
            # The file may have been created since the caller's read.
            content = self._backend.read_file(document_type.FILE_NAME)
        if content is None:
            raise self.make_corruption_error(document_type.FILE_NAME)
        if (document := _try_parse(document_type, content)) is None:
            raise self.make_corruption_error(document_type.FILE_NAME, "damaged")
        return document

    def parse_document(
        self, document_type: type[DocumentT], content: bytes | None, must_exist: bool = False
    ) -> DocumentT:
        """Parse `content`, which is None for a missing file. With `must_exist`, that raises `CorruptionError`.

        The result is cached while the file is unchanged, so the caller must not modify it.
        """
        cached_content, cached_document = self._parse_cache.get(document_type, (None, None))
        if content is not None and content == cached_content:
            return cast(DocumentT, cached_document)
        document = self._parse_uncached(document_type, content, must_exist)
        if document == cached_document:
            document = cast(DocumentT, cached_document)
        self._parse_cache[document_type] = content, document
        return document

    def read_document(self, document_type: type[DocumentT], must_exist: bool = False) -> DocumentT:
        return self.parse_document(document_type, self._backend.read_file(document_type.FILE_NAME), must_exist)

    def edit_document(
        self, document_type: type[DocumentT], mutate: Callable[[DocumentT], object], must_exist: bool = False
    ) -> None:
        """Atomically modify a document with `mutate`. After a concurrent write, `mutate` runs again on its result."""
        edit_id = secrets.token_hex(6)

        def apply_edit(content: bytes | None) -> bytes | None:
            document = self._parse_uncached(document_type, content, must_exist)
            if edit_id in document.edits:
                return None
            mutate(document)
            document.edits = [*document.edits, edit_id][-MAX_EDIT_IDS:]
            return document.model_dump_json(indent=1).encode()

        self._backend.update_file(document_type.FILE_NAME, apply_edit)
        with suppress(StoreError):  # the edit is committed, and the next one refreshes the backup
            self.refresh_backup(document_type)

    def refresh_backup(self, document_type: type[Document]) -> None:
        def get_new_backup(backup: bytes | None) -> bytes | None:
            content = self._backend.read_file(document_type.FILE_NAME)
            return content if content != backup and _try_parse(document_type, content) else None

        self._backend.update_file(_get_backup_name(document_type), get_new_backup)

    def write_backup_from_cache(self, document_type: type[Document]) -> None:
        """Write the cached content as the backup of a lost format 1 file, which had none.

        The backup lets a restarted process detect the loss, and lets `repair_document` undo it.
        """
        content, cached_document = self._parse_cache.get(document_type, (None, None))
        if content is not None and cached_document is not None and not cached_document.edits:
            self._backend.update_file(_get_backup_name(document_type), lambda backup: None if backup else content)

    def repair_document(self, document_type: type[DocumentT], rebuild: Callable[[], DocumentT]) -> str | None:
        """Replace a missing or corrupt file with its backup, or else with `rebuild()`.

        Return "restored" or "rebuilt" accordingly, or None if the file was intact.
        """
        outcome = None

        def get_replacement(content: bytes | None) -> bytes | None:
            nonlocal outcome
            if _try_parse(document_type, content):
                return None
            backup = self._backend.read_file(_get_backup_name(document_type))
            if _try_parse(document_type, backup):
                outcome = "restored"
                return backup
            outcome = "rebuilt"
            return rebuild().model_dump_json(indent=1).encode()

        self._backend.update_file(document_type.FILE_NAME, get_replacement)
        self.refresh_backup(document_type)
        return outcome
