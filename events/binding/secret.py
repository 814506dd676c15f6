"""The store's record of its user secret. It holds a check value: the keyed hash of the empty string."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from item2vec.events.core.errors import MismatchError
from item2vec.index.core.errors import CorruptionError
from item2vec.index.store.contents import Version
from item2vec.index.store.customers import has_customers, make_customer_hasher
from item2vec.index.store.store import Store

FILE = "secret-check"
_CHECK_PATTERN = re.compile(rb"[0-9a-f]{16}")
_MISMATCH_MESSAGE = (
    "The store {store} is bound to another secret, so its customers cannot be found. Set the ITEM2VEC_USER_SECRET "
    "that the service and the trainer share; if they have none, unset it and restore the store's user-secret file. "
    "To change the secret, run `item2vec bind secret` with the new one."
)


def compute_check(secret: bytes) -> int:
    """Return the check value of `secret`: the keyed hash of the empty string."""
    return make_customer_hasher(secret)("")


def _parse_check(content: bytes | None) -> int | None:
    match = _CHECK_PATTERN.match(content or b"")
    return int(match[0], 16) if match else None


class SecretBinding:
    """A store without a record is bound to the secrets of its versions that have customers."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._version_checks: dict[str, int | None] = {}

    def verify(self, secret: bytes, latest_only: bool = False) -> None:
        """Raise `MismatchError` for another secret. `latest_only` rejects one that only an earlier version has."""
        check, has_other_check = compute_check(secret), False
        for expected_check in self._iterate_expected_checks(latest_only):
            if expected_check == check:
                return
            has_other_check = True
        if has_other_check:
            raise MismatchError(_MISMATCH_MESSAGE.format(store=self._store.location))

    def is_recorded(self) -> bool:
        return _parse_check(self._store.backend.read_file(FILE)) is not None

    def record(self, secret: bytes, replace: bool = False) -> None:
        """Write the secret's check value. An existing record is kept unless `replace` is true."""
        content = b"%016x\n" % compute_check(secret)
        if replace or not self.is_recorded():
            self._store.backend.update_file(FILE, lambda old: content if replace or _parse_check(old) is None else None)

    def _iterate_expected_checks(self, latest_only: bool) -> Iterator[int]:
        recorded_check = _parse_check(self._store.backend.read_file(FILE))
        if recorded_check is not None:
            yield recorded_check
        else:
            yield from islice(self._iterate_version_checks(), 1 if latest_only else None)

    def _iterate_version_checks(self) -> Iterator[int]:
        """Yield the check values of the live version and then of its fallbacks, skipping damaged ones."""
        live_name = self._store.get_live_name()
        if live_name is None:
            return
        names = [live_name]
        with suppress(CorruptionError):
            names += self._store.read_state().get_fallback_versions(live_name)
        for name in names:
            if name not in self._version_checks:
                with suppress(CorruptionError):
                    parts = self._store.load_artifact(Version, name, in_place=True).parts
                    self._version_checks[name] = int(parts.secret_check[0]) if has_customers(parts) else None
            if (check := self._version_checks.get(name)) is not None:
                yield check
