"""List ids, which are signed in batches."""

from item2vec import EventLog, Store
from item2vec.events.core.keys import LIST_ID_BATCH_SIZE, MAX_BATCHED_PLACEMENTS, IdHasher


def test_list_ids_are_distinct_and_valid_across_batches():
    hasher, placements = IdHasher(b"secret"), ["home", "cart", "résumé"] * (2 * LIST_ID_BATCH_SIZE + 1)
    list_ids = [hasher.create_list_id(placement) for placement in placements]
    assert len(set(list_ids)) == len(placements)
    assert list(map(IdHasher(b"secret").decode_placement, list_ids)) == placements
    assert set(map(IdHasher(b"another secret").decode_placement, list_ids)) == {None}


def test_excess_placements_get_valid_list_ids_without_a_batch():
    hasher, placements = IdHasher(b"secret"), [f"page-{n}" for n in range(2 * MAX_BATCHED_PLACEMENTS)]
    assert [hasher.decode_placement(hasher.create_list_id(placement)) for placement in placements] == placements
    assert len(hasher._unused_list_ids) == MAX_BATCHED_PLACEMENTS


def test_list_ids_use_a_secret_as_soon_as_it_is_created(tmp_path):
    log = EventLog(tmp_path / "store")
    log.get_hasher(create=False).create_list_id("home")
    secret = Store(tmp_path / "store").get_user_secret(create=True)
    assert IdHasher(secret).decode_placement(log.get_hasher(create=False).create_list_id("home")) == "home"
