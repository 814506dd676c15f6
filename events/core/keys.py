"""Keyed 64-bit hashes of ids, as the event log stores them, and signed list ids. Both use the user secret."""

import base64
import hashlib
import hmac
import os

from item2vec.index.core.parameters import GUEST_IDS
from item2vec.index.store.customers import make_customer_hasher

_SIGNATURE_BYTES, _NONCE_BYTES = 9, 6
LIST_ID_BATCH_SIZE, MAX_BATCHED_PLACEMENTS = 32, 256  # the unused list ids take at most 4 MB


def to_signed(key: int) -> int:
    """Reinterpret an unsigned 64-bit key, as in the store, as the signed integer that SQL databases require."""
    return key - 2**64 if key >= 2**63 else key


def to_unsigned(key: int) -> int:
    return key % 2**64


def toggle_refund_namespace(event_key: int) -> int:
    """Map an event's key into the namespace of refunds, or back. A refund may then reuse its purchase's `id`."""
    return ~event_key


class IdHasher:
    """Hashes each type of id in its own namespace, so that equal strings of different types get different keys."""

    def __init__(self, secret: bytes) -> None:
        key = hashlib.sha256(secret).digest()
        self._customer_hasher = make_customer_hasher(secret)
        self._visitor_hasher, self._order_hasher, self._event_hasher = (
            hashlib.blake2b(key=key, digest_size=8, person=purpose) for purpose in (b"visitor", b"order", b"event")
        )
        self._list_signer = hashlib.blake2b(key=key, digest_size=_SIGNATURE_BYTES, person=b"list")
        self._unused_list_ids: dict[str, list[str]] = {}  # by placement

    def hash_customer(self, user_id: str) -> int:
        return to_signed(self._customer_hasher(user_id))

    def hash_guest_ids(self) -> set[int]:
        """Return the customer keys of the guest placeholders, in their usual spellings."""
        spellings = {spelling for text in GUEST_IDS for spelling in (text, text.upper(), text.title())}
        return {self.hash_customer(spelling) for spelling in (*spellings, "NaN")}

    def hash_visitor(self, visitor_id: str) -> int:
        return _hash_to_int(self._visitor_hasher, visitor_id)

    def hash_order(self, order_id: str) -> int:
        return _hash_to_int(self._order_hasher, order_id.strip().removeprefix("#"))  # shops write both #1001 and 1001

    def hash_event(self, event_id: str) -> int:
        """Hash an event id so that ids that differ only in their last 3 bytes get nearby keys.

        The lines of one order, or the values of a counter, then share a page of the database index. Collisions are no
        more likely than with a plain hash.
        """
        encoded_id = event_id.encode()
        return to_signed(
            (
                int.from_bytes(_compute_digest(self._event_hasher, encoded_id[:-3]))
                + int.from_bytes(b"\1" + encoded_id[-3:])
            )
            % 2**64
        )

    def create_list_id(self, placement: str) -> str:
        """Create a signed id that contains `placement`, so that serving a list does not need a database row."""
        try:
            return self._unused_list_ids[placement].pop()
        except (KeyError, IndexError):
            return self._refill_list_ids(placement)

    def _refill_list_ids(self, placement: str) -> str:
        """Return a new list id. Keep a batch of further ones, unless `MAX_BATCHED_PLACEMENTS` have a batch already."""
        if placement not in self._unused_list_ids and len(self._unused_list_ids) >= MAX_BATCHED_PLACEMENTS:
            return self._sign_list_ids(placement, 1)[0]
        # Each list evicts the signing code from the processor's caches, so signing in batches is faster.
        list_id, *self._unused_list_ids[placement] = self._sign_list_ids(placement, LIST_ID_BATCH_SIZE)
        return list_id

    def _sign_list_ids(self, placement: str, count: int) -> list[str]:
        nonces, encoded_placement, list_ids = os.urandom(count * _NONCE_BYTES), placement.encode(), []
        for start in range(0, len(nonces), _NONCE_BYTES):
            content = nonces[start : start + _NONCE_BYTES] + encoded_placement
            signed_content = _compute_digest(self._list_signer, content) + content
            list_ids.append(base64.urlsafe_b64encode(signed_content).rstrip(b"=").decode())
        return list_ids

    def decode_placement(self, list_id: str) -> str | None:
        """Return the placement in `list_id`, or None if `create_list_id` did not create it with this secret."""
        try:
            decoded = base64.urlsafe_b64decode(list_id + "==")
        except ValueError:
            return None
        signature, content = decoded[:_SIGNATURE_BYTES], decoded[_SIGNATURE_BYTES:]
        if not hmac.compare_digest(signature, _compute_digest(self._list_signer, content)):
            return None
        return content[_NONCE_BYTES:].decode()


def _compute_digest(hasher: hashlib.blake2b, content: bytes) -> bytes:
    digest = hasher.copy()
    digest.update(content)
    return digest.digest()


def _hash_to_int(hasher: hashlib.blake2b, text: str) -> int:
    return int.from_bytes(_compute_digest(hasher, text.strip().encode("utf-8", "surrogatepass")), signed=True)
