"""The backend for S3 and other object stores. Conditional writes replace locking, and readers map a local copy."""

import hashlib
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError, NotModifiedError, PreconditionError

from item2vec.index.core.errors import StoreError
from item2vec.index.store.backends.aws_environment import check_environment, get_endpoint
from item2vec.index.store.backends.filesystem import FilesystemBackend, create_file
from item2vec.index.store.backends.local_copy import get_cache_directory

MAX_WRITE_ATTEMPTS, MAX_DOWNLOAD_ATTEMPTS = 100, 3
MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.01, 0.5  # after a conditional write fails
RANGE_BYTES = 32 * 2**20


@contextmanager
def translate_bucket_errors(url: str) -> Iterator[None]:
    """Convert obstore and OS errors to a one-line `StoreError`."""
    try:
        yield
    except (BaseError, OSError) as error:
        cause = str(error).splitlines()[0]
        raise StoreError(f"Cannot use {url}: {cause}. Check the URL and the AWS_* variables.") from None


def _build_config(url: str) -> Any:
    """If `url` is in S3, check the `AWS_*` variables and return obstore's explicit settings."""
    if not url.lower().startswith(("s3://", "s3a://")):
        return None
    check_environment(os.environ)
    endpoint = get_endpoint(os.environ)
    return {"endpoint": endpoint} if endpoint else None


def connect_bucket(url: str) -> Any:
    """Create a client. For S3, the credentials, region and endpoint come from the `AWS_*` variables."""
    with translate_bucket_errors(url):
        retry_config: Any = {"max_retries": 4, "retry_timeout": timedelta(seconds=15)}
        return obstore.store.from_url(url, config=_build_config(url), retry_config=retry_config)


def list_object_keys(remote: Any, prefix: str) -> list[str]:
    """Return the keys under `prefix`, except empty objects, which web consoles create as directory markers."""
    return [metadata["path"] for metadata in remote.list(prefix or None).collect() if metadata["size"]]


def download_object(remote: Any, key: str, path: Path) -> None:
    """Download the object `key` to `path`. Restart the download if the object is replaced during it."""
    for _ in range(MAX_DOWNLOAD_ATTEMPTS):
        with suppress(PreconditionError):
            return _download_ranges(remote, key, path)
    raise StoreError(f"{key} changed during each of {MAX_DOWNLOAD_ATTEMPTS} downloads. Retry once it has been written.")


def _download_ranges(remote: Any, key: str, path: Path) -> None:
    """Download in ranges of `RANGE_BYTES`, so that no request for a large object exceeds the client's timeout."""
    metadata = remote.head(key)
    with create_file(path) as file:
        for start in range(0, metadata["size"], RANGE_BYTES):
            end = min(start + RANGE_BYTES, metadata["size"])
            file.write(remote.get(key, options={"range": (start, end), "if_match": metadata["e_tag"]}).bytes())


class _RemoteObject(NamedTuple):
    content: bytes
    e_tag: str | None
    version: str | None

    def get_write_precondition(self) -> dict[str, str]:
        """Return the `mode` of a conditional write that replaces only this revision of the object."""
        tags = {"e_tag": self.e_tag, "version": self.version}
        return {name: tag for name, tag in tags.items() if tag}


class BucketBackend:
    """Has the same interface as `FilesystemBackend`, which documents it."""

    def __init__(self, url: str) -> None:
        self.url, self._remote = url, connect_bucket(url)
        cache_name = hashlib.sha256(repr((url, self._remote.config.get("endpoint"))).encode()).hexdigest()[:16]
        self._local_cache = FilesystemBackend(get_cache_directory() / "stores" / cache_name)
        self._object_cache: dict[str, _RemoteObject] = {}  # the top-level objects, which are polled

    def _get_object(self, key: str) -> _RemoteObject | None:
        cached = self._object_cache.get(key)
        try:
            response = self._remote.get(key, options={"if_none_match": cached.e_tag} if cached else None)
        except NotModifiedError:
            return cached
        except FileNotFoundError:
            return None
        metadata = response.meta
        latest = _RemoteObject(bytes(response.bytes()), metadata["e_tag"], metadata["version"])
        if "/" not in key:
            self._object_cache[key] = latest
        return latest

    def read_file(self, key: str) -> bytes | None:
        with translate_bucket_errors(self.url):
            remote_object = self._get_object(key)
        return remote_object.content if remote_object else None

    def update_file(self, key: str, transform: Callable[[bytes | None], bytes | None]) -> None:
        new_content = None
        with translate_bucket_errors(self.url):
            for attempt in range(MAX_WRITE_ATTEMPTS):
                self._object_cache.pop(key, None)  # a new revision may have the same content and ETag
                current = self._get_object(key)
                if current and current.content == new_content:  # the last attempt succeeded, but its response was lost
                    return
                new_content = transform(current.content if current else None)
                if new_content is None:
                    return
                try:
                    self._remote.put(key, new_content, mode=current.get_write_precondition() if current else "create")
                    return
                except (AlreadyExistsError, PreconditionError):
                    time.sleep(random.uniform(0, min(MIN_BACKOFF_SECONDS * 2**attempt, MAX_BACKOFF_SECONDS)))
        raise StoreError(
            f"Updating {key} in {self.url} failed after {MAX_WRITE_ATTEMPTS} attempts because of concurrent writes. "
            "Retry it."
        )

    def overwrite_file(self, key: str, content: bytes) -> None:
        with translate_bucket_errors(self.url):
            self._remote.put(key, content)

    def put_directory(self, key: str, write_files: Callable[[Path], None]) -> None:
        with translate_bucket_errors(self.url), tempfile.TemporaryDirectory() as staging_directory:
            write_files(Path(staging_directory))
            for path in Path(staging_directory).iterdir():
                self._remote.put(f"{key}/{path.name}", path)

    def fetch_directory(self, key: str) -> Path:
        def download_files(staging_directory: Path) -> None:
            with translate_bucket_errors(self.url):
                for object_key in list_object_keys(self._remote, key):
                    parent, _, name = object_key.rpartition("/")
                    if parent == key:
                        download_object(self._remote, object_key, staging_directory / name)

        parent_key, directory = key.partition("/")[0], self._local_cache.fetch_directory(key)
        with self._local_cache.acquire_write_lock():  # only the first worker process downloads
            if not directory.exists():
                for older_name in self._local_cache.list_directories(parent_key)[:-1]:
                    self._local_cache.remove_directory(f"{parent_key}/{older_name}")
                self._local_cache.put_directory(key, download_files)
        return directory

    def discard_local_copy(self, key: str) -> None:
        """Delete a corrupt local copy, so that the next fetch downloads it again."""
        self._local_cache.remove_directory(key)

    def list_directories(self, key: str) -> list[str]:
        with translate_bucket_errors(self.url):
            paths = [object_key.removeprefix(f"{key}/") for object_key in list_object_keys(self._remote, key)]
        return sorted({path.partition("/")[0] for path in paths if "/" in path})

    def remove_directory(self, key: str) -> None:
        with translate_bucket_errors(self.url):
            self._remote.delete(list_object_keys(self._remote, key))
