"""Files that must survive a restore of the store. A directory store has a replica of each in `STORE-events`."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from item2vec.index.core.errors import StoreError
from item2vec.index.store.backends.bucket import BucketBackend
from item2vec.index.store.backends.filesystem import FilesystemBackend
from item2vec.index.store.store import Store


def get_sibling_directory(location: str) -> Path | None:
    """Return `STORE-events`, or None for a bucket and for the root of a volume."""
    if "://" in location:
        return None
    store = Path(location).expanduser().resolve()
    return None if store.is_mount() else store.with_name(f"{store.name}-events")


def read_replicas(store: Store, name: str) -> list[bytes]:
    """Return the content of each replica that exists."""
    contents = [store.backend.read_file(name)]
    if directory := get_sibling_directory(store.location):
        with suppress(StoreError):  # read access to the store does not imply access to its sibling
            contents.append(FilesystemBackend(directory).read_file(name))
    return [content for content in contents if content is not None]


def update_replicas(
    store: Store, name: str, transform: Callable[[bytes | None], bytes], create_directory: bool = True
) -> bool:
    """Update every replica, and return whether all were written. Raise `StoreError` if none was."""
    backends: list[FilesystemBackend | BucketBackend] = [store.backend]
    directory = get_sibling_directory(store.location)
    if directory and (create_directory or directory.is_dir()):
        backends.append(FilesystemBackend(directory))
    errors = []
    for backend in backends:
        try:
            backend.update_file(name, transform)
        except StoreError as error:
            errors.append(error)
    if len(errors) == len(backends):
        raise errors[0]
    return not errors
